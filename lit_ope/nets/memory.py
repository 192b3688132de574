"""What a model remembers of an episode. With it appended, an observation becomes a state that is (closer to) Markov."""

from dataclasses import astuple, dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lit_ope.core.episodes import Episodes
from lit_ope.core.spaces import Spaces
from lit_ope.nets.layers import ActionCoder

CLOCK_KNOTS = 50


@dataclass(frozen=True)
class Recall:
    """What is remembered.

    Attributes:
        action_lags, observation_lags: how many of the last ones.
        action_traces, observation_traces: the decays of moving averages. A decay of 1 gives the sum of the actions,
            and the first observation.
        clock: the number of steps that the step count runs over, or 0 to go without it.
        order: whether the episode's place in the log is known, which stands for the date.
    """

    action_lags: int = 0
    observation_lags: int = 0
    action_traces: tuple[float, ...] = ()
    observation_traces: tuple[float, ...] = ()
    clock: int = 0
    order: bool = False

    def __post_init__(self) -> None:
        for name in ("action_traces", "observation_traces"):  # a checkpoint holds them as lists
            object.__setattr__(self, name, tuple(sorted(set(getattr(self, name)))))

    def __or__(self, other: "Recall") -> "Recall":
        """All that either remembers."""
        pairs = zip(astuple(self), astuple(other), strict=True)
        merged: list[Any] = [a + b if isinstance(a, tuple) else max(a, b) for a, b in pairs]
        return Recall(*merged)

    @property
    def past(self) -> bool:
        return bool(self.action_lags or self.action_traces or self.observes)

    @property
    def observes(self) -> bool:
        return bool(self.observation_lags or self.observation_traces)

    def describe(self) -> list[str]:
        parts = {
            f"the last {self.action_lags} actions" if self.action_lags > 1 else "the last action": self.action_lags,
            "averages of past actions": self.action_traces,
            "past observations": self.observes,
            "the step number": self.clock,
            "the episode's place in the log": self.order,
        }
        return [words for words, used in parts.items() if used]


class Memory(nn.Module):
    """A state is an observation, then the past, then the place in the log and the step number where they are used."""

    def __init__(self, recall: Recall, spaces: Spaces) -> None:
        super().__init__()
        self.recall, self.coder, self.observed = recall, ActionCoder(spaces), spaces.observation_dim
        acted = spaces.action_features + (not spaces.discrete)  # a flag tells "no action yet" from a middle one
        self.sizes = [
            *[acted] * (recall.action_lags + len(recall.action_traces)),
            *[self.observed] * (recall.observation_lags + len(recall.observation_traces)),
            *[1] * (recall.order + bool(recall.clock)),
        ]
        self.size = self.observed + sum(self.sizes)
        self.knots = min(recall.clock, CLOCK_KNOTS)

    def start(self, observations: Tensor, places: Tensor) -> Tensor:
        """First states, from observations [B, observed] and places in the log [B] from 0 to 1."""
        recall, zeros = self.recall, observations.new_zeros
        actions = [zeros(len(places), size) for size in self.sizes[: recall.action_lags + len(recall.action_traces)]]
        seen = [observations] * (recall.observation_lags + len(recall.observation_traces))
        last = [places[:, None]] * recall.order + [zeros(len(places), 1)] * bool(recall.clock)
        return torch.cat([observations, *actions, *seen, *last], dim=-1)

    def advance(self, states: Tensor, actions: Tensor, following: Tensor) -> Tensor:
        """The next states, whose observations are `following`."""
        if not self.sizes:
            return following
        recall, acted = self.recall, self.coder(actions)
        observations, *held = states.split([self.observed, *self.sizes], dim=-1)
        acted = acted if self.coder.count else nn.functional.pad(acted, (0, 1), value=1.0)
        parts, old = [following], iter(held)
        parts += [acted, *(next(old) for _ in range(recall.action_lags))][:-1]
        parts += [next(old).lerp(acted, 1 - d) if d < 1 else next(old) + acted for d in recall.action_traces]
        parts += [observations, *(next(old) for _ in range(recall.observation_lags))][:-1]
        parts += [next(old).lerp(observations, 1 - decay) for decay in recall.observation_traces]
        parts += [next(old) for _ in range(recall.order)] + [clock + 1 for clock in old]
        return torch.cat(parts, dim=-1)

    def with_clock_spread(self, states: Tensor) -> Tensor:
        """States with more features of the step number, from which a network can learn a season or a single day."""
        if not self.knots:
            return states
        position = (states[..., -1:] / max(self.recall.clock - 1, 1)).clamp(max=1) * (self.knots - 1)
        return torch.cat([states, (1 - (position - torch.arange(self.knots).to(states)).abs()).clamp(min=0)], dim=-1)

    def clock_features(self, states: np.ndarray) -> np.ndarray:
        return self.with_clock_spread(torch.from_numpy(states))[..., self.size :].numpy()

    def of_log(self, log: Episodes, places: np.ndarray) -> Episodes:
        """The log with states for its observations. A final state is NaN where the final observation is unknown."""
        if not self.sizes:
            return log
        following, actions = torch.from_numpy(log.next_observations()), torch.from_numpy(log.action_rows)
        states, firsts = torch.empty(log.steps, self.size), torch.from_numpy(log.offsets[:-1])
        latest = self.start(torch.from_numpy(log.features)[firsts], torch.from_numpy(places).float())
        for step in range(int(log.lengths.max())):
            running = torch.from_numpy(np.flatnonzero(log.lengths > step))
            rows = firsts[running] + step
            states[rows] = latest[running]
            latest[running] = self.advance(states[rows], actions[rows], following[rows])
        return replace(
            log, observations=states.numpy(), final_observations=latest.numpy(), observation_names=(), fills=()
        )
