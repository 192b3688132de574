"""Calling a user's reward function or simulator, so that a fault in it becomes one clear message."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_ope.core.budget import BUDGET
from lit_ope.core.episodes import Episodes
from lit_ope.core.errors import require
from lit_ope.core.spaces import Spaces
from lit_ope.functional.residual_checks import z_score
from lit_ope.policies.checked import reporting


def as_rows(values: Any, count: int, size: int) -> Tensor:
    """float32 [count, size], where a `size` of -1 stands for any."""
    found = torch.as_tensor(values).detach().cpu().float()
    fits = found.shape[:1] == (count,) and size in (-1, found.numel() // count)
    wanted = [count] if size == 1 else [count, size if size > 0 else "size"]
    require(fits, f"it returned the shape {list(found.shape)} where {wanted} was needed.")
    require(bool(found.isfinite().all()), "it returned NaN or infinity.")
    return found.reshape(count, -1)


class KnownReward:
    """A user's f(observations, actions, next_observations), once the log is seen not to contradict it."""

    def __init__(self, function: Callable[..., Any], log: Episodes) -> None:
        self.function, self.spaces = function, Spaces.of(log)
        following = log.next_observations()
        known = np.flatnonzero(~np.isnan(following).any(axis=1))
        rows = (known if len(known) else np.arange(log.steps))[: BUDGET.learned]
        given = (torch.from_numpy(each[rows]) for each in (log.features, log.action_rows, following))
        rewards = log.rewards[rows]
        errors = rewards - self(*given).numpy()
        rounding = 1e-6 * np.abs(rewards).max()
        shifted = abs(z_score(errors, rows)) > 5 and abs(errors.mean()) > 0.25 * rewards.std() + rounding
        require(
            not shifted and errors.std() <= 1.05 * rewards.std() + rounding,
            f"the reward function does not describe the logged rewards: it is off by {-errors.mean():+.3g} on average, "
            f"and leaves a spread of {errors.std():.3g} where theirs is {rewards.std():.3g}. To value another reward, "
            "put it in the log's reward column.",
        )

    def __call__(self, observations: Tensor, actions: Tensor, following: Tensor) -> Tensor:
        """[B]."""
        actions = torch.tensor(self.spaces.action_ids)[actions] if self.spaces.action_ids else actions.clone()
        advice = "It takes the tensors observations, actions and next_observations, and returns a reward for each row."
        if following.isnan().any():
            advice += " This log does not say what followed a step, so next_observations are NaN."
        with reporting("the reward function", advice):
            return as_rows(self.function(observations.clone(), actions, following.clone()), len(actions), 1)[:, 0]
