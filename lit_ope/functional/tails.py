"""The bad end of a distribution of returns: its low quantile, and the mean below that (CVaR)."""

import math

import numpy as np
from scipy.special import betaincinv

from lit_ope.core.estimate import Estimate

TAIL = 0.1


def quantiles(values: np.ndarray, weights: np.ndarray, levels: np.ndarray | float) -> np.ndarray:
    """The least values at which the weighted distribution function reaches `levels`."""
    return np.quantile(values, levels, weights=weights, method="inverted_cdf")


def tail_mean(values: np.ndarray, weights: np.ndarray, share: float = TAIL) -> float:
    """q - E[max(q - G, 0)] / share (Rockafellar and Uryasev 2000), which is right where returns tie, too."""
    edge = quantiles(values, weights, share)
    return float(edge - np.average((edge - values).clip(min=0), weights=weights) / share)


def tail_estimates(returns: np.ndarray, weights: np.ndarray, units: np.ndarray) -> tuple[Estimate, Estimate]:
    """The quantile and the CVaR of weighted episodes, with 95% intervals."""
    weights, edge = weights / weights.mean(), float(quantiles(returns, weights, TAIL))
    # The quantile's interval inverts one for the share below it (Woodruff 1952), at the effective sample size.
    size = len(weights) / np.mean(weights**2)
    for below in (returns <= edge, returns < edge):
        share = np.mean(weights * below)
        variance = np.square(np.bincount(units, weights * (below - share))).sum() / len(weights) ** 2
        size = min(size, share * (1 - share) / variance) if variance > 1e-24 else size
    low, high = betaincinv(TAIL * size + np.array([0, 1]), (1 - TAIL) * size + np.array([1, 0]), [0.025, 0.975])
    lower, upper = quantiles(returns, weights, np.array([low, high])).tolist()

    shortfalls = (edge - returns).clip(min=0) / TAIL
    mean = np.mean(weights * shortfalls)
    cvar = Estimate.from_scores(edge - mean - weights * (shortfalls - mean), units)
    # Outcomes too rare to have been drawn may be as bad as the worst that was logged under any policy.
    unseen = min((1 - 0.025 ** (1 / size)) / TAIL, 1) * (cvar.value - float(returns.min()))
    highest = -math.inf if mean else tail_mean(returns, weights, high)
    return Estimate(edge, lower, upper), cvar.reaching(cvar.value - unseen, highest)
