"""Fitted Q evaluation (Le et al. 2019) at a finite horizon, for many policies at once."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lit_ope.core.spaces import Spaces
from lit_ope.core.split import Split
from lit_ope.data.datamodule import TrajectoryDataModule
from lit_ope.data.loaders import Draws
from lit_ope.data.transitions import FoldSampler, Transitions
from lit_ope.functional.horizons import discounted_steps, horizon_knots, one_step_shorter
from lit_ope.models.base import Model
from lit_ope.nets.ensemble import EnsembleMLP
from lit_ope.nets.layers import ActionCoder, Standardizer

TARGET_RATE = 0.25


class FittedQ(Model):
    """Q-networks with an output for each of several numbers of remaining steps, so a time limit is never a terminal.

    Each policy has `folds` networks, and network k trains on fold k of the episodes. All policies start from the same
    weights and see the same rows, so a policy's networks do not depend on which others are trained beside it.

    Args:
        gamma: the discount.
        horizon: the most remaining steps.
        policies: how many are evaluated. Set `transitions` and `next_actions` before training.
        folds: networks for each policy.
        width: units in each of the two hidden layers.
        batch_size: steps an update, for each network.
        bf16: whether training may use bf16.
    """

    transitions: Transitions
    next_actions: Tensor  # [policies, N, samples, ...]: draws from each policy at each step's next observation
    lengths: Tensor
    shorten: Tensor
    reward_scale: Tensor

    def __init__(
        self,
        gamma: float,
        horizon: int,
        policies: int = 1,
        folds: int = 2,
        width: int = 96,
        batch_size: int = 256,
        bf16: bool = False,
    ) -> None:
        super().__init__()
        self.save_hyperparameters(logger=False)
        self.gains_from_bf16 = bf16

    def measure(self, data: TrajectoryDataModule) -> dict[str, Any]:
        return Spaces.of(data.log).stored()

    def build(self, **shape: Any) -> None:
        self.spaces = spaces = Spaces.from_stored(shape)
        gamma, knots = self.hparams["gamma"], horizon_knots(self.hparams["horizon"])
        self.standardize, self.actions = Standardizer(spaces.observation_dim), ActionCoder(spaces)
        self.register_buffer("lengths", torch.tensor(discounted_steps(knots, gamma)).float(), persistent=False)
        self.register_buffer("shorten", torch.tensor(one_step_shorter(knots, gamma)).float(), persistent=False)
        self.register_buffer("reward_scale", torch.ones(()))
        inputs = spaces.observation_dim + spaces.action_features
        self.net = EnsembleMLP(self.hparams["folds"], inputs, len(knots), self.hparams["width"], depth=2)
        self.net.leave.weight.data.zero_()
        self.net.leave.bias.data.zero_()
        for parameter in self.net.parameters():
            parameter.data = parameter.data.repeat(self.hparams["policies"], 1, 1)

    def fit_scalers(self, data: TrajectoryDataModule) -> None:
        self.standardize.fit(data.log.features)
        self.reward_scale.fill_(float(np.sqrt(np.mean(data.log.rewards**2))) or 1.0)

    def inputs(self, observations: Tensor, actions: Tensor) -> Tensor:
        return torch.cat([self.standardize(observations), self.actions(actions)], dim=-1)

    def forward(self, observations: Tensor, actions: Tensor) -> Tensor:
        """[networks, B]: Q with the whole horizon left, in reward units."""
        inputs = self.inputs(observations, actions).expand(len(self.net.leave.bias), -1, -1)
        return self.net(inputs)[..., -1] * self.lengths[-1] * self.reward_scale

    def draws(self, data: TrajectoryDataModule, device: torch.device) -> Draws:
        log, folds, policies = data.log, self.hparams["folds"], self.hparams["policies"]
        steps, next_actions = self.transitions.to(device), self.next_actions.to(device)
        fold, usable = (
            Split.of(log, self.seed).folds(folds)[log.episode_index],
            np.flatnonzero(self.transitions.has_next | self.transitions.terminal),
        )
        rows_of = FoldSampler(log, [usable[fold[usable] == k] for k in range(folds)], device)

        def sample(generator: torch.Generator) -> tuple[Tensor, Tensor, Tensor, Tensor]:
            rows = rows_of(self.hparams["batch_size"], generator)
            batch, draws = (
                steps.take(rows),
                torch.randint(next_actions.shape[2], rows.shape, generator=generator, device=device),
            )
            inputs = self.inputs(batch.observations, batch.actions).repeat(policies, 1, 1)
            following = self.standardize(batch.next_observations).expand(policies, -1, -1, -1)
            next_inputs = torch.cat([following, self.actions(next_actions[:, rows, draws])], dim=-1).flatten(0, 1)
            discounts = self.hparams["gamma"] * (batch.has_next & ~batch.terminal)
            return inputs, (batch.rewards / self.reward_scale)[..., None], discounts[..., None], next_inputs

        return Draws(sample, self.seed, device)

    def on_train_start(self) -> None:
        self._target = [copy.deepcopy(self.net).requires_grad_(False)]  # in a list, to stay out of the checkpoint

    def training_step(self, batch: tuple[Tensor, Tensor, Tensor, Tensor], batch_idx: int) -> Tensor:
        inputs, rewards, discounts, next_inputs = batch
        predicted, following = self.net(inputs), self._target[0](next_inputs)
        with torch.autocast(self.device.type, enabled=False):
            # Outputs are Q per discounted step, so that every horizon has the scale of one reward.
            shorter = (following @ (self.lengths[:, None] * self.shorten)).unflatten(0, (-1, len(rewards)))
            targets = (rewards + discounts * shorter).flatten(0, 1) / self.lengths
        return (predicted - targets).square().mean(dim=(1, 2)).sum()

    def on_train_batch_end(self, *args: Any) -> None:
        with torch.no_grad():
            torch._foreach_lerp_(list(self._target[0].parameters()), list(self.net.parameters()), TARGET_RATE)

    def configure_optimizers(self) -> Any:
        return self.schedule(
            torch.optim.Adam(self.net.parameters(), 3e-3, fused=self.fused), warmup_steps=20, decay=True
        )

    def split(self) -> list["FittedQ"]:
        """One model for each policy."""
        models, folds = [], self.hparams["folds"]
        for first in range(0, folds * self.hparams["policies"], folds):
            state = {
                name: part[first : first + folds] if name.startswith("net.") else part
                for name, part in self.state_dict().items()
            }
            models.append(FittedQ.from_checkpoint({"lit_ope": self.description(), "state_dict": state}, policies=1))
        return models
