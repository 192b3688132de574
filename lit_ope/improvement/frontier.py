"""Gain against spending, on episodes that the policies did not train on. With one binary choice, a Qini curve."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lit_ope.evaluation.candidate import Candidate
from lit_ope.evaluation.evaluator import Evaluator
from lit_ope.evaluation.ladder import closed_form
from lit_ope.improvement.advantages import AdvantageTeacher
from lit_ope.improvement.multipliers import Prices
from lit_ope.policies.column import RowActions

POINTS, PRICES = 8, 20


def frontier(
    gate: Evaluator, teachers: Sequence[AdvantageTeacher], folds: np.ndarray, aimed: Prices, instability: float
) -> dict[str, Any]:
    """Teacher k never saw those of the gate's episodes whose `folds` [E] are k. Only the first limit's price moves."""
    study, log, outcome = gate.study, gate.study.episodes, teachers[0].names[1]
    levels = _spread_prices(teachers[0], aimed, outcome)
    shape = (len(levels), np.asarray(log.file_rows).max() + 1, *log.action_rows.shape[1:])
    actions = np.zeros(shape, log.action_rows.dtype)
    for fold, teacher in enumerate(teachers):
        own = log.select(np.flatnonzero(folds == fold))
        targets = teacher.targets(teacher.linear.memory.of_log(own).features, list(map(teacher.solve, levels)))
        actions[:, own.file_rows] = np.argmax(targets, axis=2) if study.spaces.discrete else targets
    points = []
    for each in actions:
        candidate = Candidate("point", RowActions(each, markov=True), study, "indices")
        candidate.optimised, candidate.instability = True, instability
        ladder = closed_form(study, candidate.traits)
        value = gate.assess(candidate, ladder)[1]
        total = gate.assess(candidate, ladder, outcome=outcome, overlap=value.overlap)[1]
        if value.comparable.supported and total.comparable.supported:
            points.append({"total": total.headline.figures(), "gain": (value.headline - gate.mean).figures()})
    return {"outcome": outcome, "points": sorted(points, key=lambda point: point["total"]["value"])}


def _spread_prices(teacher: AdvantageTeacher, aimed: Prices, outcome: str) -> list[Prices]:
    """From the least total that any policy has to the greatest, in about even steps."""

    def prices(place: float) -> Prices:
        """Past the best policy's own total, at place 0, a policy has to be paid to spend."""
        return aimed | {outcome: teacher.scale(outcome) * np.sinh(place) / 100}

    totals = {place: teacher.solve(prices(place)).totals[outcome] for place in (-12.0, 0.0, 12.0)}
    while len(totals) < PRICES:
        places = np.sort(list(totals))
        widest = np.argmax(np.abs(np.diff([totals[place] for place in places])) * np.diff(places) ** 0.25)
        middle = float(places[widest : widest + 2].mean())
        totals[middle] = teacher.solve(prices(middle)).totals[outcome]
    levels = np.linspace(min(totals.values()), max(totals.values()), POINTS)
    nearest = np.abs(np.array(list(totals.values())) - levels[:, None]).argmin(axis=1)
    return [prices(list(totals)[index]) for index in np.unique(nearest)]
