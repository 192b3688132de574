"""Intervals for a mean over independent episodes."""

import math
from dataclasses import replace
from functools import lru_cache

import numpy as np
from scipy.special import stdtrit

from lit_ope.core.estimate import Estimate

RESAMPLES = 2000
MIN_BOOTSTRAP = 20  # below it, a resample is too often constant
BLOCKS = 500


def t_interval(terms: np.ndarray, level: float = 0.95) -> tuple[float, float]:
    """Student's interval for the mean of `terms` [n]. One term bounds nothing."""
    if len(terms) < 2:
        return -math.inf, math.inf
    half_width = stdtrit(len(terms) - 1, (1 + level) / 2) * terms.std(ddof=1) / math.sqrt(len(terms))
    return float(terms.mean() - half_width), float(terms.mean() + half_width)


def mean_interval(terms: np.ndarray, level: float = 0.95, seed: int = 0) -> tuple[float, float]:
    """The hull of Student's interval and the bootstrap-t interval, which reaches further on a skewed side."""
    lower, upper = t_interval(terms, level)
    if len(terms) < MIN_BOOTSTRAP or lower == upper:
        return lower, upper
    mean, rng = terms.mean(), np.random.default_rng(seed)
    # Sums over random blocks are independent too, and give the mean the same skew at a fixed cost.
    shuffled, count = rng.permutation(np.sort(terms - mean)), min(len(terms), BLOCKS)
    blocks = np.bincount(np.arange(len(terms)) % count, shuffled) * count / len(terms)
    draws = _resample_counts(count, seed)
    means = draws @ blocks / count
    # A resample that misses a lone outlier has almost no spread. The floor keeps its pivot finite.
    spreads = np.maximum(
        np.sqrt((draws @ blocks**2 - count * means**2).clip(min=0) / (count - 1)),
        blocks.std() / 5 + np.finfo(float).tiny,
    )
    low, high = np.quantile(means / spreads, [(1 - level) / 2, (1 + level) / 2]) * blocks.std(ddof=1)
    return min(lower, float(mean - high)), max(upper, float(mean - low))


@lru_cache(maxsize=8)
def _resample_counts(count: int, seed: int) -> np.ndarray:
    """[RESAMPLES, count]: how often each resample draws each block. One report needs hundreds of intervals."""
    draws = (
        np.random.default_rng([seed, 1]).integers(count, size=(RESAMPLES, count))
        + count * np.arange(RESAMPLES)[:, None]
    )
    return np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape).astype(np.float64)


def by_unit(terms: np.ndarray, units: np.ndarray) -> np.ndarray:
    """One term for each independent unit, with the same mean. Their spread gives the cluster-robust interval."""
    sums = np.bincount(units, terms - terms.mean())[np.bincount(units) > 0]
    return terms if len(sums) == len(terms) else terms.mean() + sums * len(sums) / len(terms)


def from_terms(terms: np.ndarray, units: np.ndarray, seed: int = 0) -> Estimate:
    """The mean of one term for each episode, with its interval."""
    sampled = mean_interval(by_unit(terms, units), seed=seed)
    return Estimate(float(terms.mean()), *sampled, terms=terms, sampled=sampled)


def allowing_unseen(estimate: Estimate, returns: np.ndarray, sample_size: float) -> Estimate:
    lower, upper = hull((estimate.lower, estimate.upper), unseen_interval(estimate.value, returns, sample_size))
    return replace(estimate, lower=lower, upper=upper)


def unseen_interval(value: float, returns: np.ndarray, sample_size: float) -> tuple[float, float]:
    """How far the mean moves if outcomes too rare to have been drawn lie at an end of the logged `returns`.

    n draws miss an outcome of probability 1 - 0.025^(1/n) one time in 40. Without this, a sample that happens to hold
    one return alone, as with rare clicks, would give an interval of no width.
    """
    share = 1 - 0.025 ** (1 / max(sample_size, 1))
    return value - share * max(value - float(returns.min()), 0), value + share * max(float(returns.max()) - value, 0)


def hull(*intervals: tuple[float, float]) -> tuple[float, float]:
    return min(lower for lower, _ in intervals), max(upper for _, upper in intervals)
