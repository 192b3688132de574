"""The models of one study, each fitted on first use."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from lit_ope.core.episodes import Episodes
from lit_ope.evaluation.candidate import Candidate
from lit_ope.evaluation.fitted.cache import ModelCache, whole_log
from lit_ope.evaluation.fitted.coverage import Coverage
from lit_ope.evaluation.fitted.q_values import QValues, train_networks
from lit_ope.evaluation.fitted.simulator import Simulator
from lit_ope.evaluation.fitted.weighting import Weighting
from lit_ope.evaluation.study import Study
from lit_ope.models.behavior import BehaviorPolicy, behavior_class
from lit_ope.models.dynamics import DynamicsEnsemble
from lit_ope.models.reward_ddpm import RewardDDPM

SCARCE_LOG, LARGE_LOG = 5_000, 50_000  # steps
FEW_FEATURES = 8  # of an observation and an action together: a small simulator fits these, however long the log
DDPM_STEPS = 1500


class FittedModels:
    """`trainer` holds arguments for Lightning's Trainer. The numbers of updates follow the log's size by default."""

    def __init__(
        self, study: Study, trainer: Mapping[str, Any], model_steps: int | None = None, fqe_steps: int | None = None
    ) -> None:
        self.study, self.cache, self.large = study, ModelCache(trainer, study.seed), study.episodes.steps >= LARGE_LOG
        self.model_steps, self.fqe_steps = model_steps, fqe_steps or (4000 if self.large else 1000)
        self.weighting, self.simulator = Weighting(self), Simulator(self)
        self._q_values: dict[Candidate, QValues] = {}

    @cached_property
    def coverage(self) -> Coverage:
        return Coverage(self.study, self.behavior)

    @cached_property
    def behavior(self) -> BehaviorPolicy:
        """Fitted on the very steps that it weights, as the DPE paper has it: that corrects their sampling error."""
        log = self.study.episodes
        model = behavior_class(self.study.spaces)(batch_size=512)
        return self.cache.fitted(model, log, int(np.clip(log.steps // 10, 300, 3000)), "logging policy")

    @cached_property
    def dynamics(self) -> DynamicsEnsemble:
        log, spaces, steps = self.study.episodes, self.study.spaces, 3000 if self.large else 1500
        if self.large and spaces.observation_dim + spaces.action_features > FEW_FEATURES:
            model, steps = DynamicsEnsemble(bf16=True), 8000
        elif log.steps >= SCARCE_LOG:
            model = DynamicsEnsemble(width=64, depth=4, batch_size=256)
        else:
            model = DynamicsEnsemble(width=64, depth=2, batch_size=128, scarce=True)
        return self.cache.fitted(model, log, self.model_steps or steps, "dynamics")

    def q_values(self, candidates: list[Candidate], log: Episodes | None = None) -> list[QValues]:
        """From the study's log, or from another. The networks of several candidates train much faster together."""
        if log is not None:
            return train_networks(self, log, candidates)
        if new := [candidate for candidate in candidates if candidate not in self._q_values]:
            self._q_values |= zip(new, train_networks(self, self.study.episodes, new), strict=True)
        return [self._q_values[candidate] for candidate in candidates]

    def synthetic_halves(self, channels: Any, count: int | None = None) -> tuple[list[Episodes], list[Episodes]]:
        """The two halves of the whole episodes, and what the diffusion model of each half generates."""
        log, steps = self.study.whole, DDPM_STEPS * (1 if channels == "rewards" else 2)
        model = self.cache.fitted(RewardDDPM(channels=channels), log, steps, "diffusion")
        synthetic = [model.generate(half, count or model.options["samples"]) for half in (0, 1)]
        return model.halves(whole_log(log, self.study.seed)), synthetic
