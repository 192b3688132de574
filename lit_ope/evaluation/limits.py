"""Limits on an episode's expected total of an outcome."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lit_ope.core.errors import InputError, require
from lit_ope.core.estimate import RISK, Estimate
from lit_ope.core.names import indices_of, listed
from lit_ope.evaluation.study import Study


@dataclass(frozen=True)
class Limit:
    """At most `bound` for an outcome that is minimised, whose `direction` is -1, and at least that for any other."""

    outcome: str
    bound: float
    direction: int

    def slack(self, value: float) -> float:
        """How far a value is on the good side."""
        return self.direction * (value - self.bound)

    def status(self, estimate: Estimate, comparisons: int) -> str:
        """`met` or `broken` only where the interval shows it. The risk is shared among the `comparisons`."""
        if not estimate.supported:
            return "cannot_tell"
        lower, upper = estimate.interval(RISK / comparisons)
        if comparisons == 1:  # its own interval may be cut to what the logged values allow
            lower, upper = estimate.lower, estimate.upper
        worst, best = sorted(map(self.slack, (lower, upper)))
        rounding = 1e-9 * abs(self.bound)
        return "met" if worst >= -rounding else "broken" if best < -rounding else "cannot_tell"

    def __str__(self) -> str:
        return f"`{self.outcome}` of at {'least' if self.direction > 0 else 'most'} {self.bound:g}"


def read_limits(given: Mapping[str, Any] | None, study: Study) -> dict[str, Limit]:
    """By the outcomes' own names."""
    require(isinstance(given or {}, Mapping), 'give the limits by outcome: {"cost": 5}.')
    names, limits = list(study.by_outcome), {}
    for name, bound in (given or {}).items():
        if (index := indices_of([str(name)], names)[0]) is None:
            raise InputError(
                f"there is a limit on `{name}`, which is not among the outcomes: {listed(names)}. Add its column with "
                f"--columns outcomes={name}, and with minimize={name} if lower is better."
            )
        is_number = isinstance(bound, int | float) or hasattr(bound, "__float__")
        require(is_number and math.isfinite(bound), f"the limit on `{name}` is {bound!r}. Give a number.")
        own = study.by_outcome[names[index]]
        limits[names[index]] = limit = Limit(names[index], float(bound), own.direction)
        low, high = own.return_range
        advice = f" If it is an upper limit, pass --columns minimize={name}." if own.direction > 0 else ""
        require(
            max(limit.slack(low), limit.slack(high)) >= 0,
            f"no policy can meet the limit {limit}: the logged values allow totals from {low:g} to {high:g}.{advice}",
        )
    return limits
