"""Off-policy REINFORCE with fitted policies and a baseline: equations 1 and 2 of the DPE paper.

The arguments are for m episodes of H steps, and a policy with P parameters. Pad a short episode with zeros.

    log_ratios: [m, H], log target probability - log behaviour probability of each action.
    scores: [m, H, P], the gradient of each action's log target probability.
    rewards, baselines: [m, H]. A baseline predicts the return-to-go without seeing the action.
"""

import numpy as np


def returns_to_go(rewards: np.ndarray) -> np.ndarray:
    return rewards[:, ::-1].cumsum(axis=1)[:, ::-1]


def per_episode_gradient(
    log_ratios: np.ndarray, scores: np.ndarray, rewards: np.ndarray, baselines: np.ndarray
) -> np.ndarray:
    """Equation 1, [P]: the mean of (q_0:H - b_0) v_0:H sum_t g_t."""
    factors = (rewards.sum(axis=1) - baselines[:, 0]) * np.exp(log_ratios.sum(axis=1))
    return factors @ scores.sum(axis=1) / len(factors)


def per_step_gradient(
    log_ratios: np.ndarray, scores: np.ndarray, rewards: np.ndarray, baselines: np.ndarray
) -> np.ndarray:
    """Equation 2, [P]: the mean of sum_t (q_t:H - b_t) v_0:t g_t.

    The logged return-to-go follows the behaviour policy, so this is exact only at the last step, or on-policy.
    """
    factors = (returns_to_go(rewards) - baselines) * np.exp(log_ratios.cumsum(axis=1))
    return np.einsum("mh,mhp->p", factors, scores) / len(factors)
