"""A diffusion model of reward sequences, for evaluation with synthetic episodes (Ma and Yang)."""

from typing import Any, Literal

import numpy as np
import torch
from scipy.stats import wasserstein_distance
from torch import Tensor, nn
from torch.optim.swa_utils import AveragedModel

from lit_ope.core.episodes import Episodes
from lit_ope.core.errors import InputError, require, require_discount, require_positive
from lit_ope.core.seeding import seeded
from lit_ope.core.spaces import Spaces
from lit_ope.core.split import Split
from lit_ope.data.datamodule import TrajectoryDataModule
from lit_ope.data.loaders import Draws, EpisodeBatch
from lit_ope.data.windows import RowSampler
from lit_ope.functional.monte_carlo import (
    MAX_VALUES,
    MIN_EPISODES,
    allow_for_cut,
    augmented_mean,
    cut_objection,
    is_whole,
    plain_mean,
    returns_as_weighted,
)
from lit_ope.models.base import Model
from lit_ope.nets.diffusion import Diffusion, Schedule
from lit_ope.nets.sequence_coder import SequenceCoder
from lit_ope.nets.subspace_denoiser import SubspaceDenoiser
from lit_ope.nets.unet import UNet1D

PRESETS: dict[str, dict[str, Any]] = {
    "small": {
        "width": 128,
        "batch_size": 128,
        "learning_rate": 2e-3,
        "warmup_steps": 50,
        "cosine_decay": True,
        "sampling": "ddim",
        "steps": 1500,
    },
    "paper": {
        "width": 64,
        "batch_size": 16,
        "learning_rate": 1e-4,
        "warmup_steps": 0,
        "cosine_decay": False,
        "sampling": "ancestral",
        "steps": 8000,
    },
}
SAMPLE_BATCH = 1000


class RewardDDPM(Model):
    """Two diffusion models, each trained on one half of the episodes, so that each can be scored with the other half.

    Args:
        preset: `small` is an MLP on principal components; `paper` is the paper's U-Net. It fills the null options.
        gamma: the discount of the value estimates.
        horizon: steps in a sequence. Null takes the longest episode.
        samples: synthetic episodes from each half's model.
        channels: what is generated: rewards alone, or observations and actions too.
        schedule: the noise schedule.
        diffusion_steps: steps of the forward process.
        sampling: through every step with fresh noise, or by DDIM.
        ddim_steps: steps of DDIM sampling.
        ema_decay: decay of the averaged weights that do the sampling.
        width: the denoiser's width.
        batch_size: sequences an update, from each half, on each device.
        learning_rate: Adam's peak rate.
        warmup_steps: updates over which the rate rises.
        cosine_decay: whether the rate then falls to 0.
    """

    test_settings = ("gamma", "samples", "sampling", "ddim_steps")

    def __init__(
        self,
        preset: Literal["small", "paper"] = "small",
        gamma: float = 1.0,
        horizon: int | None = None,
        samples: int = 1000,
        channels: Literal["rewards", "transitions"] = "rewards",
        schedule: Schedule = "cosine",
        diffusion_steps: int = 1000,
        sampling: Literal["ancestral", "ddim"] | None = None,
        ddim_steps: int = 100,
        ema_decay: float = 0.995,
        width: int | None = None,
        batch_size: int | None = None,
        learning_rate: float | None = None,
        warmup_steps: int | None = None,
        cosine_decay: bool | None = None,
    ) -> None:
        super().__init__()
        require_discount(gamma)
        require_positive(horizon=horizon, samples=samples, diffusion_steps=diffusion_steps, ddim_steps=ddim_steps)
        require_positive(width=width, batch_size=batch_size, learning_rate=learning_rate)
        require(0 <= ema_decay < 1, f"ema_decay is {ema_decay}. Give a number from 0 to below 1.")
        require(preset in PRESETS, f"the preset is {preset!r}. Give `small` or `paper`.")
        require(preset == "small" or (width or 8) % 8 == 0, f"width is {width}. The U-Net needs a multiple of 8.")
        self.save_hyperparameters(logger=False)
        self.options = PRESETS[preset] | {name: value for name, value in self.hparams.items() if value is not None}
        self.default_steps = self.options["steps"]
        self.gains_from_bf16 = preset == "paper"

    def halves(self, data: TrajectoryDataModule) -> list[Episodes]:
        """The log's whole episodes, cut to the horizon and split at random in two. A group stays in one half."""
        horizon = self.options.get("horizon", int(data.log.lengths.max()))
        if objection := cut_objection(data.log, horizon):
            raise InputError(f"{objection} Set it with --model.horizon.")
        whole = np.flatnonzero(is_whole(data.log, horizon))
        require(
            len(whole) >= MIN_EPISODES,
            f"{len(whole)} whole episode(s) are too few to split. Give at least {MIN_EPISODES}.",
        )
        parts = np.array_split(np.random.default_rng(data.seed).permutation(whole), 2)
        # A checkpoint of format 1 has no `grouped`, and was trained on halves that took no notice of groups.
        if data.log.groups is not None and (self.shape is None or self.shape.get("grouped")):
            folds = Split.of(data.log.select(whole), data.seed).folds(2)
            parts = [whole[folds == half] for half in (0, 1)]
        return [data.log.select(np.sort(part)).head(horizon) for part in parts]

    def measure(self, data: TrajectoryDataModule) -> dict[str, Any]:
        halves = self.halves(data)
        lengths = np.concatenate([half.lengths for half in halves])
        spaces = Spaces.of(data.log) if self.options["channels"] == "transitions" else None
        size = (
            len(lengths) * int(lengths.max()) * (2 + (spaces.observation_dim + spaces.action_features if spaces else 0))
        )
        require(
            size <= MAX_VALUES,
            f"the padded sequences would hold {size:,} values; the limit is {MAX_VALUES:,}. Lower --model.horizon.",
        )
        return {
            "horizon": int(lengths.max()),
            "ragged": bool(np.ptp(lengths)),
            "spaces": spaces and spaces.stored(),
            "examples": [len(half) for half in halves],
            "fingerprint": data.log.fingerprint,
            "grouped": data.log.groups is not None,
        }

    def build(self, **shape: Any) -> None:
        spaces = shape["spaces"] and Spaces.from_stored(shape["spaces"])
        self.diffusion = Diffusion(self.options["schedule"], self.options["diffusion_steps"])
        self.coders: Any = nn.ModuleList(SequenceCoder(shape["horizon"], shape["ragged"], spaces) for _ in range(2))
        channels: Any = self.coders[0].channels
        width = self.options["width"]
        self.denoisers = nn.ModuleList(
            UNet1D(channels, width)
            if self.options["preset"] == "paper"
            else SubspaceDenoiser(channels * shape["horizon"], count, width)
            for count in shape["examples"]
        )
        self.averaged: Any = AveragedModel(self.denoisers).requires_grad_(False)

    def fit_scalers(self, data: TrajectoryDataModule) -> None:
        for coder, denoiser, half in zip(self.coders, self.denoisers, self.halves(data), strict=True):
            coder.fit(half)
            if isinstance(denoiser, SubspaceDenoiser):
                denoiser.fit(coder.encode(half), torch.as_tensor(half.returns(), device=self.device))
        self.averaged.module.load_state_dict(self.denoisers.state_dict())

    def check_test_data(self, data: TrajectoryDataModule) -> None:
        assert self.shape is not None
        require(
            data.log.fingerprint == self.shape["fingerprint"],
            "a RewardDDPM values the log that it was trained on. Fit one on this log.",
        )

    def draws(self, data: TrajectoryDataModule, device: torch.device) -> Draws:
        logs = self.halves(data)
        halves = [coder.encode(half).to(device) for coder, half in zip(self.coders, logs, strict=True)]
        samplers, size = [RowSampler(len(log), log.weights, device) for log in logs], self.options["batch_size"]

        def sample(generator: torch.Generator) -> list[Tensor]:
            return [half[rows(size, generator)] for half, rows in zip(halves, samplers, strict=True)]

        return Draws(sample, self.seed, device)

    def training_step(self, batch: list[Tensor], batch_idx: int) -> Tensor:
        require(isinstance(batch, list), "a RewardDDPM trains on whole episodes. Give the Trainer the DataModule.")
        losses = [self.diffusion.loss(denoiser, clean) for denoiser, clean in zip(self.denoisers, batch, strict=True)]
        loss = torch.stack(losses).mean()
        if self.logs_this_step:
            self.log_figures({"train/loss": loss})
        return loss

    def validation_step(self, batch: EpisodeBatch, batch_idx: int) -> None:
        """The paper's REAL and SYN estimates. They rest on the model's two halves, so the batch is not used."""
        if batch_idx or self.trainer.sanity_checking:
            return
        # Every rank draws the same samples, so the figures do not depend on the number of ranks.
        self.generated = [self.generate(half, self.options["samples"]) for half in (0, 1)]
        halves = self.halves(self.data)
        gamma = self.options["gamma"]
        real, synthetic = ([returns_as_weighted(half, gamma) for half in pair] for pair in (halves, self.generated))
        returns = np.concatenate([half.returns(gamma) for half in halves])
        weights = None if halves[0].weights is None else np.concatenate([np.asarray(half.weights) for half in halves])
        groups = [half.groups for half in halves if half.groups is not None]
        units = np.unique(np.concatenate(groups), return_inverse=True)[1] if groups else None
        # Synthetic episodes add no information, so the interval counts the real ones alone.
        mean = allow_for_cut(plain_mean(returns, units, weights), returns, cut=len(self.data.log) - len(returns))
        figures = {"real": mean.value, "syn": augmented_mean(real, synthetic), "lower": mean.lower, "upper": mean.upper}
        figures |= {"episodes": len(returns), "wasserstein": wasserstein_distance(returns, np.concatenate(synthetic))}
        prefix = "value" if self.trainer.testing else "val/value"
        self.log_dict({f"{prefix}/{name}": float(x) for name, x in figures.items()}, batch_size=1, sync_dist=True)

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.Adam(
            self.denoisers.parameters(), self.options["learning_rate"], (0.9, 0.99), fused=self.fused
        )
        optimizer.register_load_state_dict_post_hook(_match_layouts)
        return self.schedule(optimizer, self.options["warmup_steps"], self.options["cosine_decay"])

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        for denoiser in self.denoisers:  # one norm over both would let each half's data steer the other's model
            nn.utils.clip_grad_norm_(denoiser.parameters(), 1.0, foreach=True)

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        # A short memory at first, or a brief run would sample from its initial weights.
        decay = min(self.options["ema_decay"], (1 + self.global_step) / (10 + self.global_step))
        with torch.no_grad():  # `update_parameters` would wait for the device
            torch._foreach_lerp_(list(self.averaged.parameters()), list(self.denoisers.parameters()), 1 - decay)

    def generate(self, half: int, count: int, seed: int = 0) -> Episodes:
        """Synthetic episodes from the model that was trained on `half`, 0 or 1."""
        coder, denoiser = self.coders[half], self.averaged.module[half]
        steps = self.options["ddim_steps"] if self.options["sampling"] == "ddim" else None
        with seeded(self.seed, seed, half), torch.autocast(self.device.type, enabled=False):
            sizes = [min(SAMPLE_BATCH, count - start) for start in range(0, count, SAMPLE_BATCH)]
            batches = [self.diffusion.sample(denoiser, (size, coder.channels, coder.horizon), steps) for size in sizes]
        return coder.decode(torch.cat(batches))


def _match_layouts(optimizer: torch.optim.Optimizer) -> None:
    """A fused optimiser pairs weights with their moments by place in memory. Stored ones may be laid out otherwise."""
    for parameter, state in optimizer.state.items():
        for name in ("exp_avg", "exp_avg_sq"):
            state[name] = torch.empty_like(parameter).copy_(state[name])
