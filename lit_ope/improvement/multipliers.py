"""Lagrange multipliers: the prices at which the best policy just keeps within its limits."""

from collections.abc import Callable, Sequence

from lit_ope.evaluation.limits import Limit

Prices = dict[str, float]
REACH, HALVINGS = 12.0, 11  # a price is sought within 2**REACH times its outcome's scale, either way


def multipliers_for(
    limits: Sequence[Limit],
    fixed: Prices,
    totals_at: Callable[[Prices], dict[str, float]],
    scale: Callable[[str], float],
) -> Prices:
    """The least prices that meet the limits, by bisection on each in turn. One that cannot be met gets the highest."""
    prices = dict(fixed)
    for limit in list(limits) * (1 if len(limits) == 1 else 3):
        prices[limit.outcome] = 0.0
        if limit.slack(totals_at(prices)[limit.outcome]) >= 0:
            continue
        unit, low, high = limit.direction * scale(limit.outcome), -REACH, REACH
        for _ in range(HALVINGS):
            middle = (low + high) / 2
            is_met = limit.slack(totals_at(prices | {limit.outcome: unit * 2**middle})[limit.outcome]) >= 0
            low, high = (low, middle) if is_met else (middle, high)
        prices[limit.outcome] = unit * 2**high
    return prices
