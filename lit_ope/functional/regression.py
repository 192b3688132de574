"""Weighted least squares on fixed features, read in both directions: as a fit, and as weights on the rows."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

RIDGE = 1.0  # in rows: a feature that few rows have is shrunk, and the others hardly are


@dataclass(frozen=True, eq=False)
class Regression:
    """Attributes:
    features: [N, F], of about unit size. The first is the constant 1, which is never penalised.
    weights: [N], of the rows.
    folds: [N], numbered from 0, for predictions that are held out.
    """

    features: np.ndarray
    weights: np.ndarray
    folds: np.ndarray
    ridge: float = RIDGE

    @cached_property
    def _fold_rows(self) -> list[np.ndarray | slice]:
        """Slices where the rows are sorted by fold, which saves copying the features."""
        rows = [np.flatnonzero(self.folds == fold) for fold in range(self.folds.max() + 1)]
        return [slice(own[0], own[-1] + 1) if len(own) and own[-1] - own[0] < len(own) else own for own in rows]

    @cached_property
    def _weighted(self) -> np.ndarray:
        return self.features if (self.weights == 1).all() else self.features * self.weights[:, None]

    @cached_property
    def _fold_grams(self) -> np.ndarray:
        return np.array([self._weighted[rows].T @ self.features[rows] for rows in self._fold_rows])

    @cached_property
    def _gram(self) -> np.ndarray:
        penalties = np.full(self.features.shape[1], self.ridge)
        penalties[0] = 1e-12
        return self._fold_grams.sum(axis=0) + np.diag(penalties)

    @cached_property
    def inverse(self) -> np.ndarray:
        return np.linalg.inv(self._gram)

    @cached_property
    def _fold_inverses(self) -> np.ndarray:
        return np.linalg.inv(self._gram - self._fold_grams + 1e-9 * np.eye(len(self._gram)))

    def weighted(self, weights: np.ndarray) -> "Regression":
        return replace(self, weights=weights)

    def fit(self, targets: np.ndarray) -> np.ndarray:
        """[F, K]: the coefficients for `targets` [N, K]."""
        return self.inverse @ (self._weighted.T @ targets)

    def fit_folds(self, targets: np.ndarray) -> np.ndarray:
        """[folds, F, K]: those coefficients from outside each fold."""
        sums = np.array([self._weighted[rows].T @ targets[rows] for rows in self._fold_rows])
        return self._fold_inverses @ (sums.sum(axis=0) - sums)

    def residuals(self, targets: np.ndarray) -> np.ndarray:
        """[N, K]: `targets` less their predictions from outside each row's fold."""
        found = np.empty(targets.shape)
        for rows, coefficients in zip(self._fold_rows, self.fit_folds(targets), strict=True):
            found[rows] = targets[rows] - self.features[rows] @ coefficients
        return found

    def balance(self, totals: np.ndarray, initial: np.ndarray) -> np.ndarray:
        """[N, K]: the row weights nearest to `initial` [N, K] under which the features sum to `totals` [F, K]."""
        missing = totals - self._weighted.T @ initial
        return self.weights[:, None] * (initial + self.features @ (self.inverse @ missing))
