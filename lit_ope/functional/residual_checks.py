"""Whether what a fitted model gets wrong shows that its assumptions are wrong."""

import numpy as np

MAX_SHAPE_GAP = 0.02
MAX_CARRY_OVER = 0.03


def misfits_shape(quantiles: np.ndarray) -> bool:
    """Whether the logged actions' quantiles [N, D] under a fitted distribution are further from uniform than chance."""
    count = len(quantiles)
    gap = np.abs(np.sort(quantiles, axis=0) - (np.arange(count)[:, None] + 0.5) / count).max()
    return bool(gap > MAX_SHAPE_GAP + 1.6 / np.sqrt(count))


def carries_over(residuals: np.ndarray, timesteps: np.ndarray) -> bool:
    """Whether residuals [N, D] are correlated with those of the step before, as in a mix of policies."""
    later = np.flatnonzero(timesteps > 0)
    if len(later) < 2:
        return False
    now, before = residuals[later], residuals[later - 1]
    now, before = now - now.mean(axis=0), before - before.mean(axis=0)
    scale = np.sqrt((now**2).sum(axis=0) * (before**2).sum(axis=0))
    correlation = (now * before).sum(axis=0) / np.maximum(scale, 1e-12)
    return bool(np.abs(correlation).max() > MAX_CARRY_OVER + 4 / np.sqrt(len(later)))


def explained_variance(residuals: np.ndarray, features: np.ndarray) -> float:
    """The variance of `residuals` [N] that a ridge fit on `features` [N, F] predicts out of sample, less two errors."""
    if len(residuals) < 20:
        return 0.0
    features = (features - features.mean(axis=0)) / np.maximum(features.std(axis=0), 1e-9)
    residuals = residuals - residuals.mean()
    projection = features @ np.linalg.inv(features.T @ features + 0.05 * len(features) * np.eye(features.shape[1]))
    leverage = (projection * features).sum(axis=1)
    left_out = (residuals - projection @ (features.T @ residuals)) / (1 - leverage)
    gains = residuals**2 - left_out**2
    return max(float(gains.mean() - 2 * gains.std() / np.sqrt(len(gains))), 0.0)
