"""Copying a teacher so that the copy keeps a little inside its limits: far enough for the gate to show that."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from torch import nn

from lit_ope.core.errors import InputError
from lit_ope.core.estimate import Estimate
from lit_ope.evaluation.candidate import Candidate
from lit_ope.evaluation.ladder import usual_estimators
from lit_ope.evaluation.limits import Limit
from lit_ope.improvement.advantages import AdvantageTeacher
from lit_ope.improvement.improver import Lesson, Task, Teacher
from lit_ope.models.small_policy import SmallPolicy

ROUNDS = 6


def margin(limit: Limit, estimate: Estimate, task: Task) -> float:
    """From an `estimate` on the training episodes: the reach of the gate's interval, and a share more for its error.

    Where every episode both trains and tests, the two estimates err alike, so little more is needed.
    """
    lower, upper = estimate.interval(0.05 / len(task.limits))
    reach = (estimate.value - lower if limit.direction > 0 else upper - estimate.value) / math.sqrt(task.test_size)
    return reach * (1.4 if task.test_size >= 1 else 1.8) if math.isfinite(reach) else 0.0


def first_aims(task: Task) -> list[Limit]:
    """With the margins of the logger's own totals."""
    margins = (margin(limit, task.evaluator.means[limit.outcome], task) for limit in task.limits)
    return [
        replace(each, bound=each.bound + each.direction * more) for each, more in zip(task.limits, margins, strict=True)
    ]


def require_reachable(teacher: AdvantageTeacher, task: Task) -> None:
    """Refuse a limit that the policy with the best total of its outcome is shown to break."""
    for limit in task.limits:
        if limit.outcome == teacher.names[0]:
            continue
        solution = teacher.solve({limit.outcome: float(limit.direction)})
        best = solution.totals[limit.outcome]
        if limit.slack(best) < -task.evaluator.means[limit.outcome].width:
            raise InputError(
                f"no policy that the log has evidence for can meet the limit {limit}: the best has about {best:.4g}. "
                "Loosen the limit."
            )


def copy_within_limits(teacher: Teacher, fit: Callable[[Lesson], nn.Module], task: Task, repeat: bool) -> nn.Module:
    """With `repeat`, each copy is valued on the training episodes, and the teacher's aims move by what it missed."""
    aims = first_aims(task)
    if not (repeat and task.limits):
        return fit(teacher(aims))
    tried: list[tuple[float, nn.Module]] = []
    brackets = [
        [-math.inf, math.inf] for _ in aims
    ]  # aims, in each limit's direction, that were too loose and too tight
    for _ in range(ROUNDS):
        net = fit(teacher(aims))
        spare, margins = _spare(net, task)
        worst = min(left / size for left, size in zip(spare, margins, strict=True))
        tried.append((worst, net))
        if 0 <= worst < 0.2 or math.isnan(worst) or (worst > 0 and _is_free(teacher, aims)):
            break
        aims = [_moved(*each) for each in zip(aims, spare, margins, brackets, strict=True)]
    # The tightest fit among those that keep their margins, or else the nearest miss.
    return min(tried, key=lambda each: (each[0] < 0, abs(each[0])))[1]


def _spare(net: nn.Module, task: Task) -> tuple[list[float], list[float]]:
    """For each limit, the slack that the policy has beyond its margin, and a unit in which to judge that."""
    evaluator, study = task.evaluator, task.evaluator.study
    candidate = Candidate("policy", SmallPolicy.of([net], study.spaces, study.gamma).policy(), study)
    candidate.optimised = True
    ladder = [each for each in usual_estimators(study, candidate.traits) if each.rung < 5]  # those without networks
    spare, units = [], []
    for limit in task.limits:
        found = evaluator.assess(candidate, ladder, outcome=study.by_outcome[limit.outcome].outcome)[1].headline
        needed = margin(limit, found, task)
        spare.append(limit.slack(found.value) - needed)
        units.append(needed + 0.02 * abs(limit.bound) + 1e-300)
    return spare, units


def _is_free(teacher: Teacher, aims: Sequence[Limit]) -> bool:
    """Whether the teacher would do the same without its aims."""
    if not isinstance(teacher, AdvantageTeacher):
        return True
    totals = teacher.within([]).totals
    return all(aim.slack(totals[aim.outcome]) >= 0 for aim in aims)


def _moved(aim: Limit, spare: float, unit: float, bracket: list[float]) -> Limit:
    """By what was missed, or to the middle of the `bracket` where a tree's totals jump past that."""
    level = aim.direction * aim.bound
    bracket[int(spare >= 0)] = level
    level += 0.1 * unit - spare
    return replace(aim, bound=aim.direction * (level if bracket[0] < level < bracket[1] else sum(bracket) / 2))
