"""From estimates to a headline, a verdict and a ranking."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from scipy.special import ndtri

from lit_ope.core.estimate import Estimate
from lit_ope.evaluation.estimators import BY_NAME

# Where no estimator is supported, the one whose raw number is the least bad guess.
GUESS_ORDER = ("model", "fqe", "wdr", "pdwis", "wis", *BY_NAME)
MODELS_CONFLICT = "The learned simulator does not support this policy, and FQE rests on the same logged steps."


@dataclass(frozen=True)
class Assessment:
    """One candidate's result. `estimator` names the headline among `estimates`, if any is supported."""

    estimates: Mapping[str, Estimate]
    estimator: str | None
    verdict: str
    reasons: tuple[str, ...]

    @property
    def headline(self) -> Estimate:
        return Estimate(math.nan) if self.estimator is None else self.estimates[self.estimator]

    @property
    def rank_key(self) -> tuple[bool, float]:
        """Supported candidates come first, by value; the others follow by a guess."""
        if self.estimator is not None:
            return False, -self.headline.value
        guesses = (self.estimates[name].value for name in GUESS_ORDER if name in self.estimates)
        return True, -next((guess for guess in guesses if math.isfinite(guess)), -math.inf)


def assess(estimates: Mapping[str, Estimate], behavior: Estimate, candidates: int, on_policy: bool) -> Assessment:
    estimates = dict(estimates)
    if "model" in estimates and "fqe" in estimates and estimates["fqe"].supported and not estimates["model"].supported:
        estimates["fqe"] = estimates["fqe"].objecting(MODELS_CONFLICT)
    supported = [name for name in BY_NAME | estimates if name in estimates and estimates[name].supported]
    if not supported:
        ordered = (estimates[name] for name in dict.fromkeys((*GUESS_ORDER, *estimates)) if name in estimates)
        reasons = dict.fromkeys(estimate.objections[0] for estimate in ordered if estimate.objections)
        return Assessment(estimates, None, "cannot_tell", tuple(reasons))
    headline = estimates[supported[0]]
    if on_policy:
        verdict, reason = "cannot_tell", "It is the logging policy itself."
    elif not behavior.supported:
        verdict, reason = "cannot_tell", f"The logging policy's own value is unknown. {' '.join(behavior.objections)}"
    else:
        verdict = compare(headline, behavior, candidates)
        allowing = f", allowing for {candidates} candidates" if candidates > 1 else ""
        reason = f"Its difference from the logging policy is within the uncertainty{allowing}."
    return Assessment(estimates, supported[0], verdict, (reason,) * (verdict == "cannot_tell") + headline.caveats)


def compare(candidate: Estimate, behavior: Estimate, candidates: int) -> str:
    """The verdict, with the 5% risk shared among the candidates (Bonferroni).

    The two errors are combined as if independent. From one log they are positively correlated, so this is cautious.
    """
    stretch, gain = ndtri(1 - 0.025 / candidates) / ndtri(0.975), candidate.value - behavior.value
    rounding = 1e-5 * max(abs(candidate.value), abs(behavior.value))
    if gain > rounding + stretch * math.hypot(candidate.value - candidate.lower, behavior.upper - behavior.value):
        return "better"
    if -gain > rounding + stretch * math.hypot(candidate.upper - candidate.value, behavior.value - behavior.lower):
        return "worse"
    return "cannot_tell"
