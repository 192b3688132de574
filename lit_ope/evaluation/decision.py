"""From estimates to a headline, a verdict and a ranking."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from scipy.special import ndtri

from lit_ope.core.estimate import Estimate
from lit_ope.evaluation.estimators import BY_NAME
from lit_ope.evaluation.needs import ON_POLICY
from lit_ope.evaluation.study import Study
from lit_ope.functional.intervals import by_unit, mean_interval

# Where no estimator is supported, the one whose raw number is the least bad guess.
GUESS_ORDER = ("model", "fqe", "wdr", "pdwis", "wis", *BY_NAME)
MODELS_CONFLICT = "The learned simulator does not support this policy, and FQE rests on the same logged steps."
NEAR_TIE = 1.1  # an interval that is at most this much wider counts as equally precise


@dataclass(frozen=True)
class Assessment:
    """One candidate's result. `estimator` names the headline among `estimates`, if any is supported."""

    estimates: Mapping[str, Estimate]
    estimator: str | None
    verdict: str
    reasons: tuple[str, ...]
    headline: Estimate = Estimate(math.nan)  # noqa: RUF009 (it is frozen)
    gain: Estimate = Estimate(math.nan)  # noqa: RUF009

    @property
    def rank_key(self) -> tuple[bool, float]:
        """Supported candidates come first, by value; the others follow by a guess."""
        if self.estimator is not None:
            return False, -self.headline.value
        guesses = (self.estimates[name].value for name in GUESS_ORDER if name in self.estimates)
        return True, -next((guess for guess in guesses if math.isfinite(guess)), -math.inf)


def assess(study: Study, estimates: Mapping[str, Estimate], behavior: Estimate, candidates: int) -> Assessment:
    estimates = dict(estimates)
    if "model" in estimates and "fqe" in estimates and estimates["fqe"].supported and not estimates["model"].supported:
        estimates["fqe"] = estimates["fqe"].objecting(MODELS_CONFLICT)
    supported = {
        name: estimates[name] for name in BY_NAME | estimates if name in estimates and estimates[name].supported
    }
    if not supported:
        ordered = (estimates[name] for name in dict.fromkeys((*GUESS_ORDER, *estimates)) if name in estimates)
        reasons = dict.fromkeys(estimate.objections[0] for estimate in ordered if estimate.objections)
        return Assessment(estimates, None, "cannot_tell", tuple(reasons))
    if study.on_policy:  # its own episodes need no model to be believed
        own = {name: found for name, found in supported.items() if name in BY_NAME and ON_POLICY in BY_NAME[name].needs}
        supported = own or supported
    name = _most_precise(supported)
    headline, verdict, gain = supported[name], "cannot_tell", Estimate(math.nan)
    if pair := next((p for p in combinations(supported, 2) if _disjoint(*(supported[each] for each in p))), None):
        headline = headline.covering(supported[pair[0]]).covering(supported[pair[1]])
        reason = f"The `{pair[0]}` and `{pair[1]}` estimates contradict each other, so the interval covers both."
    elif study.on_policy:
        reason = "It is the logging policy itself."
    elif not behavior.supported:
        reason = f"The logging policy's own value is unknown. {' '.join(behavior.objections)}"
    else:
        gain = difference(headline, behavior, study.episodes.units, study.seed)
        strict = (
            gain if candidates == 1 else difference(headline, behavior, study.episodes.units, study.seed, candidates)
        )
        rounding = 1e-5 * max(abs(headline.value), abs(behavior.value))
        verdict = "better" if strict.lower > rounding else "worse" if strict.upper < -rounding else verdict
        allowing = f", allowing for {candidates} candidates" if candidates > 1 else ""
        reason = f"Its difference from the logging policy is within the uncertainty{allowing}."
    return Assessment(
        estimates, name, verdict, (reason,) * (verdict == "cannot_tell") + headline.caveats, headline, gain
    )


def _most_precise(supported: Mapping[str, Estimate]) -> str:
    def width(found: Estimate) -> float:
        """An open end counts for three times the other side."""
        short, long = sorted([found.value - found.lower, found.upper - found.value])
        return short + long if math.isfinite(long) else 4 * short

    least = min(map(width, supported.values()))
    return next(name for name, found in supported.items() if width(found) <= NEAR_TIE * least + 1e-12)


def _disjoint(first: Estimate, second: Estimate) -> bool:
    rounding = 1e-5 * max(abs(first.value), abs(second.value))
    return first.lower > second.upper + rounding or second.lower > first.upper + rounding


def difference(first: Estimate, second: Estimate, units: np.ndarray, seed: int, comparisons: int = 1) -> Estimate:
    """The first value less the second, with the 5% risk shared among `comparisons` (Bonferroni).

    Where both have a term for each episode, the luck that they share cancels. What an interval holds beyond its terms'
    own spread, such as a model's error, is added in full. Without terms the two errors are taken as independent.
    """
    level, value = 1 - 0.05 / comparisons, first.value - second.value
    if first.terms is None or second.terms is None:
        stretch = ndtri((1 + level) / 2) / ndtri(0.975)
        below = math.hypot(first.value - first.lower, second.upper - second.value)
        above = math.hypot(first.upper - first.value, second.value - second.lower)
        return Estimate(value, value - stretch * below, value + stretch * above)

    def beyond_terms(found: Estimate, terms: np.ndarray) -> tuple[float, float]:
        lower, upper = mean_interval(by_unit(terms, units), seed=seed)
        return max(lower - found.lower, 0), max(found.upper - upper, 0)

    lower, upper = mean_interval(by_unit(first.terms - second.terms, units), level, seed)
    if not math.isfinite(lower):
        return Estimate(value)
    ours, theirs = beyond_terms(first, first.terms), beyond_terms(second, second.terms)
    return Estimate(value, lower - ours[0] - theirs[1], upper + ours[1] + theirs[0]).moved_to(value)
