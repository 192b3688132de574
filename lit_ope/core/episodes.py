"""Logged episodes: the one type that every reader returns and every model and estimator takes."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property
from typing import Any

import numpy as np

from lit_ope.core.errors import InputError
from lit_ope.core.schema import Schema


class Ending(IntEnum):
    TERMINATED = 0  # the task ended: no reward follows
    TRUNCATED = 1  # a time limit cut the episode: more reward would have followed
    UNFINISHED = 2  # the log stops with no flag: the episode's return is unknown


@dataclass(frozen=True, eq=False)
class Episodes:
    """E episodes of N steps in all, as flat arrays. Episode i is the rows `offsets[i]:offsets[i + 1]`.

    Attributes:
        rewards: float64 [N].
        offsets: int64 [E + 1].
        endings: int8 [E], each an `Ending`.
        observations: float32 [N, observation_dim], where logged.
        actions: float32 [N, action_dim], or int64 [N] below `action_count` for discrete actions, where logged.
        final_observations: float32 [E, observation_dim], what followed each last step. Unknown rows are NaN.
        log_probs: float64 [N], the logging policy's log-probability or log-density of each logged action.
        action_count: the number of discrete actions; None for continuous ones.
        outcomes: more results of each step, each float64 [N], by name.
        weights: [E], how many episodes of the population each one stands for, where they differ.
        schema: the columns that the observations came from, and the actions' labels.
        table: where the source is a table, its cells. They hold the values that float32 observations round.
        env_id: the Gymnasium environment that the source says it came from.
        columns: other numeric table columns, each [N], by name.
        spare: the table's columns that have no role, each [N]: floats for numbers and times, integer codes for text.
        spare_names: the words behind a spare column's codes, or the dates behind its ranks.
        groups: int64 [E], the independent unit, such as a user, that each episode belongs to, where there is one.
        file_rows: [N], each step's row in the source.
        times: [E], when each episode began, in any unit, where the user says that this matters.
        order_is_explained: whether the user has said what the order of the rows means, if only that it means nothing.
        exogenous: the indices of the observation features that no action affects.
        env_options: the `kwargs` and `max_episode_steps` that the source stored for its environment.
        assumed_whole: whether the source has no end flags, so that every episode was taken to have ended.
        lost_outcomes: whether episodes with an unknown reward were left out, and the `weights` make up for them.
        origin: where these episodes were cut or re-encoded from another log, that log's fingerprint.
        notes: what a user should know about how the source was read, a sentence each.
    """

    rewards: np.ndarray
    offsets: np.ndarray
    endings: np.ndarray
    observations: np.ndarray | None = None
    actions: np.ndarray | None = None
    final_observations: np.ndarray | None = None
    log_probs: np.ndarray | None = None
    action_count: int | None = None
    outcomes: Mapping[str, np.ndarray] = field(default_factory=dict)
    weights: np.ndarray | None = None
    schema: Schema = field(default_factory=Schema)
    table: Any = None
    env_id: str | None = None
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    spare: Mapping[str, np.ndarray] = field(default_factory=dict)
    groups: np.ndarray | None = None
    file_rows: np.ndarray | None = None
    env_options: Mapping[str, Any] = field(default_factory=dict)
    assumed_whole: bool = False
    lost_outcomes: bool = False
    origin: str | None = None
    spare_names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    times: np.ndarray | None = None
    order_is_explained: bool = False
    exogenous: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        self._cast("rewards", np.float64, 1)
        self._cast("offsets", np.int64, 1)
        self._cast("endings", np.int8, 1)
        self._cast("observations", np.float32, 2)
        self._cast("final_observations", np.float32, 2)
        self._cast("log_probs", np.float64, 1)
        self._cast("weights", np.float64, 1)
        self._check_layout()
        for name in ("rewards", "observations", "actions", "log_probs"):
            self._check_steps(name, getattr(self, name))
        for name, column in self.outcomes.items():
            self._check_steps(name, column)
        if self.action_count is None:
            self._cast("actions", np.float32, 2)
        elif self.actions is not None:
            known = (self.actions >= 0) & (self.actions < self.action_count) & (self.actions % 1 == 0)
            self._require_rows(known, f"actions: not a whole number from 0 to {self.action_count - 1}")
            self._cast("actions", np.int64, 1)

    def _cast(self, name: str, dtype: type, ndim: int) -> None:
        if (array := getattr(self, name)) is None:
            return
        array = np.ascontiguousarray(array, dtype)
        if array.ndim == 1 and ndim == 2:
            array = array[:, None]
        elif array.shape[1:] == (1,) and ndim == 1:
            array = array[:, 0]
        if array.ndim != ndim:
            wanted = "one number" if ndim == 1 else "one flat vector"
            raise InputError(f"{name} have the shape {array.shape}. Give {wanted} a row.")
        object.__setattr__(self, name, array)

    def _check_layout(self) -> None:
        if self.steps == 0:
            raise InputError("there are no steps. Give at least one episode.")
        if self.offsets[0] != 0 or self.offsets[-1] != self.steps or (self.lengths < 1).any():
            raise InputError(f"offsets must rise from 0 to the number of steps ({self.steps}), with no empty episode.")
        if len(self.endings) != len(self) or not np.isin(self.endings, list(Ending)).all():
            raise InputError(f"endings must hold one Ending for each of the {len(self)} episodes.")
        if self.groups is not None and np.shape(self.groups) != (len(self),):
            raise InputError(f"groups must hold one id for each of the {len(self)} episodes.")
        if (weights := self.weights) is not None and not (len(weights) == len(self) and 0 < weights.min() < np.inf):
            raise InputError(f"weights must hold a number above 0 for each of the {len(self)} episodes.")
        final = self.final_observations
        if final is not None and final.shape != (len(self), self.observation_dim):
            raise InputError(f"final observations have the shape {final.shape}. Give one observation an episode.")

    def _check_steps(self, name: str, array: np.ndarray | None) -> None:
        if array is None:
            return
        if len(array) != self.steps:
            raise InputError(f"there are {len(array)} rows of {name} and {self.steps} rewards. Give one a step.")
        self._require_rows(np.isfinite(array), f"{name}: NaN or infinity")

    def _require_rows(self, good: np.ndarray, fault: str) -> None:
        if good.all():
            return
        row = int(np.argmin(good.reshape(self.steps, -1).all(axis=1)))
        where = f"row {row} (episode {self.episode_index[row]}, step {self.timesteps[row]}, counting from 0)"
        raise InputError(f"{fault} in {where}. Mend the value or remove the episode.")

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def steps(self) -> int:
        return len(self.rewards)

    @property
    def observation_dim(self) -> int:
        return 0 if self.observations is None else self.observations.shape[1]

    @property
    def observation_names(self) -> tuple[str, ...]:
        return self.schema.names

    @property
    def action_names(self) -> tuple[str, ...]:
        return self.schema.action_names

    @property
    def reward_name(self) -> str:
        return self.schema.column_of("reward") or "reward"

    @property
    def direction(self) -> int:
        """1 if a higher reward is better, and -1 if a lower one is."""
        return self.schema.direction(self.reward_name)

    @property
    def outcome_rows(self) -> np.ndarray:
        """[N, outcomes]."""
        return np.column_stack([np.empty((self.steps, 0)), *self.outcomes.values()])

    def with_reward(self, outcome: str) -> "Episodes":
        """The same steps, with one of the `outcomes` in the reward's place."""
        schema = replace(self.schema, roles={**self.schema.roles, "reward": [outcome]})
        return replace(self, rewards=self.outcomes[outcome], schema=schema)

    @cached_property
    def relative_weights(self) -> np.ndarray:
        """[E]: the `weights`, scaled to average 1."""
        return np.ones(len(self)) if self.weights is None else self.weights / self.weights.mean()

    @cached_property
    def step_weights(self) -> np.ndarray:
        """[N]: the relative weight of each step's episode."""
        return np.ones(self.steps) if self.weights is None else self.relative_weights[self.episode_index]

    @property
    def features(self) -> np.ndarray:
        """[N, observation_dim]: the observations, with no columns where none were logged."""
        return np.empty((self.steps, 0), np.float32) if self.observations is None else self.observations

    @property
    def action_rows(self) -> np.ndarray:
        """[N, ...]: the actions, with no columns where none were logged."""
        return np.empty((self.steps, 0), np.float32) if self.actions is None else self.actions

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    @cached_property
    def episode_index(self) -> np.ndarray:
        """[N]: the episode of each row."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @cached_property
    def timesteps(self) -> np.ndarray:
        """[N]: each row's step within its episode."""
        return np.arange(self.steps) - self.offsets[self.episode_index]

    @cached_property
    def earned(self) -> np.ndarray:
        """[N]: the episode's summed reward before each step."""
        before = np.cumsum(self.rewards) - self.rewards
        return before - before[self.offsets[self.episode_index]]

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the logged numbers, whichever file format held them."""
        digest = hashlib.sha256()
        for array in (self.rewards, self.offsets, self.endings, self.observations, self.actions):
            digest.update(b"-" if array is None else array.data)
        return digest.hexdigest()

    @property
    def source_fingerprint(self) -> str:
        return self.origin or self.fingerprint

    @cached_property
    def units(self) -> np.ndarray:
        """[E]: each episode's independent unit, numbered from 0. Without `groups`, that is the episode itself."""
        return np.arange(len(self)) if self.groups is None else np.unique(self.groups, return_inverse=True)[1]

    @cached_property
    def terminal(self) -> np.ndarray:
        """[N]: whether the task ended at this step."""
        terminal = np.zeros(self.steps, bool)
        terminal[self.offsets[1:] - 1] = self.endings == Ending.TERMINATED
        return terminal

    def sample(self, steps: int, seed: int) -> np.ndarray:
        """The indices of random episodes with about `steps` steps in all, and at least ten where there are ten."""
        order = np.random.default_rng(seed).permutation(len(self))
        return np.sort(order[: max(int(np.searchsorted(np.cumsum(self.lengths[order]), steps, "right")), 10)])

    def typical_steps(self, most: int, seed: int) -> np.ndarray:
        """At most that many random rows, as the population would give them. They repeat only if there are weights."""
        rng = np.random.default_rng(seed)
        if self.weights is None:
            return rng.permutation(self.steps)[:most]
        return rng.choice(self.steps, most, p=self.step_weights / self.step_weights.sum())

    def in_proportion(self, among: np.ndarray | None = None, count: int | None = None) -> np.ndarray:
        """`count` indices of the episodes `among`, each about as often as its weight says (systematic resampling)."""
        among = np.arange(len(self)) if among is None else among
        if self.weights is None:
            return np.resize(among, count or len(among))
        edges, count = np.cumsum(self.weights[among]), count or 10 * len(among)
        return among[np.searchsorted(edges, (np.arange(count) + 0.5) * edges[-1] / count)]

    def returns(self, gamma: float = 1.0) -> np.ndarray:
        """[E]: the sum of `gamma**t * r_t` over each episode's logged steps."""
        rewards = self.rewards if gamma == 1 else self.rewards * self.discounts(gamma)
        return np.add.reduceat(rewards, self.offsets[:-1])

    def discounts(self, gamma: float) -> np.ndarray:
        """[N]: `gamma**t`. Looking the powers up is several times as fast as taking each."""
        return (gamma ** np.arange(self.lengths.max(initial=0)))[self.timesteps]

    @cached_property
    def completed_returns(self) -> np.ndarray:
        """[E]: undiscounted returns. A cut-off episode also gets what those that went on earned on average."""
        ended = self.endings == Ending.TERMINATED
        weights = self.step_weights
        running = np.bincount(self.timesteps, weights)
        surviving = np.cumprod(1 - np.bincount(self.timesteps, weights * self.terminal) / running)
        alive = np.r_[1, surviving[:-1]]  # Kaplan and Meier's probability of reaching each step
        to_come = np.cumsum((alive * np.bincount(self.timesteps, weights * self.rewards) / running)[::-1])[::-1]
        rest = np.r_[to_come / np.maximum(alive, 1e-300), 0]
        return self.returns() + rest[self.lengths] * ~ended

    def with_dense_ids(self) -> "Episodes":
        """Where the actions are numbers with gaps, such as doses, the log with those numbered from 0 and named."""
        if self.action_count is None or self.actions is None or self.action_names:
            return self
        used = np.bincount(self.actions) > 0
        if used.all():
            return self
        schema = replace(self.schema, action_names=tuple(map(str, np.flatnonzero(used))), action_ids=True)
        indices = (np.cumsum(used) - 1)[self.actions]
        return replace(
            self, actions=indices, action_count=int(used.sum()), schema=schema, origin=self.source_fingerprint
        )

    def next_observations(self) -> np.ndarray:
        """[N, observation_dim]: what followed each step, NaN where the log does not say."""
        following = np.roll(self.features, -1, axis=0)
        following[self.offsets[1:] - 1] = np.nan if self.final_observations is None else self.final_observations
        return following

    def rows(self, episodes: np.ndarray) -> np.ndarray:
        """The flat rows of these episodes, in their order."""
        lengths = self.lengths[episodes]
        shifts = self.offsets[episodes] - (np.cumsum(lengths) - lengths)
        return np.arange(lengths.sum()) + np.repeat(shifts, lengths)

    def select(self, episodes: Sequence[int] | np.ndarray) -> "Episodes":
        """These episodes, by index."""
        chosen = np.asarray(episodes, np.int64)
        finals = _take(self.final_observations, chosen)
        by_episode = {name: _take(getattr(self, name), chosen) for name in ("groups", "weights", "times")}
        return self._subset(self.rows(chosen), self.lengths[chosen], self.endings[chosen], finals, **by_episode)

    def open_ended(self, horizon: int) -> "Episodes":
        """The log for models to learn from. An ending at its very last step counts only if the horizon is longer.

        Such an ending may be a deadline, and a model without a clock would take it for a risk at every step.
        """
        at_limit = self.lengths >= max(horizon, self.lengths.max())
        return replace(self, endings=np.where(at_limit, Ending.TRUNCATED, self.endings))

    def head(self, horizon: int) -> "Episodes":
        """Each episode's first `horizon` steps."""
        cut = self.lengths > horizon
        if not cut.any():
            return self
        lengths = np.minimum(self.lengths, horizon)
        finals = None if self.observations is None else self.next_observations()[self.offsets[:-1] + lengths - 1]
        endings = np.where(cut, Ending.TRUNCATED, self.endings)
        return self._subset(np.flatnonzero(self.timesteps < horizon), lengths, endings, finals)

    def without_first_steps(self, chosen: np.ndarray) -> "Episodes":
        """The log less the first step of the `chosen` [E] episodes, which must have others."""
        rows = np.delete(np.arange(self.steps), self.offsets[:-1][chosen])
        return self._subset(rows, self.lengths - chosen, self.endings, self.final_observations)

    def _subset(
        self, rows: np.ndarray, lengths: np.ndarray, endings: np.ndarray, finals: np.ndarray | None, **others: Any
    ) -> "Episodes":
        return replace(
            self,
            rewards=self.rewards[rows],
            offsets=offsets_from_lengths(lengths),
            endings=endings,
            observations=_take(self.observations, rows),
            actions=_take(self.actions, rows),
            final_observations=finals,
            log_probs=_take(self.log_probs, rows),
            file_rows=_take(self.file_rows, rows),
            columns={name: column[rows] for name, column in self.columns.items()},
            outcomes={name: column[rows] for name, column in self.outcomes.items()},
            spare={name: column[rows] for name, column in self.spare.items()},
            origin=None,
            **others,
        )

    def finished(self) -> "Episodes":
        """The episodes whose return is known."""
        known = self.endings != Ending.UNFINISHED
        if not known.any():
            raise InputError("no episode has an end flag, so no return is known. Set `terminated` or `truncated`.")
        return self if known.all() else self.select(np.flatnonzero(known))


def join(parts: Sequence[Episodes]) -> Episodes:
    """The episodes of several logs of one task, without their log-probabilities and other columns."""
    finals = [part.next_observations()[part.offsets[1:] - 1] for part in parts]
    is_weighted = any(part.weights is not None for part in parts)
    return Episodes(
        rewards=np.concatenate([part.rewards for part in parts]),
        offsets=offsets_from_lengths(np.concatenate([part.lengths for part in parts])),
        endings=np.concatenate([part.endings for part in parts]),
        observations=np.concatenate([part.features for part in parts]),
        actions=np.concatenate([np.asarray(part.actions) for part in parts]),
        final_observations=np.concatenate(finals),
        action_count=parts[0].action_count,
        weights=np.concatenate([part.relative_weights for part in parts]) if is_weighted else None,
    )


def offsets_from_lengths(lengths: Sequence[int] | np.ndarray) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths)]).astype(np.int64)


def _take(array: np.ndarray | None, index: np.ndarray) -> np.ndarray | None:
    return None if array is None else array[index]
