"""What a policy is: a history goes in, an action or its distribution comes out, and nothing is remembered."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution

from lit_ope.core.episodes import Episodes

# Continuous actions are [B, action_dim] in the environment's units; discrete ones are indices [B].
Decision = Distribution | Tensor


@dataclass(frozen=True)
class History:
    """The last L steps of B episodes, oldest first, with no padding. The last step awaits its action.

    Attributes:
        observations: float32 [B, L, observation_dim].
        actions: [B, L - 1, ...], the actions taken at the earlier steps.
        earned: float32 [B, L], the episode's summed reward before each step.
        timesteps: int64 [B, L], each step's index in its episode.
    """

    observations: Tensor
    actions: Tensor
    earned: Tensor
    timesteps: Tensor

    @classmethod
    def start(cls, observations: Tensor) -> "History":
        """Episodes at their first step, from observations [B, observation_dim]."""
        zeros = observations.new_zeros(len(observations), 1)
        return cls(observations[:, None], zeros[:, :0], zeros, zeros.long())

    def advance(self, actions: Tensor, rewards: Tensor, observations: Tensor, context: int) -> "History":
        """The history one step later, cut to its last `context` steps."""
        drop = max(self.observations.shape[1] + 1 - context, 0)

        def push(past: Tensor, new: Tensor) -> Tensor:
            return (torch.cat([past, new[:, None]], dim=1) if past.shape[1] else new[:, None])[:, drop:]

        return History(
            push(self.observations, observations),
            push(self.actions, actions),
            push(self.earned, self.earned[:, -1] + rewards),
            push(self.timesteps, self.timesteps[:, -1] + 1),
        )

    def __len__(self) -> int:
        return len(self.observations)

    def __getitem__(self, rows: Tensor) -> "History":
        return History(self.observations[rows], self.actions[rows], self.earned[rows], self.timesteps[rows])

    def to(self, device: torch.device) -> "History":
        return History(*(part.to(device) for part in (self.observations, self.actions, self.earned, self.timesteps)))


class Policy(ABC):
    """Subclass this for a policy with memory: set `context` to the number of steps that it reads."""

    context: int = 1

    @abstractmethod
    def __call__(self, history: History) -> Decision:
        """Decide the last step's action."""


class MarkovPolicy(Policy):
    """A policy that reads the current observation alone."""

    def __init__(self, decide: Callable[[Tensor], Decision]) -> None:
        self.decide = decide

    def __call__(self, history: History) -> Decision:
        return self.decide(history.observations[:, -1])


@dataclass(frozen=True)
class LoggedProbabilities:
    """A candidate known only by its probability or density of each logged action, [N]. It cannot act."""

    probabilities: np.ndarray


def draw(decision: Decision) -> Tensor:
    return decision.sample() if isinstance(decision, Distribution) else decision


def action_log_prob(distribution: Distribution, actions: Tensor) -> Tensor:
    """[B]: the log-probability of whole actions, whether or not the distribution joins their dimensions itself."""
    return distribution.log_prob(actions).reshape(len(actions), -1).sum(dim=1)


def logged_histories(episodes: Episodes, context: int, max_steps: int = 8192) -> Iterator[tuple[np.ndarray, History]]:
    """Yield (rows, what a policy would have seen at those rows), until every logged step has come once.

    A batch holds histories of one length, and about `max_steps` steps in all.
    """
    assert episodes.actions is not None
    observations = np.empty((episodes.steps, 0), np.float32) if episodes.observations is None else episodes.observations
    lengths = np.minimum(episodes.timesteps + 1, context)
    for length in range(1, int(lengths.max()) + 1):
        matching = np.flatnonzero(lengths == length)
        size = max(max_steps // length, 1)
        for start in range(0, len(matching), size):
            rows = matching[start : start + size]
            window = rows[:, None] + np.arange(1 - length, 1)
            history = History(
                torch.from_numpy(observations[window]),
                torch.from_numpy(episodes.actions[window[:, :-1]]),
                torch.from_numpy(episodes.earned[window]).float(),
                torch.from_numpy(episodes.timesteps[window]),
            )
            yield rows, history


class Agent:
    """Steps a policy through one episode at a time, for use in your own environment loop."""

    def __init__(self, policy: Policy) -> None:
        self.policy = policy
        self._last: tuple[History, Tensor] | None = None

    def reset(self) -> None:
        """Forget the episode so far."""
        self._last = None

    @torch.no_grad()
    def act(self, observation: np.ndarray, reward: float = 0.0) -> np.ndarray:
        """The action for `observation`. `reward` is what the previous action earned."""
        current = torch.tensor(observation, dtype=torch.float32).reshape(1, -1)
        if self._last is None:
            history = History.start(current)
        else:
            history, action = self._last
            history = history.advance(action, torch.tensor([float(reward)]), current, self.policy.context)
        action = draw(self.policy(history)).cpu()
        self._last = history, action
        return action.numpy()[0].copy()
