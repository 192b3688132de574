"""The policy's true return, where there is an environment to run it in."""

from typing import Any

import numpy as np
from lightning import Trainer

from lit_ope.callbacks.base import Scorer, rollout_policy, shows_progress
from lit_ope.core.errors import require
from lit_ope.core.estimate import Estimate
from lit_ope.core.progress import progress_bar
from lit_ope.core.ranks import shared_map
from lit_ope.envs.rollout import run_episodes
from lit_ope.envs.tasks import is_mujoco, normalized_score
from lit_ope.models.transformer_policy import TransformerPolicy
from lit_ope.training.threads import two_at_a_time

# Ranks take whole groups. Another batch size would round differently, and a chaotic task would amplify that.
GROUP = 50


class RolloutCallback(Scorer):
    """Mean return and normalised score.

    Args:
        episodes: episodes in a test.
        validation_episodes: episodes in each validation during training, from other start states.
        seed: seeds the start states.
    """

    def __init__(self, episodes: int = 100, validation_episodes: int = 10, seed: int = 0) -> None:
        super().__init__()
        require(min(episodes, validation_episodes, seed) >= 0, "rollout counts and seeds cannot be negative.")
        self.episodes, self.validation_episodes, self.seed = episodes, validation_episodes, seed

    @property
    def settings(self) -> dict[str, int]:
        return {"episodes": self.episodes, "validation_episodes": self.validation_episodes, "seed": self.seed}

    def score(self, trainer: Trainer, model: Any) -> dict[str, float | None]:
        env_id, count = self.data.env_id, self.episodes if trainer.testing else self.validation_episodes
        if env_id is None or count == 0:
            return {}
        seed, policy = 2 * self.seed + (not trainer.testing), rollout_policy(model)
        groups = [range(count)[first : first + GROUP] for first in range(0, count, GROUP)]
        with progress_bar(f"rollouts in {env_id}", count, show=trainer.testing and shows_progress(trainer)) as bar:

            def run(index: int) -> np.ndarray:
                found = run_episodes(policy, env_id, groups[index], seed).returns()
                bar.update(min(len(found) * trainer.world_size, count - bar.n))
                return found

            # A transformer draws no random numbers for continuous actions, so one group can act while another steps.
            overlap = is_mujoco(env_id) and isinstance(policy, TransformerPolicy) and policy.device.type == "cpu"
            returns = np.concatenate(shared_map(run, len(groups), two_at_a_time if overlap else map))
        found = Estimate.from_scores(returns)
        mean, lower, upper = found.value, found.lower, found.upper
        if (score := normalized_score(env_id, mean)) is None:
            self.reasons = {"test/normalized_score": f"{env_id} has no reference returns."}
        return {
            "test/return": mean,
            "test/return_lower": lower,
            "test/return_upper": upper,
            "test/normalized_score": score,
        }
