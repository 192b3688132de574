"""What holds for all of our estimates of a policy that did not write the log."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from lit_ope.core.checks import Check, checked
from lit_ope.core.estimate import Estimate
from lit_ope.evaluation.estimators.base import Estimator
from lit_ope.evaluation.study import Study

if TYPE_CHECKING:
    from lit_ope.evaluation.candidate import Candidate

NO_PROPENSITIES = (
    "The log has no propensities, so this assumes that the logging policy acted on nothing but the observations."
)
SUPPORT_CHECKS = (
    Check("never_logged_share", 1e-3, "{never_logged_share:.1%} of its actions were never logged."),
    Check(
        "unsupported_share",
        2e-3,
        "On {unsupported_share:.1%} of the logged steps it takes an action that the logging policy did not try in such "
        "a state, so the outcome there is unknown.",
    ),
    Check(
        "foresight",
        3.5,
        "It seems to have been fitted to this log: it prefers logged actions whose rewards were high by chance. "
        "Evaluate it on episodes that it has not seen. If it reads columns that are not among the observations, add "
        "them with --columns obs=.",
    ),
)
REMEMBERING = Check(
    "forgotten_share", 0.02, "Outcomes depend on the past in a way that the models' memory does not capture."
)


class OffPolicyEstimator(Estimator):
    """Adds the checks on support and confounding, and holds the interval to what the rewards allow."""

    def trusts_propensities(self, candidate: Candidate) -> bool:
        """Whether it stays right when the logger acted on something that is not in the observations."""
        return False

    def run(self, study: Study, candidate: Candidate) -> Estimate:
        found, models = super().run(study, candidate), candidate.models
        if study.on_policy:
            return study.within_rewards(found)
        general = checked(Estimate(0.0).noting(**models.support(candidate)), SUPPORT_CHECKS)
        objections = general.objections + (() if self.trusts_propensities(candidate) else models.confounding.objections)
        found = found.noting(*[NO_PROPENSITIES] * (study.episodes.log_probs is None), **general.diagnostics)
        # These name the cause, where the estimator's own checks see only its symptoms.
        return study.within_rewards(replace(found, objections=()).objecting(*objections, *found.objections))
