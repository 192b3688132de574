"""Marginal importance sampling (Liu et al. 2018; Xie, Ma and Wang 2019)."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from lit_ope.core.checks import Check
from lit_ope.core.estimate import Estimate
from lit_ope.evaluation import needs
from lit_ope.evaluation.estimators.off_policy import REMEMBERING, OffPolicyEstimator
from lit_ope.evaluation.estimators.weighted import ratio_objections
from lit_ope.evaluation.study import Study

if TYPE_CHECKING:
    from lit_ope.evaluation.candidate import Candidate

STEP_WEIGHT_CHECKS = (
    Check(
        lambda figures: -figures.get("effective_steps", math.inf),
        -100,
        "The effective sample size is only {effective_steps:.0f} logged steps.",
    ),
    Check(
        "negative_share",
        0.25,
        "{negative_share:.0%} of the weight on the logged steps is negative, so it is extrapolating.",
    ),
)


class Marginal(OffPolicyEstimator):
    name, label = "mis", "marginal importance sampling"
    needs = (*needs.MODELLING, needs.SEQUENCES, needs.MARKOV, needs.PROBABILITIES)
    checks = (*STEP_WEIGHT_CHECKS, REMEMBERING)

    def by_default(self, candidate: Candidate) -> bool:
        """Its features cannot carry many continuous dimensions over hundreds of steps."""
        return not candidate.models.long_and_wide

    def estimate(self, study: Study, candidate: Candidate) -> Estimate:
        models = candidate.models
        found = models.marginal(candidate).noting(forgotten_share=models.simulators.forgotten)
        return found.objecting(*ratio_objections(candidate, models.weighting.is_fitted(candidate)))


MIS = Marginal()
