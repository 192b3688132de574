"""The shapes of a task's observations and actions."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from lit_ope.core.episodes import Episodes
from lit_ope.core.errors import InputError
from lit_ope.core.names import listed
from lit_ope.core.schema import BY_POSITION, Schema


@dataclass(frozen=True)
class Spaces:
    """Actions are either one of `action_count`, or a vector between `low` and `high`."""

    observation_dim: int
    action_count: int | None = None
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    schema: Schema = field(default_factory=Schema)

    def stored(self) -> dict[str, Any]:
        """As plain values. The names are repeated for those who read an ONNX file's metadata."""
        return asdict(self) | {"observation_names": self.observation_names, "action_names": self.action_names}

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> "Spaces":
        schema = Schema.from_stored(stored["schema"]) if "schema" in stored else Schema.from_names(stored)
        return cls(
            stored["observation_dim"], stored["action_count"], tuple(stored["low"]), tuple(stored["high"]), schema
        )

    @property
    def observation_names(self) -> tuple[str, ...]:
        return self.schema.names

    @property
    def action_names(self) -> tuple[str, ...]:
        return self.schema.action_names

    @property
    def action_labels(self) -> tuple[str, ...]:
        return self.action_names or tuple(map(str, range(self.action_count or 0)))

    @property
    def action_ids(self) -> list[int]:
        """Where the log's actions are ids, the id of each index."""
        return [int(name) for name in self.action_names] if self.schema.action_ids else []

    @property
    def raw_dim(self) -> int:
        """The size of an observation without its flags for blanks."""
        return len(self.schema.fills) or self.observation_dim

    def with_plain_ids(self) -> "Spaces":
        """The spaces as users know them, where an action's id is its index."""
        if not self.action_ids:
            return self
        schema = replace(self.schema, action_names=(), action_ids=False)
        return replace(self, action_count=self.action_ids[-1] + 1, schema=schema)

    def shares_labels(self, log: "Spaces") -> bool:
        """Whether a policy's discrete actions are to be matched to the `log`'s by name, and not by index."""
        has_labels = self.action_names or (log.action_names and self.schema.features)
        if not (self.discrete and log.discrete and has_labels):
            return False
        if set(self.action_labels) & set(log.action_labels) or self.action_ids:
            return True
        if self.schema.features and log.schema.features and not log.schema.column_of("pair"):
            raise InputError(
                f"its actions are {listed(self.action_labels)}, and the log's are {listed(log.action_labels)}. "
                f"Spell them alike. {BY_POSITION}"
            )
        return False

    @classmethod
    def of(cls, episodes: Episodes) -> "Spaces":
        """The tightest spaces that hold the log."""
        if episodes.actions is None:
            raise InputError("the log has no actions. Add an `action` column, or name one with --columns.")
        if episodes.action_count is not None:
            return cls(episodes.observation_dim, episodes.action_count, schema=episodes.schema)
        low, high = episodes.actions.min(axis=0), episodes.actions.max(axis=0)
        room = np.where(low == high, np.maximum(np.abs(low), 1) * 1e-3, 0)  # a density needs some width
        bounds = tuple((low - room).tolist()), tuple((high + room).tolist())
        return cls(episodes.observation_dim, None, *bounds, episodes.schema)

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
