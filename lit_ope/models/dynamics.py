"""An ensemble of learned simulators."""

import math
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from lit_ope.core.episodes import Episodes
from lit_ope.core.spaces import Spaces
from lit_ope.data.datamodule import TrajectoryDataModule
from lit_ope.data.loaders import Draws
from lit_ope.data.transitions import FoldSampler, Transitions, assign_folds, terminal_rows
from lit_ope.models.base import Model
from lit_ope.nets.ensemble import EnsembleMLP, EnsembleMuon
from lit_ope.nets.layers import ActionCoder, Standardizer
from lit_ope.nets.state_coder import StateCoder, find_levels

MEMBERS = 5
LOG_VARIANCE_RANGE = (-16.0, 2.0)
ENDING_SHARE = 8  # one row in this many of the termination classifier's batch is drawn from the terminal ones
CHECKS = 10


class Prediction(NamedTuple):
    """In standardised units, each [members, B, ...]."""

    reward: Tensor
    step: Tensor
    log_variance: Tensor
    level_logits: Tensor


def _one_variance_loss(squared_errors: Tensor) -> Tensor:
    """Beta-NLL of [members, B, ...] where the whole batch shares its best variance."""
    return 2 * (squared_errors.mean(dim=1, keepdim=True) + 1e-12).sqrt()


class DynamicsEnsemble(Model):
    """Reward, next observation and termination from an observation and an action.

    Member k never sees the episodes of fold k. Each keeps the weights that did best on a few rows that none trains on.

    Args:
        width: units in a hidden layer.
        depth: hidden layers.
        batch_size: steps an update, for each member.
        bf16: whether training may use bf16, which is faster and costs the last digits of precision.
        scarce: for a log of a few episodes. Plain AdamW and one error scale for all steps give a smoother model, which
            holds up in the states between those episodes.
    """

    reward_range: Tensor

    def __init__(
        self, width: int = 128, depth: int = 6, batch_size: int = 512, bf16: bool = False, scarce: bool = False
    ) -> None:
        super().__init__()
        self.save_hyperparameters(logger=False)
        self.gains_from_bf16 = bf16

    def folds(self, episodes: Episodes) -> np.ndarray:
        return assign_folds(len(episodes), MEMBERS, self.seed)

    def checking_rows(self, episodes: Episodes) -> np.ndarray:
        count = min(max(episodes.steps // 12, 1), 4096)
        return np.random.default_rng(self.seed).choice(episodes.steps, count, replace=False)

    def measure(self, data: TrajectoryDataModule) -> dict[str, Any]:
        following, terminal = data.log.next_observations(), terminal_rows(data.log)
        columns, levels = find_levels(data.log.features, following)
        return {
            "spaces": asdict(Spaces.of(data.log)),
            "columns": columns,
            "levels": levels,
            "terminal_share": float(terminal.mean()),
            "ends_seen": not np.isnan(following[terminal]).any(),
        }

    def build(self, **shape: Any) -> None:
        self.spaces = spaces = Spaces(**shape["spaces"])
        self.terminal_share, self.ends_seen = shape["terminal_share"], shape["ends_seen"]
        self.states = StateCoder(spaces.observation_dim, shape["columns"], shape["levels"])
        self.actions, self.standardize_reward = ActionCoder(spaces), Standardizer()
        self.register_buffer("reward_range", torch.zeros(2))
        inputs = self.states.features + spaces.action_features
        self.sizes = [1, spaces.observation_dim, spaces.observation_dim, len(shape["levels"])]
        self.net = EnsembleMLP(MEMBERS, inputs, sum(self.sizes), self.hparams["width"], self.hparams["depth"])
        self.ending = EnsembleMLP(MEMBERS, inputs + self.states.features, 1, width=64, depth=2)

    def fit_scalers(self, data: TrajectoryDataModule) -> None:
        rewards = data.log.rewards
        self.states.fit(data.log.features, data.log.next_observations())
        self.standardize_reward.fit(rewards)
        self.reward_range.copy_(
            torch.tensor([rewards.min(), rewards.max()]) + np.ptp(rewards) * torch.tensor([-0.5, 0.5])
        )

    def inputs(self, observations: Tensor, actions: Tensor) -> Tensor:
        return torch.cat([self.states(observations), self.actions(actions)], dim=-1)

    def forward(self, inputs: Tensor) -> Prediction:
        reward, step, raw, logits = self.net(inputs).split(self.sizes, dim=-1)
        low, high = LOG_VARIANCE_RANGE
        return Prediction(reward[..., 0], step, low + (high - low) * torch.sigmoid(raw / 4 + 2), logits)

    def ending_logits(self, inputs: Tensor, next_observations: Tensor) -> Tensor:
        states, actions = inputs.split([self.states.features, self.spaces.action_features], dim=-1)
        # Where the next state can tell, the last one only offers shortcuts that hold in the log and nowhere else.
        states = states * (bool(self.states.columns) or not self.ends_seen)
        following = self.states(next_observations) * self.ends_seen
        return self.ending(torch.cat([states, actions, following], dim=-1))[..., 0]

    def step(self, observations: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each member's expected reward, a next observation, and whether the episode ends, from [members, B, ...]."""
        inputs = self.inputs(observations, actions)
        predicted = self(inputs)
        rewards = self.standardize_reward.inverse(predicted.reward).clamp(*self.reward_range)
        steps = predicted.step + (predicted.log_variance / 2).exp() * torch.randn_like(predicted.step)
        following = self.states.move(observations, steps, predicted.level_logits)
        if not self.terminal_share:
            return rewards, following, torch.zeros_like(rewards, dtype=torch.bool)
        # Training drew terminal rows more often than the log holds them. This takes that back out of the odds.
        oversampling = math.log(1 + 1 / ((ENDING_SHARE - 1) * self.terminal_share))
        return (
            rewards,
            following,
            torch.rand_like(rewards) < torch.sigmoid(self.ending_logits(inputs, following) - oversampling),
        )

    def draws(self, data: TrajectoryDataModule, device: torch.device) -> Draws:
        log, size = data.log, self.hparams["batch_size"]
        transitions, checking = Transitions.of(log).to(device), self.checking_rows(log)
        if not self.ends_seen:
            transitions.has_next.logical_and_(~transitions.terminal)
        self._checking = transitions.take(torch.as_tensor(checking, device=device).expand(MEMBERS, -1))
        self._best_error = torch.full((MEMBERS,), torch.inf, device=device)
        self._best = [parameter.detach().to(device, copy=True) for parameter in self.net.parameters()]
        fold = self.folds(log)[log.episode_index]
        fold_of_trained = np.where(np.isin(np.arange(log.steps), checking), -1, fold)
        shares = [np.flatnonzero((fold_of_trained != member) & (fold_of_trained >= 0)) for member in range(MEMBERS)]
        terminal = terminal_rows(log)
        endings = [share[terminal[share]] if terminal[share].any() else share for share in shares]
        any_rows, terminal_ones = FoldSampler(shares, device), FoldSampler(endings, device)

        def sample(generator: torch.Generator) -> tuple[Transitions, Transitions | None]:
            rows, extra = any_rows(size, generator), size // 2 // ENDING_SHARE
            if not self.terminal_share:
                return transitions.take(rows), None
            mixed = torch.cat([rows[:, : extra * (ENDING_SHARE - 1)], terminal_ones(extra, generator)], dim=1)
            return transitions.take(rows), transitions.take(mixed)

        return Draws(sample, self.seed, device)

    def _errors(self, batch: Transitions) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Squared reward errors, squared step errors, their log-variances, and the levels' negative log-likelihoods."""
        with torch.autocast(self.device.type, enabled=False):
            inputs = self.inputs(batch.observations, batch.actions)
            levels = self.states.level_of(batch.next_observations) if self.states.columns else None
        predicted, known = self(inputs), batch.has_next[..., None]
        moving = known * self.states.moving
        steps = self.states.standardize_step(batch.next_observations - batch.observations)
        level_errors = torch.zeros_like(predicted.reward)
        if levels is not None:
            level_errors = -(predicted.level_logits.log_softmax(dim=-1).gather(-1, levels[..., None]) * known)[..., 0]
        reward_errors = (predicted.reward - self.standardize_reward(batch.rewards)).square()
        return reward_errors, (predicted.step - steps).square() * moving, predicted.log_variance * moving, level_errors

    def training_step(self, batches: tuple[Transitions, Transitions | None], batch_idx: int) -> Tensor:
        batch, endings = batches
        reward_errors, step_errors, log_variance, level_errors = self._errors(batch)
        # Beta-NLL (Seitzer et al. 2022): times the deviation, so that hard regions are not explained away as noise.
        scarce = self.hparams["scarce"]
        squares = step_errors.detach() if scarce else step_errors
        step_loss = (squares * (-log_variance).exp() + log_variance) * (log_variance.detach() / 2).exp()
        if scarce:  # that term then trains the variance alone
            step_loss = 0.1 * step_loss + _one_variance_loss(step_errors)
        # One variance for all rewards, or rare ones would be fitted last and the mean would be biased.
        loss = (step_loss.sum(dim=-1) + 2 * level_errors + _one_variance_loss(reward_errors)).mean()
        loss = loss / (1 + self.spaces.observation_dim)
        if endings is None:
            return loss
        logits = self.ending_logits(self.inputs(endings.observations, endings.actions), endings.next_observations)
        usable = (endings.has_next | (not self.ends_seen)).float()
        return loss + binary_cross_entropy_with_logits(logits, endings.terminal.float(), usable)

    def configure_optimizers(self) -> Any:
        if self.hparams["scarce"]:
            return self.schedule(
                torch.optim.AdamW(self.parameters(), 1e-2, (0.9, 0.99), fused=self.fused), 50, decay=True
            )
        matrices = self.net.square_weights()
        others = [parameter for parameter in self.parameters() if not any(parameter is matrix for matrix in matrices)]
        return self.schedule(EnsembleMuon(matrices, others, 1e-2), warmup_steps=50, decay=True)

    @torch.no_grad()
    def on_train_batch_end(self, *args: Any) -> None:
        left = self.trainer.max_steps - self.global_step
        if left % max(self.trainer.max_steps // CHECKS, 1):
            return
        reward_errors, step_errors, _, level_errors = self._errors(self._checking)
        error = (reward_errors + step_errors.sum(dim=-1) + level_errors).mean(dim=1)
        # Later weights win near-ties: they have had the lower learning rate.
        better = error <= self._best_error * (1 + 2 / math.sqrt(reward_errors.shape[1]))
        self._best_error = self._best_error.minimum(error)
        for best, parameter in zip(self._best, self.net.parameters(), strict=True):
            best[better] = parameter[better]
            if left == 0:
                parameter.copy_(best)
