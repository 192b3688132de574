"""What an interval for a mean must allow for besides sampling error, and Student's plain one."""

import math

import numpy as np
from scipy.special import stdtrit

from lit_ope.core.estimate import RISK, Estimate


def t_interval(terms: np.ndarray, level: float = 0.95) -> tuple[float, float]:
    """Student's interval for the mean of `terms` [n]. One term bounds nothing."""
    if len(terms) < 2:
        return -math.inf, math.inf
    half_width = stdtrit(len(terms) - 1, (1 + level) / 2) * terms.std(ddof=1) / math.sqrt(len(terms))
    return float(terms.mean() - half_width), float(terms.mean() + half_width)


def outcome_range(outcomes: np.ndarray) -> tuple[float, float]:
    """The least and the greatest outcome. A column of zeros alone, or of ones, is taken for a flag."""
    low, high = float(outcomes.min()), float(outcomes.max())
    return (0.0, 1.0) if low == high and low in (0, 1) else (low, high)


def allowing_unseen(estimate: Estimate, low: float, high: float, sample_size: float) -> Estimate:
    """With room for outcomes that are too rare to have been drawn, and that lie at an end of the range.

    n draws miss an outcome of probability 1 - 0.025^(1/n) one time in 40. Without this, a sample that happens to hold
    one return alone, as with rare clicks, would give an interval of no width.
    """
    share = 1 - (RISK / 2) ** (1 / max(sample_size, 1))
    value = estimate.value
    return estimate.reaching(value - share * (value - low), value + share * (high - value))
