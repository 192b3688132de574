"""How much better than the logger's average each action does, from what a model of the state leaves unexplained.

Regressing that residual on the action is Robinson's (1988) partialling out, or A-learning (Murphy 2003). An error in
the model of the state adds noise but little bias.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lit_ope.functional.relevance import relevance
from lit_ope.improvement.choices import Choices
from lit_ope.improvement.effect_features import EffectFeatures


@dataclass(frozen=True, eq=False)
class Effects:
    """One regression for each of the choices' terms.

    Attributes:
        features: [N, F], the `basis` at the design's steps.
        weights: [N]. A step with weight 0 is left out.
    """

    choices: Choices
    basis: EffectFeatures
    features: np.ndarray
    weights: np.ndarray

    @cached_property
    def _weighted(self) -> np.ndarray:
        """[N, terms]. The weights sum to their effective number, so that the noise is that of one step."""
        weights = self.weights * self.weights.sum() / np.square(self.weights).sum()
        return (weights[:, None] * self.choices.logged).astype(np.float32)

    @cached_property
    def _grams(self) -> np.ndarray:
        grams = []
        for sizes in np.sqrt(self._weighted * self.choices.logged).T:
            rows = np.flatnonzero(sizes)
            scaled = self.features[rows] * sizes[rows, None]
            grams.append(scaled.T @ scaled)
        return np.array(grams, np.float64)

    def moments(self, residuals: np.ndarray) -> np.ndarray:
        """[terms, F, K], of `residuals` [N, K]."""
        residuals = residuals.astype(np.float32)
        if residuals.shape[1] == 1:
            return ((self._weighted * residuals).T @ self.features)[..., None].astype(np.float64)
        rows = [np.flatnonzero(own) for own in self._weighted.T]
        pairs = zip(rows, self._weighted.T, strict=True)
        return np.array(
            [self.features[own].T @ (residuals[own] * sizes[own, None]) for own, sizes in pairs], np.float64
        )

    def prior(self, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The variances [F], and the maps [terms, F, F] from moments to coefficients, that suit `residuals` [N].

        The arms of a discrete action share a prior. A slope and a curvature have one each.
        """
        moments, grouping = self.moments(residuals[:, None])[..., 0], self.basis.grouping()
        noise = float(np.average(residuals**2, weights=self.weights)) + 1e-30
        parts = [slice(None)] if self.choices.spaces.discrete else [slice(k, k + 1) for k in range(len(moments))]
        variances, maps = zip(
            *(relevance(self._grams[own], moments[own], noise, *grouping) for own in parts), strict=True
        )
        return np.sum(variances, axis=0), np.concatenate(maps)

    def fit(self, residuals: np.ndarray) -> np.ndarray:
        """[terms, F]: the coefficients. A second pass takes each term's effect out of the others' noise."""
        maps = self.prior(residuals)[1]
        coefficients = (maps @ self.moments(residuals[:, None]))[..., 0]
        if self.choices.spaces.discrete:
            return coefficients
        left = residuals - (self.features @ coefficients.T.astype(np.float32) * self.choices.logged).sum(axis=1)
        return (maps @ (self.moments(left[:, None]) + self._grams @ coefficients[..., None]))[..., 0]
