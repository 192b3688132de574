"""The importance-sampling family."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from lit_ope.core.estimate import Estimate
from lit_ope.evaluation import needs
from lit_ope.evaluation.estimators.base import Estimator
from lit_ope.evaluation.estimators.off_policy import OffPolicyEstimator
from lit_ope.evaluation.needs import Need
from lit_ope.evaluation.study import Study
from lit_ope.functional import importance
from lit_ope.functional.importance import Weights
from lit_ope.functional.weight_checks import weighted_estimate

if TYPE_CHECKING:
    from lit_ope.evaluation.candidate import Candidate

FITTED = "It uses a logging policy that was fitted to the log, not logged propensities."
SMOOTHED = "The policy is deterministic, so this is the value of a copy of it with added noise."
MISSHAPEN = "The logged actions are not normally distributed, so the fitted logging policy is wrong."
HABITS = "The logged actions depend on more than the observation, so the fitted logging policy is wrong."
IN_SAMPLE = "The policy was trained on these episodes, so importance sampling on them would overrate it."


class Weighted(OffPolicyEstimator):
    """The mean of `terms`, one for each episode."""

    needs: tuple[Need, ...] = (needs.CANDIDATE, needs.LOGGING_POLICY, needs.PROBABILITIES)
    robust = False  # whether an outcome model makes up for errors in the weights
    paper = False  # whether both policies are fitted, as in the DPE paper

    def __init__(self, name: str, label: str, terms: Callable[..., np.ndarray]) -> None:
        self.name, self.label, self._terms = name, label, terms

    def terms(self, weights: Weights, candidate: Candidate, chosen: np.ndarray | None = None) -> np.ndarray:
        """`weights` are of all the observed episodes, or of the `chosen` ones."""
        return self._terms(weights, candidate.study.gamma)

    def by_default(self, candidate: Candidate) -> bool:
        """Over hundreds of continuous decisions, weights survive only for a policy that is nearly the logger."""
        study = candidate.study
        hopeless = candidate.models.long_and_wide and not study.spaces.discrete and candidate.probe_drift > 0.3
        return study.on_policy or not candidate.traits.acts or not hopeless

    def trusts_propensities(self, candidate: Candidate) -> bool:
        return not self.paper and not candidate.models.weighting.is_fitted(candidate)

    def estimate(self, study: Study, candidate: Candidate) -> Estimate:
        weights = candidate.models.weighting.weights(candidate, self.paper)
        found = study.allowing_for_cut(
            weighted_estimate(self.terms(weights, candidate), weights, study.gamma, study.seed)
        )
        fitted = not study.on_policy and not self.trusts_propensities(candidate)
        if fitted and study.one_step and found.supported and not self.robust and not WDR.lacks(study, candidate.traits):
            # Fitted propensities leave the two policies' states a little unlike. The outcome model measures that bias.
            bias = float(WDR.terms(weights, candidate).mean()) - found.value
            found = found.widened(max(-bias, 0), max(bias, 0))
        if fitted and study.one_step and found.supported and not WDR.lacks(study, candidate.traits):
            # Fitted weights undo only part of the outcome model's bias. As much again may be left.
            weighted = WDR.terms(weights, candidate).mean() - candidate.models.q_and_v(candidate)[1].mean()
            found = found.widened(max(-float(weighted), 0), max(float(weighted), 0))
        objections = ratio_objections(candidate, fitted) + [HABITS] * (
            fitted and candidate.models.logging_policy.has_habits
        )
        return found.objecting(*objections).noting(*[FITTED] * fitted, fitted_logging_policy=fitted)


def ratio_objections(candidate: Candidate, fitted: bool) -> list[str]:
    """Why the ratios of single actions cannot be trusted."""
    in_sample = candidate.in_sample and bool(candidate.judges.all())
    misshapen = fitted and candidate.traits.has_probabilities and candidate.models.logging_policy.misshapen
    return [IN_SAMPLE] * in_sample + [MISSHAPEN] * misshapen


class DoublePolicy(Weighted):
    needs, paper = (needs.CANDIDATE, needs.ACTIONS), True

    def by_default(self, candidate: Candidate) -> bool:
        """Without a density its figure is never supported, so it runs only if nothing else can."""
        if candidate.models.many_actions and candidate.study.episodes.log_probs is not None:
            return False
        useful = candidate.traits.has_probabilities and super().by_default(candidate)
        return useful or not needs.TRANSITIONS.met(candidate.study, candidate.traits)

    def estimate(self, study: Study, candidate: Candidate) -> Estimate:
        smoothed = not study.on_policy and not candidate.traits.has_probabilities
        return super().estimate(study, candidate).objecting(*[SMOOTHED] * smoothed)


class UsesQValues(Estimator):
    def by_default(self, candidate: Candidate) -> bool:
        """Over hundreds of steps among many features, FQE is slow and does not pass its checks."""
        return not candidate.models.long_and_wide

    def prepare(self, candidates: list[Candidate]) -> None:
        if not candidates[0].study.one_step:
            candidates[0].models.q_values(candidates)


class DoublyRobust(UsesQValues, Weighted):
    needs: tuple[Need, ...] = (*needs.MODELLING, needs.MARKOV, needs.PROBABILITIES)
    robust = True

    def terms(self, weights: Weights, candidate: Candidate, chosen: np.ndarray | None = None) -> np.ndarray:
        (q, v, last_v), log = candidate.models.q_and_v(candidate), candidate.study.observed
        if chosen is not None:
            q, v, last_v = q[log.rows(chosen)], v[log.rows(chosen)], np.broadcast_to(last_v, len(log))[chosen]
        return self._terms(weights, candidate.study.gamma, q, v, last_v)


WDR = DoublyRobust("wdr", "weighted doubly robust", partial(importance.doubly_robust, normalize=True))
FAMILY = (
    WDR,
    Weighted("pdwis", "weighted per-decision importance sampling", importance.weighted_per_decision),
    DoublyRobust("dr", "doubly robust", importance.doubly_robust),
    Weighted("wis", "weighted importance sampling", importance.weighted_importance_sampling),
    Weighted("pdis", "per-decision importance sampling", importance.per_decision),
    Weighted("is", "importance sampling", importance.importance_sampling),
    DoublePolicy("dpe", "double policy estimation", importance.importance_sampling),
)


def weighted_supported(estimates: Mapping[str, Estimate]) -> dict[str, Estimate]:
    """The supported estimates that weight whole episodes, so that their weights also serve a subset or a quantile."""
    names = ("mc", *(estimator.name for estimator in FAMILY), "local")
    return {name: estimates[name] for name in names if name in estimates and estimates[name].supported}
