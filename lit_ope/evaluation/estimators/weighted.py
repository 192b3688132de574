"""The estimators whose weights are products of ratios along an episode."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from lit_ope.core.checks import objections
from lit_ope.core.estimate import Estimate, reweighted
from lit_ope.evaluation import assumptions, needs
from lit_ope.evaluation.estimators.base import Estimator
from lit_ope.evaluation.estimators.marginal import MIS, suits_closed_form
from lit_ope.evaluation.estimators.means import allowing_for_cut
from lit_ope.evaluation.needs import Need, Traits
from lit_ope.evaluation.study import Study
from lit_ope.functional import importance
from lit_ope.functional.importance import Weights
from lit_ope.functional.residual_checks import carries_over
from lit_ope.functional.weight_checks import WEIGHT_CHECKS, weight_diagnostics, weighted_estimate

if TYPE_CHECKING:
    from lit_ope.evaluation.case import Case

FITTED = "It uses a logging policy that was fitted to the log, not logged propensities."
SMOOTHED = "The policy is deterministic, so this is the value of a copy of it with added noise."
SERIAL = "The logged actions depend on more than the observation, so the fitted logging policy is wrong."


class Weighted(Estimator):
    """Importance sampling: the orthogonal score with Q = 0. `average` weights the rewards, a score for each episode."""

    needs: tuple[Need, ...] = (needs.CANDIDATE, needs.LOGGING_POLICY, needs.PROBABILITIES)
    uses_propensities, rung = True, 2

    def __init__(self, name: str, label: str, average: Callable[..., np.ndarray]) -> None:
        self.name, self.label, self.average = name, label, average

    def by_default(self, study: Study, traits: Traits) -> bool:
        has_wdr = not WDR.lacks(study, traits) and suits_closed_form(study)
        has_use = study.source.log_probs is not None or bool(WDR.lacks(study, traits))
        return self is PDWIS and not study.on_policy and has_use and not has_wdr

    def is_hopeless(self, case: Case) -> bool:
        figures = weight_diagnostics(self.weights(case), case.units)
        return not case.study.one_step and bool(objections(figures, WEIGHT_CHECKS))

    def fits_logger(self, study: Study) -> bool:
        return not study.on_policy and not (self.uses_propensities and study.source.log_probs is not None)

    def uses(self, study: Study, traits: Traits) -> set[str]:
        if not self.fits_logger(study):
            return set()
        return {"propensity"} | (set() if MIS.lacks(study, traits) else MIS.uses(study, traits))

    def weights(self, case: Case) -> Weights:
        return case.weights

    def scores(self, case: Case, weights: Weights) -> np.ndarray:
        return self.average(weights, case.study.gamma)

    def run(self, case: Case) -> Estimate:
        study, weights = case.study, self.weights(case)
        found = weighted_estimate(self.scores(case, weights), weights, study.gamma, case.units)
        found = allowing_for_cut(found, weights, study).noting(fitted_logging_policy=self.fits_logger(study))
        if not self.fits_logger(study):
            return found
        if carries_over(case.nuisances.linear.action_residuals, study.episodes.timesteps):
            found = found.objecting(SERIAL)
        if found.supported and not MIS.lacks(study, case.candidate.traits):
            # Fitted weights leave the two policies' states a little unlike. Balanced ones measure that bias.
            balanced = MIS.run(case)
            bias = balanced.value - found.value if balanced.supported else 0.0
            found = found.adding(bias=(max(-bias, 0), max(bias, 0)))
        return found.noting(FITTED)


class DoublePolicy(Weighted):
    """Equation 4 of the DPE paper, in which both policies are fitted."""

    needs, uses_propensities, rung = (needs.CANDIDATE, needs.ACTIONS), False, 3

    def by_default(self, study: Study, traits: Traits) -> bool:
        """Without a density its figure is never supported, so it runs only if nothing else can."""
        return not traits.has_probabilities and not study.on_policy and not needs.TRANSITIONS.met(study, traits)

    def weights(self, case: Case) -> Weights:
        from lit_ope.functional.smoothing import fitted_target_log_probs, squared_gaps

        candidate, study = case.candidate, case.study
        if study.on_policy:
            return case.weights
        if candidate.traits.exact:
            both = candidate.actions, study.episodes.action_rows, study.spaces
            log_probs = fitted_target_log_probs(*both, squared_gaps(*both).mean(axis=0))
        else:
            log_probs = candidate.log_probs
        return case.weights_of(log_probs - case.nuisances.propensity.log_probs)

    def run(self, case: Case) -> Estimate:
        found = super().run(case)
        return found.objecting(SMOOTHED) if case.candidate.traits.exact and not case.study.on_policy else found


class DoublyRobust(Weighted):
    """The orthogonal score with the closed-form Q, cross-fitted. `average` weights the Bellman residuals."""

    needs: tuple[Need, ...] = (*needs.MODELLING, needs.PROBABILITIES)

    def by_default(self, study: Study, traits: Traits) -> bool:
        has_use = study.source.log_probs is not None or bool(MIS.lacks(study, traits))
        return self is not DR and has_use and not study.on_policy and suits_closed_form(study)

    def uses(self, study: Study, traits: Traits) -> set[str]:
        return super().uses(study, traits) | {"linear"}

    def scores(self, case: Case, weights: Weights) -> np.ndarray:
        start_values, residuals = self._held_out(case)
        return reweighted(start_values, weights.episodes.weights) + self.average(weights, case.study.gamma, residuals)

    def _held_out(self, case: Case) -> tuple[np.ndarray, ...]:
        from lit_ope.nuisance.q_function import QFeatures

        study, linear = case.study, case.nuisances.linear
        q_function = case.q_function(QFeatures(case.design, case.nuisances.outcome))
        folds = linear.folds[study.episodes.episode_index[case.rows]]
        states = case.select(linear.states).head(study.horizon)
        return q_function.held_out(states, case.decisions[case.rows], folds, study.horizon)


class Local(DoublyRobust):
    """Weighted doubly robust estimation, with a window round each of the candidate's actions."""

    needs = (*needs.MODELLING, needs.EXACT_ACTIONS)

    def weights(self, case: Case) -> Weights:
        """A window that reaches past the logged actions has ratios that average less than 1."""
        return case.weights_of(
            case.log_ratios - np.log(np.average(case.ratios, weights=case.study.episodes.step_weights) or 1)
        )

    def scores(self, case: Case, weights: Weights) -> np.ndarray:
        """The window's mean residual is not the residual at its centre. A parabola through it gives that one."""
        start_values, residuals = self._held_out(case)
        offsets = ((case.study.episodes.action_rows - case.candidate.actions)[case.rows] / case.window).clip(-1, 1)
        if case.left_out is not None:
            offsets[case.left_out[case.rows]] = 0
        terms = np.column_stack([np.ones(len(offsets)), offsets, offsets**2])
        moments = (terms.T * weights.normalized) @ terms / (weights.normalized.sum() or 1)
        centre = terms @ np.linalg.pinv(moments)[0]
        return reweighted(start_values, weights.episodes.weights) + self.average(
            weights, case.study.gamma, centre * residuals
        )

    def run(self, case: Case) -> Estimate:
        return super().run(case).assuming(assumptions.SMOOTH)


WDR = DoublyRobust("wdr", "weighted doubly robust", importance.weighted_per_decision)
DR = DoublyRobust("dr", "doubly robust", importance.per_decision)
PDWIS = Weighted("pdwis", "weighted per-decision importance sampling", importance.weighted_per_decision)
FAMILY = (
    WDR,
    Local("local", "doubly robust, from nearby actions", importance.weighted_per_decision),
    PDWIS,
    DR,
    Weighted("wis", "weighted importance sampling", importance.weighted_importance_sampling),
    Weighted("pdis", "per-decision importance sampling", importance.per_decision),
    Weighted("is", "importance sampling", importance.importance_sampling),
    DoublePolicy("dpe", "double policy estimation", importance.importance_sampling),
)
