"""Finite-horizon action values."""

import numpy as np

EXACT_HORIZONS, SPACED_HORIZONS = 12, 12


def discounted_steps(horizons: np.ndarray | int, gamma: float) -> np.ndarray:
    """1 + gamma + ... + gamma^(h - 1): the return of h rewards of 1."""
    horizons = np.asarray(horizons, np.float64)
    return horizons if gamma == 1 else (1 - gamma**horizons) / (1 - gamma)


def horizon_knots(horizon: int) -> np.ndarray:
    """The numbers of remaining steps at which a Q-network has an output: every small one, then a geometric series."""
    exact = np.arange(1, min(horizon, EXACT_HORIZONS) + 1)
    return np.union1d(exact, np.geomspace(exact[-1], horizon, SPACED_HORIZONS + 1).round()).astype(np.int64)


def one_step_shorter(knots: np.ndarray, gamma: float) -> np.ndarray:
    """[J, J]: the matrix M with Q(h_j - 1) = sum_i Q(h_i) M[i, j]. It is linear in discounted steps between knots."""
    gaps = np.diff(knots, prepend=0)
    own = discounted_steps(gaps - 1, gamma) / discounted_steps(gaps, gamma)
    return np.diag(own) + np.diag(1 - own[1:], k=1)
