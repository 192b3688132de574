"""Least-squares Q evaluation at a finite horizon, which is also marginal importance sampling.

With P the features of the logged steps and F those that the policy would meet next, let M = gamma (P'P)^-1 P'F. Q's
coefficients run backwards, c_h = theta + M c_(h-1), and the policy's expected features run forwards, o_(t+1) = M' o_t.
Weights that give the logged steps those features are the w of the orthogonal score (Uehara, Huang and Jiang 2020).
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lit_ope.functional.regression import Regression

BLOCKS = 12  # neighbouring steps share their weights and Q in the score, so its cost does not grow with the horizon


@dataclass(frozen=True, eq=False)
class LinearValues:
    """Q is linear in the features, plus a given prediction of the step's reward, which may be 0.

    Attributes:
        rewards_fit, moves_fit: regressions on P. The second weights the rows by whether the log says what followed.
        rewards: [N], less that prediction.
        following: [N, features + 1], F and then the next step's predicted reward. It is 0 after a terminal step.
    """

    rewards_fit: Regression
    moves_fit: Regression
    rewards: np.ndarray
    following: np.ndarray
    gamma: float
    horizon: int

    @cached_property
    def _moves(self) -> np.ndarray:
        return self.gamma * self.moves_fit.fit(self.following)

    @cached_property
    def coefficients(self) -> np.ndarray:
        """[horizon + 1, features + 1], by the number of steps left."""
        theta = self.rewards_fit.fit(self.rewards[:, None])
        return self._backups(theta, self._moves if self.horizon > 1 else 0)

    def with_rewards(self, rewards: np.ndarray) -> "LinearValues":
        """The same policy's Q for other rewards. The moves, which are most of the work, are not fitted again."""
        other = replace(self, rewards=rewards)
        if self.horizon > 1:
            vars(other)["_moves"] = self._moves
        return other

    def stabilised(self) -> "LinearValues":
        """With as much more ridge on the moves as it takes, up to a thousandfold, for the backups not to blow up.

        No true transition operator has an eigenvalue above 1. A fitted one does where the policy leaves the log.
        """
        found = self
        for _ in range(3):
            if found._growth() < 10:
                break
            found = replace(found, moves_fit=replace(found.moves_fit, ridge=10 * found.moves_fit.ridge))
        return found

    @np.errstate(over="ignore", invalid="ignore")
    def _growth(self) -> float:
        """What the most unstable direction is multiplied by over the horizon."""
        if self.horizon < 3:
            return 1.0
        return float(np.abs(np.linalg.eigvals(self._moves[:, :-1])).max() ** self.horizon)

    def fold_coefficients(self) -> np.ndarray:
        """[folds, horizon + 1, features + 1]: the same from outside each fold."""
        thetas = self.rewards_fit.fit_folds(self.rewards[:, None])
        moves = self.gamma * self.moves_fit.fit_folds(self.following) if self.horizon > 1 else [0] * len(thetas)
        return np.array([self._backups(*each) for each in zip(thetas, moves, strict=True)])

    @np.errstate(over="ignore", invalid="ignore")
    def _backups(self, theta: np.ndarray, moves: np.ndarray | int) -> np.ndarray:
        """Where the backups diverge they become NaN."""
        found = np.zeros((self.horizon + 1, len(theta) + 1))
        found[1:] = np.append(theta, 1)
        for left in range(2, self.horizon + 1):
            found[left, :-1] += moves @ found[left - 1]
        return found

    def corrections(
        self, start: np.ndarray, guess: Callable[[np.ndarray], np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each step's weight [N], and its weighted Bellman residual [2, N]: of the whole fit, and held out.

        Args:
            start: [features], their mean at the policy's first step.
            guess: from the smallest weights [N, blocks] that have the policy's features, to better ones. Those are
                then corrected as little as it takes to have the features again.
        """
        visits, later = self._occupancies(start)
        initial = guess(self.rewards_fit.features @ (self.rewards_fit.inverse @ visits))
        weights = self.rewards_fit.balance(visits.sum(axis=1, keepdims=True), initial.sum(axis=1, keepdims=True))
        found = _weighted_residuals(self.rewards_fit, weights, self.rewards[:, None])
        if self.horizon > 1:
            later_values = self.gamma * (self.following @ later)
            found += _weighted_residuals(self.moves_fit, self.moves_fit.balance(visits, initial), later_values)
        return weights[:, 0], found

    def _occupancies(self, start: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A column for each block of steps: their summed discounted features, and Q's coefficients after them."""
        visits = np.tile(start, (self.horizon, 1))
        for step in range(1, self.horizon):
            visits[step] = visits[step - 1] @ self._moves[:, :-1]
        mass = np.abs(visits[:, :1]) + 1e-300  # the first feature is the constant
        lengths = np.geomspace(1, self.horizon, BLOCKS // 2).round().astype(int)  # blocks are short at both ends
        firsts = np.union1d(self.horizon - lengths, lengths[lengths < self.horizon])
        later = np.add.reduceat(mass * self.coefficients[-2::-1], firsts) / np.add.reduceat(mass, firsts)
        return np.add.reduceat(visits, firsts).T, later.T


def _weighted_residuals(regression: Regression, weights: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """[2, N]: with the residuals of the whole fit, and with those that are held out."""
    residuals = targets - regression.features @ regression.fit(targets), regression.residuals(targets)
    return np.array([(weights * each).sum(axis=1) for each in residuals])
