"""Whether importance weights can support an estimate."""

import math

import numpy as np

from lit_ope.core.checks import Check, Figures, objections
from lit_ope.core.estimate import Estimate
from lit_ope.functional.importance import MAX_LOG_WEIGHT, Weights
from lit_ope.functional.intervals import allowing_unseen, outcome_range

MIN_ESS = 30.0
MEAN_WEIGHT_ERRORS = 4.0


def _mean_weight_gap(figures: Figures) -> float:
    """How far the mean weight is from 1 beyond sampling error. A high effective sample size cannot show this."""
    gap = figures["mean_weight"] - 1
    return math.copysign(max(abs(gap) - MEAN_WEIGHT_ERRORS * figures["mean_weight_error"], 0), gap)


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


def weighted_estimate(scores: np.ndarray, weights: Weights, gamma: float, units: np.ndarray | None = None) -> Estimate:
    """The mean of an importance-sampling estimator's `scores` [E], with its interval and support checks."""
    diagnostics = weight_diagnostics(weights, units)
    if failed := objections(diagnostics, WEIGHT_CHECKS)[:1]:  # an interval from these weights would be narrow and wrong
        value = float(scores.mean()) if np.isfinite(weights.log_totals[0]) else math.nan
        return Estimate(value, objections=failed, diagnostics=diagnostics)
    mean = Estimate.from_scores(scores, units).noting(**diagnostics)
    return allowing_unseen(mean, *outcome_range(weights.episodes.returns(gamma)), diagnostics["ess"])


def weight_diagnostics(weights: Weights, units: np.ndarray | None) -> dict[str, float]:
    count, log_total = len(weights.episodes), weights.log_totals[-1]
    enough = weights.ess_by_step >= _needed_ess(count - int(np.sum(weights.cut)))
    final = np.exp(weights.final_logs.clip(max=MAX_LOG_WEIGHT))
    deviations = np.bincount(
        np.arange(count) if units is None else units, final - final.mean() * weights.episodes.relative_weights
    )
    return {
        "episodes": count,
        "steps": len(enough),
        "ess": float(weights.ess_by_step[-1]),
        "supported_steps": int(np.cumprod(enough).sum()),
        "mean_weight": float(final.mean()),
        "mean_weight_error": float(np.linalg.norm(deviations) / count),
        "max_weight_share": math.exp(weights.final_logs.max() - log_total) if np.isfinite(log_total) else math.nan,
    }


def _needed_ess(count: int) -> float:
    """A small log is enough if its weights are nearly even: the estimate is then close to a plain mean."""
    return min(MIN_ESS, 0.95 * count)
