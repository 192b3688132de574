"""A condition that an estimate must meet to be believed."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from lit_ope.core.estimate import Estimate

Figures = Mapping[str, float]


@dataclass(frozen=True)
class Check:
    """Fails where `statistic` is above `limit`, and also where it is missing or NaN.

    Attributes:
        statistic: the name of one of an estimate's diagnostics, or a function of them all.
        limit: the most that passes.
        wording: the objection. It may name diagnostics, as in "{far_share:.0%} of its steps are far from the log."
    """

    statistic: str | Callable[[Figures], float]
    limit: float
    wording: str

    def objection(self, figures: Figures) -> str | None:
        try:
            figure = figures[self.statistic] if isinstance(self.statistic, str) else self.statistic(figures)
            if math.isnan(figure):
                return "One of its checks could not be made, because a figure is not a number."
            return self.wording.format_map(figures) if figure > self.limit else None
        except KeyError as missing:
            return f"One of its checks could not be made, because the figure {missing} is missing."


def objections(figures: Figures, checks: Iterable[Check]) -> tuple[str, ...]:
    return tuple(found for check in checks if (found := check.objection(figures)))


def checked(estimate: Estimate, checks: Iterable[Check]) -> Estimate:
    """The estimate, with an objection for each check that it fails. One without a value has its reason already."""
    if estimate.objections and math.isnan(estimate.value):
        return estimate
    return estimate.objecting(*objections(estimate.diagnostics, checks))
