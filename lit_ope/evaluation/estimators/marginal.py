"""The estimators whose weights are of single steps, and do not multiply up along an episode."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from lit_ope.core.checks import Check
from lit_ope.core.estimate import Estimate, withheld
from lit_ope.evaluation import assumptions, needs
from lit_ope.evaluation.estimators.base import Estimator
from lit_ope.evaluation.estimators.means import HALVES, allowing_for_cut, logged_mean
from lit_ope.evaluation.needs import Traits
from lit_ope.evaluation.study import Study
from lit_ope.functional.horizons import discounted_steps
from lit_ope.functional.intervals import allowing_unseen
from lit_ope.functional.score import weight_figures

if TYPE_CHECKING:
    from lit_ope.core.episodes import Episodes
    from lit_ope.evaluation.case import Case
    from lit_ope.models.fqe import FittedQ
    from lit_ope.nuisance.linear_model import Design
    from lit_ope.nuisance.q_function import Sieve

REMEMBERING = Check(
    "forgotten_share", 0.02, "Outcomes depend on the past in a way that the models' memory does not capture."
)
MAX_CONTINUOUS_DECISIONS = 150
UNADJUSTED = 0.3  # of what curves add to a linear adjustment. It is empirical: see docs/results.md
DIVERGED = "No weights can make the logged steps look like this policy's: its Bellman backups diverge."


def suits_closed_form(study: Study) -> bool:
    """Over hundreds of continuous decisions an episode, it would spend its time only to fail its checks."""
    log = study.source
    steps = discounted_steps(log.lengths.clip(max=study.horizon), study.gamma).mean()
    return (
        log.action_count is not None or steps * log.action_rows.shape[1] <= MAX_CONTINUOUS_DECISIONS or study.one_step
    )


class Marginal(Estimator):
    """Least-squares Q evaluation, with weights that are the ratios of single actions, balanced on the features."""

    name, label, rung = "mis", "marginal importance sampling", 4
    needs: tuple[needs.Need, ...] = (*needs.MODELLING, needs.MARKOV)
    checks: tuple[Check, ...] = (
        Check(
            lambda figures: min(30, figures["steps"] / 2) - figures["effective_steps"],
            0,
            "The effective sample size is only {effective_steps:.0f} logged steps.",
        ),
        Check(
            "negative_share",
            0.4,
            "{negative_share:.0%} of the weight on the logged steps is negative, so it is extrapolating.",
        ),
        REMEMBERING,
    )

    def by_default(self, study: Study, traits: Traits) -> bool:
        return not study.on_policy and suits_closed_form(study)

    def uses(self, study: Study, traits: Traits) -> set[str]:
        return {"linear", "sieves"}

    def sieves(self, case: Case) -> list[Sieve]:
        """The features that give the estimate, and others to compare it with."""
        from lit_ope.nuisance.q_function import Sieve

        if case.design is case.nuisances.linear.design:
            return case.nuisances.sieves
        return Sieve.fine_and_coarse(case.design, case.nuisances.outcome, case.study.gamma, case.study.model_horizon)

    @np.errstate(over="ignore", invalid="ignore")
    def run(self, case: Case) -> Estimate:
        study, (low, high) = case.study, case.study.return_range
        fine, coarse = self.sieves(case)
        ratios = case.ratios[study.episodes.rows(case.design.episodes)]
        ratios = ratios.clip(max=4 * max(np.mean(ratios**2), 1))  # the balancing makes up for most of what is cut off
        found, weights = _solved(case, fine, ratios)
        other, other_weights = _solved(case, coarse, None if study.one_step else ratios)
        gap = found - other
        agree = gap.value**2 <= 4 * gap.sampling_variance
        if not study.one_step and coarse.features.design is case.design and agree and other.width < found.width:
            # The coarse features hold all that the log calls for, and more of them would only add noise.
            found, weights, gap = other, other_weights, other - other
        if not abs(found.value - (low + high) / 2) + abs(gap.value) <= 2 * (high - low) + 1e-6 * abs(high):
            return withheld(DIVERGED)
        misfit = math.sqrt(max(gap.value**2 - gap.sampling_variance, 0))
        figures = weight_figures(weights) | {"steps": len(weights), "forgotten_share": case.nuisances.linear.forgotten}
        figures["reward_noise"] = float(case.nuisances.linear.residuals.errors[:, 0].var())
        if study.one_step:  # part of what curves add to a linear adjustment may still be missing
            found = found.adding(bias=(UNADJUSTED * misfit, 0) if gap.value < 0 else (0, UNADJUSTED * misfit))
        else:  # what other features change beyond noise, these may still get wrong
            figures["misfit"] = misfit / (math.sqrt(found.sampling_variance) + 1e-6 * (high - low) + 1e-300)
            found = found.adding(misfit**2)
        found = allowing_unseen(found, low, high, figures["effective_steps"])
        return found.noting(**figures).assuming(*model_assumptions(case))


def _solved(case: Case, sieve: Sieve, ratios: np.ndarray | None) -> tuple[Estimate, np.ndarray]:
    """The estimate from one set of features, and each step's weight."""
    study, design = case.study, sieve.features.design
    units = study.episodes.units[design.episodes]
    own = case.q_function(sieve.features).score(ratios)
    mean, censoring = logged_mean(case)
    anchor = allowing_for_cut(mean, censoring, study)
    if not anchor.supported or any(anchor.bias):
        return Estimate.from_scores(own.scores, units), own.weights
    # The same features value the logging policy. What they get wrong about both cancels in the gain.
    gain = Estimate.from_scores(own.scores - sieve.logger.scores, units)
    if study.episodes.exogenous and not study.one_step and math.isfinite(gain.value):
        gain = _without_shocks(gain, design, study, own.weights - sieve.logger.weights)
    return mean + gain, own.weights


def model_assumptions(case: Case) -> list[str]:
    study = case.study
    holds = {
        assumptions.MARKOV: not study.one_step,
        assumptions.SMOOTH: not study.spaces.discrete,
        assumptions.CENSORING: study.cut.any(),
        assumptions.EXOGENOUS: study.episodes.exogenous and not study.one_step,
    }
    return [assumption for assumption, is_made in holds.items() if is_made]


def _without_shocks(gain: Estimate, design: Design, study: Study, weights: np.ndarray) -> Estimate:
    """A policy cannot foresee the shocks of the exogenous columns, so they are a control variate for its gain.

    `weights` [N] are the candidate's less the logger's.
    """
    log, columns = design.log, list(study.episodes.exogenous)
    following = log.next_observations()[:, columns]
    known = ~np.isnan(following).any(axis=1)
    before = np.column_stack([np.ones(log.steps), log.features[:, columns]])
    shocks = np.nan_to_num(following - before @ np.linalg.lstsq(before[known], following[known])[0])
    units = study.episodes.units[design.episodes][log.episode_index]
    controls = np.column_stack([np.bincount(units, weights * shock) for shock in shocks.T])
    centred = controls - controls.mean(axis=0, where=gain.influence[:, None] != 0) * (gain.influence[:, None] != 0)
    slopes = np.linalg.lstsq(centred, gain.influence)[0]
    influence = gain.influence - centred @ slopes
    return replace(gain, value=float(gain.value - controls.sum(axis=0) @ slopes), influence=influence).adding()


class FittedQEvaluation(Marginal):
    """The same, on the features that two networks learn by fitted Q evaluation (Le et al. 2019)."""

    name, label, rung = "fqe", "fitted Q evaluation", 6
    needs = (
        *Marginal.needs,
        needs.ANY_STATE,
        needs.Need(lambda study, traits: not study.fqe_synthetic or HALVES.met(study, traits), HALVES.wording),
    )

    def by_default(self, study: Study, traits: Traits) -> bool:
        return super().by_default(study, traits) and not study.one_step

    def uses(self, study: Study, traits: Traits) -> set[str]:
        return super().uses(study, traits) | (set() if study.one_step else {"q_networks"})

    def sieves(self, case: Case) -> list[Sieve]:
        from lit_ope.nuisance.q_function import Sieve
        from lit_ope.nuisance.q_networks import LearnedFeatures

        study = case.study
        if study.one_step:
            return super().sieves(case)
        model = case.nuisances.q_networks[case.candidate.name][0][1]
        both = (LearnedFeatures.of(case.design, model, network) for network in (0, 1))
        return [Sieve.of(features, study.gamma, study.model_horizon) for features in both]

    def run(self, case: Case) -> Estimate:
        found = super().run(case)
        if (
            not (found.supported and case.study.fqe_synthetic)
            or case.study.one_step
            or case.members is not None
            or case.outcome
        ):
            return found
        augmented = case.nuisances.q_networks[case.candidate.name][1:]
        # The interval and the checks rest on the real episodes alone.
        value = np.mean([_augmented_value(case, *each) for each in augmented])
        return found.moved_to(float(value)).noting("It was fitted on real and synthetic episodes.")


def _augmented_value(case: Case, log: Episodes, model: FittedQ) -> float:
    """The value at the real starts, with Q solved on a `log` of real and synthetic episodes."""
    from lit_ope.nuisance.linear_model import Design
    from lit_ope.nuisance.q_function import QFunction
    from lit_ope.nuisance.q_networks import LearnedFeatures

    study, candidate = case.study, case.candidate
    design = Design.fit(log, np.arange(len(log)), np.zeros(len(log), int), study.seed)
    features = LearnedFeatures.of(design, model, 0)
    finals = design.log.next_observations()[design.log.offsets[1:] - 1]
    decisions, final = candidate.decisions_at(design.log.features), candidate.decisions_at(finals)
    coefficients = QFunction.fit(features, decisions, final, study.gamma, study.model_horizon).values.coefficients[-1]
    firsts = study.episodes.offsets[:-1]
    values = features(study.episodes.features[firsts], candidate.decisions[firsts], firsts) @ coefficients
    return float(np.average(values, weights=study.episodes.weights))


MIS, FQE = Marginal(), FittedQEvaluation()
