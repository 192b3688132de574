"""The orthogonal score that all estimators share. They differ only in where its weights and its Q come from."""

import numpy as np

from lit_ope.core.episodes import Episodes
from lit_ope.core.estimate import effective_size


def orthogonal_score(
    episodes: Episodes, start_values: np.ndarray | float, weighted_residuals: np.ndarray
) -> np.ndarray:
    """[E]: V(s_0) + sum_t w_t (r_t + gamma V(s_t+1) - Q(s_t, a_t)) (Jiang and Li 2016; Kallus and Uehara 2020).

    The mean is the policy's value if either the weights or Q are right, and its error is the product of theirs.

    Args:
        start_values: [E], V(s_0).
        weighted_residuals: [N], each step's weight, discount included, times its Bellman residual.
    """
    return start_values + np.add.reduceat(weighted_residuals, episodes.offsets[:-1])


def bellman_residuals(
    episodes: Episodes, gamma: float, q: np.ndarray, v: np.ndarray, last_v: np.ndarray | float
) -> np.ndarray:
    """[N]: r + gamma V(s') - Q(s, a). `last_v` [E] is V after each episode's last step."""
    next_v = np.roll(v, -1)
    next_v[episodes.offsets[1:] - 1] = last_v
    return episodes.rewards + gamma * next_v - q


def weight_figures(weights: np.ndarray) -> dict[str, float]:
    """The effective number of steps, and how much of the weight is negative, which only extrapolation needs."""
    return {
        "effective_steps": effective_size(weights),
        "negative_share": float(abs(weights.clip(max=0).sum()) / max(np.abs(weights).sum(), 1e-300)),
    }
