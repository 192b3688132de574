"""The importance-sampling family, from a candidate's and the logging policy's probabilities."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from lit_ope.core.estimate import Estimate
from lit_ope.core.policy import Decision, chosen_actions, over_log
from lit_ope.core.seeding import seeded
from lit_ope.evaluation.candidate import Candidate
from lit_ope.evaluation.study import Study
from lit_ope.functional.importance import Weights
from lit_ope.functional.residual_checks import carries_over, misfits_shape
from lit_ope.functional.smoothing import fitted_target_log_probs
from lit_ope.functional.weight_checks import weighted_estimate

FITTED = "It uses a logging policy that was fitted to the log, not logged propensities."
SMOOTHED = "It values a noisy stand-in for this policy, which has no density of its own."
IN_SAMPLE = "The policy was trained on these episodes, so reweighting them would flatter it."
FLOAT32_ROUNDING = 1e-6


class Weighting:
    """Each candidate's weights, computed once for the estimators that share them."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self._latest: tuple[Candidate, bool, Weights] | None = None

    def estimate(
        self, candidate: Candidate, terms: Callable[[Weights], np.ndarray], always_fitted: bool = False
    ) -> Estimate:
        study = self.study
        if not len(study.whole_indices):
            return study.for_whole_log(Estimate(math.nan))
        fitted = not study.on_policy and (always_fitted or study.episodes.log_probs is None)
        weights = self._weights(candidate, fitted)
        objections = list(self._misfit if fitted else ())
        if not study.on_policy and not candidate.has_probabilities:
            objections.append(SMOOTHED)
        if not study.on_policy and candidate.acts and candidate.policy.trained_on == study.episodes.fingerprint:
            objections.append(IN_SAMPLE)
        estimate = study.for_whole_log(weighted_estimate(terms(weights), weights, study.gamma, study.seed))
        return estimate.objecting(*objections).noting(*[FITTED] * fitted, fitted_logging_policy=fitted)

    def _weights(self, candidate: Candidate, fitted: bool) -> Weights:
        if self._latest is None or self._latest[:2] != (candidate, fitted):
            log_ratios = self._log_ratios(candidate, fitted)[self.study.whole_rows]
            self._latest = candidate, fitted, Weights(self.study.whole, log_ratios)
        return self._latest[2]

    def _log_ratios(self, candidate: Candidate, fitted: bool) -> np.ndarray:
        study, log = self.study, self.study.episodes
        if study.on_policy:
            return np.zeros(log.steps)
        if candidate.has_probabilities:
            target = candidate.log_probs
        else:
            assert log.actions is not None
            with seeded(study.seed):
                target = fitted_target_log_probs(chosen_actions(candidate.policy, log), log.actions, study.spaces)
        logging = study.fitted_log_probs if fitted else log.log_probs
        assert logging is not None
        ratios = target - logging
        # A policy computes in float32, so the logging policy itself would otherwise drift from a weight of 1.
        return np.where(np.abs(ratios) <= FLOAT32_ROUNDING * np.maximum(np.abs(logging), 1), 0.0, ratios)

    @cached_property
    def _misfit(self) -> tuple[str, ...]:
        """Why the fitted logging policy cannot stand for the real one."""
        study = self.study

        def residuals(decision: Decision, actions: Tensor) -> Tensor:
            assert isinstance(decision, torch.distributions.Distribution)
            if not isinstance(decision, torch.distributions.Categorical):
                return decision.cdf(actions)
            # The action's mid-quantile: one number, however many actions there are.
            return (decision.probs.cumsum(dim=1) - decision.probs / 2).gather(1, actions[:, None])

        quantiles = over_log(study.behavior.policy(), study.episodes, residuals)
        if not study.spaces.discrete and misfits_shape(quantiles):
            return ("The logged actions are not normally distributed, so the fitted logging policy is wrong.",)
        if carries_over(quantiles, study.episodes.timesteps):
            return ("The logged actions depend on more than the observation, so the fitted logging policy is wrong.",)
        return ()
