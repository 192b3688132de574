"""Prices at which a policy keeps a little inside its limits, and to states where the log can test it."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lit_ope.core.errors import InputError
from lit_ope.core.estimate import RISK, Estimate
from lit_ope.evaluation.candidate import Candidate
from lit_ope.evaluation.estimators.marginal import FQE
from lit_ope.evaluation.ladder import closed_form, usual_estimators
from lit_ope.evaluation.limits import Limit
from lit_ope.improvement.advantages import AdvantageTeacher
from lit_ope.improvement.improver import Task
from lit_ope.improvement.multipliers import Prices
from lit_ope.models.small_policy import SmallPolicy

ROUNDS = 5
CAUTIONS = (0.0, 0.03, 0.1, 0.5)  # prices of a rare state, in standard deviations of the reward

Student = Callable[[Prices], SmallPolicy]


class Attempt(NamedTuple):
    """`spare` is the least slack that a limit has beyond its margin, in units of that. NaN: it cannot be valued."""

    spare: float
    prices: Prices
    model: SmallPolicy


def margin(limit: Limit, estimate: Estimate, task: Task) -> float:
    """From an `estimate` on the training episodes: the reach of the gate's interval, and a share more for its error.

    A cross-fitted estimate is the gate's own. Tightening a price until an interval is within the limit keeps that
    interval's risk, as long as the total falls with the price (Bates et al. 2021), so little more is needed.
    """
    lower, upper = estimate.interval(RISK / len(task.limits))
    reach = (estimate.value - lower if limit.direction > 0 else upper - estimate.value) / math.sqrt(task.test_size)
    return reach * (1.1 if task.test_size >= 1 else 1.8) if math.isfinite(reach) else 0.0


def first_aims(task: Task) -> list[Limit]:
    """With the margins of the logger's own totals."""
    margins = (margin(limit, task.evaluator.means[limit.outcome], task) for limit in task.limits)
    return [
        replace(each, bound=each.bound + each.direction * more) for each, more in zip(task.limits, margins, strict=True)
    ]


def _best(teacher: AdvantageTeacher, limit: Limit) -> float:
    total = teacher.solve({limit.outcome: float(limit.direction)}).totals[limit.outcome]
    return float(np.clip(total, *teacher.study.by_outcome[limit.outcome].return_range))


def require_reachable(teacher: AdvantageTeacher, task: Task) -> None:
    """Refuse a limit that the policy with the best total of its outcome is shown to break."""
    for limit in task.limits:
        if limit.slack(best := _best(teacher, limit)) < -task.evaluator.means[limit.outcome].width:
            raise InputError(
                f"no policy that the log has evidence for can meet the limit {limit}: the best has about {best:.4g}. "
                "Loosen the limit."
            )


def aim(teacher: AdvantageTeacher, fit: Student, task: Task) -> Attempt:
    """The boldest copy of the teacher that can be valued and keeps its margins, or else the nearest miss."""
    attempts: list[Attempt] = []
    for caution in CAUTIONS[: 1 if task.evaluator.study.one_step else None]:
        attempts += _attempts(teacher, fit, task, caution)
        if any(each.spare >= 0 for each in attempts):
            break
    return min(attempts, key=lambda each: (math.isnan(each.spare), each.spare < 0, abs(each.spare)))


def _attempts(teacher: AdvantageTeacher, fit: Student, task: Task, caution: float) -> list[Attempt]:
    """Each copy is valued on the training episodes, and the teacher's aims move by what it missed."""
    aims = first_aims(task)
    attempts: list[Attempt] = []
    brackets: list[dict[bool, tuple[float, float]]] = [{} for _ in aims]
    for _ in range(ROUNDS):
        prices = teacher.prices(aims, caution)
        if attempts and prices == attempts[-1].prices:
            break
        model = fit(prices)
        found = _estimates(model, task)
        if not all(each.supported for each in found.values()):
            return [*attempts, Attempt(math.nan, prices, model)]
        margins = [margin(limit, found[limit.outcome], task) for limit in task.limits]
        spares = [each.slack(found[each.outcome].value) - own for each, own in zip(task.limits, margins, strict=True)]
        units = [own + 0.02 * abs(each.bound) + 1e-300 for each, own in zip(task.limits, margins, strict=True)]
        least = min((spare / unit for spare, unit in zip(spares, units, strict=True)), default=0.0)
        attempts.append(Attempt(least, prices, model))
        # No total is much better than the best that the teacher finds, so this wide an interval cannot fit.
        is_hopeless = any(
            each.slack(_best(teacher, each)) < own for each, own in zip(task.limits, margins, strict=True)
        )
        if 0 <= least < 0.4 or is_hopeless:
            break
        aims = [_moved(*each) for each in zip(aims, spares, units, brackets, strict=True)]
    return attempts


def _estimates(model: SmallPolicy, task: Task) -> dict[str, Estimate]:
    """Of the limited outcomes. Over many steps also of the reward, since the policy may leave the logged states."""
    evaluator, study = task.evaluator, task.evaluator.study
    names = [limit.outcome for limit in task.limits] or [study.source.reward_name] * (not study.one_step)
    candidate = Candidate("policy", model.policy(), study)
    candidate.optimised, candidate.test_episodes = True, np.ones_like(candidate.test_episodes)
    ladder = closed_form(study, candidate.traits)
    if task.limits or study.source.exogenous:  # the gate may well ask the simulators
        ladder = [each for each in usual_estimators(study, candidate.traits) if each is not FQE]
    return {
        name: evaluator.assess(candidate, ladder, outcome=study.by_outcome[name].outcome)[1].comparable
        for name in names
    }


def _moved(aim: Limit, spare: float, unit: float, bracket: dict[bool, tuple[float, float]]) -> Limit:
    """By false position. The `bracket` holds the last aims that were too tight and too loose, and their misses."""
    miss = spare - 0.2 * unit
    bracket[miss >= 0] = aim.bound, miss
    if len(bracket) < 2:  # a tighter policy also has a narrower interval, so less than the miss is enough
        return replace(aim, bound=aim.bound - 0.7 * aim.direction * miss)
    (tight, over), (loose, under) = bracket[True], bracket[False]
    return replace(aim, bound=loose + (tight - loose) * float(np.clip(under / (under - over), 0.2, 0.8)))
