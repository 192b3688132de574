"""Writes trial.csv: a made-up log of weekly offers to 4,000 customers on a six-week trial."""

from collections.abc import Callable

import numpy as np
import pandas as pd

OFFERS, WEEKS = np.array(["discount", "none"]), 6


def simulate(discount_chance: Callable[[np.ndarray], np.ndarray], customers: int, seed: int = 0) -> pd.DataFrame:
    """A discount costs revenue now and lifts engagement, which keeps customers from leaving."""
    rng, weeks = np.random.default_rng(seed), []
    customer, engagement = np.arange(customers), rng.uniform(0, 1, customers)
    for week in range(WEEKS):
        chance = discount_chance(engagement)
        discount = rng.random(len(customer)) < chance
        following = np.clip(engagement + np.where(discount, 0.25, -0.1) + rng.normal(0, 0.05, len(customer)), 0, 1)
        churned = rng.random(len(customer)) < 0.8 * (1 - following) ** 3
        columns = {
            "customer": customer,
            "week": week,
            "engagement": engagement.round(3),
            "offer": OFFERS[np.where(discount, 0, 1)],
            "propensity": np.where(discount, chance, 1 - chance),
            "revenue": np.where(discount, 6, 10),
            "churned": churned,
            "trial_over": week == WEEKS - 1,
        }
        weeks.append(pd.DataFrame(columns))
        customer, engagement = customer[~churned], following[~churned]
    return pd.concat(weeks)


if __name__ == "__main__":
    simulate(lambda engagement: np.full(len(engagement), 0.5), 4000).to_csv("trial.csv", index=False)
