"""Decisions with a cost and a limit. Each problem has finitely many states, so every value is exact."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, softmax
from scipy.stats import norm


@dataclass(frozen=True, eq=False)
class CostProblem:
    """S states and A actions. A policy is its probabilities, [S, A] or [horizon, S, A].

    Attributes:
        states: the columns that a log shows of each.
        means: [2, S, A], of the two `outcomes`: the reward, and what is limited to at most `limit`.
        noises: their standard deviations. None makes an outcome 0 or 1.
        successors, chances: [S, A, K], the next states and their probabilities.
        direction: -1 if the reward is to be low.
    """

    states: pd.DataFrame
    actions: tuple[str, ...]
    outcomes: tuple[str, str]
    means: np.ndarray
    noises: tuple[float | None, float | None]
    logger: np.ndarray
    start: np.ndarray
    limit: float
    episodes: int
    horizon: int = 1
    successors: Any = None
    chances: Any = None
    direction: int = 1
    roles: str = ""

    @property
    def columns(self) -> str:
        minimized = "+".join(self.outcomes[self.direction > 0 :])
        observed = "+".join(name for name in self.states if f"eligible={name}" not in self.roles)
        return f"obs={observed},reward={self.outcomes[0]},minimize={minimized}{self.roles}"

    def log(self, seed: int) -> pd.DataFrame:
        rng, steps = np.random.default_rng(seed), []

        def draw(probabilities: np.ndarray) -> np.ndarray:
            return (probabilities.cumsum(axis=1) > rng.random((self.episodes, 1)) * (1 - 1e-9)).argmax(axis=1)

        state = rng.choice(len(self.start), self.episodes, p=self.start)
        for step in range(self.horizon):
            action = draw(self.logger[state])
            rows = self.states.iloc[state].assign(action=np.array(self.actions)[action])
            rows["propensity"] = self.logger[state, action]
            for name, mean, noise in zip(self.outcomes, self.means[:, state, action], self.noises, strict=True):
                rows[name] = rng.binomial(1, mean) if noise is None else rng.normal(mean, noise * (mean != 0))
            if self.horizon == 1:
                return rows.reset_index(drop=True)
            steps.append(rows.assign(episode=range(self.episodes), step=step))
            state = self.successors[state, action, draw(self.chances[state, action])]
        return pd.concat(steps).sort_values(["episode", "step"], ignore_index=True)

    def _backup(self, values: np.ndarray) -> np.ndarray:
        return self.means + (0 if self.horizon == 1 else (values[:, self.successors] * self.chances).sum(axis=-1))

    def totals(self, policy: np.ndarray) -> np.ndarray:
        values = np.zeros(self.means.shape[:2])
        for probabilities in np.broadcast_to(policy, (self.horizon, *self.logger.shape))[::-1]:
            values = (self._backup(values) * probabilities).sum(axis=-1)
        return values @ self.start

    def best_at(self, price: float) -> np.ndarray:
        """The best policy when each unit of the limited outcome costs `price`. It may know the step."""
        values, policy = np.zeros(self.means.shape[:2]), []
        for _ in range(self.horizon):
            both = self._backup(values)
            scores = np.where(self.logger > 0, self.direction * both[0] - price * both[1], -np.inf)
            policy.append(np.eye(len(self.actions))[scores.argmax(axis=1)])
            values = (both * policy[-1]).sum(axis=-1)
        return np.array(policy[::-1])

    def best_value(self) -> float:
        """Within the limit. It is the least of the Lagrangian bounds, which a mixture of two policies attains."""
        low, high = 0.0, 1e3
        for _ in range(40):
            price = (low + high) / 2
            reward, spent = self.totals(self.best_at(price))
            low, high = (price, high) if spent > self.limit else (low, price)
        return float(reward + self.direction * price * (self.limit - spent))

    def without_gain(self) -> "CostProblem":
        """No action changes anything."""
        same = {"means": self.means[..., :1].repeat(len(self.actions), axis=2)}
        if self.horizon > 1:
            same |= {
                name: getattr(self, name)[:, :1].repeat(len(self.actions), 1) for name in ("successors", "chances")
            }
        return replace(self, **same)


def offers(customers: int = 200_000) -> CostProblem:
    """A discount works on new customers, and a voucher on those who have stayed away. Minors may not have one."""
    rng = np.random.default_rng(0)
    age, months, away = rng.integers(16, 76, customers), rng.integers(0, 60, customers), rng.integers(1, 120, customers)
    basket, channel = rng.lognormal(3.6, 0.4, customers).round(), rng.choice(["app", "shop", "web"], customers)
    eligible = np.where(age < 21, "none|discount", "none|discount|voucher")
    states = pd.DataFrame({"age": age, "months": months, "days_away": away, "basket": basket, "channel": channel})
    usual, zero = 20 + 0.5 * basket + 0.2 * months, np.zeros(customers)
    lifts = [zero, 2 + 18 * expit((18 - months) / 4) + 3 * (channel == "app"), 4 + 36 * expit((away - 80) / 8)]
    means = np.array([usual[:, None] + np.column_stack(lifts), np.column_stack([zero, 4 + 0.05 * basket, zero + 14])])
    logger = np.column_stack([zero + 0.5, 0.2 + basket / 400, 0.2 * (age >= 21)])
    return CostProblem(
        states.assign(offers=eligible),
        ("none", "discount", "voucher"),
        ("revenue", "cost"),
        means,
        (20.0, 1.0),
        logger / logger.sum(axis=1, keepdims=True),
        np.full(customers, 1 / customers),
        limit=5.0,
        episodes=30_000,
        roles=",eligible=offers",
    )


def dosing() -> CostProblem:
    """A higher dose eases the illness, and builds up. Frail patients then get side effects."""
    grid = np.array(list(product(range(8), range(7), range(4), range(2))))
    visit, severity, buildup, frail = (column[:, None] for column in grid.T)
    dose = np.arange(3)[None]
    eases = (0.1 + 0.3 * dose) * np.ones_like(severity)
    worsens = 0.55 * (1 - eases)
    shape, later = (8, 7, 4, 2), (buildup + dose - 1, frail)
    following = [np.ravel_multi_index((visit + 1, severity + move, *later), shape, "clip") for move in (-1, 0, 1)]
    wellbeing = (10 - 0.25 * severity**2) * np.ones_like(dose)
    side_effect = expit(-4.5 + 1.0 * dose + 0.5 * buildup + 1.5 * frail) * (dose > 0)
    start = (visit + buildup == 0)[:, 0] * np.array([0, 1, 2, 3, 3, 2, 0])[severity[:, 0]]
    return CostProblem(
        pd.DataFrame(grid, columns=["visit", "severity", "buildup", "frail"]),
        ("none", "low", "high"),
        ("wellbeing", "side_effect"),
        np.array([wellbeing, side_effect]),
        (1.0, None),
        softmax(0.1 * (severity - 3) * dose, axis=1),
        start / start.sum(),
        limit=1.0,
        episodes=3000,
        horizon=8,
        successors=np.stack(following, axis=-1),
        chances=np.stack([eases, 1 - eases - worsens, worsens], axis=-1),
    )


def building() -> CostProblem:
    """A day's heating. Power is dear by day, when people are in and feel every degree below 20."""
    indoors, outdoors = np.arange(12, 26.5, 0.5), np.arange(-4, 12, 2)
    grid = np.array(list(product(range(24), range(len(outdoors)), range(len(indoors)))))
    hour, weather, level = (column[:, None] for column in grid.T)
    inside, outside, power = indoors[level], outdoors[weather], np.arange(3)[None]
    expected = (inside + 0.06 * (outside - inside) + power - indoors[0]) / 0.5
    successors, chances = [], []
    for (change, chance), jump in product([(-1, 0.15), (0, 0.7), (1, 0.15)], range(-2, 3)):
        reached = expected.round().astype(int) + jump
        later = ((hour + 1) % 24 * len(outdoors) + (weather + change).clip(0, len(outdoors) - 1)) * len(indoors)
        successors.append(later + reached.clip(0, len(indoors) - 1))
        chances.append(chance * norm.pdf(reached, expected, 0.7))
    is_day = (hour >= 8) & (hour < 18)
    start = (hour[:, 0] == 0) * (np.abs(inside[:, 0] - 19) <= 2)
    return CostProblem(
        pd.DataFrame({"hour": hour[:, 0], "outside": outside[:, 0], "inside": inside[:, 0]}),
        ("off", "half", "full"),
        ("energy_cost", "discomfort"),
        np.array([(1 + 2 * is_day) * power, is_day * (20 - inside).clip(min=0) * np.ones_like(power)]),
        (0.1, 0.1),
        0.7 * softmax(0.15 * (21 - inside) * power, axis=1) + 0.1,
        start / start.sum(),
        limit=10.0,
        episodes=730,
        horizon=24,
        successors=np.stack(successors, axis=-1),
        chances=np.stack(chances, axis=-1) / sum(chances)[..., None],
        direction=-1,
        roles=",exogenous=outside+hour",
    )


PROBLEMS = {"offers": offers, "dosing": dosing, "building": building}
