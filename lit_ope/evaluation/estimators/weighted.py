"""The importance-sampling family."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from lit_ope.core.estimate import Estimate
from lit_ope.evaluation import needs
from lit_ope.evaluation.estimators.base import Estimator
from lit_ope.evaluation.study import Study
from lit_ope.functional import importance
from lit_ope.functional.importance import Weights
from lit_ope.functional.weight_checks import weighted_estimate

if TYPE_CHECKING:
    from lit_ope.evaluation.candidate import Candidate

FITTED = "It uses a logging policy that was fitted to the log, not logged propensities."
SMOOTHED = "It values a noisy stand-in for this policy, which has no density of its own."
IN_SAMPLE = "The policy was trained on these episodes, so reweighting them would flatter it."


class Weighted(Estimator):
    """The mean of `terms`, one for each episode."""

    needs: tuple[needs.Need, ...] = (needs.CANDIDATE, needs.LOGGING_POLICY, needs.PROBABILITIES)
    always_fitted = False

    def __init__(self, name: str, label: str, terms: Callable[..., np.ndarray]) -> None:
        self.name, self.label, self._terms = name, label, terms

    def terms(self, weights: Weights, candidate: Candidate) -> np.ndarray:
        return self._terms(weights, candidate.study.gamma)

    def estimate(self, study: Study, candidate: Candidate) -> Estimate:
        if not len(study.whole_indices):
            return study.for_whole_log(Estimate(math.nan))
        fitted = not study.on_policy and (self.always_fitted or study.episodes.log_probs is None)
        weighting = candidate.models.weighting
        weights, objections = weighting.weights(candidate, fitted), list(weighting.misfit if fitted else ())
        if not study.on_policy and not candidate.traits.has_probabilities:
            objections.append(SMOOTHED)
        if not study.on_policy and candidate.traits.acts and candidate.policy.trained_on == study.episodes.fingerprint:
            objections.append(IN_SAMPLE)
        found = study.for_whole_log(weighted_estimate(self.terms(weights, candidate), weights, study.gamma, study.seed))
        return found.objecting(*objections).noting(*[FITTED] * fitted, fitted_logging_policy=fitted)


class DoublePolicy(Weighted):
    needs, always_fitted = (needs.CANDIDATE, needs.ACTIONS), True


class DoublyRobust(Weighted):
    needs = (*needs.MODELLING, needs.MARKOV, needs.PROBABILITIES)

    def prepare(self, candidates: list[Candidate]) -> None:
        candidates[0].models.q_values(candidates)

    def terms(self, weights: Weights, candidate: Candidate) -> np.ndarray:
        q, v = candidate.models.q_values([candidate])[0].cross_fitted
        return self._terms(weights, candidate.study.gamma, q, v)


FAMILY = (
    DoublyRobust("wdr", "weighted doubly robust", partial(importance.doubly_robust, normalize=True)),
    Weighted("pdwis", "weighted per-decision importance sampling", importance.weighted_per_decision),
    DoublyRobust("dr", "doubly robust", importance.doubly_robust),
    Weighted("wis", "weighted importance sampling", importance.weighted_importance_sampling),
    Weighted("pdis", "per-decision importance sampling", importance.per_decision),
    Weighted("is", "importance sampling", importance.importance_sampling),
    DoublePolicy("dpe", "double policy estimation", importance.importance_sampling),
)
