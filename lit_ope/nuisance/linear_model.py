"""The closed-form model of a log: its states, their features, and regressions on those."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from lit_ope.core.budget import BUDGET
from lit_ope.core.episodes import Episodes
from lit_ope.core.spaces import Spaces
from lit_ope.functional.regression import Regression
from lit_ope.nets.memory import Memory, Recall
from lit_ope.nuisance.basis import Basis
from lit_ope.nuisance.memory import Residuals, outcomes, with_memory
from lit_ope.nuisance.state_basis import StateBasis


@dataclass(frozen=True, eq=False)
class Design:
    """Features of some episodes, ready for least squares.

    Attributes:
        episodes: their indices in the whole log, and `log`, the episodes themselves, as states.
        basis: the features in use. `drawn` are all of the state's that could be.
        states_fit: a regression on the features of the states, and `rewards_fit`, on those of states and actions.
        moves_fit: the same, for what follows a step.
        deadline: where the states hold the step number, the step after which nothing counts.
    """

    episodes: np.ndarray
    log: Episodes
    basis: Basis
    drawn: StateBasis
    states_fit: Regression
    rewards_fit: Regression
    moves_fit: Regression
    deadline: float

    @classmethod
    def fit(
        cls,
        states: Episodes,
        among: np.ndarray,
        folds: np.ndarray,
        seed: int,
        remembered: Sequence[int] = (),
        deadline: float = math.inf,
    ) -> "Design":
        """On as many as the budget allows of the episodes `among`, whose order must be random. `folds` is [E]."""
        share = np.clip(BUDGET.solved / (100 * states.lengths[among].sum()), min(10 / len(among), 1), 1)
        episodes = among[np.diff(np.ceil(np.arange(len(among) + 1) * share)) > 0]
        log = states if len(episodes) == len(states) else states.select(episodes)
        basis = Basis.fit(log, list(remembered), seed)
        needed = basis.with_state(basis.state.first(basis.state.needed))
        return cls(episodes, log, needed, basis.state, *_fits(log, needed, folds[episodes], deadline), deadline)

    def with_state(self, state: StateBasis) -> "Design":
        """With other features of the state."""
        if np.array_equal(state.order, self.basis.state.order) and len(state.products) == len(
            self.basis.state.products
        ):
            return self
        basis, folds = self.basis.with_state(state), self.states_fit.folds[self.log.offsets[:-1]]
        return Design(
            self.episodes, self.log, basis, self.drawn, *_fits(self.log, basis, folds, self.deadline), self.deadline
        )

    def with_reward(self, outcome: str) -> "Design":
        return replace(self, log=self.log.with_reward(outcome))

    def with_features(self, features: np.ndarray) -> "Design":
        """With other features [N, F] of states and actions."""
        fits = {name: replace(getattr(self, name), features=features) for name in ("rewards_fit", "moves_fit")}
        return replace(self, **fits)


def _fits(log: Episodes, basis: Basis, folds: np.ndarray, deadline: float) -> tuple[Regression, Regression, Regression]:
    features = basis.of_states(log.features)
    states_fit = Regression(features, log.step_weights, folds[log.episode_index])
    rewards_fit = replace(states_fit, features=basis.of_pairs(features, basis.action(log.action_rows)))
    moves = np.where(log.timesteps + 1 >= deadline, 1, move_weights(log))
    return states_fit, rewards_fit, rewards_fit.weighted(moves * log.step_weights)


def move_weights(log: Episodes) -> np.ndarray:
    """[N]. Steps whose next state is unknown pass their weight to the others that went on, or endings would gain."""
    going_on = ~log.terminal
    known = going_on & ~np.isnan(log.next_observations()).any(axis=1)
    going_counts, known_counts = (
        np.bincount(log.timesteps, each * log.step_weights)[log.timesteps] for each in (going_on, known)
    )
    representable = (known_counts > 0) | (going_counts == 0)
    return np.where(going_on, known * going_counts / known_counts.clip(min=1e-12), representable)


@dataclass(frozen=True, eq=False)
class LinearModel:
    """Attributes:
    log: the log that it was fitted to, and `states`, that log with the `memory` appended to its observations.
    folds: [E].
    forgotten: the share of some outcome's variance that more memory would explain.
    """

    log: Episodes
    memory: Memory
    states: Episodes
    folds: np.ndarray
    design: Design
    forgotten: float = 0.0

    @classmethod
    def fit(cls, log: Episodes, folds: np.ndarray, horizon: int, seed: int) -> "LinearModel":
        """With the memory that the log calls for. Refitting is cheap, so even a faint delayed effect is remembered."""
        refit = partial(cls._remembering, log, folds, horizon, seed)
        model, forgotten = with_memory(refit(Recall(dated=log.times is not None)), refit, Spaces.of(log), least=0.1)
        return replace(model, forgotten=forgotten) if forgotten else model

    @classmethod
    def _remembering(cls, log: Episodes, folds: np.ndarray, horizon: int, seed: int, recall: Recall) -> "LinearModel":
        memory = Memory(recall, Spaces.of(log))
        states = memory.of_log(log)
        deadline = horizon if horizon <= recall.clock else math.inf
        design = Design.fit(states, np.arange(len(log)), folds, seed, memory.action_columns, deadline)
        return cls(log, memory, states, folds, design)

    def with_reward(self, outcome: str) -> "LinearModel":
        """For another of the log's outcomes. It shares the features and all that has been solved for them."""
        logs = {name: getattr(self, name).with_reward(outcome) for name in ("log", "states", "design")}
        other, residuals = replace(self, **logs), self.residuals
        errors = residuals.errors.copy()
        errors[:, 0] = errors[:, 2 + self.log.observation_dim + list(self.log.outcomes).index(outcome)]
        vars(other)["residuals"] = replace(residuals, log=residuals.log.with_reward(outcome), errors=errors)
        return other

    def summary(self) -> dict[str, Any]:
        return {"memory": self.memory.recall.describe(), "features": self.design.rewards_fit.features.shape[1]}

    def design_of(self, episodes: np.ndarray, seed: int) -> Design:
        if len(episodes) == len(self.log):
            return self.design
        return Design.fit(self.states, episodes, self.folds, seed, self.memory.action_columns, self.design.deadline)

    @cached_property
    def residuals(self) -> Residuals:
        design = self.design
        tested = design.log.sample(BUDGET.learned, 0)
        own, rows = design.log.rows(tested), self.log.rows(design.episodes[tested])
        real = outcomes(self.log.select(design.episodes))
        errors = np.zeros(real.shape)
        moves = slice(2, 2 + self.log.observation_dim)
        results = np.r_[0, moves.stop : real.shape[1]]
        errors[:, results] = design.rewards_fit.residuals(real[:, results])
        if self.log.steps > len(self.log):
            errors[:, 1:2] = design.moves_fit.residuals(real[:, 1:2]) * (design.moves_fit.weights[:, None] > 0)
            known = ~np.isnan(real).any(axis=1) * design.log.step_weights
            fit = design.moves_fit if (design.moves_fit.weights == known).all() else design.rewards_fit.weighted(known)
            errors[:, moves] = fit.residuals(np.nan_to_num(real[:, moves]))
        actions = design.basis.action(self.log.action_rows[rows])
        log = self.log.select(design.episodes[tested])
        found = Residuals.of(log, rows, design.states_fit.features[own, 1:], actions, errors[own])
        return replace(found, effects=self._effects(own))

    def _effects(self, rows: np.ndarray) -> np.ndarray | None:
        """[N, K]: in these rows' states, each discrete action's predicted reward, or a continuous one's slopes."""
        design, basis, count = self.design, self.design.basis, self.log.action_count
        if (count or 0) > 32:
            return None
        if count:
            probes = basis.action(np.arange(count))
        else:  # a step of half the range in each dimension, which is the unit that the memory holds
            steps = np.diag(self.memory.coder.radius.numpy())
            probes = (basis.action(basis.action.centre + steps) - basis.action(basis.action.centre - steps)) / 2
        theta = design.rewards_fit.fit(design.log.rewards[:, None])[design.states_fit.features.shape[1] :]
        crossed = design.states_fit.features[rows, : min(basis.crossed, len(basis.state))]
        effects = crossed @ theta.reshape(-1, crossed.shape[1]).T @ probes.T
        return effects - effects.mean(axis=1, keepdims=True) if count else effects

    @cached_property
    def action_residuals(self) -> np.ndarray:
        """[N, A]: the features of the logged actions, less what the state predicts of them."""
        features = self.design.basis.action(self.log.action_rows)[:, :32]
        return features - self.held_out(features, with_action=False)

    def held_out(self, targets: np.ndarray, with_action: bool) -> np.ndarray:
        """[N, K]: each step's prediction of `targets` [N, K] from outside its fold."""
        design, folds = self.design, self.folds[self.log.episode_index]
        regression = design.rewards_fit if with_action else design.states_fit
        if len(design.episodes) == len(self.log):
            return targets - regression.residuals(targets)
        coefficients = regression.fit_folds(targets[self.log.rows(design.episodes)])
        found = np.empty(targets.shape)
        for rows in np.array_split(np.arange(len(targets)), len(targets) // BUDGET.learned + 1):
            features = design.basis.of_states(self.states.features[rows])
            if with_action:
                features = design.basis.of_pairs(features, design.basis.action(self.log.action_rows[rows]))
            found[rows] = (features @ coefficients)[folds[rows], np.arange(len(rows))]
        return found
