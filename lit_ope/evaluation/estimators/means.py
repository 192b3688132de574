"""The logging policy's own value: the mean of its returns, alone or with synthetic episodes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lit_ope.core.estimate import Estimate
from lit_ope.evaluation import needs
from lit_ope.evaluation.estimators.base import Estimator
from lit_ope.evaluation.study import Study
from lit_ope.functional.importance import Weights, weighted_per_decision
from lit_ope.functional.intervals import allowing_unseen, from_terms
from lit_ope.functional.monte_carlo import MAX_VALUES, MIN_EPISODES, augmented_mean, cut_objection, plain_mean

if TYPE_CHECKING:
    from lit_ope.evaluation.candidate import Candidate


def _splits(study: Study, _: needs.Traits) -> bool:
    count = len(study.whole_indices)
    return count >= MIN_EPISODES and 2 * count * int(study.whole.lengths.max()) <= MAX_VALUES


HALVES = needs.Need(
    _splits, f"at least {MIN_EPISODES} whole episodes, of at most {MAX_VALUES // 2:,} steps in all when padded"
)


class Mean(Estimator):
    name, label, needs = "mc", "mean of the logged returns", (needs.ON_POLICY,)

    def estimate(self, study: Study, candidate: Candidate) -> Estimate:
        log = study.observed
        if not study.cut.any():
            return study.within_rewards(plain_mean(study.returns, study.seed, log.units))
        weights = Weights(log, candidate.models.weighting.staying, study.cut)
        mean = from_terms(weighted_per_decision(weights, study.gamma), log.units, study.seed)
        mean = allowing_unseen(mean, log.returns(study.gamma), len(log)).noting(ess=len(log))
        return study.within_rewards(study.allowing_for_cut(mean))


class DiffusionMean(Estimator):
    name, label, needs = "ddpm", "mean with synthetic episodes", (needs.ON_POLICY, HALVES)

    def estimate(self, study: Study, candidate: Candidate) -> Estimate:
        if not (mean := MEAN.run(study, candidate)).supported:
            return mean
        if objection := cut_objection(study.episodes, study.horizon):
            return mean.objecting(objection)
        halves = candidate.models.synthetic_halves("rewards")
        return mean.moved_to(augmented_mean(*([half.returns(study.gamma) for half in pair] for pair in halves)))


MEAN, DIFFUSION = Mean(), DiffusionMean()
