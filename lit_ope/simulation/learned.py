"""The learned simulators, with the size, the memory and the kind of noise that do best on held-out episodes."""

import copy
import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.stats import kurtosis, skew
from torch import Tensor

from lit_ope.core.budget import BUDGET
from lit_ope.core.episodes import Episodes
from lit_ope.core.spaces import Spaces
from lit_ope.data.transitions import Transitions
from lit_ope.models.dynamics import DynamicsEnsemble
from lit_ope.nets.dynamics_net import MEMBERS
from lit_ope.nets.memory import Memory, Recall
from lit_ope.nuisance.cache import ModelCache
from lit_ope.nuisance.memory import Residuals, outcomes, with_memory
from lit_ope.simulation.simulator import Ensemble


@dataclass(frozen=True)
class Preset:
    """Attributes:
    settings: of the `DynamicsEnsemble`.
    updates: the fewest and the most. Between them there is one for every `steps_per_update` logged steps.
    usual_error, damping: see `Backtest`.
    """

    settings: dict[str, Any]
    updates: tuple[int, int]
    usual_error: float = math.inf
    damping: float = 1e-3
    steps_per_update: int = 40


LARGE_NEEDS = 850_000  # logged outcomes: about ten for each weight of a large network
CLEAR_GAP = 1.1  # the ratio of two losses
PRESETS = {
    "smooth": Preset({"width": 64, "depth": 2, "batch_size": 128, "scarce": True}, (1500, 1500)),
    "small": Preset({"width": 64, "depth": 3, "batch_size": 256}, (1000, 2500)),
    "large": Preset({"width": 128, "depth": 6, "batch_size": 512, "large": True}, (3000, 8000), 0.15, 0.05, 80),
}
# An actor seeks out the simulators' errors, so those that it trains in learn for longer.
ACTOR_PRESETS = PRESETS | {
    "small": replace(PRESETS["small"], updates=(1000, 4000), steps_per_update=13),
    "large": replace(PRESETS["large"], steps_per_update=40),
}


class LearnedSimulator(Ensemble):
    """Five networks that predict the reward, the next state and the ending. Each has a fifth of the log held out.

    Attributes:
        residuals: their errors on those episodes, and `training_loss`, the `loss` of the members that saw them.
    """

    members, shrinks = MEMBERS, True

    def __init__(
        self,
        log: Episodes,
        cache: ModelCache,
        updates: int | None,
        preset: str,
        recall: Recall,
        normals: int = 1,
        presets: Mapping[str, Preset] = PRESETS,
    ) -> None:
        """Fits them."""
        super().__init__(log)
        self.preset, chosen = preset, presets[preset]
        self.usual_error, self.damping, self.timed = chosen.usual_error, chosen.damping, bool(recall.clock)
        self.remembers, self.gains_from_bf16 = recall.acts or recall.observes or self.timed, preset == "large"
        states = Memory(recall, self.spaces).of_log(log)
        self.date_columns = [states.observation_dim - 1 - self.timed] if recall.dated else []
        blank = DynamicsEnsemble(log.observation_dim, asdict(recall), normals, **chosen.settings)
        updates = updates or int(np.clip(log.steps // chosen.steps_per_update, *chosen.updates))
        self.dynamics = cache.fitted(blank, states, updates, "dynamics")
        self.fitted_to, self.outcome_names = log.fingerprint, tuple(log.outcomes)
        self.residuals, seen = self._residuals(log, states)
        self.training_loss = seen.loss

    @classmethod
    def fit(
        cls, log: Episodes, cache: ModelCache, updates: int | None = None, presets: Mapping[str, Preset] = PRESETS
    ) -> "LearnedSimulator":
        train = partial(cls, log, cache, updates, presets=presets)
        best = _sized(log, partial(train, recall=Recall(dated=log.times is not None)))
        is_large = best.preset == "large"
        best, forgotten = with_memory(best, partial(train, best.preset), Spaces.of(log), is_dear=is_large)
        # Errors that still fall with the network's size are misfit, and a mixture would explain them away as noise.
        if not is_large and best._has_lumpy_noise():
            best = train(best.preset, best.memory.recall, normals=3)
        best.forgotten = forgotten
        return best

    def _has_lumpy_noise(self) -> bool:
        """Whether a step that is mostly noise is far from normal: skewed, heavy-tailed, or in two humps."""
        stepping = self.dynamics.targets(Transitions.of(self.residuals.log))[2].numpy()
        for errors, rows in zip(self.residuals.errors[:, 2 : 2 + stepping.shape[1]].T, stepping.T, strict=True):
            if rows.mean() > 0.1 and (noise := errors[rows]).var() > 0.1:
                margin = 20 / np.sqrt(len(noise))
                if abs(skew(noise)) > 0.5 + margin or not -1.4 < kurtosis(noise) < 2 + margin:
                    return True
        return False

    @torch.no_grad()
    def _residuals(self, log: Episodes, states: Episodes) -> tuple[Residuals, Residuals]:
        """Of the member that held each episode out, and of one that did not."""
        dynamics, net = self.dynamics, self.dynamics.net
        tested = log.sample(BUDGET.learned, dynamics.seed)
        rows, sample = log.rows(tested), log.select(tested)
        steps, parts = Transitions.of(states.select(tested)), []
        for part in torch.arange(len(rows)).split(BUDGET.batch):
            batch = steps.take(part.expand(MEMBERS, -1))
            inputs = net.inputs(batch.observations, batch.actions)
            predicted = net(inputs)
            rewards = net.standardize_reward.inverse(predicted.reward)
            ending = dynamics.ending_probability(inputs, batch.next_observations)
            change = net.expected(batch.observations, predicted) - self.observations(batch.observations)
            others = dynamics.outcomes(batch.observations, batch.actions)
            parts.append(torch.cat([rewards[..., None], ending[..., None], change, others], dim=-1))
        errors = outcomes(sample) - torch.cat(parts, dim=1).numpy()
        member = self.held_out_members(states)[log.episode_index[rows]]
        read = partial(Residuals.of, sample, rows, steps.observations.numpy(), net.actions(steps.actions).numpy())
        return read(errors[member, np.arange(len(rows))]), read(errors[member - 1, np.arange(len(rows))])

    @property
    def memory(self) -> Memory:
        return self.dynamics.net.memory

    def first_states(self, observations: Tensor, times: Tensor) -> Tensor:
        return self.memory.start(observations, times)

    def predict(self, states: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.dynamics.step(states, actions)

    def outcomes(self, states: Tensor, actions: Tensor) -> Tensor:
        return self.dynamics.outcomes(states, actions)

    def states_of(self, log: Episodes) -> Episodes:
        return self.memory.of_log(log)

    def held_out_members(self, states: Episodes) -> np.ndarray:
        return self.dynamics.folds(states)

    def logged_endings(self, steps: Transitions) -> Tensor:
        """Where the next state decides the ending, as with a fall, the learned rule judges logged states too.

        A rollout that misses a fall ends one step later, at little cost. The backtest's V is too rough to know that.
        """
        dynamics = self.dynamics
        if not dynamics.ends_seen or np.mean(self.residuals.errors[:, 1] ** 2) >= 0.5:
            return steps.terminal.float()
        return dynamics.ending_probability(
            dynamics.net.inputs(steps.observations, steps.actions), steps.next_observations
        )

    def disagreement(self, states: Tensor, actions: Tensor) -> Tensor:
        return self.forecasts(states, actions)[0]

    def forecasts(self, states: Tensor, actions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return self.dynamics.forecasts(states, actions)

    def escaped(self, states: Tensor) -> Tensor:
        return self.dynamics.escaped(states)

    def on(self, device: torch.device) -> "LearnedSimulator":
        moved = copy.copy(self)
        moved.device, moved.dynamics = device, copy.deepcopy(self.dynamics).to(device)
        return moved

    def summary(self) -> dict[str, Any]:
        net = self.dynamics.net
        kinds = {
            "states that repeat": net.coder.columns,
            "values that stick or recur exactly": net.coder.options,
            "a mixture of normals": net.normals > 1,
        }
        used = [name for name, is_used in kinds.items() if is_used]
        return {"preset": self.preset, "memory": net.memory.recall.describe(), "next_state": used}


def _sized(log: Episodes, train: Callable[[str], LearnedSimulator]) -> LearnedSimulator:
    """With the preset that has the lowest held-out loss. One that cannot win is not fitted."""
    fits = [small := train("small")]
    is_long = log.steps * (1 + log.observation_dim) >= LARGE_NEEDS
    if is_long or small.residuals.loss > CLEAR_GAP * small.training_loss:
        fits.append(train("smooth"))
    # If the step up from the smallest network gained little, what is left is noise.
    if is_long and fits[1].residuals.loss > CLEAR_GAP * small.residuals.loss + 1e-3:
        fits.append(train("large"))
    return min(fits, key=lambda fit: fit.residuals.loss)
