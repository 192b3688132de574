"""The shapes of a task's observations and actions."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lit_ope.core.episodes import Episodes
from lit_ope.core.errors import InputError

IS_BLANK = " is blank"
NAMING = ("observation_names", "action_names", "fills", "flag_words", "action_ids")


@dataclass(frozen=True)
class Spaces:
    """Actions are either one of `action_count`, or a vector between `low` and `high`.

    The other fields are those of `Episodes`. They travel in checkpoints, so a policy can find its columns in any log.
    """

    observation_dim: int
    action_count: int | None = None
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    observation_names: tuple[str, ...] = ()
    action_names: tuple[str, ...] = ()
    fills: tuple[float, ...] = ()
    flag_words: tuple[tuple[str, str, str], ...] = ()
    action_ids: bool = False

    def __post_init__(self) -> None:
        for name, value in vars(self).items():  # JSON holds them as lists
            object.__setattr__(self, name, tuple(value) if isinstance(value, list) else value)

    def named_as(self, log: Episodes) -> "Spaces":
        return replace(self, **{name: getattr(log, name) for name in NAMING})

    @property
    def raw_dim(self) -> int:
        """The size of an observation without its flags for blanks."""
        return len(self.fills) or self.observation_dim

    @property
    def gap_columns(self) -> list[int]:
        """The features that were blank somewhere in the log. The observation ends with a 0/1 flag for each."""
        names = self.observation_names
        return [names.index(flag.removesuffix(IS_BLANK)) for flag in names[self.raw_dim :]]

    def with_plain_ids(self) -> "Spaces":
        """The spaces as users know them, where an action's id is its index."""
        if not self.action_ids:
            return self
        return replace(self, action_count=int(self.action_names[-1]) + 1, action_names=(), action_ids=False)

    @classmethod
    def of(cls, episodes: Episodes) -> "Spaces":
        """The tightest spaces that hold the log."""
        if episodes.actions is None:
            raise InputError("the log has no actions. Add an `action` column, or name one with --columns.")
        if episodes.action_count is not None:
            return cls(episodes.observation_dim, episodes.action_count).named_as(episodes)
        low, high = episodes.actions.min(axis=0), episodes.actions.max(axis=0)
        room = np.where(low == high, np.maximum(np.abs(low), 1) * 1e-3, 0)  # a density needs some width
        return cls(
            episodes.observation_dim, None, tuple((low - room).tolist()), tuple((high + room).tolist())
        ).named_as(episodes)

    @property
    def discrete(self) -> bool:
        return self.action_count is not None

    @property
    def action_features(self) -> int:
        """The width of an action as a network's input: one-hot if discrete."""
        return self.action_count or len(self.low)

    def nearest(self, actions: Any) -> Any:
        """The nearest actions within these spaces, for an array or a tensor."""
        if self.discrete:
            return actions.clip(max=self.action_features - 1)
        as_given: Any = getattr(actions, "new_tensor", np.float32)
        return actions.clip(as_given(self.low), as_given(self.high))

    def describe(self) -> str:
        actions = f"{self.action_count} discrete actions" if self.discrete else f"actions of size {len(self.low)}"
        return f"observations of size {self.observation_dim} and {actions}"

    def fits(self, logged: "Spaces") -> bool:
        """Whether a log has these shapes. It need not use every discrete action."""
        same_sizes = (logged.observation_dim, len(logged.low)) == (self.observation_dim, len(self.low))
        return same_sizes and (logged.action_count or 0) <= (self.action_count or 0)

    def require_fit(self, logged: "Spaces", owner: str) -> None:
        if not self.fits(logged):
            raise InputError(
                f"{owner} takes {self.describe()}, but the log has {logged.describe()}. Give a log of its task."
            )
