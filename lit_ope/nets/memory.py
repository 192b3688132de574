"""What a model remembers of an episode. With it appended, an observation becomes a state that is (closer to) Markov."""

from collections.abc import Callable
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
        dated: whether the time at which the episode began is known.
    """

    action_lags: int = 0
    observation_lags: int = 0
    action_traces: tuple[float, ...] = ()
    observation_traces: tuple[float, ...] = ()
    clock: int = 0
    dated: bool = False

    def __post_init__(self) -> None:
        for name in ("action_traces", "observation_traces"):  # a checkpoint holds them as lists
            object.__setattr__(self, name, tuple(sorted(set(getattr(self, name)))))

    def __or__(self, other: "Recall") -> "Recall":
        """All that either remembers."""
        pairs = zip(astuple(self), astuple(other), strict=True)
        merged: list[Any] = [a + b if isinstance(a, tuple) else max(a, b) for a, b in pairs]
        return Recall(*merged)

    @property
    def acts(self) -> bool:
        return bool(self.action_lags or self.action_traces)

    @property
    def observes(self) -> bool:
        return bool(self.observation_lags or self.observation_traces)

    def describe(self) -> list[str]:
        parts = {
            f"the last {self.action_lags} actions" if self.action_lags > 1 else "the last action": self.action_lags,
            "averages of past actions": self.action_traces,
            "past observations": self.observes,
            "the step number": self.clock,
            "when the episode began": self.dated,
        }
        return [words for words, used in parts.items() if used]


class Memory(nn.Module):
    """A state is an observation, then the past, then the episode's time and the step number where they are used."""

    def __init__(self, recall: Recall, spaces: Spaces) -> None:
        super().__init__()
        self.recall, self.coder, self.observed = recall, ActionCoder(spaces), spaces.observation_dim
        acted = spaces.action_features + (not spaces.discrete)  # a flag tells "no action yet" from a middle one
        self.sizes = [
            *[acted] * (recall.action_lags + len(recall.action_traces)),
            *[self.observed] * (recall.observation_lags + len(recall.observation_traces)),
            *[1] * (recall.dated + bool(recall.clock)),
        ]
        self.size = self.observed + sum(self.sizes)
        self.knots = min(recall.clock, CLOCK_KNOTS)

    def start(self, observations: Tensor, times: Tensor) -> Tensor:
        """First states, from observations [B, observed] and the episodes' `relative_times` [B]."""
        recall, zeros = self.recall, observations.new_zeros
        actions = [zeros(len(times), size) for size in self.sizes[: recall.action_lags + len(recall.action_traces)]]
        seen = [observations] * (recall.observation_lags + len(recall.observation_traces))
        last = [times[:, None]] * recall.dated + [zeros(len(times), 1)] * bool(recall.clock)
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
        parts += [next(old) for _ in range(recall.dated)] + [clock + 1 for clock in old]
        return torch.cat(parts, dim=-1)

    def with_clock_spread(self, states: Tensor) -> Tensor:
        """States with more features of the step number, from which a network can learn a season or a single day."""
        if not self.knots:
            return states
        position = (states[..., -1:] / max(self.recall.clock - 1, 1)).clamp(max=1) * (self.knots - 1)
        return torch.cat([states, (1 - (position - torch.arange(self.knots).to(states)).abs()).clamp(min=0)], dim=-1)

    @property
    def action_columns(self) -> range:
        """The columns of a state that hold earlier actions."""
        width = sum(self.sizes[: self.recall.action_lags + len(self.recall.action_traces)])
        return range(self.observed, self.observed + width)

    def of_log(self, log: Episodes) -> Episodes:
        """The log with states for its observations. A final state is NaN where the final observation is unknown."""
        return replayed(log, self.start, self.advance) if self.sizes else log


def replayed(
    log: Episodes, start: Callable[[Tensor, Tensor], Tensor], advance: Callable[[Tensor, Tensor, Tensor], Tensor]
) -> Episodes:
    """The log with the states that `start` and `advance`, which are as in `Memory`, make of its steps."""
    following, actions = torch.from_numpy(log.next_observations()), torch.from_numpy(log.action_rows)
    firsts = torch.from_numpy(log.offsets[:-1])
    latest = start(torch.from_numpy(log.features)[firsts], torch.from_numpy(relative_times(log)))
    states = torch.empty(log.steps, latest.shape[1])
    for step in range(int(log.lengths.max())):
        running = torch.from_numpy(np.flatnonzero(log.lengths > step))
        rows = firsts[running] + step
        states[rows] = latest[running]
        latest[running] = advance(states[rows], actions[rows], following[rows])
    schema = replace(log.schema, features=(), fills=(), gaps=())
    return replace(log, observations=states.numpy(), final_observations=latest.numpy(), schema=schema)


def relative_times(log: Episodes) -> np.ndarray:
    """float32 [E]: when each episode began, from 0 for the first to 1 for the last. All are 0 where that is unknown."""
    ranks = np.zeros(len(log)) if log.times is None else np.unique(log.times, return_inverse=True)[1]
    return (ranks / max(ranks.max(), 1)).astype(np.float32)
