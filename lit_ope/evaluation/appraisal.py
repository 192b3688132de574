"""Everything that a report says of each policy, against one baseline."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

from lit_ope.core.estimate import Estimate
from lit_ope.evaluation.case import Case
from lit_ope.evaluation.comparison import Comparison, compare
from lit_ope.evaluation.details.differences import differences
from lit_ope.evaluation.details.groups import Group, group_estimate
from lit_ope.evaluation.details.partial_overlap import partial_overlap, to_try
from lit_ope.evaluation.details.risk import risk
from lit_ope.evaluation.details.sensitivity import overturning_odds
from lit_ope.evaluation.estimators.base import Estimator
from lit_ope.evaluation.evaluator import Evaluator
from lit_ope.evaluation.ladder import Assessment
from lit_ope.evaluation.limits import Limit

NOT_NOISE = "There is already a verdict, or a larger log of the same kind would not give one."


@dataclass(frozen=True)
class Entry:
    """One policy's result. `comparison` is with the baseline, and `details` are what results.json holds besides."""

    found: Assessment
    details: Mapping[str, Any]
    comparison: Comparison = field(default_factory=Comparison)


class Appraisal:
    """Add the `baseline` first, if that is a candidate, and then the other candidates.

    `estimators` are those that value the logging policy beside its mean.
    """

    def __init__(
        self,
        evaluator: Evaluator,
        candidate_count: int,
        groups: Sequence[Group] = (),
        baseline: str | None = None,
        limits: Mapping[str, Limit] | None = None,
        estimators: Sequence[Estimator] = (),
    ) -> None:
        self.evaluator, self.study, self.candidate_count = evaluator, evaluator.study, candidate_count
        self.groups, self.baseline, self.limits = groups, baseline, limits or {}
        self.policies: dict[str, Entry] = {}
        case, found = evaluator.assess_logger(estimators)
        self._references = dict(evaluator.means)
        self._reference_groups = [group_estimate(case, found, group) for group in groups]
        details = {"risk": risk(case, found), "groups": self._group_records(self._reference_groups, None)}
        details["outcomes"] = {name: self._outcome(name, mean) for name, mean in evaluator.means.items()}
        self.logger = Entry(found, details)

    def add(self, case: Case, assessments: Mapping[str, Assessment]) -> None:
        """`assessments` are of each outcome."""
        found = assessments[self.study.source.reward_name]
        by_group = [group_estimate(case, found, group) for group in self.groups]
        is_baseline = case.candidate.name == self.baseline
        if is_baseline:
            self._references = {name: each.comparable for name, each in assessments.items()}
            self._reference_groups = by_group
        comparisons = {name: self._comparison(name, each, is_baseline) for name, each in assessments.items()}
        comparison = comparisons[self.study.source.reward_name]
        odds = overturning_odds(case, found, comparison, self.baseline is not None)
        needed = float(f"{comparison.growth * len(self.study.episodes):.2g}")
        details = differences(case, found)
        details |= {
            "outcomes": {
                name: self._outcome(name, each.comparable)
                | comparisons[name].figures()
                | {"estimator": each.estimator and each.estimator.name}
                for name, each in assessments.items()
            },
            "ineligible_rows": (case.candidate.ineligible_rows[:100] + 1).tolist(),
            "unproven": case.candidate.unproven,
            "cross_fitted": case.candidate.is_cross_fitted,
            "test_episodes": len(case.episodes),
            "groups": self._group_records(by_group, None if is_baseline else self._reference_groups),
            "risk": risk(case, found),
            "sensitivity": None if isinstance(odds, str) else odds,
            "episodes_needed": int(needed) if math.isfinite(needed) else None,
            "to_try": to_try(case, found, details["actions"]),
            "partial_overlap": partial_overlap(case, found, self.logger.found.comparable, self._compared),
        }
        why_null = {
            "sensitivity": odds,
            "episodes_needed": NOT_NOISE,
            "agreement": "It gives only densities of the logged actions, so its own actions are unknown.",
        }
        details["why_null"] = {key: why for key, why in why_null.items() if details[key] is None}
        self.policies[case.candidate.name] = Entry(found, details, comparison)

    def _comparison(self, outcome: str, found: Assessment, is_baseline: bool) -> Comparison:
        if is_baseline:
            return Comparison(Estimate(0, 0, 0), reasons=("It is the baseline.", *found.doubts))
        if self.study.on_policy and not found.doubts:
            return Comparison(reasons=("It is the logging policy itself.",))
        direction = self.study.by_outcome[outcome].direction
        return compare(found.comparable, self._references[outcome], self._compared, direction)

    def _outcome(self, name: str, estimate: Estimate) -> dict[str, Any]:
        if name not in self.limits:
            return estimate.figures()
        status = self.limits[name].status(estimate, max(self.candidate_count, 1) * len(self.limits))
        return estimate.figures() | {"limit": status}

    @property
    def ranking(self) -> list[str]:
        """The candidates that have a value, best first."""
        values = {name: entry.found.headline.value for name, entry in self.policies.items() if entry.found.estimator}
        return sorted(values, key=lambda name: -self.study.direction * values[name])

    def comparisons(self) -> list[dict[str, Any]]:
        pairs, records = list(combinations(dict.fromkeys([*self.ranking, *self.policies]), 2)), []
        for a, b in pairs:
            both = self.policies[a].found.comparable, self.policies[b].found.comparable
            figures = compare(*both, len(pairs), self.study.direction).figures()
            records.append({"a": a, "b": b, **figures.pop("gain"), **figures})
        return records

    @property
    def _compared(self) -> int:
        return max(self.candidate_count - (self.baseline is not None), 1) * len(self.study.by_outcome)

    def _group_records(self, own: list[Estimate], references: list[Estimate] | None) -> dict[str, dict[str, Any]]:
        records: dict[str, dict[str, Any]] = {}
        for index, (group, estimate) in enumerate(zip(self.groups, own, strict=True)):
            found = Comparison(reasons=estimate.objections)
            if references is not None and not self.study.on_policy:
                found = compare(estimate, references[index], self._compared * len(self.groups), self.study.direction)
            record = {"episodes": int(group.members.sum()), **estimate.figures(), **found.figures()}
            records.setdefault(group.column, {})[group.level] = record
        return records
