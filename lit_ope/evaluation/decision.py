"""From estimates to a headline, a verdict and a ranking."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

from lit_ope.core.estimate import Estimate
from lit_ope.evaluation.comparison import Comparison, compare
from lit_ope.evaluation.estimators import BY_NAME
from lit_ope.evaluation.needs import ON_POLICY
from lit_ope.evaluation.study import Study

# Where no estimator is supported, the one whose raw number is the least bad guess.
GUESS_ORDER = ("model", "fqe", "wdr", "pdwis", "wis", *BY_NAME)
MODELS_CONFLICT = "The simulator's estimate failed its checks, and FQE relies on the same logged steps."
NEAR_TIE = 1.1  # an interval that is at most this much wider counts as equally precise


@dataclass(frozen=True)
class Assessment:
    """One policy's result.

    Attributes:
        estimator: the headline's name among `estimates`, if any is supported.
        doubts: why it can be compared with no other policy, if that is so.
        comparison: against the baseline.
        details: what results.json holds beside these.
    """

    estimates: Mapping[str, Estimate]
    estimator: str | None
    headline: Estimate
    doubts: tuple[str, ...] = ()
    comparison: Comparison = field(default_factory=Comparison)
    details: Mapping[str, Any] = field(default_factory=dict)

    @property
    def rank_key(self) -> tuple[bool, float]:
        """Supported candidates come first, by value; the others follow by a guess."""
        if self.estimator is not None:
            return False, -self.headline.value
        guesses = (self.estimates[name].value for name in GUESS_ORDER if name in self.estimates)
        return True, -next((guess for guess in guesses if math.isfinite(guess)), -math.inf)

    @property
    def comparable(self) -> Estimate:
        return replace(self.headline, objections=self.doubts)


def assess(study: Study, estimates: Mapping[str, Estimate]) -> Assessment:
    estimates = dict(estimates)
    if "model" in estimates and "fqe" in estimates and estimates["fqe"].supported and not estimates["model"].supported:
        estimates["fqe"] = estimates["fqe"].objecting(MODELS_CONFLICT)
    supported = {
        name: estimates[name] for name in BY_NAME | estimates if name in estimates and estimates[name].supported
    }
    if not supported:
        ordered = (estimates[name] for name in dict.fromkeys((*GUESS_ORDER, *estimates)) if name in estimates)
        reasons = dict.fromkeys(estimate.objections[0] for estimate in ordered if estimate.objections)
        return Assessment(estimates, None, Estimate(math.nan), tuple(reasons) or ("No estimator gave a value.",))
    if study.on_policy:  # its own episodes need no model to be believed
        own = {name: found for name, found in supported.items() if name in BY_NAME and ON_POLICY in BY_NAME[name].needs}
        supported = own or supported
    name = most_precise(supported)
    if pair := next((p for p in combinations(supported, 2) if _disjoint(*(supported[each] for each in p))), None):
        doubt = f"The `{pair[0]}` and `{pair[1]}` estimates contradict each other, so the interval covers both."
        return Assessment(
            estimates, name, supported[name].covering(supported[pair[0]]).covering(supported[pair[1]]), (doubt,)
        )
    return Assessment(estimates, name, supported[name])


def against(study: Study, found: Assessment, baseline: Estimate, candidates: int) -> Assessment:
    """With its verdict. The 5% risk of a false one is shared among the `candidates`."""
    if study.on_policy and not found.doubts:
        return replace(found, comparison=Comparison(reasons=("It is the logging policy itself.",)))
    return replace(found, comparison=compare(found.comparable, baseline, study.episodes.units, study.seed, candidates))


def most_precise(supported: Mapping[str, Estimate]) -> str:
    def width(found: Estimate) -> float:
        """An open end counts for three times the other side."""
        short, long = sorted([found.value - found.lower, found.upper - found.value])
        return short + long if math.isfinite(long) else 4 * short

    least = min(map(width, supported.values()))
    return next(name for name, found in supported.items() if width(found) <= NEAR_TIE * least + 1e-12)


def _disjoint(first: Estimate, second: Estimate) -> bool:
    rounding = 1e-5 * max(abs(first.value), abs(second.value))
    return first.lower > second.upper + rounding or second.lower > first.upper + rounding
