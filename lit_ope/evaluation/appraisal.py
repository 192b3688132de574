"""Everything that a report says of each policy, against one baseline."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

from lit_ope.core.estimate import Estimate
from lit_ope.evaluation.candidate import Candidate
from lit_ope.evaluation.comparison import Comparison, compare
from lit_ope.evaluation.decision import Assessment, against, assess
from lit_ope.evaluation.details.differences import differences
from lit_ope.evaluation.details.groups import Group, group_estimate
from lit_ope.evaluation.details.risk import risk
from lit_ope.evaluation.details.sensitivity import overturning_odds
from lit_ope.evaluation.estimators.means import MEAN
from lit_ope.evaluation.estimators.off_policy import SUPPORT_CHECKS
from lit_ope.evaluation.estimators.simulated import COVERAGE_CHECKS
from lit_ope.evaluation.study import Study

NOT_NOISE = "There is already a verdict, or a larger log of the same kind would not give one."


@dataclass
class Appraisal:
    """Add the logging policy first, then the `baseline` if that is a candidate, and then the other candidates."""

    study: Study
    candidate_count: int
    groups: Sequence[Group] = ()
    baseline: str | None = None
    policies: dict[str, Assessment] = field(default_factory=dict)

    def add_logger(self, logger: Candidate, estimates: Mapping[str, Estimate]) -> None:
        found = replace(assess(self.study, {MEAN.name: estimates[MEAN.name]}), estimates=estimates)
        self._reference, self._reference_groups = found.comparable, self._by_group(logger, found)
        groups = self._group_records(self._reference_groups, None)
        self.logger = replace(found, details={"risk": risk(logger, found), "groups": groups})

    def add(self, candidate: Candidate, estimates: Mapping[str, Estimate]) -> None:
        found = assess(self.study, estimates)
        by_group, is_baseline = self._by_group(candidate, found), candidate.name == self.baseline
        if is_baseline:
            self._reference, self._reference_groups = found.comparable, by_group
            found = replace(
                found, comparison=Comparison(Estimate(0, 0, 0), reasons=("It is the baseline.", *found.doubts))
            )
        else:
            found = against(self.study, found, self._reference, self._compared)
        details = differences(candidate)
        odds, growth = overturning_odds(candidate, found.comparison, self.baseline is not None), found.comparison.growth
        needed = float(f"{growth * len(self.study.episodes):.2g}")
        details |= {
            "groups": self._group_records(by_group, None if is_baseline else self._reference_groups),
            "risk": risk(candidate, found),
            "sensitivity": None if isinstance(odds, str) else odds,
            "episodes_needed": int(needed) if math.isfinite(needed) else None,
            "to_try": _to_try(found, details),
        }
        why_null = {
            "sensitivity": odds,
            "episodes_needed": NOT_NOISE,
            "agreement": "It gives only densities of the logged actions, so its own actions are unknown.",
        }
        details["why_null"] = {key: why for key, why in why_null.items() if details[key] is None}
        self.policies[candidate.name] = replace(found, details=details)

    @property
    def ranking(self) -> list[str]:
        return sorted(self.policies, key=lambda name: self.policies[name].rank_key)

    def comparisons(self) -> list[dict[str, Any]]:
        pairs, study = list(combinations(self.ranking, 2)), self.study
        return [
            {
                "a": a,
                "b": b,
                **_record(
                    compare(
                        self.policies[a].comparable,
                        self.policies[b].comparable,
                        study.episodes.units,
                        study.seed,
                        len(pairs),
                    )
                ),
            }
            for a, b in pairs
        ]

    @property
    def _compared(self) -> int:
        return max(self.candidate_count - (self.baseline is not None), 1)

    def _by_group(self, candidate: Candidate, found: Assessment) -> list[Estimate]:
        return [group_estimate(candidate, found, group) for group in self.groups]

    def _group_records(self, own: list[Estimate], references: list[Estimate] | None) -> dict[str, dict[str, Any]]:
        records: dict[str, dict[str, Any]] = {}
        for index, (group, estimate) in enumerate(zip(self.groups, own, strict=True)):
            units, tests = self.study.episodes.units[group.members], self._compared * len(self.groups)
            found = Comparison(reasons=estimate.objections)
            if references is not None and not self.study.on_policy:
                found = compare(estimate, references[index], units, self.study.seed, tests)
            verdict = {"gain": found.gain.figures(), "verdict": found.verdict, "reasons": list(found.reasons)}
            records.setdefault(group.column, {})[group.level] = {
                "episodes": len(units),
                **estimate.figures(),
                **verdict,
            }
        return records


def _record(found: Comparison) -> dict[str, Any]:
    return {**found.gain.figures(), "verdict": found.verdict, "reasons": list(found.reasons)}


def _to_try(found: Assessment, details: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Where a value is withheld for actions that the log lacks: which actions need trying, and where."""
    lacking = (*SUPPORT_CHECKS[:2], *COVERAGE_CHECKS[:2])
    if found.estimator or not any(
        check.fails(each.diagnostics) for each in found.estimates.values() for check in lacking
    ):
        return []
    changes = sorted(
        details["actions"], key=lambda row: -abs(row["proposed"] - row["logged"]) / (abs(row["logged"]) + 1e-3)
    )
    rules = [rule for rule in details["rules"] if not 0.5 < rule["logged"] / (rule["proposed"] or 1e-9) < 2]
    return rules[:1] or [{"where": None, "share": 1.0, **row} for row in changes[:1]]
