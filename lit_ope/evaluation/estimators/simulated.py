"""The estimators that roll a candidate out in learned simulators."""

from __future__ import annotations

from typing import TYPE_CHECKING

from lit_ope.core.checks import Check
from lit_ope.core.estimate import Estimate
from lit_ope.evaluation import needs
from lit_ope.evaluation.estimators.base import Estimator
from lit_ope.evaluation.estimators.local import LOCAL
from lit_ope.evaluation.estimators.off_policy import REMEMBERING, OffPolicyEstimator
from lit_ope.evaluation.estimators.weighted import WDR
from lit_ope.evaluation.study import Study

if TYPE_CHECKING:
    from lit_ope.evaluation.candidate import Candidate

COVERAGE_CHECKS = (
    Check("unlogged_share", 0.05, "{unlogged_share:.0%} of its actions were never logged."),
    Check(
        lambda figures: figures.get("surprising_share", 0) / max(figures.get("chance_share", 0), 0.1),
        1.0,
        "{surprising_share:.0%} of its actions are ones that the logging policy hardly takes in such a state, and that "
        "policy varied its actions too little to show what they do.",
    ),
    Check("far_share", 0.6, "{far_share:.0%} of its steps are far from every logged step."),
    REMEMBERING,
)


def direct_estimate(study: Study, candidate: Candidate) -> Estimate:
    """For one decision: the mean predicted reward. The doubly robust estimate measures its error."""
    robust = WDR if candidate.traits.has_probabilities or study.on_policy else LOCAL
    found, value = robust.estimate(study, candidate), float(candidate.models.q_and_v(candidate)[1].mean())
    if not candidate.judges.all():  # the outcome model has seen the episodes that the policy was optimised on
        return found
    return found.moved_to(value).noting(backtest_error=found.value - value)


SIMULATOR_CHECKS = (
    *COVERAGE_CHECKS,
    Check(
        "disagreement",
        4.0,
        "The learned simulators disagree {disagreement:.0f} times as much on its steps as on logged ones.",
    ),
)


class Simulated(OffPolicyEstimator):
    name, label, needs, checks = "model", "learned simulator", needs.MODELLING, SIMULATOR_CHECKS

    def estimate(self, study: Study, candidate: Candidate) -> Estimate:
        if study.one_step:
            return direct_estimate(study, candidate)
        models = candidate.models
        return models.simulator.model(candidate).noting(forgotten_share=models.simulators.forgotten)


class Assisted(Estimator):
    name, label = "assisted", "simulator, corrected by real episodes"
    needs = (needs.ON_POLICY, needs.STARTS, *needs.MODELLING)
    checks = (
        Check(
            "start_shift", 5.0, "The given start states differ from the logged ones, so the log cannot correct them."
        ),
    )

    def estimate(self, study: Study, candidate: Candidate) -> Estimate:
        return candidate.models.simulator.assisted(candidate)


MODEL, ASSISTED = Simulated(), Assisted()
