"""One value against another: the paired difference, and the verdict."""

import math
from dataclasses import dataclass, field
from typing import Any

from lit_ope.core.estimate import RISK, Estimate

POWER = 1.5  # times the episodes that would just settle it. That gives about two chances in three.


@dataclass(frozen=True)
class Comparison:
    """Attributes:
    gain: the difference, with a 95% interval of its own.
    reasons: why the verdict is `cannot_tell`.
    margin: how far the difference is beyond doubt, after allowing for the other comparisons.
    growth: for `cannot_tell` from noise alone, about how many times larger a log would settle it.
    """

    gain: Estimate = field(default_factory=lambda: Estimate(math.nan))
    verdict: str = "cannot_tell"
    reasons: tuple[str, ...] = ()
    margin: float = math.nan
    growth: float = math.nan

    def figures(self) -> dict[str, Any]:
        return {"gain": self.gain.figures(), "verdict": self.verdict, "reasons": list(self.reasons)}


def compare(first: Estimate, second: Estimate, comparisons: int = 1, direction: int = 1) -> Comparison:
    """The first value less the second. The verdict shares the 5% risk among `comparisons` (Bonferroni).

    With a `direction` of -1, lower is better.
    """
    if not first.supported:
        return Comparison(reasons=first.objections)
    if not second.supported:
        return Comparison(reasons=(f"The baseline's own value is unknown. {' '.join(second.objections[:1])}",))
    gain = first - second
    lower, upper = gain.interval(RISK / comparisons)
    margin = max(lower, -upper) - 1e-10 * max(abs(first.value), abs(second.value))  # rounding is no gain
    if margin > 0:
        return Comparison(gain, "better" if direction * gain.value > 0 else "worse", margin=margin)
    allowing = f", allowing for {comparisons} comparisons" if comparisons > 1 else ""
    reasons = (f"Its difference from the baseline is within the uncertainty{allowing}.",)
    reach = abs(gain.value) - margin
    if not gain.value or 2 * gain.bias[gain.value < 0] > reach:  # a larger log would not shrink the bias
        return Comparison(gain, reasons=reasons)
    return Comparison(gain, reasons=reasons, growth=POWER * (reach / gain.value) ** 2)
