"""Gain against spending, on episodes that the policies did not train on. With one binary choice, a Qini curve."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lit_ope.evaluation.candidate import Candidate
from lit_ope.evaluation.evaluator import Evaluator
from lit_ope.evaluation.ladder import usual_estimators
from lit_ope.evaluation.limits import Limit
from lit_ope.improvement.advantages import AdvantageTeacher, Solution
from lit_ope.policies.column import RowActions

SHARES = np.linspace(0, 1, 9)  # of the way from the least total that any policy has to the greatest


def frontier(
    gate: Evaluator, teachers: Sequence[AdvantageTeacher], folds: np.ndarray, outcome: str, instability: float
) -> dict[str, Any]:
    """Teacher k never saw those of the gate's episodes whose `folds` [E] are k."""
    study, log = gate.study, gate.study.episodes
    rows = np.asarray(log.file_rows)
    actions = np.zeros((len(SHARES), rows.max() + 1, *log.action_rows.shape[1:]), log.action_rows.dtype)
    for fold, teacher in enumerate(teachers):
        own = log.select(np.flatnonzero(folds == fold))
        targets = teacher.targets(teacher.linear.memory.of_log(own).features, _solutions(teacher, outcome))
        actions[:, own.file_rows] = np.argmax(targets, axis=2) if study.spaces.discrete else targets
    points = []
    for each in actions:
        candidate = Candidate("point", RowActions(each, markov=True), study, "indices")
        candidate.optimised, candidate.instability = True, instability
        ladder = [estimator for estimator in usual_estimators(study, candidate.traits) if estimator.rung < 5]
        value = gate.assess(candidate, ladder)[1]
        total = gate.assess(candidate, ladder, outcome=outcome, overlap=value.overlap)[1]
        if value.comparable.supported and total.comparable.supported:
            points.append({"total": total.headline.figures(), "gain": (value.headline - gate.mean).figures()})
    return {"outcome": outcome, "points": sorted(points, key=lambda point: point["total"]["value"])}


def _solutions(teacher: AdvantageTeacher, outcome: str) -> list[Solution]:
    least, most = (teacher.solve({outcome: price}) for price in (-1.0, 1.0))
    free = teacher.within([]).totals[outcome]
    levels = least.totals[outcome] + SHARES[1:-1] * (most.totals[outcome] - least.totals[outcome])
    # Past the best policy's own total, a policy has to be made to spend.
    return [least, *(teacher.within([Limit(outcome, level, 1 if level > free else -1)]) for level in levels), most]
