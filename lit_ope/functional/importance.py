"""Importance-sampling estimators on ragged episodes, in log space and float64.

Each estimator returns one term an episode. The terms' mean is the estimate. For the self-normalised ones a term is the
estimate plus the episode's first-order influence on it, so one interval method serves them all.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lit_ope.core.episodes import Episodes
from lit_ope.functional.score import bellman_residuals, orthogonal_score

MAX_LOG_WEIGHT = 300.0  # its square still fits a float64; a weight this large fails every support check


@dataclass(frozen=True, eq=False)
class Weights:
    """Products of probability ratios along episodes. An episode that has ended keeps its last weight.

    Attributes:
        episodes: the log, of N steps in E episodes, the longest of H steps.
        log_ratios: [N], log target probability - log behaviour probability. Minus infinity is allowed.
            An episode's own weight in the population counts as a factor of its first ratio.
        cut: [E], the episodes that were cut off (censored). They have no weight after their last step, so
            `log_ratios` must make up for them with the inverse probability of still being observed.
    """

    episodes: Episodes
    log_ratios: np.ndarray
    cut: np.ndarray | bool = False

    @cached_property
    def logs(self) -> np.ndarray:
        """[N]: the log of the product of ratios up to and including each step."""
        episodes, logs = self.episodes, np.empty(self.episodes.steps)
        for length in np.unique(episodes.lengths):  # one running sum over the whole log would lose digits
            rows = episodes.offsets[:-1][episodes.lengths == length][:, None] + np.arange(length)
            logs[rows] = self.log_ratios[rows].cumsum(axis=1, dtype=np.float64)
        return logs if episodes.weights is None else logs + np.log(episodes.step_weights)

    @cached_property
    def final_logs(self) -> np.ndarray:
        """[E]: each whole episode's log weight."""
        return np.where(self.cut, -np.inf, self.logs[self.episodes.offsets[1:] - 1])

    @cached_property
    def raw(self) -> np.ndarray:
        """[N]: the weights themselves."""
        return np.exp(np.minimum(self.logs, MAX_LOG_WEIGHT))

    @cached_property
    def log_totals(self) -> np.ndarray:
        """[H]: the log of the sum of all E weights at each step."""
        return self._log_sums(1)

    @cached_property
    def normalized(self) -> np.ndarray:
        """[N]: each weight over the sum of the weights at its step; 0 where they all are."""
        return np.exp(self.logs - _finite(self.log_totals)[self.episodes.timesteps])

    @cached_property
    def ess_by_step(self) -> np.ndarray:
        """[H]: the effective sample size (sum w)^2 / sum w^2. The last one is that of whole episodes."""
        return np.exp(2 * self.log_totals - _finite(self._log_sums(2)))

    def _log_sums(self, power: int) -> np.ndarray:
        steps, horizon = self.episodes.timesteps, int(self.episodes.lengths.max())
        running = _log_sum_by(steps, power * self.logs, horizon)
        ended = _log_sum_by(self.episodes.lengths, power * self.final_logs, horizon + 1)[:horizon]
        return np.logaddexp(running, np.logaddexp.accumulate(ended))


def importance_sampling(weights: Weights, gamma: float) -> np.ndarray:
    """w_i G_i (Precup et al. 2000). With fitted policies this is equation 4 of the DPE paper."""
    terms = np.exp(np.minimum(weights.final_logs, MAX_LOG_WEIGHT)) * weights.episodes.returns(gamma)
    return _over_mean_weight(terms, weights.episodes)


def weighted_importance_sampling(weights: Weights, gamma: float) -> np.ndarray:
    """sum_i w_i G_i / sum_i w_i."""
    returns = weights.episodes.returns(gamma)
    shares = np.exp(weights.final_logs - _finite(weights.log_totals[-1]))
    value = shares @ returns
    return value + len(returns) * shares * (returns - value)


def per_decision(weights: Weights, gamma: float, signal: np.ndarray | None = None) -> np.ndarray:
    """sum_t gamma^t w_it x_it for a signal x [N]: PDIS by default, where x is the reward."""
    episodes = weights.episodes
    signal = episodes.rewards if signal is None else signal
    return _over_mean_weight(
        orthogonal_score(episodes, 0.0, episodes.discounts(gamma) * weights.raw * signal), episodes
    )


def _over_mean_weight(terms: np.ndarray, episodes: Episodes) -> np.ndarray:
    """With the sampling error of the episodes' mean weight, by which the terms have been divided."""
    return terms if episodes.weights is None else terms - (episodes.relative_weights - 1) * terms.mean()


def weighted_per_decision(weights: Weights, gamma: float, signal: np.ndarray | None = None) -> np.ndarray:
    """sum_t gamma^t sum_i w_it x_it / sum_i w_it for a signal x [N]: PDWIS by default."""
    signal = weights.episodes.rewards if signal is None else signal
    episodes, steps = weights.episodes, weights.episodes.timesteps
    discounts = gamma ** np.arange(len(weights.log_totals))
    means = np.bincount(steps, weights.normalized * signal)
    influence = orthogonal_score(episodes, 0.0, discounts[steps] * weights.normalized * (signal - means[steps]))
    # An episode that has ended still counts in later denominators, with a signal of 0.
    for sign in (1, -1):
        with np.errstate(divide="ignore"):
            logs = np.log(np.maximum(sign * discounts * means, 0)) - _finite(weights.log_totals)
        later = np.append(np.logaddexp.accumulate(logs[::-1])[::-1], -np.inf)
        influence -= sign * np.exp(weights.final_logs + later[episodes.lengths])
    return discounts @ means + len(episodes) * influence


def doubly_robust(
    weights: Weights,
    gamma: float,
    q: np.ndarray,
    v: np.ndarray,
    last_v: np.ndarray | float = 0.0,
    normalize: bool = False,
) -> np.ndarray:
    """V(s_0) plus the per-decision estimate of r + gamma V(s') - Q(s, a): DR (Jiang and Li 2016), or weighted DR.

    Args:
        q: [N], the model's value of each logged state and action.
        v: [N], its value of each logged state under the target policy.
        last_v: [E], that value of the state after each episode's last step. It is 0 unless the episode was cut off.
    """
    episodes = weights.episodes
    correct = weighted_per_decision if normalize else per_decision
    return v[episodes.offsets[:-1]] + correct(weights, gamma, bellman_residuals(episodes, gamma, q, v, last_v))


def _log_sum_by(groups: np.ndarray, logs: np.ndarray, size: int) -> np.ndarray:
    peaks = np.full(size, -np.inf)
    np.maximum.at(peaks, groups, logs)
    with np.errstate(divide="ignore"):
        return peaks + np.log(np.bincount(groups, np.exp(logs - _finite(peaks)[groups]), size))


def _finite(logs: np.ndarray) -> np.ndarray:
    """Log-sums as divisors: where a sum is 0 its terms are too, and dividing by 1 keeps them so."""
    return np.where(np.isfinite(logs), logs, 0.0)
