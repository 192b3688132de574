"""A value with the parts of its uncertainty, and the one function that turns those parts into an interval."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.special import ndtri, stdtrit

RISK = 0.05  # that an interval misses, and that any verdict of a family is false


@dataclass(frozen=True, eq=False)
class Estimate:
    """An estimate of a policy's value, or of the difference between two.

    Attributes:
        value: the estimate; NaN where there is none.
        lower, upper: the 95% interval; infinite at an end that the data cannot bound.
        objections: why the data does not support the estimate. With none, it is supported.
        caveats: what a reader should know about a supported estimate.
        diagnostics: the figures behind the objections, by name.
        influence: [units], each independent unit's part in the sampling error. It lets two estimates be paired.
        variance: of errors that are independent of the logged units, such as that of a finite number of rollouts.
        bias: how far below and above the value the truth may be, on top of those random errors.
        assumptions: what must hold for the estimate to be right.
        in_parts: whether the interval follows from `influence`, `variance` and `bias`, or was given directly.
    """

    value: float
    lower: float = -math.inf
    upper: float = math.inf
    objections: tuple[str, ...] = ()
    caveats: tuple[str, ...] = ()
    diagnostics: Mapping[str, float] = field(default_factory=dict)
    influence: np.ndarray = field(default_factory=lambda: np.zeros(0))
    variance: float = 0.0
    bias: tuple[float, float] = (0.0, 0.0)
    assumptions: tuple[str, ...] = ()
    in_parts: bool = False

    @classmethod
    def from_scores(
        cls, scores: np.ndarray, units: np.ndarray | None = None, weights: np.ndarray | None = None
    ) -> "Estimate":
        """The mean of one score for each episode. `units` numbers each episode's independent unit."""
        scores = reweighted(scores, weights)
        value = float(scores.mean())
        units = np.arange(len(scores)) if units is None else units
        influence = np.bincount(units, (scores - value) / len(scores))
        variance = 0.0 if np.ptp(units) else math.inf  # one unit bounds nothing
        return cls(value, influence=influence, variance=variance, in_parts=True).adding()

    @property
    def supported(self) -> bool:
        return math.isfinite(self.value) and not self.objections

    @property
    def width(self) -> float:
        return self.upper - self.lower

    @property
    def sampling_variance(self) -> float:
        return float(self.influence @ self.influence)

    def interval(self, risk: float = RISK) -> tuple[float, float]:
        """The interval that misses with probability `risk`. docs/methods.md has the equations."""
        parts = self._in_parts()
        below, above = _margins(parts.influence, parts.variance, risk)
        return self.value - below - parts.bias[0], self.value + above + parts.bias[1]

    def adding(self, variance: float = 0.0, bias: tuple[float, float] = (0.0, 0.0)) -> "Estimate":
        """With further variance, and further bias below and above."""
        parts = self._in_parts()
        total = (parts.bias[0] + float(bias[0]), parts.bias[1] + float(bias[1]))
        found = replace(parts, variance=parts.variance + float(variance), bias=total)
        lower, upper = (-math.inf, math.inf) if self.objections else found.interval()
        return replace(found, lower=lower, upper=upper)

    def reaching(self, lower: float, upper: float) -> "Estimate":
        """With as much further bias as it takes for the interval to hold these ends."""
        own_lower, own_upper = self.interval()
        return self.adding(bias=(max(0.0, own_lower - lower), max(0.0, upper - own_upper)))

    def moved_to(self, value: float) -> "Estimate":
        """Another value for the same evidence: the interval stays, and grows if it must to hold the value."""
        parts = self.reaching(value, value)
        shift = value - self.value
        return replace(parts, value=value, bias=(parts.bias[0] + shift, parts.bias[1] - shift))

    def unpaired(self) -> "Estimate":
        """For an estimate whose units are not the log's: the same interval, with nothing that another could cancel."""
        return replace(self, influence=np.zeros(0), bias=(0.0, 0.0), in_parts=False)._in_parts()

    def __add__(self, other: "Estimate") -> "Estimate":
        """The sum. Each unit's influences add up, and so do all the other errors."""
        first, second = self._in_parts(), other._in_parts()
        influence = np.zeros(max(len(first.influence), len(second.influence)))
        for each in (first, second):
            influence[: len(each.influence)] += each.influence
        total = Estimate(self.value + other.value, influence=influence, variance=first.variance, bias=first.bias)
        return replace(total, in_parts=True).adding(second.variance, second.bias)

    def __sub__(self, other: "Estimate") -> "Estimate":
        """The difference, in which the sampling error that the two share cancels."""
        return self + other.times(-1)

    def times(self, sign: int) -> "Estimate":
        """Itself for 1, and for -1 the estimate of its negative."""
        if sign > 0:
            return self
        ends = {"lower": -self.upper, "upper": -self.lower, "bias": self.bias[::-1]}
        return replace(self, value=-self.value, influence=-self.influence, **ends)  # type: ignore[arg-type]

    def _in_parts(self) -> "Estimate":
        """An interval that was given directly counts as normal error on its shorter side, and as bias beyond that."""
        if self.in_parts:
            return self
        below, above = self.value - self.lower, self.upper - self.value
        shorter = min(below, above) if math.isfinite(min(below, above)) else 0.0
        variance = (shorter / ndtri(1 - RISK / 2)) ** 2
        return replace(self, variance=variance, bias=(below - shorter, above - shorter), in_parts=True)

    def objecting(self, *objections: str) -> "Estimate":
        """With an objection the interval goes too: it would be narrow and wrong."""
        if not objections:
            return self
        return replace(self, lower=-math.inf, upper=math.inf, objections=self.objections + objections)

    def noting(self, *caveats: str, **diagnostics: float) -> "Estimate":
        return replace(self, caveats=self.caveats + caveats, diagnostics={**self.diagnostics, **diagnostics})

    def assuming(self, *assumptions: str) -> "Estimate":
        return replace(self, assumptions=tuple(dict.fromkeys(self.assumptions + assumptions)))

    def figures(self) -> dict[str, Any]:
        """As results.json holds it."""
        return {
            "value": finite_or_none(self.value),
            "interval": [finite_or_none(self.lower), finite_or_none(self.upper)],
        }


def _margins(influence: np.ndarray, variance: float, risk: float) -> tuple[float, float]:
    """How far random error reaches below and above a value.

    Student's quantile has Satterthwaite's degrees of freedom, which are few where a few units carry the variance. The
    skewed side also gets the first Cornish-Fisher term (Johnson 1978).
    """
    influence = influence[influence != 0]
    count = len(influence)
    sampled = float(influence @ influence) * count / max(count - 1, 1)
    error = math.sqrt(sampled + variance)
    if not 0 < error < math.inf:
        return error, error
    normal = ndtri(1 - risk / 2)
    if not sampled:
        return normal * error, normal * error
    scaled = influence / error
    squares = scaled * scaled
    unevenness = float(np.square(squares - squares.mean()).sum())
    freedom = min(2 / max(unevenness, 1e-12), max(count - 1, 1) * (1 + variance / sampled) ** 2)
    student = float(stdtrit(freedom, 1 - risk / 2))
    skew = float(squares @ scaled) * (2 * normal**2 + 1) / 6
    return error * (student + max(-skew, 0)), error * (student + max(skew, 0))


def reweighted(scores: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Scores whose plain mean is the weighted mean of these, and has its sampling error (Hajek's ratio, linearised)."""
    if weights is None:
        return scores
    mean = np.average(scores, weights=weights)
    return mean + weights / weights.mean() * (scores - mean)


def effective_size(weights: np.ndarray) -> float:
    """How many equal weights would be as precise (Kish 1965)."""
    return float(weights.sum() ** 2 / max(np.square(weights).sum(), 1e-300))


def withheld(reason: str) -> Estimate:
    return Estimate(math.nan, objections=(reason,))


def finite_or_none(number: float | None) -> float | None:
    """A number as strict JSON can hold it."""
    return np.asarray(number).item() if number is not None and math.isfinite(number) else None
