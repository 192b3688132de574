"""Fitting the learned simulators, with the memory and the kind of noise that the log calls for."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from lit_ope.core.episodes import Episodes
from lit_ope.core.seeding import seeded
from lit_ope.data.transitions import terminal_rows
from lit_ope.evaluation.estimators.off_policy import REMEMBERING
from lit_ope.evaluation.fitted.history import Residuals, choose_recall
from lit_ope.models.dynamics import DynamicsEnsemble
from lit_ope.nets.dynamics_net import MEMBERS
from lit_ope.nets.memory import Memory, Recall

if TYPE_CHECKING:
    from lit_ope.evaluation.fitted.models import FittedModels

SCARCE_LOG = 5_000  # steps
MIXTURE = 3


@dataclass(frozen=True, eq=False)
class Fit:
    """Simulators, the log as the states that they read, and what they get wrong."""

    dynamics: DynamicsEnsemble
    states: Episodes
    residuals: Residuals


class Simulators:
    """A small model without memory is fitted first. Its held-out errors say what the real one needs."""

    def __init__(self, models: "FittedModels") -> None:
        self.models, self.log, self.spaces = models, models.study.episodes, models.study.spaces

    @cached_property
    def plain(self) -> Fit:
        return self._fit(Recall(), normals=1, final=False)

    @cached_property
    def _remembering(self) -> tuple[Fit, float]:
        """The small model with the memory that the log calls for, and the share of variance that more would explain."""
        confounding, wide = self.models.confounding, self.models.wide
        places = confounding.places if confounding.possible else None
        recall, fit = choose_recall(self.plain.residuals, self.plain.dynamics, places, wide)[0], self.plain
        forgotten = 0.0
        for _ in range(0 if recall == Recall() else 2):  # a model with some memory may show that it needs more
            fit = self._fit(recall, normals=1, final=False)
            recall, forgotten = choose_recall(fit.residuals, fit.dynamics, None, wide)
            if forgotten <= REMEMBERING.limit:
                break
        return fit, forgotten

    @property
    def small(self) -> Fit:
        return self._remembering[0]

    @property
    def forgotten(self) -> float:
        return self._remembering[1]

    @property
    def recall(self) -> Recall:
        return self.memory.recall

    @cached_property
    def best(self) -> Fit:
        normals = MIXTURE if self.small.residuals.lumpy and not self.models.wide else 1
        return self._fit(self.recall, normals, final=True) if normals > 1 or self.models.wide else self.small

    def like(self, other: Fit) -> Fit:
        """Simulators of this log, with the memory and the noise of `other`."""
        return self._fit(other.dynamics.net.memory.recall, other.dynamics.net.normals, final=True)

    @property
    def memory(self) -> Memory:
        return self.small.dynamics.net.memory

    @cached_property
    @torch.no_grad()
    def states(self) -> Episodes:
        """The log as states. Where it does not say what followed an episode's last step, a simulator draws that.

        Leaving those steps out would leave out only steps that the task survived, and so overstate its endings.
        """
        log, dynamics = self.small.states, self.small.dynamics
        last = log.offsets[1:] - 1
        finals = log.next_observations()[last]
        with seeded(dynamics.seed, 4):
            for part in np.array_split(
                unknown := np.flatnonzero(np.isnan(finals).any(axis=1)), len(unknown) // 2048 + 1
            ):
                given = (torch.from_numpy(x[last[part]]) for x in (log.features, log.action_rows))
                drawn = dynamics.step(*(x.expand(MEMBERS, *x.shape) for x in given))[1] if len(part) else None
                finals[part] = finals[part] if drawn is None else drawn[0].numpy()
        return replace(log, final_observations=finals)

    @cached_property
    def ends(self) -> np.ndarray:
        """[N]: the steps after which nothing more is earned. A state that holds the clock also knows the horizon."""
        study = self.models.study
        return terminal_rows(self.log) | (
            (self.log.timesteps + 1 >= study.horizon_with_deadline) & bool(self.recall.clock)
        )

    def _fit(self, recall: Recall, normals: int, final: bool) -> Fit:
        models, steps = self.models, 1000
        settings: dict[str, Any] = {"width": 64, "depth": 3, "batch_size": 256}
        if final and models.wide:
            settings, steps = {"large": True}, 8000
        elif models.large and not models.wide and not models.states_repeat:
            steps = 2500
        elif models.large and models.states_repeat:
            steps = 600  # many visits to each state leave little to learn
        elif self.log.steps < SCARCE_LOG:
            settings, steps = {"width": 64, "depth": 2, "batch_size": 128, "scarce": True}, 1500
        places = models.confounding.places if recall.order else None
        states = Memory(recall, self.spaces).of_log(self.log, np.zeros(len(self.log)) if places is None else places)
        blank = DynamicsEnsemble(self.spaces.observation_dim, asdict(recall), normals, **settings)
        dynamics = models.cache.fitted(blank, states, models.model_steps or steps, "dynamics")
        return Fit(dynamics, states, Residuals.of(dynamics, states, self.log))
