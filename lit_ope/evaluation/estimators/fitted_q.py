"""Fitted Q evaluation."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from lit_ope.core.checks import Check
from lit_ope.core.episodes import join
from lit_ope.core.estimate import Estimate
from lit_ope.evaluation import needs
from lit_ope.evaluation.estimators.marginal import STEP_WEIGHT_CHECKS
from lit_ope.evaluation.estimators.means import HALVES
from lit_ope.evaluation.estimators.off_policy import OffPolicyEstimator
from lit_ope.evaluation.estimators.simulated import COVERAGE_CHECKS, direct_estimate
from lit_ope.evaluation.estimators.weighted import UsesQValues
from lit_ope.evaluation.study import Study

if TYPE_CHECKING:
    from lit_ope.evaluation.candidate import Candidate

SYNTHESIS = needs.Need(lambda study, traits: not study.fqe_synthetic or HALVES.met(study, traits), HALVES.wording)


class FittedQEvaluation(UsesQValues, OffPolicyEstimator):
    name, label, needs = "fqe", "fitted Q evaluation", (*needs.MODELLING, needs.MARKOV, SYNTHESIS)
    checks = (
        *COVERAGE_CHECKS,
        *STEP_WEIGHT_CHECKS,
        Check(
            "unusual_actions_an_episode",
            1.0,
            "{surprising_share:.0%} of its actions are unusual for the logs, so over this horizon it would leave the "
            "logged states.",
        ),
    )

    def estimate(self, study: Study, candidate: Candidate) -> Estimate:
        if study.one_step:
            return direct_estimate(study, candidate)
        found = candidate.models.q_values([candidate])[0].estimate()
        found = found.noting(forgotten_share=candidate.models.simulators.forgotten)
        if study.spaces.discrete and found.supported and (weighted := candidate.models.marginal(candidate)).supported:
            # A network may smooth over what an action does in each state. Weights on the actions measure that error.
            gap, noise = weighted.value - found.value, (weighted.upper - weighted.lower) / 2
            found = found.widened(max(-gap, 0), max(gap, 0)) if noise > abs(gap) else found.covering(weighted)
        if not study.fqe_synthetic:
            return found
        # The diffusion paper's Algorithm 1, cross-fitted. The interval and the checks rest on the real episodes alone.
        real, synthetic = candidate.models.synthetic_halves("transitions", study.fqe_synthetic)
        logs = [join([real[1 - half], synthetic[half]]) for half in (0, 1)]
        values = [candidate.models.q_values([candidate], log)[0].value() for log in logs]
        return found.moved_to(float(np.mean(values))).noting("It was fitted on real and synthetic episodes.")


FQE = FittedQEvaluation()
