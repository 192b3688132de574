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


def linear_fqe(gram: np.ndarray, rewards: np.ndarray, successors: np.ndarray, gamma: float, horizon: int) -> np.ndarray:
    """[horizon + 1, F]: the weights w_h with Q_h(s, a) = features(s, a) . w_h, by exact backward induction.

    w_h is the least-squares fit of r + gamma Q_(h-1)(s', a'). Where the iteration diverges the weights become NaN.

    Args:
        gram: [F, F], the sum of f f^T over logged steps. The last feature is the constant 1.
        rewards: [F], the sum of f r.
        successors: [F, F], the sum of f f'^T, with f' the policy's mean next features, or 0 after a terminal step.
    """
    ridge = np.full(len(gram), 1e-7 * np.trace(gram) / len(gram) + 1e-9)
    ridge[-1] = 1e-12
    solved = np.linalg.solve(gram + np.diag(ridge), np.column_stack([rewards, gamma * successors]))
    weights = np.zeros((horizon + 1, len(gram)))
    with np.errstate(over="ignore", invalid="ignore"):
        for steps in range(1, horizon + 1):
            weights[steps] = solved[:, 0] + solved[:, 1:] @ weights[steps - 1]
    return weights
