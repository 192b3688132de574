"""Fitted Q evaluation."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from lit_ope.core.checks import Check
from lit_ope.core.episodes import join
from lit_ope.core.estimate import Estimate
from lit_ope.evaluation import needs
from lit_ope.evaluation.estimators.base import Estimator
from lit_ope.evaluation.estimators.means import HALVES
from lit_ope.evaluation.estimators.simulated import FAR, UNLOGGED, UNUSUAL
from lit_ope.evaluation.study import Study

if TYPE_CHECKING:
    from lit_ope.evaluation.candidate import Candidate

SYNTHESIS = needs.Need(lambda study, traits: not study.fqe_synthetic or HALVES.met(study, traits), HALVES.wording)


class FittedQEvaluation(Estimator):
    name, label, needs = "fqe", "fitted Q evaluation", (*needs.MODELLING, needs.MARKOV, SYNTHESIS)
    checks = (
        UNLOGGED,
        FAR,
        UNUSUAL,
        Check(
            "unusual_actions_an_episode",
            1.0,
            "{surprising_share:.0%} of its actions are unusual for the logs, so over this horizon it would leave the "
            "logged states.",
        ),
    )

    def prepare(self, candidates: list[Candidate]) -> None:
        candidates[0].models.q_values(candidates)

    def estimate(self, study: Study, candidate: Candidate) -> Estimate:
        found = candidate.models.q_values([candidate])[0].estimate()
        if not study.fqe_synthetic:
            return found
        # The diffusion paper's Algorithm 1, cross-fitted. The interval and the checks rest on the real episodes alone.
        real, synthetic = candidate.models.synthetic_halves("transitions", study.fqe_synthetic)
        logs = [join([real[1 - half], synthetic[half]]) for half in (0, 1)]
        values = [candidate.models.q_values([candidate], log)[0].value() for log in logs]
        return found.moved_to(float(np.mean(values))).noting("It was fitted on real and synthetic episodes.")


FQE = FittedQEvaluation()
