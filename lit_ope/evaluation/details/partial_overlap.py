"""What can still be said of a candidate that has overlap in only some states, and what would have to be tried."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lit_ope.core.budget import BUDGET, some_rows
from lit_ope.core.checks import objections
from lit_ope.core.estimate import Estimate, finite_or_none
from lit_ope.evaluation.case import Case
from lit_ope.evaluation.comparison import compare
from lit_ope.evaluation.details.differences import action_rows, largest_change, leaves
from lit_ope.evaluation.estimators import BY_NAME
from lit_ope.evaluation.estimators.simulated import ACTION_CHECKS, MODEL
from lit_ope.evaluation.ladder import Assessment, run, trusts_propensities
from lit_ope.evaluation.overfitting import allowing_for_optimism
from lit_ope.evaluation.overlap import OVERLAP_CHECKS, Overlap


def _lacks_overlap(found: Assessment) -> bool:
    return not found.estimator and found.overlap is not None and bool(objections(found.overlap.figures, OVERLAP_CHECKS))


def partial_overlap(case: Case, found: Assessment, mean: Estimate, comparisons: int) -> dict[str, Any] | None:
    """The gain over the logging policy from following the candidate where there is overlap, and the log elsewhere."""
    if not _lacks_overlap(found) or found.overlap is None:
        return None
    overlap, left_out = found.overlap, np.zeros(case.study.episodes.steps, bool)
    for _ in range(3):  # one small tree may not find all of the region
        left_out = left_out | overlap.lacking
        case = replace(case, left_out=left_out)
        overlap = Overlap.of(case)
        if not objections(overlap.figures, OVERLAP_CHECKS):
            break
    else:
        return None
    log = case.study.episodes
    steps = (log.discounts(case.study.gamma) * log.step_weights)[case.rows]
    share = float(np.average(left_out[case.rows], weights=steps))
    for name in ("wdr", "local", "pdwis", "mis"):
        estimator = BY_NAME[name]
        unconfounded = trusts_propensities(estimator, case.study) or not case.nuisances.confounding
        if name not in found.estimates or not unconfounded or share > 0.9:
            continue
        if (estimate := allowing_for_optimism(run(estimator, case), found.optimism, mean)).supported:
            comparison = compare(estimate, mean, comparisons, case.study.direction)
            left_out_steps = share * steps.sum() / len(case.episodes)
            to_overturn = finite_or_none(-comparison.gain.value / left_out_steps)
            return {**comparison.figures(), "estimator": name, "share_left_out": share, "to_overturn": to_overturn}
    return None


def to_try(case: Case, found: Assessment, actions: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Where a value is withheld for actions that the log lacks: which action needs trying, and in which states."""
    simulated = found.estimates.get(MODEL.name, Estimate(0)).diagnostics
    strays = not found.estimator and "unlogged_share" in simulated and objections(simulated, ACTION_CHECKS)
    if not actions or not (strays or _lacks_overlap(found)):
        return []
    if _lacks_overlap(found) and case.study.episodes.observation_dim:
        from sklearn.tree import DecisionTreeRegressor

        log = case.study.episodes
        rows = some_rows(log.steps, BUDGET.learned)
        tried = case.ratios[rows] > 0
        tree = DecisionTreeRegressor(max_depth=3, min_samples_leaf=10, random_state=0).fit(log.features[rows], tried)
        gaps = [(own, where) for own, where in leaves(tree, log, rows) if np.mean(case.ratios[own] > 0) < 0.002]
        if gaps:
            own, where = max(gaps, key=lambda gap: len(gap[0]))
            action = largest_change(action_rows(log, own, case.candidate.actions), log)
            return [{"where": where, "share": len(own) / len(rows), **action}]
    change = max(actions, key=lambda row: abs(row["proposed"] - row["logged"]) / (abs(row["logged"]) + 1e-3))
    return [{"where": None, "share": 1.0, **change}]
