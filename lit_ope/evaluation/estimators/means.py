"""The logging policy's own value: the mean of its returns, alone or with synthetic episodes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from lit_ope.core.estimate import Estimate, effective_size
from lit_ope.evaluation import assumptions, needs
from lit_ope.evaluation.estimators.base import Estimator
from lit_ope.evaluation.needs import Traits
from lit_ope.evaluation.study import Study
from lit_ope.functional.censoring import unseen_steps
from lit_ope.functional.horizons import discounted_steps
from lit_ope.functional.importance import Weights, weighted_per_decision
from lit_ope.functional.intervals import allowing_unseen, outcome_range
from lit_ope.functional.monte_carlo import (
    MAX_VALUES,
    MIN_EPISODES,
    augmented_mean,
    cut_objection,
    is_whole,
    returns_as_weighted,
)

if TYPE_CHECKING:
    from lit_ope.evaluation.case import Case

MAX_UNSEEN = 0.1  # of an average episode


def _splits(study: Study, _: Traits) -> bool:
    lengths = study.source.lengths[is_whole(study.source, study.horizon)].clip(max=study.horizon)
    return len(lengths) >= MIN_EPISODES and 2 * len(lengths) * int(lengths.max()) <= MAX_VALUES


HALVES = needs.Need(
    _splits, f"at least {MIN_EPISODES} whole episodes, of at most {MAX_VALUES // 2:,} steps in all when padded"
)


def allowing_for_cut(estimate: Estimate, weights: Weights, study: Study) -> Estimate:
    """An estimate that was weighted for censoring, with room for the late steps that no episode speaks for."""
    log, count = weights.episodes, np.count_nonzero(weights.cut)
    if not count:
        return estimate
    unseen = unseen_steps(log, study.horizon, study.gamma)
    if unseen > MAX_UNSEEN * discounted_steps(log.lengths, study.gamma).mean():
        return estimate.objecting(
            f"{count} of {len(log)} episodes were cut off before the horizon of {study.horizon} steps, and too few ran "
            f"longer to represent them. A horizon of {log.lengths[weights.cut].min()} would use them all."
        )
    bias = -min(log.rewards.min(), 0) * unseen, max(log.rewards.max(), 0) * unseen
    note = f"{count} of {len(log)} episodes were cut off. Episodes that were followed for longer stand in for them."
    return estimate.adding(bias=bias).noting(note).assuming(assumptions.CENSORING)


def logged_mean(case: Case) -> tuple[Estimate, Weights]:
    """The mean return of the whole population, with its sampling error alone, and the weights for censoring."""
    study, chosen = case.study, case.population
    log = study.observed if case.members is None else study.observed.select(chosen)
    weights = Weights(log, case.nuisances.censoring[study.observed.rows(chosen)], study.cut[chosen])
    scores = weighted_per_decision(weights, study.gamma) if study.cut.any() else returns_as_weighted(log, study.gamma)
    return Estimate.from_scores(scores, study.episodes.units[chosen]), weights


class Mean(Estimator):
    name, label, needs, rung = "mc", "mean of the logged returns", (needs.ON_POLICY,), 0

    def by_default(self, study: Study, traits: Traits) -> bool:
        return True

    def run(self, case: Case) -> Estimate:
        mean, weights = logged_mean(case)
        returns = weights.episodes.returns(case.study.gamma)
        size = effective_size(weights.episodes.relative_weights)
        mean = allowing_unseen(mean, *outcome_range(returns), size)
        return allowing_for_cut(mean, weights, case.study).noting(ess=size)


class DiffusionMean(Estimator):
    name, label, needs, rung = "ddpm", "mean with synthetic episodes", (needs.ON_POLICY, HALVES), 0

    def uses(self, study: Study, traits: Traits) -> set[str]:
        return {"synthetic_rewards"}

    def run(self, case: Case) -> Estimate:
        mean = MEAN.run(case)
        if not mean.supported or case.members is not None or case.outcome:
            return mean
        if objection := cut_objection(case.study.episodes, case.study.horizon):
            return mean.objecting(objection)
        real, synthetic = (
            [returns_as_weighted(half, case.study.gamma) for half in pair] for pair in case.nuisances.synthetic_rewards
        )
        return mean.moved_to(augmented_mean(real, synthetic))


MEAN, DIFFUSION = Mean(), DiffusionMean()
