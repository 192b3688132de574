"""A value with its interval, and why it should not be believed, if there is a reason."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False)
class Estimate:
    """An estimate of a policy's value.

    Attributes:
        value: the estimate; NaN where there is none.
        lower, upper: the 95% interval; infinite at an end that the data cannot bound.
        objections: why the data does not support the estimate. With none, it is supported.
        caveats: what a reader should know about a supported estimate.
        diagnostics: the figures behind the objections, by name.
        terms: [episodes], each logged episode's contribution, with a mean near the value. Where an estimate has them,
            its gain over the logging policy is paired, episode by episode.
        sampled: the interval that the terms alone give. `functional.intervals.from_terms` sets both.
    """

    value: float
    lower: float = -math.inf
    upper: float = math.inf
    objections: tuple[str, ...] = ()
    caveats: tuple[str, ...] = ()
    diagnostics: Mapping[str, float] = field(default_factory=dict)
    terms: np.ndarray | None = None
    sampled: tuple[float, float] | None = None

    @property
    def supported(self) -> bool:
        return math.isfinite(self.value) and not self.objections

    @property
    def beyond_terms(self) -> tuple[float, float]:
        """What the interval holds, below and above, on top of its terms' own spread: a model's error, for example."""
        if self.sampled is None or not math.isfinite(self.sampled[0]):
            return 0.0, 0.0
        return max(self.sampled[0] - self.lower, 0), max(self.upper - self.sampled[1], 0)

    def figures(self) -> dict[str, Any]:
        """As results.json holds it."""
        return {
            "value": finite_or_none(self.value),
            "interval": [finite_or_none(self.lower), finite_or_none(self.upper)],
        }

    def objecting(self, *objections: str) -> "Estimate":
        """With an objection the interval goes too: it would be narrow and wrong."""
        if not objections:
            return self
        return replace(self, lower=-math.inf, upper=math.inf, objections=self.objections + objections)

    def moved_to(self, value: float) -> "Estimate":
        """Another value for the same evidence: the interval stays, and grows if it must to hold the value."""
        return replace(self, value=value, lower=min(self.lower, value), upper=max(self.upper, value))

    def covering(self, other: "Estimate") -> "Estimate":
        return replace(self, lower=min(self.lower, other.lower), upper=max(self.upper, other.upper))

    def widened(self, below: float, above: float) -> "Estimate":
        return replace(self, lower=self.lower - below, upper=self.upper + above)

    def noting(self, *caveats: str, **diagnostics: float) -> "Estimate":
        return replace(self, caveats=self.caveats + caveats, diagnostics={**self.diagnostics, **diagnostics})


def withheld(reason: str) -> Estimate:
    return Estimate(math.nan, objections=(reason,))


def finite_or_none(number: float | None) -> float | None:
    """A number as strict JSON can hold it."""
    return np.asarray(number).item() if number is not None and math.isfinite(number) else None
