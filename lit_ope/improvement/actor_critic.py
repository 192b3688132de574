"""An actor that learns in simulators, by PPO with two ideas from the DPE paper."""

import copy
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from lit_ope.core.policy import action_log_prob
from lit_ope.data.datamodule import TrajectoryDataModule
from lit_ope.data.loaders import Draws
from lit_ope.evaluation.limits import Limit
from lit_ope.functional import clipped_gradient
from lit_ope.functional.dpe_loss import weighted_mean
from lit_ope.functional.horizons import discounted_steps
from lit_ope.improvement.penalized_mdp import PenalizedMDP, Position
from lit_ope.models.base import Model
from lit_ope.nets.actor import WIDTH, Actor, ActorPolicy, with_exact_head
from lit_ope.nets.layers import Standardizer, mlp

ROLLOUTS, ROUND_STEPS = 1020, 24  # a round takes this many steps in this many rollouts
ROUND_UPDATES, BATCH = 10, 4096
CYCLE = 4 * ROUND_UPDATES  # updates after which all rollouts begin again, so that a checkpoint need not hold them
MAX_DISCOUNT, TRACE = 0.995, 0.95
TIMED_HORIZON = 200  # past this many steps, the end is too far away to plan for
PRICE_RATE = 0.5  # a limit's multiplier changes by at most this power of e a round
CLONED_SHARE, CLONE_STEPS = 0.3, 600
EARLY_SHARE = 0.4  # of the updates. It is empirical: on Walker2d, the gate began to fail actors at about half


class Round(NamedTuple):
    """The steps of one round, flat. `log_probs` are the behaviour policy's, and `targets` are the baseline's."""

    inputs: Tensor
    states: Tensor
    allowed: Tensor
    actions: Tensor
    log_probs: Tensor
    gains: Tensor
    targets: Tensor


class ActorCritic(Model):
    """An actor that starts as a clone of the log's best episodes, and then learns in `mdp`.

    Args:
        gamma, horizon: of the value that is to rise.
        dpe: whether the weights use a fitted behaviour policy, and the baseline is fitted with squared weights.
        has_memory: whether the actor reads the simulator's whole state and the step number, or the observation alone.
        aims: the totals that other outcomes are to keep within. Each has a Lagrange multiplier in the reward.

    Attributes:
        chosen: the actor to keep. See `keep`.
        cautious: the one that was chosen early on, when it had not yet moved so far from the log.
    """

    large_batches = True
    standing: Tensor
    prices: Tensor
    _position: Position

    def __init__(
        self, mdp: PenalizedMDP, gamma: float, horizon: int, dpe: bool, has_memory: bool, aims: Sequence[Limit] = ()
    ) -> None:
        super().__init__()
        self.save_hyperparameters(ignore=["mdp", "aims"], logger=False)
        self.mdp, self.is_stateless, log = mdp, not has_memory, mdp.log
        names = mdp.simulator.outcome_names
        self.aims = {1 + names.index(aim.outcome): aim for aim in aims if aim.outcome in names}
        self.discount, self.is_timed = min(gamma, MAX_DISCOUNT), has_memory and horizon <= TIMED_HORIZON
        reach = discounted_steps(min(horizon, log.lengths.mean() * 4), self.discount)
        self.value_scale = float(np.sqrt(np.mean(log.rewards**2)) * reach / 2) or 1.0
        self.length = float(discounted_steps(log.lengths, gamma).mean())
        self._round: Round | None = None

    def measure(self, data: TrajectoryDataModule) -> dict[str, Any]:
        return {"state_size": self.mdp.logged_states.observation_dim}

    def build(self, **shape: Any) -> None:
        size, spaces = shape["state_size"] + 1, self.mdp.spaces
        self.actor = Actor(spaces, spaces.observation_dim if self.is_stateless else size)
        self.baseline = nn.Sequential(Standardizer(size), *mlp(size, 1, WIDTH, 2, nn.SiLU))
        self.chosen = copy.deepcopy(self.actor).requires_grad_(False)
        self.cautious = copy.deepcopy(self.chosen)
        self.register_buffer("standing", torch.full((2,), torch.inf))
        self.register_buffer("prices", torch.full((len(self.aims),), 0.3))

    def timed(self, states: Tensor, timesteps: Tensor) -> Tensor:
        return torch.cat([states, (timesteps * self.is_timed)[..., None]], dim=-1)

    def inputs(self, states: Tensor, timesteps: Tensor) -> Tensor:
        return self.mdp.observations(states) if self.is_stateless else self.timed(states, timesteps)

    def value(self, states: Tensor, timesteps: Tensor) -> Tensor:
        """In the reward's units."""
        return self.value_scale * with_exact_head(self.baseline, self.timed(states, timesteps))[..., 0]

    def fit_scalers(self, data: TrajectoryDataModule) -> None:
        log, actor = self.mdp.logged_states, self.actor
        states, timesteps = torch.from_numpy(log.features), torch.from_numpy(log.timesteps)
        inputs = self.inputs(states, timesteps)
        actor.net.standardize.fit(inputs.numpy())
        self.baseline[0].fit(self.timed(states, timesteps).numpy())  # type: ignore[operator]
        if not self.is_stateless:  # a policy is not told when an episode began
            actor.net.standardize.std[self.mdp.simulator.date_columns] = torch.inf
        ranked = np.argsort(-log.direction * log.returns(), kind="stable")
        best = torch.from_numpy(log.rows(ranked[: max(int(CLONED_SHARE * len(log)), 1)]))
        actions = torch.from_numpy(log.action_rows)
        actions = actions if actor.spaces.discrete else actor.net.coder(actions)
        optimizer = torch.optim.AdamW(actor.net.parameters(), 3e-3, fused=True)
        for rows in best[torch.randint(len(best), (min(CLONE_STEPS, len(best) // 50 + 20), 512))]:
            (-action_log_prob(actor(inputs[rows]), actions[rows]).mean()).backward()
            optimizer.step()
            actor.zero_grad()

    def draws(self, data: TrajectoryDataModule, device: torch.device) -> Draws:
        """A batch is rows of the current round."""
        size = ROLLOUTS * ROUND_STEPS
        return Draws(
            lambda generator: torch.randint(size, (BATCH,), generator=generator, device=device), self.seed, device
        )

    def on_fit_start(self) -> None:
        self.mdp.place(self.device)

    def policy(self, chosen: bool = False, noise: float = 0.0) -> ActorPolicy:
        return ActorPolicy(self.chosen if chosen else self.actor, self.inputs, self.mdp.allowed, noise)

    @property
    def has_chosen(self) -> bool:
        return bool(self.standing.isfinite().all())

    def keep(self, merit: float, totals: np.ndarray) -> None:
        """Choose the present actor if its `totals` of the other outcomes are nearer the aims, or else by `merit`."""
        shortfall = sum(max(-aim.slack(totals[index - 1]), 0) / self._spread(index) for index, aim in self.aims.items())
        if [shortfall, -merit] < self.standing.tolist():
            if self.global_step <= EARLY_SHARE * self.trainer.max_steps or not self.has_chosen:
                self.cautious.load_state_dict(self.actor.state_dict())
            self.chosen.load_state_dict(self.actor.state_dict())
            self.standing.copy_(torch.tensor([shortfall, -merit]))

    def _spread(self, index: int) -> float:
        return float(self.mdp.log.outcome_rows[:, index - 1].std()) or 1.0

    def _priced(self, results: Tensor) -> Tensor:
        """[T, B]: the rewards, with each limited outcome at its price. A price rises while its aim is missed."""
        rewards = self.mdp.log.direction * results[..., 0]
        for place, (index, aim) in enumerate(self.aims.items()):
            outcome = results[..., index] / self._spread(index)
            level = aim.bound / self.length / self._spread(index)
            rewards = rewards + self.prices[place] * aim.direction * self.mdp.scale * (outcome - level)
            slack = self.trainer.strategy.reduce(aim.direction * (outcome.mean() - level)) / (abs(level) + 1e-3)
            self.prices[place] = (self.prices[place] * (-PRICE_RATE * slack.clamp(-1, 1)).exp()).clamp(1e-3, 30)
        return rewards

    def training_step(self, rows: Tensor, batch_idx: int) -> Tensor:
        if self._round is None or self.global_step % ROUND_UPDATES == 0:
            self._round = self._play_round(afresh=self._round is None or self.global_step % CYCLE == 0)
            torch.clear_autocast_cache()  # weights that were cast with no gradient must not serve the update
        inputs, states, allowed, actions, log_probs, gains, targets = (
            part.index_select(0, rows) for part in self._round
        )
        ratios = (action_log_prob(self.actor(inputs, allowed), actions) - log_probs).clamp(max=5).exp()
        weights = ratios.clamp(0.5, 2).square() if self.hparams["dpe"] else torch.ones_like(ratios)
        baseline_loss = weighted_mean((with_exact_head(self.baseline, states)[:, 0] - targets).square(), weights)
        if self.logs_this_step:
            self.log_figures(self._figures | {"improve/baseline_loss": baseline_loss})
        return clipped_gradient.policy_loss(ratios, gains) + baseline_loss

    @torch.no_grad()
    def _play_round(self, afresh: bool) -> Round:
        mdp, actor, records = self.mdp, self.actor, []
        position = mdp.starts(ROLLOUTS) if afresh else self._position
        for _ in range(ROUND_STEPS):
            states, timesteps, _ = position
            inputs, allowed = self.inputs(states, timesteps), mdp.allowed(states)
            actions = actor(inputs, allowed).sample()
            with nullcontext() if mdp.simulator.gains_from_bf16 else torch.autocast(self.device.type, enabled=False):
                results, penalties, position, ended = mdp.step(position, actor.in_task_units(actions), self.value)
            if self.is_timed:
                ended |= position.timesteps >= self.hparams["horizon"]
            records.append((inputs, self.timed(states, timesteps), allowed, actions, results, penalties, ended))
            # Every rollout draws a new start, so that the host need not wait to learn which have ended.
            pairs = zip(mdp.starts(ROLLOUTS), position, strict=True)
            position = Position._make(new.where(ended.view(-1, *[1] * (new.ndim - 1)), old) for new, old in pairs)
        self._position = position
        inputs, states, allowed, actions, results, penalties, ended = map(torch.stack, zip(*records, strict=True))
        self._figures = {"improve/reward": results[..., 0].mean(), "improve/penalty": penalties.mean()}

        values = with_exact_head(self.baseline, torch.cat([states, self.timed(*position[:2])[None]]))[..., 0]
        rewards = (self._priced(results) - penalties) / self.value_scale
        gains = clipped_gradient.advantages(rewards, values, self.discount * ~ended, TRACE)
        inputs, actions, targets = inputs.flatten(0, 1), actions.flatten(0, 1), (gains + values[:-1]).flatten()
        behavior = actor(inputs, allowed := allowed.flatten(0, 1))
        behavior = clipped_gradient.refitted(behavior, actions) if self.hparams["dpe"] else behavior
        gains = (gains - gains.mean()).flatten() / (gains.std() + 1e-12)
        return Round(inputs, states.flatten(0, 1), allowed, actions, action_log_prob(behavior, actions), gains, targets)

    def configure_optimizers(self) -> Any:
        groups = [{"params": part.parameters()} for part in (self.actor, self.baseline)]
        optimizer = torch.optim.Adam(groups, 2e-3, fused=self.fused)
        return self.schedule(optimizer, CYCLE, decay=True)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        for group in optimizer.param_groups:
            nn.utils.clip_grad_norm_(group["params"], 1.0, foreach=True)
