"""The diffusion paper's REAL and SYN estimates, with pictures of what the generator learned."""

import numpy as np
from lightning import Trainer

from lit_ope.callbacks import figures
from lit_ope.callbacks.base import Scorer, publish_figure, publish_table
from lit_ope.core.episodes import Episodes
from lit_ope.functional.monte_carlo import allow_for_cut, augmented_mean, plain_mean
from lit_ope.models.reward_ddpm import RewardDDPM


class SyntheticValueCallback(Scorer):
    """Every rank draws the same samples, so the figures do not depend on the number of ranks."""

    def score(self, trainer: Trainer, model: RewardDDPM) -> dict[str, float | None]:
        from scipy.stats import wasserstein_distance

        gamma, real = model.options["gamma"], model.halves(model.data)
        generated = [model.generate(half, model.options["samples"]) for half in (0, 1)]
        real_returns, generated_returns = ([half.returns(gamma) for half in halves] for halves in (real, generated))
        all_real, all_generated = np.concatenate(real_returns), np.concatenate(generated_returns)
        # Synthetic episodes add no information, so the interval counts the real ones alone.
        mean = allow_for_cut(plain_mean(all_real), all_real, cut=len(model.data.log) - len(all_real))
        synthetic = augmented_mean(real_returns, generated_returns)
        if trainer.testing and trainer.is_global_zero:
            horizon = model.coders[0].horizon
            sequences = figures.reward_sequences(_padded_rewards(real, horizon), _padded_rewards(generated, horizon))
            publish_figure(trainer, "reward_sequences", sequences)
            publish_figure(trainer, "returns", figures.return_distributions(all_real, all_generated))
            rows = [[name, value, mean.lower, mean.upper] for name, value in (("REAL", mean.value), ("SYN", synthetic))]
            publish_table(trainer, "value/table", ["estimator", "value", "lower", "upper"], rows)
        return {
            "value/real": mean.value,
            "value/syn": synthetic,
            "value/lower": mean.lower,
            "value/upper": mean.upper,
            "value/episodes": len(all_real),
            "value/wasserstein": float(wasserstein_distance(all_real, all_generated)),
        }


def _padded_rewards(halves: list[Episodes], horizon: int) -> np.ndarray:
    padded = [np.zeros((len(half), horizon)) for half in halves]
    for rewards, half in zip(padded, halves, strict=True):
        rewards[half.episode_index, half.timesteps] = half.rewards
    return np.concatenate(padded)
