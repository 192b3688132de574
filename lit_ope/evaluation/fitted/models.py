"""The models of one study, each fitted on first use."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from lit_ope.core.episodes import Episodes
from lit_ope.core.estimate import Estimate
from lit_ope.evaluation.candidate import Candidate
from lit_ope.evaluation.fitted import support
from lit_ope.evaluation.fitted.cache import ModelCache, whole_log
from lit_ope.evaluation.fitted.confounding import Confounding
from lit_ope.evaluation.fitted.coverage import Coverage
from lit_ope.evaluation.fitted.logging_policy import LoggingPolicy
from lit_ope.evaluation.fitted.marginal import marginal_estimate
from lit_ope.evaluation.fitted.outcomes import Outcomes
from lit_ope.evaluation.fitted.q_values import QValues, train_networks
from lit_ope.evaluation.fitted.simulator import Simulator
from lit_ope.evaluation.fitted.simulators import Simulators
from lit_ope.evaluation.fitted.state_features import states_recur
from lit_ope.evaluation.fitted.weighting import Weighting
from lit_ope.evaluation.needs import TRANSITIONS, Traits
from lit_ope.evaluation.study import Study
from lit_ope.models.behavior import BehaviorPolicy, behavior_class
from lit_ope.models.reward_ddpm import RewardDDPM

LARGE_LOG = 50_000  # steps
FEW_FEATURES = 8  # of an observation and an action together: a small simulator fits these, however long the log
LONG_HORIZON, MANY_ACTIONS = 200, 200
DDPM_STEPS = 1500


class FittedModels:
    """`trainer` holds arguments for Lightning's Trainer. The numbers of updates follow the log's size by default."""

    def __init__(
        self, study: Study, trainer: Mapping[str, Any], model_steps: int | None = None, fqe_steps: int | None = None
    ) -> None:
        self.study, self.cache, self.large = study, ModelCache(trainer, study.seed), study.episodes.steps >= LARGE_LOG
        self.model_steps, self.fqe_steps = model_steps, fqe_steps
        self.simulates = not study.one_step and TRANSITIONS.met(study, Traits())
        self.weighting, self.simulator = Weighting(self), Simulator(self)
        self.logging_policy, self.confounding = LoggingPolicy(self), Confounding(self)
        self._q_values: dict[Candidate, QValues] = {}

    @cached_property
    def wide(self) -> bool:
        """Whether the log is long, and its states are many features that never repeat. It needs the large simulator."""
        spaces = self.study.spaces
        many = spaces.observation_dim + spaces.action_features > FEW_FEATURES
        return self.large and many and not self.states_repeat

    @property
    def many_actions(self) -> bool:
        """Whether a fitted logging policy would be slow, and could learn little about each action."""
        return (self.study.episodes.action_count or 0) > MANY_ACTIONS

    @property
    def long_and_wide(self) -> bool:
        return self.wide and self.study.model_horizon > LONG_HORIZON

    @cached_property
    def states_repeat(self) -> bool:
        return states_recur(self.study.episodes)

    @cached_property
    def simulators(self) -> Simulators:
        return Simulators(self)

    @cached_property
    def outcomes(self) -> Outcomes:
        return Outcomes(self.logging_policy)

    @cached_property
    def coverage(self) -> Coverage:
        return Coverage(self.study, self.simulators.small.states, self.behavior)

    @cached_property
    def behavior(self) -> BehaviorPolicy:
        """A network for the logging policy, which can also be asked about states that a simulator reaches."""
        log = self.study.episodes
        model = behavior_class(self.study.spaces)(batch_size=512)
        most = 1000 if self.study.spaces.discrete and not self.wide else 3000
        most = 300 if self.many_actions else most
        return self.cache.fitted(model, log, int(np.clip(log.steps // 10, 300, most)), "logging policy")

    def q_values(self, candidates: list[Candidate], log: Episodes | None = None) -> list[QValues]:
        """From the study's log, or from another. The networks of several candidates train much faster together."""
        if log is not None:
            return train_networks(self, candidates, log)
        if new := [candidate for candidate in candidates if candidate not in self._q_values]:
            self._q_values |= zip(new, train_networks(self, new), strict=True)
        return [self._q_values[candidate] for candidate in candidates]

    def q_and_v(self, candidate: Candidate) -> tuple[np.ndarray, np.ndarray, np.ndarray | float]:
        """The last three arguments of `doubly_robust`, cross-fitted."""
        if self.study.one_step:
            return candidate.once("q_and_v", lambda: self.outcomes.q_and_v(candidate))
        return candidate.once("q_and_v", self.q_values([candidate])[0].q_and_v)

    def marginal(self, candidate: Candidate) -> Estimate:
        return candidate.once("marginal", lambda: marginal_estimate(self, candidate))

    def support(self, candidate: Candidate) -> dict[str, float]:
        return candidate.once("support", lambda: support.figures(self, candidate))

    def synthetic_halves(self, channels: Any, count: int | None = None) -> tuple[list[Episodes], list[Episodes]]:
        """The two halves of the whole episodes, and what the diffusion model of each half generates."""
        log, steps = self.study.whole, DDPM_STEPS * (1 if channels == "rewards" else 2)
        model = self.cache.fitted(RewardDDPM(channels=channels), log, steps, "diffusion")
        synthetic = [model.generate(half, count or model.options["samples"]) for half in (0, 1)]
        return model.halves(whole_log(log, self.study.seed)), synthetic
