"""Importance weights, from a candidate's and the logging policy's probabilities."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from lit_ope.core.policy import Decision, chosen_actions, logged_log_probs, over_log
from lit_ope.core.seeding import seeded
from lit_ope.evaluation.candidate import Candidate
from lit_ope.functional.importance import Weights
from lit_ope.functional.residual_checks import carries_over, misfits_shape
from lit_ope.functional.smoothing import fitted_target_log_probs, squared_gaps

if TYPE_CHECKING:
    from lit_ope.evaluation.fitted.models import FittedModels

FLOAT32_ROUNDING = 1e-6


class Weighting:
    """Each candidate's weights, computed once for the estimators that share them."""

    def __init__(self, models: "FittedModels") -> None:
        self.models, self.study = models, models.study
        self._latest: tuple[Candidate, bool, Weights] | None = None

    @cached_property
    def _fitted_log_probs(self) -> np.ndarray:
        return logged_log_probs(self.models.behavior.policy(), self.study.episodes)

    def weights(self, candidate: Candidate, fitted: bool) -> Weights:
        if self._latest is None or self._latest[:2] != (candidate, fitted):
            log_ratios = self._log_ratios(candidate, fitted)[self.study.whole_rows]
            self._latest = candidate, fitted, Weights(self.study.whole, log_ratios)
        return self._latest[2]

    def _log_ratios(self, candidate: Candidate, fitted: bool) -> np.ndarray:
        study, log = self.study, self.study.episodes
        if study.on_policy:
            return np.zeros(log.steps)
        if candidate.traits.has_probabilities:
            target = candidate.log_probs
        else:
            assert log.actions is not None
            with seeded(study.seed):
                both = chosen_actions(candidate.policy, log), log.actions, study.spaces
            target = fitted_target_log_probs(*both, squared_gaps(*both).mean(axis=0))
        logging = self._fitted_log_probs if fitted else log.log_probs
        assert logging is not None
        ratios = target - logging
        # A policy computes in float32, so the logging policy itself would otherwise drift from a weight of 1.
        return np.where(np.abs(ratios) <= FLOAT32_ROUNDING * np.maximum(np.abs(logging), 1), 0.0, ratios)

    @cached_property
    def misfit(self) -> tuple[str, ...]:
        """Why the fitted logging policy cannot stand for the real one."""
        study = self.study

        def residuals(decision: Decision, actions: Tensor) -> Tensor:
            assert isinstance(decision, torch.distributions.Distribution)
            if not isinstance(decision, torch.distributions.Categorical):
                return decision.cdf(actions)
            # The action's mid-quantile: one number, however many actions there are.
            return (decision.probs.cumsum(dim=1) - decision.probs / 2).gather(1, actions[:, None])

        quantiles = over_log(self.models.behavior.policy(), study.episodes, residuals)
        if not study.spaces.discrete and misfits_shape(quantiles):
            return ("The logged actions are not normally distributed, so the fitted logging policy is wrong.",)
        if carries_over(quantiles, study.episodes.timesteps):
            return ("The logged actions depend on more than the observation, so the fitted logging policy is wrong.",)
        return ()
