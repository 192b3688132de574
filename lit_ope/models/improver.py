"""The improvement stage: the DPE paper's policy gradient, on rollouts in learned simulators."""

import copy
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from lit_ope.core.policy import action_log_prob
from lit_ope.core.spaces import Spaces
from lit_ope.data.datamodule import TrajectoryDataModule
from lit_ope.data.loaders import Draws
from lit_ope.functional import clipped_gradient
from lit_ope.functional.dpe_loss import weighted_mean
from lit_ope.functional.horizons import discounted_steps
from lit_ope.models.base import Model
from lit_ope.models.penalized_mdp import PenalizedMDP
from lit_ope.nets.actor import WIDTH, Actor, ActorPolicy, with_exact_head
from lit_ope.nets.layers import mlp

ROLLOUTS, ROUND_STEPS = 1020, 24  # a round takes this many steps in this many rollouts
ROUND_UPDATES, BATCH = 10, 4096
CYCLE = 4 * ROUND_UPDATES  # updates after which all rollouts begin again, so that a checkpoint need not hold them
MAX_DISCOUNT, TRACE = 0.995, 0.95
CLONED_SHARE, CLONE_STEPS = 0.3, 600


class Round(NamedTuple):
    """The steps of one round, flat. `log_probs` are the behaviour policy's, and `targets` are the baseline's."""

    inputs: Tensor
    allowed: Tensor
    actions: Tensor
    log_probs: Tensor
    gains: Tensor
    targets: Tensor


class PolicyImprover(Model):
    """An actor that starts as a clone of the log's best episodes, and then learns in `mdp`.

    Args:
        gamma, horizon: of the value that is to rise.
        dpe: whether the weights use a fitted behaviour policy, and the baseline is fitted with squared weights.
        learning_rate: Adam's peak rate.

    Attributes:
        chosen: the actor that has scored best so far, and `chosen_score`, that score. See `keep_if_best`.
    """

    large_batches = True
    chosen_score: Tensor
    _positions: tuple[Tensor, Tensor]  # where the rollouts stand: their states and step numbers

    def __init__(
        self, mdp: PenalizedMDP, gamma: float, horizon: int, dpe: bool = True, learning_rate: float = 2e-3
    ) -> None:
        super().__init__()
        self.save_hyperparameters(ignore="mdp", logger=False)
        self._mdp = [mdp]  # in a list, to stay out of the checkpoint
        self.discount, rewards = min(gamma, MAX_DISCOUNT), mdp.log.rewards
        reach = discounted_steps(min(horizon, mdp.log.lengths.mean() * 4), self.discount)
        self.value_scale = float(np.sqrt(np.mean(rewards**2)) * reach / 2) or 1.0
        self._round: Round | None = None

    @property
    def mdp(self) -> PenalizedMDP:
        return self._mdp[0]

    def measure(self, data: TrajectoryDataModule) -> dict[str, Any]:
        return {"spaces": self.mdp.dynamics.spaces.stored(), "state_size": self.mdp.log.observation_dim}

    def build(self, **shape: Any) -> None:
        self.actor = Actor(Spaces.from_stored(shape["spaces"]), shape["state_size"], self.hparams["horizon"])
        self.baseline = mlp(shape["state_size"] + 1, 1, WIDTH, 2, nn.SiLU)
        self.chosen = copy.deepcopy(self.actor).requires_grad_(False)
        self.register_buffer("chosen_score", torch.tensor(-torch.inf))

    def fit_scalers(self, data: TrajectoryDataModule) -> None:
        log, actor, recall = self.mdp.log, self.actor, self.mdp.dynamics.net.memory.recall
        actor.standardize.fit(log.features)
        if recall.dated:  # a policy is not told when an episode began
            actor.standardize.std[-1 - bool(recall.clock)] = torch.inf
        best = log.select(np.argsort(-log.returns(), kind="stable")[: max(int(CLONED_SHARE * len(log)), 1)])
        inputs = actor.inputs(torch.from_numpy(best.features), torch.from_numpy(best.timesteps))
        actions = torch.from_numpy(best.action_rows)
        actions = actions if actor.spaces.discrete else actor.coder(actions)
        optimizer = torch.optim.AdamW(actor.net.parameters(), 3e-3, fused=True)
        for rows in torch.randint(best.steps, (min(CLONE_STEPS, best.steps // 50 + 20), 512)):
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
        self.mdp.to(self.device)

    def on_fit_end(self) -> None:
        self.mdp.cpu()

    def policy(self, chosen: bool = False, noise: float = 0.0) -> ActorPolicy:
        return ActorPolicy(self.chosen if chosen else self.actor, self.mdp.allowed, noise)

    def keep_if_best(self, score: float, tolerance: float = 0.0) -> None:
        """A later actor has trained for longer, so it is kept if it is within `tolerance` of the best so far."""
        if score > self.chosen_score - tolerance:
            self.chosen.load_state_dict(self.actor.state_dict())
            self.chosen_score.clamp_(min=score)

    def training_step(self, rows: Tensor, batch_idx: int) -> Tensor:
        if self._round is None or self.global_step % ROUND_UPDATES == 0:
            self._round = self._play_round(afresh=self._round is None or self.global_step % CYCLE == 0)
            torch.clear_autocast_cache()  # weights that were cast with no gradient must not serve the update
        inputs, allowed, actions, log_probs, gains, targets = (part.index_select(0, rows) for part in self._round)
        ratios = (action_log_prob(self.actor(inputs, allowed), actions) - log_probs).clamp(max=5).exp()
        weights = ratios.clamp(0.5, 2).square() if self.hparams["dpe"] else torch.ones_like(ratios)
        baseline_loss = weighted_mean((with_exact_head(self.baseline, inputs)[:, 0] - targets).square(), weights)
        if self.logs_this_step:
            self.log("improve/baseline_loss", baseline_loss)
            self.log_dict(self._figures)
        return clipped_gradient.policy_loss(ratios, gains) + baseline_loss

    @torch.no_grad()
    def _play_round(self, afresh: bool) -> Round:
        mdp, actor, records = self.mdp, self.actor, []
        states, timesteps = mdp.starts(ROLLOUTS) if afresh else self._positions
        for _ in range(ROUND_STEPS):
            inputs, allowed = actor.inputs(states, timesteps), mdp.allowed(states)
            actions = actor(inputs, allowed).sample()
            with nullcontext() if mdp.dynamics.gains_from_bf16 else torch.autocast(self.device.type, enabled=False):
                rewards, penalties, states, ended = mdp.step(states, actor.in_task_units(actions))
            timesteps = timesteps + 1
            if actor.clock_rate:
                ended |= timesteps >= self.hparams["horizon"]
            records.append((inputs, allowed, actions, rewards, penalties, ended))
            states[ended], timesteps[ended] = mdp.starts(int(ended.sum()))
        self._positions = states, timesteps
        inputs, allowed, actions, rewards, penalties, ended = map(torch.stack, zip(*records, strict=True))
        self._figures = {"improve/reward": rewards.mean(), "improve/penalty": penalties.mean()}

        values = with_exact_head(self.baseline, torch.cat([inputs, actor.inputs(states, timesteps)[None]]))[..., 0]
        gains = clipped_gradient.advantages(
            (rewards - penalties) / self.value_scale, values, self.discount * ~ended, TRACE
        )
        inputs, actions, targets = inputs.flatten(0, 1), actions.flatten(0, 1), (gains + values[:-1]).flatten()
        behavior = actor(inputs, allowed := allowed.flatten(0, 1))
        behavior = clipped_gradient.refitted(behavior, actions) if self.hparams["dpe"] else behavior
        gains = (gains - gains.mean()).flatten() / (gains.std() + 1e-12)
        return Round(inputs, allowed, actions, action_log_prob(behavior, actions), gains, targets)

    def configure_optimizers(self) -> Any:
        groups = [{"params": part.parameters()} for part in (self.actor, self.baseline)]
        optimizer = torch.optim.Adam(groups, self.hparams["learning_rate"], fused=self.fused)
        return self.schedule(optimizer, CYCLE, decay=True)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        for group in optimizer.param_groups:
            nn.utils.clip_grad_norm_(group["params"], 1.0, foreach=True)
