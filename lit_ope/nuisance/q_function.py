"""A policy's Q-function, linear in the features of a `Design`."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from lit_ope.core.budget import BUDGET
from lit_ope.core.episodes import Episodes
from lit_ope.core.estimate import reweighted
from lit_ope.core.policy import Decisions
from lit_ope.functional.linear_values import LinearValues
from lit_ope.functional.score import orthogonal_score
from lit_ope.nuisance.linear_model import Design, move_weights
from lit_ope.nuisance.outcome import Outcome


@dataclass(frozen=True, eq=False)
class QFeatures:
    """The features of a `Design`'s basis, and as a last one the reward that the `outcome` model predicts."""

    design: Design
    outcome: Outcome | None = None

    def __call__(self, states: np.ndarray, decisions: Decisions, folds: np.ndarray) -> np.ndarray:
        """[N, F + 1]: their expectation under the `decisions`."""
        basis, outcome = self.design.basis, self.outcome
        is_design = states is self.design.log.features
        state_features = self.design.states_fit.features if is_design else basis.of_states(states)
        predicted = np.zeros(len(states))
        if outcome is not None:
            predicted = decisions.mean(lambda actions: outcome(states, actions, folds)[:, None])
        return basis.of_pairs(state_features, decisions.mean(basis.action), predicted)


class Scores(NamedTuple):
    """The orthogonal `scores` [E], and the `weights` [N] in them."""

    scores: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True, eq=False)
class QFunction:
    """Attributes:
    starts: [E, F + 1], the policy's expected features at the first step of each of the design's episodes.
    """

    features: QFeatures
    values: LinearValues
    starts: np.ndarray

    @classmethod
    def fit(
        cls,
        features: QFeatures,
        decisions: Decisions | None,
        final: Decisions | None,
        gamma: float,
        horizon: int,
        likeness: float = 0.0,
    ) -> "QFunction":
        """For the policy that makes the `decisions` at the design's steps, and `final` ones after its episodes.

        With None it is the logging policy's. `likeness` is the share of the logged actions in the `decisions`.
        """
        design, log = features.design, features.design.log
        folds, last = design.rewards_fit.folds, log.offsets[1:] - 1
        logged = Decisions.drawn(log.action_rows[:, None])
        following = features(log.features, decisions or logged, folds)
        starts = following[log.offsets[:-1]]
        predicted = 0.0 if features.outcome is None else features.outcome(log.features, log.action_rows, folds)
        if horizon > 1:
            finals = np.zeros(starts.shape)
            if (known := (design.moves_fit.weights[last] > 0) & ~log.terminal[last]).any():
                states = log.next_observations()[last[known]]
                # The logger's action there is unknown, so its features are predicted. So are those of a policy as
                # far as it is like the logger, or the prediction's error would pass for a gain.
                finals[known] = design.basis.of_states(states) @ design.states_fit.fit(following)
                if final is not None:
                    exact = features(states, final[known], folds[last[known]])
                    finals[known] = likeness * finals[known] + (1 - likeness) * exact
            following[:-1] = following[1:]
            following[last] = finals
            following[log.timesteps + 1 >= design.deadline] = 0
        if design.deadline < math.inf:
            # Linear features blur the step number, so the backups run on until the deadline has ended them all.
            horizon *= 4
        values = LinearValues(design.rewards_fit, design.moves_fit, log.rewards - predicted, following, gamma, horizon)
        return cls(features, values if decisions is None else values.stabilised(), starts)

    def with_features(self, features: QFeatures) -> "QFunction":
        """The same policy's for another outcome, whose `features` differ only in their log's rewards."""
        return QFunction(features, self.values.with_rewards(features.design.log.rewards), self.starts)

    def score(self, ratios: np.ndarray | None = None) -> Scores:
        """The orthogonal score with marginal weights. `ratios` [N] are those of the actions, where they are not 1."""
        design, values = self.features.design, self.values
        states = design.states_fit

        def guess(least: np.ndarray) -> np.ndarray:
            """How much more often the policy meets the state, times the ratio of the action."""
            if ratios is None:
                return least
            mean = np.average(least, axis=0, weights=states.weights)
            bounded = (states.features @ states.fit(least)).clip(0, 2 * np.abs(mean))
            return ratios[:, None] * bounded * (mean / (np.average(bounded, axis=0, weights=states.weights) + 1e-300))

        start = np.average(self.starts[:, :-1], axis=0, weights=design.log.weights)
        weights, corrections = values.corrections(start, guess)
        start_values = reweighted(self.starts @ values.coefficients[-1], design.log.weights)
        fitted, held_out = (orthogonal_score(design.log, start_values, len(design.log) * each) for each in corrections)
        # The fit's own residuals give the value, but they would understate how much each episode moves it.
        return Scores(held_out - held_out.mean() + fitted.mean(), weights)

    def held_out(self, log: Episodes, decisions: Decisions, folds: np.ndarray, horizon: int) -> tuple[np.ndarray, ...]:
        """V at each first step [E], and each step's Bellman residual [N], with Q from outside its fold [N].

        `log` holds states and is cut to the `horizon`.
        """
        coefficients = np.nan_to_num(self.values.fold_coefficients()).clip(-1e100, 1e100)
        left = np.minimum(horizon - log.timesteps, self.values.horizon)
        if self.features.design.deadline < math.inf:
            left = np.where(left > 1, self.values.horizon, 1)
        reward, q, v = np.empty((3, log.steps))
        for rows in np.array_split(np.arange(log.steps), log.steps // BUDGET.learned + 1):
            states, fold = log.features[rows], folds[rows].clip(max=len(coefficients) - 1)
            logged = self.features(states, Decisions.drawn(log.action_rows[rows, None]), folds[rows])
            own = coefficients[fold, left[rows]]
            reward[rows] = np.einsum("nf,nf->n", logged, coefficients[fold, 1])
            q[rows] = np.einsum("nf,nf->n", logged, own)
            v[rows] = np.einsum("nf,nf->n", self.features(states, decisions[rows], folds[rows]), own)
        following = np.roll(v, -1)
        following[log.offsets[1:] - 1] = 0
        seen = move_weights(replace(log, final_observations=None))
        return v[log.offsets[:-1]], log.rewards - reward + seen * (self.values.gamma * following - (q - reward))


@dataclass(frozen=True, eq=False)
class Sieve:
    """Features for Q, with the logging policy's Q and its scores."""

    features: QFeatures
    logger_q: QFunction

    @classmethod
    def of(cls, features: QFeatures, gamma: float, horizon: int) -> "Sieve":
        return cls(features, QFunction.fit(features, None, None, gamma, horizon))

    @cached_property
    def logger(self) -> Scores:
        return self.logger_q.score(np.ones(self.features.design.log.steps))

    def with_reward(self, outcome: str) -> "Sieve":
        """For features without an `Outcome` model."""
        features = QFeatures(self.features.design.with_reward(outcome))
        return Sieve(features, self.logger_q.with_features(features))

    @classmethod
    def fine_and_coarse(cls, design: Design, outcome: Outcome | None, gamma: float, horizon: int) -> list["Sieve"]:
        """For one decision: the features that are needed, and the columns alone. Otherwise all, and the first half."""
        drawn = design.drawn
        if horizon == 1:
            both = QFeatures(design, outcome), QFeatures(design.with_state(drawn.linear()))
        else:
            coarse = design.with_state(drawn.first((len(drawn) + 1) // 2))
            both = QFeatures(design.with_state(drawn), outcome), QFeatures(coarse, outcome)
        return [cls.of(features, gamma, horizon) for features in both]
