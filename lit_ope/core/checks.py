"""A condition that an estimate must meet to be believed."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from lit_ope.core.estimate import Estimate

Figures = Mapping[str, float]


@dataclass(frozen=True)
class Check:
    """Fails where `statistic` is above `limit`.

    Attributes:
        statistic: the name of one of an estimate's diagnostics, or a function of them all. An estimate without that
            name passes.
        limit: the most that passes.
        wording: the objection. It may name diagnostics, as in "{far_share:.0%} of its steps are far from the log."
    """

    statistic: str | Callable[[Figures], float]
    limit: float
    wording: str

    def fails(self, figures: Figures) -> bool:
        if isinstance(self.statistic, str):
            return figures.get(self.statistic, self.limit) > self.limit
        return self.statistic(figures) > self.limit


def checked(estimate: Estimate, checks: Iterable[Check]) -> Estimate:
    """The estimate, with an objection for each check that it fails."""
    figures = estimate.diagnostics
    return estimate.objecting(*(check.wording.format_map(figures) for check in checks if check.fails(figures)))
