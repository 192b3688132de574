"""One value against another: the paired difference, and the verdict."""

import math
from dataclasses import dataclass, field

import numpy as np
from scipy.special import ndtri, stdtrit

from lit_ope.core.estimate import Estimate
from lit_ope.functional.intervals import by_unit, mean_interval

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


def compare(first: Estimate, second: Estimate, units: np.ndarray, seed: int, comparisons: int = 1) -> Comparison:
    """The first value less the second. The verdict shares the 5% risk among `comparisons` (Bonferroni).

    Where both have a term for each episode, the luck that they share cancels. What an interval holds beyond its terms'
    own spread, such as a model's error, is added in full. Without terms the two errors are taken as independent.
    """
    if not first.supported:
        return Comparison(reasons=first.objections)
    if not second.supported:
        return Comparison(reasons=(f"The baseline's own value is unknown. {' '.join(second.objections[:1])}",))
    value, level = first.value - second.value, 1 - 0.025 / comparisons
    if first.terms is None or second.terms is None or first.sampled is None or second.sampled is None:
        below = math.hypot(first.value - first.lower, second.upper - second.value)
        above = math.hypot(first.upper - first.value, second.value - second.lower)
        centre, noise, beyond, stretch = value, np.array([below, above]), np.zeros(2), ndtri(level) / ndtri(0.975)
    else:
        terms = by_unit(first.terms - second.terms, units)
        centre, (lower, upper), freedom = float(terms.mean()), mean_interval(terms, seed=seed), max(len(terms) - 1, 1)
        noise, stretch = np.array([centre - lower, upper - centre]), stdtrit(freedom, level) / stdtrit(freedom, 0.975)
        beyond = np.add(first.beyond_terms, second.beyond_terms[::-1])
    gain, strict = (
        Estimate(centre, centre, centre).widened(*(x * noise + beyond).tolist()).moved_to(value) for x in (1, stretch)
    )
    margin = max(strict.lower, -strict.upper) - 1e-5 * max(abs(first.value), abs(second.value))  # rounding is no gain
    if margin > 0:
        return Comparison(gain, "better" if value > 0 else "worse", margin=margin)
    side, allowing = int(value < 0), f", allowing for {comparisons} comparisons" if comparisons > 1 else ""
    growth = POWER * ((abs(value) - margin) / value) ** 2 if value else math.nan
    reasons = (f"Its difference from the baseline is within the uncertainty{allowing}.",)
    return Comparison(gain, reasons=reasons, growth=growth if beyond[side] <= noise[side] else math.nan)
