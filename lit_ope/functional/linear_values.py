"""Values that are linear in given features, solved exactly at a finite horizon.

One linear system gives two estimators. Read backwards it is fitted evaluation: the coefficients of V_h are the
least-squares fit of r + gamma V_(h-1)(next). Read forwards it is marginal importance sampling: it gives a weight for
each logged step, such that the weighted steps have the features that the target policy's steps would have (Uehara,
Huang and Jiang 2020). The weights times the Bellman residuals are each step's influence, which gives the interval.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

CHUNK = 8192
Features = Any  # an array, or a SciPy sparse array


@dataclass(frozen=True, eq=False)
class LinearValues:
    """Attributes:
    features: [N, F] of the logged steps. The last is the constant 1.
    following: [N, F], the features that come next under the target policy; 0 after a terminal step.
    rewards: [N].
    ratios: [N], a weight for each step: the action's probability ratio if the features are of states alone, else 1.
    ridge: the penalty on each coefficient but the constant's, in the units of the summed squared features.
    """

    features: Features
    following: Features
    rewards: np.ndarray
    ratios: np.ndarray
    gamma: float
    horizon: int
    ridge: float

    @cached_property
    def _system(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The inverse of the features' Gram matrix, and the fits of the rewards and of the next features."""
        weighted = (self.features * self.ratios[:, None]).T
        inverse, moves = _inverse_gram(weighted @ self.features, self.ridge), _dense(weighted @ self.following)
        return inverse, inverse @ (weighted @ self.rewards), self.gamma * inverse @ moves

    @cached_property
    def coefficients(self) -> np.ndarray:
        """[horizon + 1, F], by the number of steps left. Where the backups diverge they become NaN."""
        _, rewards, moves = self._system
        found = np.zeros((self.horizon + 1, len(rewards)))
        with np.errstate(over="ignore", invalid="ignore"):
            for left in range(1, self.horizon + 1):
                found[left] = rewards + moves @ found[left - 1]
        return found

    def weights_and_influences(self, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Both [N], for the mean features `start` [F] of the first step. The value is `weights @ rewards`."""
        inverse, _, moves = self._system
        visits = np.zeros((self.horizon, len(start)))
        for step in range(self.horizon):
            visits[step] = start if step == 0 else visits[step - 1] @ moves
        duals, by_step = visits @ inverse, self.coefficients[::-1]
        total, now, after = duals.sum(axis=0), duals.T @ by_step[:-1], self.gamma * duals.T @ by_step[1:]
        weights, influences = self.ratios * (self.features @ total), np.empty(len(self.rewards))
        for first in range(0, len(weights), CHUNK):
            rows = slice(first, first + CHUNK)
            own, ratios = self.features[rows], self.ratios[rows]
            change = (self.following[rows] * (own @ after)).sum(axis=1) - (own * (own @ now)).sum(axis=1)
            # A step pulls its own fit towards itself, so its residual is too small by its leverage.
            leverage = ratios * (own * (own @ inverse)).sum(axis=1)
            influences[rows] = (weights[rows] * self.rewards[rows] + ratios * change) / (1 - leverage.clip(max=0.7))
        return weights, influences


def balancing_weights(features: Features, ratios: np.ndarray, target: np.ndarray, ridge: float) -> np.ndarray:
    """[N]: `ratios` times a linear function of `features` [N, F], such that the weighted features sum to `target`."""
    return ratios * (features @ (_inverse_gram((features * ratios[:, None]).T @ features, ridge) @ target))


def weight_figures(weights: np.ndarray) -> dict[str, float]:
    """The effective number of steps, and how much of the weight is negative, which only extrapolation needs."""
    return {
        "effective_steps": float(weights.sum() ** 2 / max(np.square(weights).sum(), 1e-300)),
        "negative_share": float(-weights.clip(max=0).sum() / max(np.abs(weights).sum(), 1e-300)),
    }


class RandomFeatures:
    """Smooth features of any rows like `reference` [N, D]: the columns, `count` random ridges, and a constant."""

    def __init__(self, reference: np.ndarray, count: int, seed: int) -> None:
        rng, size = np.random.default_rng(seed), reference.shape[1]
        self.mean, self.std = reference.mean(axis=0), np.where(np.ptp(reference, axis=0), reference.std(axis=0), 1)
        # Each ridge reads a few columns, since most effects involve only a few.
        used = rng.random((size, count)) < 2 / max(size, 1)
        used[np.arange(count) % max(size, 1), np.arange(count)] = True
        self.directions = rng.normal(size=(size, count)) * used / np.sqrt(used.sum(axis=0))
        centres = (reference[rng.integers(len(reference), size=count)] - self.mean) / self.std
        self.shifts = (centres * self.directions.T).sum(axis=1)

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        scaled = ((rows - self.mean) / self.std).astype(np.float64)
        ridges = scaled @ self.directions  # in place from here on: this runs on millions of rows
        ridges -= self.shifts
        ridges *= ridges
        ridges += 0.1
        return np.column_stack([scaled, np.sqrt(ridges, out=ridges), np.ones(len(rows))])


def _inverse_gram(gram: Features, ridge: float) -> np.ndarray:
    return np.linalg.inv(_dense(gram) + np.diag([*[ridge] * (gram.shape[0] - 1), 1e-9]))


def _dense(matrix: Features) -> np.ndarray:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
