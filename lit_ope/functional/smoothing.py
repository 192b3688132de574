"""The DPE paper's fitted target policy: a deterministic policy, given a density by its own error on the log."""

import numpy as np
import torch

from lit_ope.core.spaces import Spaces
from lit_ope.functional.dpe_loss import MIN_TARGET_STD
from lit_ope.nets.distributions import TruncatedNormal


def squared_gaps(chosen: np.ndarray, logged: np.ndarray, spaces: Spaces) -> np.ndarray:
    """[N, ...]: between the `chosen` and the `logged` actions, in each dimension."""
    return np.square(chosen - logged if spaces.discrete else chosen.clip(spaces.low, spaces.high) - logged, dtype=float)


def fitted_target_log_probs(chosen: np.ndarray, logged: np.ndarray, spaces: Spaces, variance: np.ndarray) -> np.ndarray:
    """[N]: the log-probability of the `logged` actions under a policy that takes the `chosen` ones.

    A discrete choice has probability 1. A continuous one becomes a normal within the action bounds, whose `variance`
    is the mean of `squared_gaps` over the log.
    """
    if spaces.discrete:
        return np.where(chosen == logged, 0.0, -np.inf)
    low, high = torch.tensor(spaces.low).double(), torch.tensor(spaces.high).double()
    mean, actions = (torch.from_numpy(array).double().clamp(low, high) for array in (chosen, logged))
    std = torch.from_numpy(variance).sqrt().clamp(min=MIN_TARGET_STD)
    return TruncatedNormal(mean, std, low, high).log_prob(actions).sum(dim=1).numpy()
