"""From estimators to a headline. Their order is fixed, and a dearer one runs only if it could change the answer."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from lit_ope.core.checks import checked, objections
from lit_ope.core.errors import require
from lit_ope.core.estimate import Estimate, withheld
from lit_ope.evaluation import assumptions
from lit_ope.evaluation.case import Case, ratios_use
from lit_ope.evaluation.comparison import compare
from lit_ope.evaluation.estimators import ESTIMATORS
from lit_ope.evaluation.estimators.base import Estimator
from lit_ope.evaluation.estimators.marginal import FQE, MIS
from lit_ope.evaluation.estimators.means import logged_mean
from lit_ope.evaluation.estimators.simulated import ASSISTED, MODEL
from lit_ope.evaluation.needs import ON_POLICY, Traits
from lit_ope.evaluation.nuisances import Fitting, Nuisances
from lit_ope.evaluation.overfitting import allowing_for_optimism, optimism
from lit_ope.evaluation.overlap import OVERLAP_CHECKS, Overlap
from lit_ope.evaluation.study import Study

STRICT = 25  # a choice between estimators is made as if among this many comparisons, so that it barely biases them
FAR_WIDER = 8.0  # than the interval of the log's own mean
MAX_MISFIT = 2.0  # standard errors
EXTRAPOLATING = 0.2  # of the weight is negative. A network may then do better than the closed form
MAX_NOISE = 0.5  # of the rewards' variance
CLEARLY_NARROWER = 0.85
IN_SAMPLE = "The policy was trained on these episodes, so they would overrate it. Evaluate it on others."
INELIGIBLE = "It takes an action that is not eligible on {:,} row(s) of data, counting from 1: {}."
NOT_PROBABILITIES = "If its column holds its actions, and not probabilities, give it as actions:NAME."


@dataclass(frozen=True)
class Assessment:
    """One policy's estimates, and the headline among them.

    Attributes:
        estimator: the headline's, if any estimate is supported.
        doubts: why it can be compared with no other policy, if that is so.
        overlap: what the test of overlap found, if an estimator called for it.
        optimism: what the test of overfitting then found.
    """

    estimates: Mapping[str, Estimate] = field(default_factory=dict)
    estimator: Estimator | None = None
    headline: Estimate = field(default_factory=lambda: Estimate(math.nan))
    doubts: tuple[str, ...] = ()
    overlap: Overlap | None = None
    optimism: float = 0.0

    @property
    def comparable(self) -> Estimate:
        return replace(self.headline, objections=self.doubts)


def usual_estimators(study: Study, traits: Traits) -> list[Estimator]:
    return [each for each in ESTIMATORS if each.lacks(study, traits) is None and each.by_default(study, traits)]


def closed_form(study: Study, traits: Traits) -> list[Estimator]:
    """The usual estimators that train no network."""
    return [each for each in usual_estimators(study, traits) if each.rung <= MIS.rung]


def plan(study: Study, traits: Traits, subject: str, named: Sequence[Estimator] = ()) -> list[Estimator]:
    """The estimators that may run for a candidate, in the ladder's order."""
    for estimator in named:
        need = estimator.lacks(study, traits)
        require(need is None, f"the estimator `{estimator.name}` cannot value {subject}: it needs {need}.")
    usual = usual_estimators(study, traits)
    require(
        bool(named or usual),
        f"no estimator can value {subject}: the log needs observations and actions. See `lit_ope inspect`.",
    )
    return [each for each in ESTIMATORS if each in named] + [each for each in named if each not in ESTIMATORS] or usual


def climb(
    case: Case,
    estimators: Sequence[Estimator],
    fit: Callable[[Collection[str]], Nuisances],
    how: Fitting,
    mean: Estimate,
    every: bool = False,
    overlap: Overlap | None = None,
) -> tuple[Case, Assessment]:
    """Run `every` estimator, or only until the answer is settled. `mean` is the logging policy's value.

    `fit` gives the case's models with those that are wanted, and the case comes back with them. `overlap` is that of
    the candidate, if another outcome has tested it.
    """
    study, traits, found = case.study, case.candidate.traits, Assessment()
    if len(rows := case.candidate.ineligible_rows):
        return case, Assessment(doubts=(INELIGIBLE.format(len(rows), ", ".join(map(str, rows[:5] + 1))),))

    def fitting(wanted: Collection[str]) -> Case:
        nuisances = fit(wanted)
        return case if nuisances is case.nuisances else replace(case, nuisances=nuisances)

    for estimator in estimators:
        if not every and not _could_change_answer(estimator, case, found, mean, how):
            continue
        case = fitting(ratios_use(study, traits) if estimator.weighs_actions(study, traits) else ())
        if not every and estimator is not estimators[-1] and estimator.is_hopeless(case):
            continue
        case = fitting(estimator.uses(study, traits) | _checks_use(estimator, case))
        if study.on_policy:
            estimate = run(estimator, case)
        else:
            if estimator.weighs_actions(study, traits) and found.overlap is None:
                found = replace(found, overlap=overlap or Overlap.of(case), optimism=optimism(case))
            estimate = _with_shared_checks(run(estimator, case), estimator, case, found, mean)
        found = _with_estimate(found, estimator, estimate, mean, study)
    if found.estimator is None:
        reasons = dict.fromkeys(each.objections[0] for each in found.estimates.values() if each.objections)
        if traits.given and traits.has_probabilities and not traits.acts:
            reasons[NOT_PROBABILITIES] = None
        found = replace(found, doubts=tuple(reasons) or ("No estimator gave a value.",))
    return case, found


def run(estimator: Estimator, case: Case) -> Estimate:
    """The estimate, with the estimator's own checks."""
    imitates = estimator is MODEL and not case.study.one_step and not case.candidate.optimised
    if len(set(case.units[:100])) < 2 and len(case.episodes) < len(case.population) and not imitates:
        return withheld(IN_SAMPLE)
    estimate = checked(estimator.run(case), estimator.checks)
    if case.candidate.instability and estimate.supported:
        # Each fold's residuals shape the other folds' policies, so the folds' errors are correlated.
        gain = estimate - logged_mean(case)[0]
        estimate = estimate.adding(case.candidate.instability * gain.sampling_variance)
    if case.candidate.is_cross_fitted and estimate.supported and estimator is not MODEL:
        # The copies stand for the policy only as far as they are like it. Its own estimate flatters it, so the
        # truth lies between the two.
        own = checked(estimator.run(replace(case, candidate=case.candidate.in_sample)), estimator.checks)
        gap = own.value - estimate.value if own.supported else 0.0
        estimate = estimate.adding(bias=(max(-gap, 0), max(gap, 0))).objecting(*own.objections)
    return case.study.within_rewards(estimate)


def trusts_propensities(estimator: Estimator, study: Study) -> bool:
    return estimator.uses_propensities and study.source.log_probs is not None


def _checks_use(estimator: Estimator, case: Case) -> set[str]:
    study, log = case.study, case.study.source
    if study.on_policy or log.actions is None:
        return set()
    used = set() if trusts_propensities(estimator, study) else {estimator.confounding_test(study)}
    if estimator.weighs_actions(study, case.candidate.traits) and log.observation_dim:
        used.add("linear")
    return used


def _shared_objections(estimator: Estimator, case: Case, found: Assessment) -> tuple[str, ...]:
    causes: tuple[str, ...] = ()
    if found.overlap is not None and estimator.weighs_actions(case.study, case.candidate.traits):
        causes = objections(found.overlap.figures, OVERLAP_CHECKS)
    if trusts_propensities(estimator, case.study):
        return causes
    return causes + (getattr(case.nuisances, estimator.confounding_test(case.study)) or ())


def _with_shared_checks(
    estimate: Estimate, estimator: Estimator, case: Case, found: Assessment, mean: Estimate
) -> Estimate:
    """The shared objections name the cause, where an estimator's own see only its symptoms. So they come first."""
    study, causes = case.study, _shared_objections(estimator, case, found)
    if found.overlap is not None and estimator.weighs_actions(study, case.candidate.traits):
        estimate = allowing_for_optimism(estimate, found.optimism, mean)
        estimate = study.within_rewards(estimate).noting(**found.overlap.figures, optimism=found.optimism)
    is_protected = study.randomised or trusts_propensities(estimator, study)
    basis = assumptions.PROPENSITIES if is_protected else assumptions.NO_CONFOUNDING
    rests_on = (assumptions.OVERLAP, assumptions.UNCHANGED, basis, *estimate.assumptions)
    if study.source.lost_outcomes:
        rests_on += (assumptions.LOST_OUTCOMES,)
    return replace(estimate, objections=(), assumptions=rests_on).objecting(*causes, *estimate.objections)


def _is_decisive(estimate: Estimate, mean: Estimate) -> bool:
    return compare(estimate, mean, STRICT).verdict != "cannot_tell"


def _could_change_answer(estimator: Estimator, case: Case, found: Assessment, mean: Estimate, how: Fitting) -> bool:
    study = case.study
    if not found.estimates or estimator is ASSISTED:
        return True
    if found.estimator is None:  # a fault of the log or of the candidate would stop a network too
        is_fault = found.optimism or _shared_objections(estimator, case, found)
        return estimator is not FQE and not (estimator is MODEL and is_fault)
    decisive, width = _is_decisive(found.headline, mean), found.headline.width
    if estimator is MIS:  # it costs next to nothing, but for one decision its weights would be the same
        return not study.one_step and (not decisive or width > 2 * mean.width)
    if estimator is MODEL and (how.simulator or how.reward_function or study.source.exogenous):
        return True  # the user's knowledge may narrow the interval
    figures = found.estimates.get(MIS.name, Estimate(math.nan)).diagnostics
    if estimator is MODEL and found.estimator is MIS and figures["misfit"] > MAX_MISFIT:
        return True
    is_wide = width > FAR_WIDER * mean.width or figures.get("negative_share", 0) > EXTRAPOLATING
    # A network can extrapolate more smoothly than the closed form, but it cannot take away noise.
    return not decisive and is_wide and figures.get("reward_noise", 0) < MAX_NOISE


def _with_estimate(found: Assessment, estimator: Estimator, new: Estimate, mean: Estimate, study: Study) -> Assessment:
    """An estimate takes the headline if it is clearly more precise, and agrees with one that assumes less."""
    found, old = replace(found, estimates={**found.estimates, estimator.name: new}), found.headline
    if not new.supported or found.doubts:
        return found
    if found.estimator is None:
        return replace(found, estimator=estimator, headline=new)
    if ON_POLICY in found.estimator.needs and ON_POLICY not in estimator.needs:
        return found
    assumes_more = trusts_propensities(found.estimator, study) and not trusts_propensities(estimator, study)
    rounding = 1e-6 * abs(old.value)
    if not assumes_more and (new.lower > old.upper + rounding or old.lower > new.upper + rounding):
        doubt = f"The `{found.estimator.name}` and `{estimator.name}` estimates contradict each other, so the interval "
        return replace(found, headline=old.reaching(new.lower, new.upper), doubts=(doubt + "covers both.",))
    if assumes_more and (_is_decisive(new, old) or (_is_decisive(old, mean) and not _is_decisive(new, mean))):
        return found
    reference = mean if mean.supported and not study.on_policy else Estimate(0, 0, 0)
    if estimator.rung > found.estimator.rung and _width(new - reference) < CLEARLY_NARROWER * _width(old - reference):
        return replace(found, estimator=estimator, headline=new)
    return found


def _width(estimate: Estimate) -> float:
    """An open end counts for three times the other side."""
    short, long = sorted([estimate.value - estimate.lower, estimate.upper - estimate.value])
    return short + long if math.isfinite(long) else 4 * short
