"""What a policy is: a history goes in, an action or its distribution comes out, and nothing is remembered."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution

from lit_ope.core.budget import BUDGET
from lit_ope.core.episodes import Episodes
from lit_ope.core.spaces import Spaces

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
        rows: int64 [B], where the last steps are logged ones, their `Episodes.file_rows`.
    """

    observations: Tensor
    actions: Tensor
    earned: Tensor
    timesteps: Tensor
    rows: Tensor | None = None

    @classmethod
    def start(cls, observations: Tensor) -> "History":
        """Episodes at their first step, from observations [B, observation_dim]."""
        zeros = observations.new_zeros(observations.shape[0], 1)  # `len` would fix the size of a traced batch
        return cls(observations[:, None], zeros[:, :0], zeros, zeros.long())

    @classmethod
    def at(cls, log: Episodes, steps: np.ndarray) -> "History":
        """These logged steps, each as if it began an episode."""
        rows = None if log.file_rows is None else torch.from_numpy(log.file_rows[steps]).long()
        return replace(cls.start(torch.from_numpy(log.features[steps])), rows=rows)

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

    def __getitem__(self, chosen: Tensor) -> "History":
        return History(*(part[chosen] for part in vars(self).values() if part is not None))

    def to(self, device: torch.device) -> "History":
        return History(*(part.to(device) for part in vars(self).values() if part is not None))


class Policy(ABC):
    """Subclass this for a policy with memory: set `context` to the number of steps that it reads."""

    context: int = 1
    markov: bool = False  # whether it reads the current observation alone
    logged_only: bool = False  # whether it can decide only at logged steps, which it knows by their `History.rows`
    spaces: Spaces | None = None  # the shapes that it takes, where it knows them
    trained_on: str | None = None  # the fingerprint of the log that it learned from, where that is known
    unseen: list[list[int]] | None = None  # the rows of that log that were kept from it, as [first, past the last]
    training_record: dict[str, Any] | None = None  # the fields of a `TrainingRecord`
    members: Sequence["Policy"] = ()  # where it was cross-fitted, the same procedure's policy without each fold
    unproven: str | None = None  # where a run could not show its gain, why
    selected: bool = False  # whether it was picked from several for its value on its training episodes
    device = torch.device("cpu")  # one that names another device may also be given histories there

    @abstractmethod
    def __call__(self, history: History) -> Decision:
        """Decide the last step's action, on the device that the history is on."""

    def on(self, device: torch.device) -> "Policy":
        """The same policy on that device, if it can run there."""
        return self


class MarkovPolicy(Policy):
    """A policy that reads the current observation alone."""

    markov = True

    def __init__(self, decide: Callable[[Tensor], Decision], spaces: Spaces | None = None) -> None:
        self.decide, self.spaces = decide, spaces

    def __call__(self, history: History) -> Decision:
        return self.decide(history.observations[:, -1])


class PolicyWrapper(Policy):
    """A policy that runs another, and declares what that one declares."""

    def __init__(self, policy: Policy) -> None:
        self.policy, self.context, self.markov = policy, policy.context, policy.markov
        self.spaces, self.trained_on, self.unseen = policy.spaces, policy.trained_on, policy.unseen
        self.training_record, self.logged_only = policy.training_record, policy.logged_only
        self.members, self.unproven, self.selected = policy.members, policy.unproven, policy.selected

    def on(self, device: torch.device) -> Policy:
        moved = copy.copy(self)
        moved.policy = self.policy.on(device)
        moved.device = moved.policy.device
        return moved


@dataclass(frozen=True)
class LoggedProbabilities:
    """A candidate known only by its probability or density of each logged action, [N]. It cannot act."""

    probabilities: np.ndarray


@dataclass(frozen=True, eq=False)
class Decisions:
    """What a policy does at N steps, as M actions for each: all that there are, or else some draws.

    Attributes:
        actions: [N, M, ...].
        probabilities: [N, M].
    """

    actions: np.ndarray
    probabilities: np.ndarray

    @classmethod
    def drawn(cls, actions: np.ndarray) -> "Decisions":
        return cls(actions, np.full(actions.shape[:2], 1 / actions.shape[1]))

    def __getitem__(self, rows: np.ndarray) -> "Decisions":
        return Decisions(self.actions[rows], self.probabilities[rows])

    def sample(self, count: int, seed: int) -> Tensor:
        """[N, count, ...]: actions that are drawn with the `probabilities`."""
        draws = np.random.default_rng(seed).random((len(self.actions), count, 1))
        chosen = (draws > self.probabilities.cumsum(axis=1)[:, None, :-1]).sum(axis=2)
        return torch.from_numpy(self.actions[np.arange(len(chosen))[:, None], chosen])

    def mean(self, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """[N, K]: the expectation of a `function` of the actions [N, ...]."""
        pairs = zip(self.actions.swapaxes(0, 1), self.probabilities.T, strict=True)
        return np.asarray(sum(function(actions) * probabilities[:, None] for actions, probabilities in pairs))


def draw(decision: Decision) -> Tensor:
    return decision.sample() if isinstance(decision, Distribution) else decision


def action_log_prob(decision: Decision, actions: Tensor) -> Tensor:
    """[B]: the log-probability of whole actions. A decision that is a single action gives it probability 1."""
    logs = decision.log_prob(actions) if isinstance(decision, Distribution) else (decision == actions).float().log()
    return logs.reshape(len(actions), -1).sum(dim=1)


def batch_rows(action_count: int | None) -> int:
    """With thousands of actions, a smaller batch keeps its probabilities in the processor's cache."""
    return int(np.clip(2**20 // (action_count or 1), 64, BUDGET.batch))


def logged_histories(
    episodes: Episodes, context: int, earned: np.ndarray | None = None
) -> Iterator[tuple[np.ndarray, History]]:
    """Yield (rows, what a policy would have seen at those rows), until every logged step has come once.

    A batch holds histories of one length, and about `BUDGET.batch` steps in all. `earned` [N] replaces the log's.
    """
    assert episodes.actions is not None
    earned = episodes.earned if earned is None else earned
    lengths = np.minimum(episodes.timesteps + 1, context)
    for length in range(1, int(lengths.max()) + 1):
        matching = np.flatnonzero(lengths == length)
        size = max(batch_rows(episodes.action_count) // length, 1)
        for start in range(0, len(matching), size):
            rows = matching[start : start + size]
            window = rows[:, None] + np.arange(1 - length, 1)
            history = History(
                torch.from_numpy(episodes.features[window]),
                torch.from_numpy(episodes.actions[window[:, :-1]]),
                torch.from_numpy(earned[window]).float(),
                torch.from_numpy(episodes.timesteps[window]),
                None if episodes.file_rows is None else torch.from_numpy(episodes.file_rows[rows]).long(),
            )
            yield rows, history


@torch.no_grad()
def over_log(
    policy: Policy, episodes: Episodes, measure: Callable[[Decision, Tensor], Tensor], earned: np.ndarray | None = None
) -> np.ndarray:
    """[N, ...]: `measure(the policy's decision, the logged action)` at every logged step."""
    assert episodes.actions is not None
    order, parts = [], []
    for rows, history in logged_histories(episodes, policy.context, earned):
        order.append(rows)
        parts.append(measure(policy(history), torch.from_numpy(episodes.actions[rows])).numpy())
    measured = np.concatenate(parts)
    in_log_order = np.empty_like(measured)
    in_log_order[np.concatenate(order)] = measured
    return in_log_order


def logged_log_probs(policy: Policy, episodes: Episodes) -> np.ndarray:
    """[N]: the policy's log-probability of every logged action."""
    return over_log(policy, episodes, action_log_prob).astype(np.float64)


def chosen_actions(policy: Policy, episodes: Episodes, earned: np.ndarray | None = None) -> np.ndarray:
    """[N, ...]: an action of the policy's at every logged step."""
    return over_log(policy, episodes, lambda decision, _: draw(decision), earned)
