"""An ensemble of learned simulators."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from lit_ope.core.episodes import Episodes
from lit_ope.core.spaces import Spaces
from lit_ope.core.split import Split
from lit_ope.data.datamodule import TrajectoryDataModule
from lit_ope.data.loaders import Draws
from lit_ope.data.transitions import FoldSampler, Transitions
from lit_ope.models.base import Model
from lit_ope.nets.dynamics_net import MEMBERS, DynamicsNet
from lit_ope.nets.ensemble import EnsembleMLP, EnsembleMuon
from lit_ope.nets.layers import Standardizer
from lit_ope.nets.memory import Recall
from lit_ope.nets.state_coder import find_structure

ENDING_SHARE = 8  # one row in this many of the termination classifier's batch is drawn from the terminal ones
CHECKS = 20
BASE_STEPS = 50_000
PATH_STEPS, PATHS, PATH_SHARE = 4, 96, 0.2  # a large model also learns from such paths, in this last share of training


class Errors(NamedTuple):
    """Of logged steps [members, B], in units of what the polynomial base leaves unexplained."""

    rewards: Tensor  # squared
    steps: Tensor  # [members, B, D, normals], squared, and 0 where a column took no continuous step
    log_variances: Tensor  # likewise
    choices: Tensor  # the negative log-likelihood of the levels, the exact options and, with several, the normals


def _one_variance_loss(squared_errors: Tensor) -> Tensor:
    """Beta-NLL of [members, B, ...] where the whole batch shares its best variance."""
    return 2 * (squared_errors.mean(dim=1, keepdim=True) + 1e-12).sqrt()


class DynamicsEnsemble(Model):
    """Reward, next state and termination from a state and an action. Its log holds states: see `Memory.of_log`.

    Member k never sees the episodes of fold k. Each keeps the weights that did best on a few rows that none trains on.

    Args:
        observation_dim: how much of a state is the observation.
        recall: the fields of the `Recall` that the rest of a state holds.
        normals: in the mixture for each column's step.
        width: units in a hidden layer.
        depth: hidden layers.
        batch_size: steps an update, for each member.
        large: for a long log with many features. It may train in bf16, and has no polynomial base.
        scarce: for a log of a few episodes. Plain AdamW and one error scale for all steps give a smoother model, which
            holds up in the states between those episodes.
    """

    reward_range: Tensor

    def __init__(
        self,
        observation_dim: int,
        recall: dict[str, Any],
        normals: int = 1,
        width: int = 128,
        depth: int = 6,
        batch_size: int = 512,
        large: bool = False,
        scarce: bool = False,
    ) -> None:
        super().__init__()
        self.save_hyperparameters(logger=False)
        self.observed, self.gains_from_bf16 = observation_dim, large

    def folds(self, episodes: Episodes) -> np.ndarray:
        return Split.of(episodes, self.seed).folds(MEMBERS)

    def measure(self, data: TrajectoryDataModule) -> dict[str, Any]:
        log, terminal = data.log, data.log.terminal
        following = log.next_observations()[:, : self.observed]
        atom_share = 0.15 if self.hparams["large"] else 0.02  # atoms slow a large model by a fifth
        return {
            "spaces": replace(Spaces.of(log), observation_dim=self.observed).stored(),
            "structure": find_structure(log.features[:, : self.observed], following, atom_share),
            "outcomes": len(log.outcomes),
            "terminal_share": float(np.average(terminal, weights=log.step_weights)),
            "ends_seen": bool(np.isnan(following).any(axis=1).sum() <= 1 + 0.01 * terminal.sum()),
        }

    def build(self, **shape: Any) -> None:
        self.spaces, settings = Spaces.from_stored(shape["spaces"]), self.hparams
        self.terminal_share, self.ends_seen = shape["terminal_share"], shape["ends_seen"]
        sizes = settings["normals"], settings["width"], settings["depth"]
        self.net = DynamicsNet(
            self.spaces, shape["structure"], Recall(**settings["recall"]), *sizes, not settings["large"]
        )
        self.register_buffer("reward_range", torch.zeros(2))
        count = shape["outcomes"]
        self.outcome_net = EnsembleMLP(MEMBERS, self.net.width, count, width=48, depth=2) if count else None
        self.standardize_outcomes = Standardizer(count)

    def fit_scalers(self, data: TrajectoryDataModule) -> None:
        log, net, rewards = data.log, self.net, data.log.rewards
        net.coder.fit(log.features[:, : self.observed], log.next_observations()[:, : self.observed])
        net.standardize.fit(log.features)
        net.standardize_reward.fit(rewards)
        self.standardize_outcomes.fit(log.outcome_rows)
        margin = np.ptp(rewards) * torch.tensor([-0.5, 0.5])
        self.reward_range.copy_(torch.tensor([rewards.min(), rewards.max()]) + margin)
        if net.base is not None:
            rows = log.typical_steps(BASE_STEPS, self.seed)
            batch = Transitions.of(log).take(torch.from_numpy(rows))
            steps, _, stepping = self.targets(batch)
            inputs = torch.cat([net.standardize(batch.observations), net.actions(batch.actions)], dim=-1)
            targets = torch.column_stack([net.standardize_reward(batch.rewards), steps])
            usable = torch.nn.functional.pad(stepping, (1, 0), value=True)
            net.base.fit(inputs, targets, usable, torch.from_numpy(self.folds(log)[log.episode_index[rows]]))

    def targets(self, batch: Transitions) -> tuple[Tensor, Tensor, Tensor]:
        """The standardised steps, the exact options that match, and the columns that took a continuous step."""
        before, after = batch.observations[..., : self.observed], batch.next_observations[..., : self.observed]
        matches = self.net.coder.matches(before, after)
        stepping = batch.has_next[..., None] & self.net.coder.moving.bool() & ~matches.any(dim=-1)
        return self.net.coder.standardize_step(after - before), matches, stepping

    def _ending_logits(self, inputs: Tensor, following: Tensor) -> Tensor:
        net = self.net
        observations, others = inputs[..., : self.observed], inputs[..., self.observed : net.width]
        # Where the next state can tell, the last one only offers shortcuts that hold in the log and nowhere else.
        observations = observations * (bool(net.coder.columns) or not self.ends_seen)
        following = net.coder.standardize(following[..., : self.observed]) * self.ends_seen
        return net.ending(torch.cat([observations, others, following], dim=-1))[..., 0]

    def ending_probability(self, inputs: Tensor, following: Tensor) -> Tensor:
        if not self.terminal_share:
            return torch.zeros_like(inputs[..., 0])
        # Training drew terminal rows more often than the log holds them. This takes that back out of the odds.
        oversampling = math.log(1 + 1 / ((ENDING_SHARE - 1) * self.terminal_share))
        return torch.sigmoid(self._ending_logits(inputs, following) - oversampling)

    def step(self, states: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each member's expected reward, a next state, and the probability of an ending, from [members, B, ...]."""
        predicted = self.net(inputs := self.net.inputs(states, actions))
        rewards = self.net.standardize_reward.inverse(predicted.reward).clamp(*self.reward_range)
        following = self.net.sample(states, predicted)
        return rewards, self.net.memory.advance(states, actions, following), self.ending_probability(inputs, following)

    def outcomes(self, states: Tensor, actions: Tensor) -> Tensor:
        """[members, B, J]: each member's expectation of the log's other outcomes."""
        if self.outcome_net is None:
            return states[..., :0]
        inputs = self.net.inputs(states, actions)[..., : self.net.width]
        return self.standardize_outcomes.inverse(self.outcome_net(inputs))

    def forecasts(self, states: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """See `Ensemble.forecasts`. The disagreement is in standard deviations of the reward and of a step."""
        states, actions = states.expand(MEMBERS, -1, -1), actions.expand(MEMBERS, *actions.shape)
        predicted = self.net(inputs := self.net.inputs(states, actions))
        following = self.net.expected(states, predicted)
        centres = torch.cat([predicted.reward[..., None], following / self.net.coder.standardize_step.std], dim=-1)
        disagreement = (centres - centres.mean(dim=0)).square().sum(dim=(0, 2)).div(MEMBERS - 1).sqrt()
        going_on = 1 - self.ending_probability(inputs, following)
        return disagreement, self.net.memory.advance(states, actions, following), going_on

    def escaped(self, states: Tensor) -> Tensor:
        """Whether a state is far past the logged range, in a task that can end. Most likely it has ended there."""
        return self.net.coder.at_limit(states[..., : self.observed]) & bool(self.terminal_share)

    def draws(self, data: TrajectoryDataModule, device: torch.device) -> Draws:
        log, size = data.log, self.hparams["batch_size"]
        transitions = Transitions.of(log).to(device)
        most = 1024 if len(self.net.coder.levels) > 128 else 4096  # a row's cost grows with the levels
        checking = log.typical_steps(min(max(log.steps // 12, 1), most), self.seed + 1)
        self._checking = transitions.take(torch.as_tensor(checking, device=device).expand(MEMBERS, -1))
        self._best_errors = torch.full((2, MEMBERS), torch.inf, device=device)
        self._best = {name: part.detach().to(device, copy=True) for name, part in self.net.named_parameters()}
        fold = np.where(np.isin(np.arange(log.steps), checking), -1, self.folds(log)[log.episode_index])
        shares = [np.flatnonzero((fold != member) & (fold >= 0)) for member in range(MEMBERS)]
        terminal = log.terminal
        endings = [share[terminal[share]] if terminal[share].any() else share for share in shares]
        any_rows, terminal_ones = FoldSampler(log, shares, device), FoldSampler(log, endings, device)

        has_path = log.timesteps + PATH_STEPS < log.lengths[log.episode_index]
        starts = [share[has_path[share]] for share in shares]
        self._paths = FoldSampler(log, starts, device) if self.hparams["large"] and all(map(len, starts)) else None
        self._transitions = transitions

        def sample(generator: torch.Generator) -> tuple[Transitions, Transitions | None]:
            rows, extra = any_rows(size, generator), size // 2 // ENDING_SHARE
            if not self.terminal_share:
                return transitions.take(rows), None
            mixed = torch.cat([rows[:, : extra * (ENDING_SHARE - 1)], terminal_ones(extra, generator)], dim=1)
            return transitions.take(rows), transitions.take(mixed)

        return Draws(sample, self.seed, device)

    def errors(self, batch: Transitions) -> Errors:
        net = self.net
        with torch.autocast(self.device.type, enabled=False):
            inputs = net.inputs(batch.observations, batch.actions)
            levels = net.coder.level_of(batch.next_observations) if net.coder.columns else None
        predicted, (steps, matches, stepping) = net(inputs), self.targets(batch)
        scale = steps.new_ones(1 + self.observed) if net.base is None else net.base.scale
        squares = ((predicted.steps - steps[..., None]) / scale[1:, None]).square() * stepping[..., None]
        log_variances = (predicted.log_variances - 2 * scale[1:, None].log()) * stepping[..., None]
        choices = torch.zeros_like(predicted.reward)
        if predicted.log_shares.shape[-1] > 1:
            normals, exact = predicted.log_shares.split([net.normals, net.coder.options], dim=-1)
            if net.normals > 1:
                normals = normals - (squares * (-log_variances).exp() + log_variances) / 2
            options = [normals.masked_fill(matches.any(dim=-1, keepdim=True), -1e4), exact.masked_fill(~matches, -1e4)]
            choices = -torch.cat(options, dim=-1).logsumexp(dim=-1).sum(dim=-1)
        if levels is not None:
            choices = choices - predicted.level_logits.log_softmax(dim=-1).gather(-1, levels[..., None])[..., 0]
        rewards = ((predicted.reward - net.standardize_reward(batch.rewards)) / scale[0]).square()
        return Errors(rewards, squares, log_variances, choices * batch.has_next)

    def training_step(self, batches: tuple[Transitions, Transitions | None], batch_idx: int) -> Tensor:
        batch, endings = batches
        rewards, steps, log_variances, choices = self.errors(batch)
        # One variance for all rewards, or rare ones would be fitted last and the mean would be biased.
        loss = 2 * choices + _one_variance_loss(rewards)
        if self.net.normals == 1:
            # Beta-NLL (Seitzer et al. 2022): times the deviation, so that hard regions are not explained away as noise.
            squares = steps.detach() if self.hparams["scarce"] else steps
            step_loss = (squares * (-log_variances).exp() + log_variances) * (log_variances.detach() / 2).exp()
            if self.hparams["scarce"]:  # that term then trains the variance alone
                step_loss = 0.1 * step_loss + _one_variance_loss(steps)
            loss = loss + step_loss.sum(dim=(-2, -1))
        loss = loss.mean() / (1 + self.observed)
        if self._paths is not None and self.global_step >= (1 - PATH_SHARE) * self.trainer.max_steps:
            loss = loss + self._path_loss(self._paths(PATHS, None))
        if self.outcome_net is not None:
            errors = (self.outcomes(batch.observations, batch.actions) - batch.outcomes) / self.standardize_outcomes.std
            loss = loss + _one_variance_loss(errors.square()).mean()
        if endings is None:
            return loss
        logits = self._ending_logits(self.net.inputs(endings.observations, endings.actions), endings.next_observations)
        return loss + binary_cross_entropy_with_logits(logits, endings.terminal.float())

    def _path_loss(self, rows: Tensor) -> Tensor:
        """The error of feeding the model its own predictions, with the logged actions, from these rows on."""
        net, states, losses = self.net, self._transitions.observations[rows], []
        for step in range(PATH_STEPS):
            logged = self._transitions.take(rows + step)
            following = net.expected(states, net(net.inputs(states, logged.actions)))
            errors = (following - logged.next_observations[..., : self.observed]) / net.coder.standardize_step.std
            losses.append(_one_variance_loss(errors.square()).mean() / (step + 1))
            states = net.memory.advance(states, logged.actions, following)
        return torch.stack(losses[1:]).mean()  # the first step has its own loss

    def on_fit_end(self) -> None:
        super().on_fit_end()
        del self._transitions, self._paths, self._checking, self._best, self._best_errors  # they are on the device

    def configure_optimizers(self) -> Any:
        if self.hparams["scarce"]:
            optimizer = torch.optim.AdamW(self.parameters(), 1e-2, (0.9, 0.99), fused=self.fused)
            return self.schedule(optimizer, 50, decay=True)
        matrices = self.net.body.square_weights()
        others = [parameter for parameter in self.parameters() if not any(parameter is matrix for matrix in matrices)]
        return self.schedule(EnsembleMuon(matrices, others, 1e-2), warmup_steps=50, decay=True)

    @torch.no_grad()
    def on_train_batch_end(self, *args: Any) -> None:
        """Keep each member's best weights so far, for the ending and for the rest, and end with them."""
        left, batch = self.trainer.max_steps - self.global_step, self._checking
        if left % max(self.trainer.max_steps // CHECKS, 1):
            return
        rewards, steps, _, choices = self.errors(batch)
        body = rewards + choices + (steps.sum(dim=(-2, -1)) if self.net.normals == 1 else 0)
        ending = self.ending_probability(self.net.inputs(batch.observations, batch.actions), batch.next_observations)
        losses = torch.stack([body, (ending - batch.terminal.float()).square()])
        errors = losses.mean(dim=-1)
        # Later weights win near-ties, within a standard error or so: they have had the lower learning rate.
        better = errors <= self._best_errors + losses.std(dim=-1, correction=0) / math.sqrt(losses.shape[-1])
        self._best_errors = self._best_errors.minimum(errors)
        for name, parameter in self.net.named_parameters():
            members = better[int(name.startswith("ending"))].view(-1, 1, 1)
            self._best[name] = parameter.where(members, self._best[name])
            if left == 0:
                parameter.copy_(self._best[name])
