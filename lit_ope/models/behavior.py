"""The logging policy, fitted by maximum likelihood."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Categorical, Distribution

from lit_ope.core.episodes import Episodes
from lit_ope.core.errors import require, require_positive
from lit_ope.core.in_graph import filled, masked
from lit_ope.core.policy import MarkovPolicy, action_log_prob, logged_log_probs
from lit_ope.core.spaces import Spaces
from lit_ope.data.datamodule import TrajectoryDataModule
from lit_ope.data.loaders import Draws, SeededBatches
from lit_ope.data.windows import Window
from lit_ope.models.base import Model, ModelPolicy, rate_schedule
from lit_ope.nets.distributions import TruncatedNormal
from lit_ope.nets.layers import Standardizer, mlp

MIN_STD = 2e-3  # of half the action range
RISING_STEPS = 50  # updates over which the learning rate rises


class BehaviorPolicy(Model):
    """An MLP from an observation to the distribution of the logged action.

    Args:
        width: units in a hidden layer.
        depth: hidden layers.
        learning_rate: AdamW's peak rate. It decays to 0.
        batch_size: logged steps an update, on each device.
    """

    default_steps = 5000
    held_out_metric = "nll"

    def __init__(self, width: int = 128, depth: int = 2, learning_rate: float = 3e-3, batch_size: int = 256) -> None:
        super().__init__()
        require_positive(width=width, depth=depth, learning_rate=learning_rate, batch_size=batch_size)
        self.save_hyperparameters(logger=False)

    def measure(self, data: TrajectoryDataModule) -> dict[str, Any]:
        return data.spaces.stored()

    def build(self, **shape: Any) -> None:
        self.spaces = Spaces.from_stored(shape)
        self.standardize = Standardizer(self.spaces.observation_dim)
        self.net = mlp(self.spaces.observation_dim, self._outputs(), self.hparams["width"], self.hparams["depth"])

    def _outputs(self) -> int:
        raise NotImplementedError

    def _distribution(self, outputs: Tensor) -> Distribution:
        raise NotImplementedError

    def fit_scalers(self, data: TrajectoryDataModule) -> None:
        self.standardize.fit(data.train_episodes.features)

    def check_test_data(self, data: TrajectoryDataModule) -> None:
        data.conform(self.spaces)
        self.spaces.require_fit(data.spaces, "the model")

    def draws(self, data: TrajectoryDataModule, device: torch.device) -> Draws:
        return data.window_draws(1, self.hparams["batch_size"], self.seed, device)

    def forward(self, observations: Tensor) -> Distribution:
        """The action distribution in environment units, on the device of `observations`."""
        with torch.autocast(self.device.type, enabled=False):
            outputs = self.net(self.standardize(filled(observations.to(self.device), self.spaces)))
        return self._distribution(masked(outputs.to(observations.device), observations, self.spaces))

    def policy(self) -> MarkovPolicy:
        return ModelPolicy(self, self.spaces)

    def loss(self, batch: Window) -> Tensor:
        return -action_log_prob(self(batch.observations[:, 0]), batch.actions[:, 0]).mean()

    def training_step(self, batch: Window, batch_idx: int) -> Tensor:
        loss = self.loss(batch)
        if self.logs_this_step:
            self.log_figures({"behavior/nll": loss})
        return loss

    def held_out_loss(self, episodes: Episodes) -> float:
        return -float(np.average(logged_log_probs(self.policy(), episodes), weights=episodes.step_weights))

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.AdamW(self.parameters(), self.hparams["learning_rate"], fused=self.fused)
        return self.schedule(optimizer, RISING_STEPS, decay=True)

    def warm_up(self, data: TrajectoryDataModule, steps: int) -> Iterator[Tensor]:
        """Train as a part of another model, outside its Trainer's loop. Yields each update's loss."""
        optimizer = torch.optim.AdamW(self.parameters(), self.hparams["learning_rate"], fused=True)
        schedule = rate_schedule(optimizer, RISING_STEPS, steps)
        for batch in SeededBatches(replace(self.draws(data, self.device), per_epoch=steps)):
            loss = self.loss(batch)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            schedule.step()
            yield loss.detach()


class GaussianBehaviorPolicy(BehaviorPolicy):
    """For continuous actions: a diagonal normal, truncated to the action bounds."""

    low: Tensor
    high: Tensor

    def build(self, **shape: Any) -> None:
        require(shape["action_count"] is None, "the log's actions are discrete. Use CategoricalBehaviorPolicy.")
        super().build(**shape)
        self.register_buffer("low", torch.tensor(self.spaces.low))
        self.register_buffer("high", torch.tensor(self.spaces.high))

    def _outputs(self) -> int:
        return 2 * self.spaces.action_features

    def _distribution(self, outputs: Tensor) -> TruncatedNormal:
        low, high = self.low.to(outputs.device), self.high.to(outputs.device)
        position, spread = outputs.chunk(2, dim=-1)
        radius = (high - low) / 2
        scale = radius * (MIN_STD + 4 * torch.sigmoid(spread - 2))
        return TruncatedNormal(low + radius * (1 + position.tanh()), scale, low, high)


class CategoricalBehaviorPolicy(BehaviorPolicy):
    """For discrete actions."""

    def _outputs(self) -> int:
        require(self.spaces.discrete, "the log's actions are continuous. Use GaussianBehaviorPolicy.")
        return self.spaces.action_features

    def _distribution(self, outputs: Tensor) -> Categorical:
        return Categorical(logits=outputs, validate_args=False)


def behavior_class(spaces: Spaces) -> type[BehaviorPolicy]:
    return CategoricalBehaviorPolicy if spaces.discrete else GaussianBehaviorPolicy
