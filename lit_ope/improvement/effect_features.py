"""Features on which the effect of an action may depend."""

from dataclasses import dataclass, replace

import numpy as np

from lit_ope.core.budget import BUDGET, some_rows
from lit_ope.nuisance.state_basis import TAME, Columns

KNOTS = np.array([-1.2, -0.6, 0.0, 0.6, 1.2])  # in normal scores
CURVED_COLUMNS, MAX_COLUMNS = 10, 200
CONSTANT, LINEAR, CURVE, RIDGE, BUMP = range(5)  # the families


@dataclass(frozen=True, eq=False)
class EffectFeatures:
    """A constant, the columns, curves in some of them, and ridges and bumps in several at once.

    Attributes:
        kept: the `columns` that are used, and `curved`, those among the kept ones that get curves.
        directions, shifts: [R, kept] and [R], of the ridges.
        scales, centres: [kept] and [B, kept], of the bumps.
    """

    columns: Columns
    kept: np.ndarray
    curved: np.ndarray
    directions: np.ndarray
    shifts: np.ndarray
    scales: np.ndarray
    centres: np.ndarray

    @classmethod
    def simple(cls, states: np.ndarray) -> "EffectFeatures":
        """The columns and their absolute values: enough to see which columns matter."""
        columns = Columns.fit(states[some_rows(len(states), 2 * BUDGET.sampled)])
        size = min(len(columns.order), MAX_COLUMNS)
        evenness = np.abs(columns.factors(states[: BUDGET.sampled])[1 : 1 + len(columns.order)]).mean(axis=1)
        kept, none = np.sort(np.argsort(-evenness)[:size]), np.empty((0, size))  # rare categories go first
        return cls(columns, kept, np.zeros(0, int), none, np.empty(0), np.ones(size), none)

    def richer(self, states: np.ndarray, importance: np.ndarray, count: int, seed: int) -> "EffectFeatures":
        """With `count` ridges and half as many bumps, mostly in the kept columns of high `importance`."""
        if not len(self.kept):
            return self
        rng, size = np.random.default_rng(seed), len(self.kept)
        shares = 0.9 * importance / importance.sum() + 0.1 / size
        scores = self._scores(states[rng.integers(len(states), size=count)])
        turns = np.argsort(np.argsort(rng.exponential(size=(count, size)) / shares))
        directions = rng.normal(size=(count, size)) * (turns < rng.integers(2, 6, (count, 1))) * np.sqrt(shares)
        directions *= (4 ** rng.random(count) / np.linalg.norm(directions, axis=1))[:, None]
        is_graded = np.array([len(self.columns.knots[column][0]) > 2 for column in self.kept])
        curved = np.argsort(-importance * is_graded, kind="stable")[: min(CURVED_COLUMNS, is_graded.sum())]
        shifts, scales = 0.8 * (scores * directions).sum(axis=1), np.sqrt(shares)
        return replace(
            self,
            curved=curved,
            directions=directions,
            shifts=shifts,
            scales=scales,
            centres=scores[: count // 2] * scales,
        )

    def _scores(self, states: np.ndarray) -> np.ndarray:
        return self.columns.scores(states)[self.kept].T.astype(np.float32)

    def __call__(self, states: np.ndarray) -> np.ndarray:
        """float32 [N, features]."""
        scores = self._scores(states)
        plain = self.columns.factors(states)[1 + self.kept].T.clip(-TAME, TAME)
        gaps = (scores[:, self.curved, None] - KNOTS.astype(np.float32)).reshape(len(states), -1)
        ridges = scores @ self.directions.T.astype(np.float32) - self.shifts.astype(np.float32)
        points, centres = scores * self.scales.astype(np.float32), self.centres.astype(np.float32)
        distances = np.square(points).sum(axis=1)[:, None] - 2 * points @ centres.T + np.square(centres).sum(axis=1)
        bends = np.abs(scores) - 0.8
        parts = [np.ones((len(states), 1)), plain, bends, np.tanh(4 * gaps), np.tanh(ridges), np.exp(-distances / 1.5)]
        return np.concatenate(parts, axis=1, dtype=np.float32)

    def grouping(self) -> tuple[np.ndarray, np.ndarray]:
        """Each feature's group and family. Groups 1 to 2 x kept are the columns, and then their curves."""
        size, ridges, bumps = len(self.kept), len(self.shifts), len(self.centres)
        own = 1 + np.arange(size)
        groups = np.r_[0, own, own + size, own[self.curved].repeat(len(KNOTS)) + size]
        groups = np.r_[groups, 1 + 2 * size + np.arange(ridges), np.full(bumps, 1 + 2 * size + ridges)]
        counts = [1, size, size + len(self.curved) * len(KNOTS), ridges, bumps]
        return groups, np.repeat([CONSTANT, LINEAR, CURVE, RIDGE, BUMP], counts)
