"""Whether what a fitted model gets wrong shows that its assumptions are wrong."""

import numpy as np
from scipy.sparse import csr_array
from scipy.special import chdtrc

LEVEL = 2e-3  # of each test; about twenty are made on a log
SURE = 3.5  # standard errors, for a single test that withholds or widens an estimate
MAX_CARRY_OVER = 0.03


def carries_over(residuals: np.ndarray, timesteps: np.ndarray) -> bool:
    """Whether residuals [N, D] are correlated with those of the step before, as in a mix of policies."""
    later = np.flatnonzero(timesteps > 0)
    if len(later) < 2:
        return False
    now, before = residuals[later], residuals[later - 1]
    now, before = now - now.mean(axis=0), before - before.mean(axis=0)
    scale = np.sqrt((now**2).sum(axis=0) * (before**2).sum(axis=0))
    correlation = (now * before).sum(axis=0) / np.maximum(scale, 1e-12)
    return bool(np.abs(correlation).max() > MAX_CARRY_OVER + 4 / np.sqrt(len(later)))


class ResidualTest:
    """Whether more inputs predict what a model got wrong on episodes that it did not train on.

    Args:
        residuals: [N, K], each column in units of its outcome's standard deviation.
        known: [N, F], what the model already reads. A new input counts only for what it adds to these.
        clusters: [N], numbered from 0. Rows of one cluster may depend on each other.
        weights: [N]. Every row is scaled by the root of its own, so that projections are weighted least squares.
    """

    def __init__(self, residuals: np.ndarray, known: np.ndarray, clusters: np.ndarray, weights: np.ndarray) -> None:
        self.roots = np.sqrt(weights / weights.mean())[:, None]
        scaled = (known - known.mean(axis=0)) / (known.std(axis=0) + 1e-12)
        residuals = self.roots * residuals
        self.basis = _orthonormal(self.roots * np.column_stack([np.ones(len(known)), scaled]))
        self.residuals, self.clusters = residuals - self.basis @ (self.basis.T @ residuals), clusters
        # On a large log a test would also find a model's slight misfit, which grows with what the model explains.
        explained = (1 - np.mean(residuals**2, axis=0)).clip(0, 1)
        self.least = np.r_[1e-9 + 0.002 * explained[0] ** 2, 0.001 + 0.01 * explained[1:]]
        self._sum = csr_array((np.ones(len(clusters)), (clusters, np.arange(len(clusters)))))

    def strength(self, inputs: np.ndarray, level: float, least: float = 1.0) -> float:
        """The most variance of an outcome that `inputs` [N, P] explain beyond chance, or 0.

        It is a cluster-robust score test at `level`. A share below `least` times the attribute `least` is misfit.
        """
        new = self._new(inputs)
        count, outcomes = new.shape[1], self.residuals.shape[1]
        gains = np.square(new.T @ self.residuals).sum(axis=0) / len(new) - count * self.residuals.var(axis=0) / len(new)
        for outcome in dict.fromkeys([0, *np.argsort(-gains)[:8]]):
            if count and gains[outcome] > least * self.least[outcome]:
                scores = self._sum @ (new * self.residuals[:, outcome, None])
                # Where an outcome is rare, the robust statistic is too eager. So the classical one must agree.
                classical = count + len(new) * gains[outcome] / self.residuals[:, outcome].var()
                statistic = min(np.square(_orthonormal(scores).sum(axis=0)).sum(), classical)
                share = 1 / 2 if outcome == 0 else 1 / (2 * outcomes)  # the first outcome, the reward, matters most
                if chdtrc(count, statistic) < level * share:
                    return float(gains[outcome])
        return 0.0

    def unknown(self, inputs: np.ndarray) -> np.ndarray:
        """What the known inputs do not predict of these."""
        return inputs - self.basis @ (self.basis.T @ (self.roots * inputs)) / self.roots

    def know(self, inputs: np.ndarray) -> None:
        new = self._new(inputs)
        self.basis, self.residuals = np.column_stack([self.basis, new]), self.residuals - new @ (new.T @ self.residuals)

    def _new(self, inputs: np.ndarray) -> np.ndarray:
        scaled = (inputs - inputs.mean(axis=0)) / np.maximum(inputs.std(axis=0), 1e-6)
        return _orthonormal(self.roots * self.unknown(scaled), floor=1e-6 * len(inputs))


def _orthonormal(columns: np.ndarray, floor: float = 0.0) -> np.ndarray:
    sizes, directions = np.linalg.eigh(columns.T @ columns)
    kept = sizes > max(floor, 1e-10 * sizes.max(initial=0))
    return columns @ (directions[:, kept] / np.sqrt(sizes[kept]))


def hats(positions: np.ndarray, count: int) -> np.ndarray:
    """[N, count]: a piecewise-linear basis for `positions` [N] from 0 to 1."""
    return (1 - np.abs(positions[:, None] * (count - 1) - np.arange(count))).clip(min=0)


def z_score(terms: np.ndarray, clusters: np.ndarray) -> float:
    """How many standard errors the sum of `terms` [N] is above 0."""
    sums = np.bincount(clusters, terms)
    return float(sums.sum() / max(np.sqrt(np.square(sums).sum()), 1e-12))
