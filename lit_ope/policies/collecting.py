"""Running a policy in an environment to make a log."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from lit_ope.core.episodes import Episodes, join
from lit_ope.core.errors import InputError, require, require_positive
from lit_ope.core.policy import Policy
from lit_ope.core.progress import progress_bar
from lit_ope.envs.rollout import run_episodes
from lit_ope.envs.tasks import env_spaces
from lit_ope.policies.checked import CheckedPolicy
from lit_ope.policies.matching import matched

GROUP = 64  # environments alive at once


class EnvironmentPolicy(CheckedPolicy):
    """Unlike a log, an environment knows all of its discrete actions."""

    def as_actions(self, actions: Tensor, count: int, device: torch.device) -> Tensor:
        actions = super().as_actions(actions, count, device)
        if self.spaces.discrete and (largest := int(actions.max())) >= self.spaces.action_features:
            raise InputError(f"it chose action {largest}, which the environment does not have.")
        return actions


def collect(
    policy: Policy, env_id: str, episodes: int, seed: int = 0, horizon: int | None = None, name: str = "policy"
) -> Episodes:
    """Run `episodes` episodes, with the log-probability of each action where the policy gives distributions."""
    require_positive(episodes=episodes, horizon=horizon)
    require(seed >= 0, f"seed is {seed}. Give a whole number from 0.")
    spaces = env_spaces(env_id)
    if policy.spaces is not None and not policy.spaces.fits(spaces):
        raise InputError(
            f"{name} takes {policy.spaces.describe()}, but {env_id} has {spaces.describe()}. "
            "Give the environment that it was made for."
        )
    checked, parts = EnvironmentPolicy(name, matched(policy, spaces), spaces), []
    with progress_bar("episodes", episodes) as bar:
        for start in range(0, episodes, GROUP):
            parts.append(run_episodes(checked, env_id, range(start, min(start + GROUP, episodes)), seed, horizon))
            bar.update(len(parts[-1]))
    logs = [part.log_probs for part in parts if part.log_probs is not None]
    return replace(join(parts), log_probs=np.concatenate(logs) if len(logs) == len(parts) else None, env_id=env_id)
