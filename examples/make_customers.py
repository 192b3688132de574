"""Writes customers.csv, a made-up log of offers with their revenue and cost, and tomorrow.csv, who is next."""

import numpy as np
import pandas as pd

OFFERS = np.array(["none", "discount", "voucher"])


def customers(count: int, rng: np.random.Generator) -> pd.DataFrame:
    age = rng.integers(16, 76, count)
    facts = {"age": age, "months": rng.integers(0, 48, count), "days_away": rng.integers(1, 120, count)}
    allowed = np.where(age < 18, "none|discount", "none|discount|voucher")
    return pd.DataFrame({"customer": rng.permutation(10 * count)[:count], **facts, "allowed": allowed})


def expected(rows: pd.DataFrame, offer: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Revenue and cost. A discount works on new customers, and a voucher on those who have stayed away."""
    discount, voucher = offer == "discount", offer == "voucher"
    lift = discount * np.where(rows.months < 12, 16, 3) + voucher * np.where(rows.days_away > 90, 40, 8)
    return 40 + 0.2 * rows.months.to_numpy() + lift, 6.0 * discount + 12.0 * voucher


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    log = customers(20_000, rng)
    open_offers = np.where(log.age < 18, 2, 3)
    offer = OFFERS[rng.integers(open_offers)]
    revenue, cost = expected(log, offer)
    revenue = rng.gamma(4, revenue / 4).round(2)
    log.assign(offer=offer, propensity=1 / open_offers, revenue=revenue, cost=cost).to_csv("customers.csv", index=False)
    customers(1000, rng).to_csv("tomorrow.csv", index=False)
