"""Whether importance weights can support an estimate."""

import math

import numpy as np

from lit_ope.core.checks import Check, Figures
from lit_ope.core.estimate import Estimate
from lit_ope.functional.importance import MAX_LOG_WEIGHT, Weights
from lit_ope.functional.intervals import allowing_unseen, from_terms

MIN_ESS = 30.0
MEAN_WEIGHT_ERRORS = 4.0


def _mean_weight_gap(figures: Figures) -> float:
    """How far the mean weight is from 1 beyond sampling error. A high effective sample size cannot show this."""
    error = figures["mean_weight"] * math.sqrt(max(1 / figures["ess"] - 1 / figures["episodes"], 0))
    return math.copysign(
        max(abs(figures["mean_weight"] - 1) - MEAN_WEIGHT_ERRORS * error, 0), figures["mean_weight"] - 1
    )


# In this order, the first that fails explains the rest. A gap of 0.02 in the mean allows for rounded propensities.
WEIGHT_CHECKS = (
    Check(
        lambda figures: figures["ess"] == 0,
        0,
        "No logged episode is one that this policy could have produced: it takes actions that were not logged.",
    ),
    Check(
        lambda figures: figures["steps"] - figures["supported_steps"],
        0,
        "The effective sample size is {ess:.1f} of {episodes} episodes. It is large enough for only the first "
        "{supported_steps} of {steps} steps.",
    ),
    Check(
        lambda figures: figures["max_weight_share"] * (figures["max_weight_share"] * figures["episodes"] > 1.5),
        0.1,
        "One episode carries {max_weight_share:.0%} of the weight, so the weights have a heavy tail.",
    ),
    Check(
        lambda figures: -_mean_weight_gap(figures),
        0.02,
        "The weights average {mean_weight:.3g}, not 1: the policy often takes actions that the log lacks.",
    ),
    Check(
        _mean_weight_gap, 0.02, "The weights average {mean_weight:.3g}, not 1: the logging probabilities are too low."
    ),
)


def weighted_estimate(terms: np.ndarray, weights: Weights, gamma: float, seed: int = 0) -> Estimate:
    """The mean of an importance-sampling estimator's `terms` [E], with its interval and support checks."""
    diagnostics = weight_diagnostics(weights)
    failed = next((check for check in WEIGHT_CHECKS if check.fails(diagnostics)), None)
    objections = () if failed is None else (failed.wording.format_map(diagnostics),)
    if diagnostics["ess"] == 0 and not np.isfinite(weights.log_totals[0]):
        return Estimate(math.nan, objections=objections, diagnostics=diagnostics)
    value = float(terms.mean())
    if objections:  # an interval from these weights would be narrow and wrong
        return Estimate(value, objections=objections, diagnostics=diagnostics)
    mean = from_terms(terms, weights.episodes.units, seed)
    return allowing_unseen(mean, weights.episodes.returns(gamma), diagnostics["ess"]).noting(**diagnostics)


def weight_diagnostics(weights: Weights) -> dict[str, float]:
    count, log_total = len(weights.episodes), weights.log_totals[-1]
    enough = weights.ess_by_step >= _needed_ess(count - int(np.sum(weights.cut)))
    return {
        "episodes": count,
        "steps": len(enough),
        "ess": float(weights.ess_by_step[-1]),
        "supported_steps": int(np.cumprod(enough).sum()),
        "mean_weight": math.exp(min(log_total - math.log(count), MAX_LOG_WEIGHT)),
        "max_weight_share": math.exp(weights.final_logs.max() - log_total) if np.isfinite(log_total) else math.nan,
    }


def _needed_ess(count: int) -> float:
    """A small log is enough if its weights are nearly even: the estimate is then close to a plain mean."""
    return min(MIN_ESS, 0.95 * count)
