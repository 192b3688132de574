"""The test of a proposed policy: `evaluate`'s own path, on episodes that took no part in making it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri

from lit_ope.core.policy import Policy
from lit_ope.evaluation.appraisal import Appraisal
from lit_ope.evaluation.candidate import Candidate
from lit_ope.evaluation.comparison import compare
from lit_ope.evaluation.evaluator import Evaluator
from lit_ope.evaluation.ladder import plan
from lit_ope.evaluation.limits import Limit

NAME = "policy"


@dataclass(frozen=True, eq=False)
class Verdict:
    """Attributes:
    doubt: why the policy is not kept, if it is not.
    """

    appraisal: Appraisal
    candidate: Candidate
    doubt: str | None

    @classmethod
    def of(cls, policy: Policy, gate: Evaluator, limits: Mapping[str, Limit], attempt: int = 1) -> "Verdict":
        """A second `attempt` on the same episodes takes half the risk of a false verdict."""
        candidate, appraisal = Candidate(NAME, policy, gate.study), Appraisal(gate, attempt, limits=limits)
        appraisal.add(*gate.assess_outcomes(candidate, plan(gate.study, candidate.traits, "the policy")))
        return cls(appraisal, candidate, _doubt(appraisal, limits))

    def trial_size(self) -> int | None:
        """The episodes, half under each policy, of a trial that would find the estimated gain four times in five."""
        study, comparison = self.appraisal.study, self.appraisal.policies[NAME].comparison
        gain = comparison.gain.value
        if comparison.verdict == "better" or not study.direction * gain > 0 or not len(study.whole_indices):
            return None
        variance = float(np.cov(study.returns, aweights=study.whole.relative_weights))
        size = 4 * variance * ((ndtri(0.975) + ndtri(0.8)) / gain) ** 2
        return max(int(float(f"{size:.2g}")), 2) if math.isfinite(size) else None

    def gives_up(self, best: Policy) -> dict[str, Any]:
        """The value of the `best` policy less this one's."""
        gate, candidate = self.appraisal.evaluator, Candidate("best", best, self.appraisal.study)
        found = gate.assess(candidate, plan(gate.study, candidate.traits, "the best policy"))[1]
        own = self.appraisal.policies[NAME].found.comparable
        return compare(found.comparable, own, 1, gate.study.direction).figures()


def _doubt(appraisal: Appraisal, limits: Mapping[str, Limit]) -> str | None:
    entry = appraisal.policies[NAME]
    if entry.found.doubts:
        return f"The optimised policy was not shown to be better than the logs. {entry.found.doubts[0]}"
    for name, limit in limits.items():
        if (status := entry.details["outcomes"][name]["limit"]) != "met":
            return (
                f"The optimised policy {'breaks' if status == 'broken' else 'was not shown to meet'} the limit {limit}."
            )
    # Where the logger itself breaks a limit, keeping it is no option, so the policy need not beat it.
    must_change = any(each.get("limit") == "broken" for each in appraisal.logger.details["outcomes"].values())
    if entry.comparison.verdict == "better" or must_change:
        return None
    why = "It is worse." if entry.comparison.verdict == "worse" else entry.comparison.reasons[0]
    return f"The optimised policy was not shown to be better than the logs. {why}"
