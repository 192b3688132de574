"""The shapes of a task's observations and actions."""

from dataclasses import dataclass

import numpy as np

from lit_ope.core.episodes import Episodes
from lit_ope.core.errors import InputError


@dataclass(frozen=True)
class Spaces:
    """Actions are either one of `action_count`, or a vector between `low` and `high`."""

    observation_dim: int
    action_count: int | None = None
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()

    @classmethod
    def of(cls, episodes: Episodes) -> "Spaces":
        """The tightest spaces that hold the log."""
        if episodes.actions is None:
            raise InputError("the log has no actions. Add an `action` column, or name one with --columns.")
        if episodes.action_count is not None:
            return cls(episodes.observation_dim, episodes.action_count)
        low, high = episodes.actions.min(axis=0), episodes.actions.max(axis=0)
        room = np.where(low == high, np.maximum(np.abs(low), 1) * 1e-3, 0)  # a density needs some width
        return cls(episodes.observation_dim, None, tuple((low - room).tolist()), tuple((high + room).tolist()))

    @property
    def discrete(self) -> bool:
        return self.action_count is not None

    @property
    def action_features(self) -> int:
        """The width of an action as a network's input: one-hot if discrete."""
        return self.action_count or len(self.low)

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
