"""Whether importance weights can support an estimate."""

import math

import numpy as np

from lit_ope.core.estimate import Estimate
from lit_ope.functional.importance import MAX_LOG_WEIGHT, Weights
from lit_ope.functional.intervals import hull, mean_interval, unseen_interval

MIN_ESS = 30.0
MAX_WEIGHT_SHARE = 0.1  # of the total, on one episode
MEAN_WEIGHT_TOLERANCE = 0.02  # allowed on top of sampling error, for rounded propensities
MEAN_WEIGHT_ERRORS = 4.0


def weighted_estimate(terms: np.ndarray, weights: Weights, gamma: float, seed: int = 0) -> Estimate:
    """The mean of an importance-sampling estimator's `terms` [E], with its interval and support checks."""
    diagnostics = weight_diagnostics(weights)
    objections = _objections(weights, diagnostics)
    if diagnostics["ess"] == 0 and not np.isfinite(weights.log_totals[0]):
        return Estimate(math.nan, objections=objections, diagnostics=diagnostics)
    value = float(terms.mean())
    if objections:  # an interval from these weights would be narrow and wrong
        return Estimate(value, objections=objections, diagnostics=diagnostics)
    returns = weights.episodes.returns(gamma)
    lower, upper = hull(mean_interval(terms, seed=seed), unseen_interval(value, returns, diagnostics["ess"]))
    return Estimate(value, lower, upper, diagnostics=diagnostics)


def weight_diagnostics(weights: Weights) -> dict[str, float]:
    count, log_total = len(weights.episodes), weights.log_totals[-1]
    enough = weights.ess_by_step >= _needed_ess(count)
    return {
        "ess": float(weights.ess_by_step[-1]),
        "supported_steps": int(np.cumprod(enough).sum()),
        "mean_weight": math.exp(min(log_total - math.log(count), MAX_LOG_WEIGHT)),
        "max_weight_share": math.exp(weights.final_logs.max() - log_total) if np.isfinite(log_total) else math.nan,
    }


def _needed_ess(count: int) -> float:
    """A small log is enough if its weights are nearly even: the estimate is then close to a plain mean."""
    return min(MIN_ESS, 0.95 * count)


def _objections(weights: Weights, diagnostics: dict[str, float]) -> tuple[str, ...]:
    count, horizon = len(weights.episodes), len(weights.ess_by_step)
    ess, mean, share = diagnostics["ess"], diagnostics["mean_weight"], diagnostics["max_weight_share"]
    if ess == 0:
        return (
            "No logged episode is one that this policy could have produced: it takes actions that were not logged.",
        )
    if diagnostics["supported_steps"] < horizon:
        return (
            f"The effective sample size is {ess:.1f} of {count} episodes. It is large enough for only the first "
            f"{diagnostics['supported_steps']} of {horizon} steps.",
        )
    if share > max(MAX_WEIGHT_SHARE, 1.5 / count):
        return (f"One episode carries {share:.0%} of the weight, so the weights have a heavy tail.",)
    # Weights average 1 when the logs cover all that the policy does. A high effective sample size cannot show that.
    error = mean * math.sqrt(max(1 / ess - 1 / count, 0))
    if abs(mean - 1) > MEAN_WEIGHT_TOLERANCE + MEAN_WEIGHT_ERRORS * error:
        cause = "the policy often acts as the logs never do" if mean < 1 else "the logging probabilities are too low"
        return (f"The weights average {mean:.3g}, not 1: {cause}.",)
    return ()
