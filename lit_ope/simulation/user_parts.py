"""Calling a user's reward function or simulator, so that a fault in it becomes one clear message."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_ope.core.budget import BUDGET
from lit_ope.core.episodes import Episodes
from lit_ope.core.errors import InputError, require
from lit_ope.core.spaces import Spaces
from lit_ope.functional.residual_checks import z_score


@contextmanager
def reporting(subject: str, advice: str = "") -> Iterator[None]:
    try:
        with torch.no_grad():
            yield
    except Exception as error:
        cause = str(error) if isinstance(error, InputError) else f"it raised {type(error).__name__}: {error}."
        raise InputError(f"{subject} failed: {cause[:400]} {advice}".strip()) from error


def as_rows(values: Any, count: int, size: int) -> Tensor:
    """float32 [count, size], where a `size` of -1 stands for any."""
    found = torch.as_tensor(values).detach().cpu().float()
    fits = found.shape[:1] == (count,) and size in (-1, found.numel() // count)
    wanted = [count] if size == 1 else [count, size if size > 0 else "size"]
    require(fits, f"it returned the shape {list(found.shape)} where {wanted} was needed.")
    require(bool(found.isfinite().all()), "it returned NaN or infinity.")
    return found.reshape(count, -1)


def logged_actions(spaces: Spaces) -> Tensor:
    """Where the log's actions are ids, the id of each index."""
    return torch.tensor([int(name) for name in spaces.action_names])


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
        actions = logged_actions(self.spaces)[actions] if self.spaces.action_ids else actions.clone()
        advice = "It takes the tensors observations, actions and next_observations, and returns a reward for each row."
        if following.isnan().any():
            advice += " This log does not say what followed a step, so next_observations are NaN."
        with reporting("the reward function", advice):
            return as_rows(self.function(observations.clone(), actions, following.clone()), len(actions), 1)[:, 0]
