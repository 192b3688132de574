"""The estimators that roll a candidate out in learned simulators."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lit_ope.core.checks import Check
from lit_ope.core.estimate import Estimate
from lit_ope.evaluation import needs
from lit_ope.evaluation.estimators.base import Estimator
from lit_ope.evaluation.study import Study

if TYPE_CHECKING:
    from lit_ope.evaluation.candidate import Candidate

UNLOGGED = Check("unlogged_share", 0.05, "{unlogged_share:.0%} of its actions were never logged.")
FAR = Check("far_share", 0.3, "{far_share:.0%} of its steps are far from every logged step.")
UNUSUAL = Check(
    "unexplained_share",
    0.1,
    "{unexplained_share:.0%} of its actions are ones that the logs hardly take in such a state.",
)


class Simulated(Estimator):
    name, label, needs = "model", "learned simulator", needs.MODELLING
    checks = (
        UNLOGGED,
        FAR,
        UNUSUAL,
        Check(
            "disagreement",
            4.0,
            "The learned simulators disagree {disagreement:.0f} times as much on its steps as on logged ones.",
        ),
        Check(
            "hidden_share",
            0.02,
            "Rewards depend on the past or on the step number, which a model of single steps cannot see.",
        ),
    )

    def estimate(self, study: Study, candidate: Candidate) -> Estimate:
        return candidate.models.simulator.model(candidate)


class Assisted(Estimator):
    name, label = "assisted", "simulator, corrected by real episodes"
    needs = (needs.ON_POLICY, needs.STARTS, *needs.MODELLING)

    def estimate(self, study: Study, candidate: Candidate) -> Estimate:
        return candidate.models.simulator.assisted(candidate)


MODEL, ASSISTED = Simulated(), Assisted()
