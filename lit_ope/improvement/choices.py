"""The actions among which a policy may choose in a state: those for which the log has evidence."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.stats import norm

from lit_ope.core.budget import BUDGET, some_rows
from lit_ope.core.episodes import Episodes
from lit_ope.core.in_graph import open_actions
from lit_ope.core.spaces import Spaces
from lit_ope.functional.cross_fitting import MAX_BOOSTED_CLASSES, classifiers, quietly
from lit_ope.nuisance.linear_model import Design

MAX_ARMS = 64
LEAST_SHARE = 0.2  # of an even share: a discrete action that the logger took less often in such a state is closed
DEGREE, LEVELS = 4, np.linspace(0.04, 0.96, 33)  # of the polynomials, and the quantiles that may be chosen
MAX_CORRECTION = 10.0


def least_probability(action_count: int) -> float:
    return min(LEAST_SHARE / action_count, 0.03)


@dataclass(frozen=True, eq=False)
class Choices:
    """In each of D dimensions there are G choices, and an action's effect is a sum of P terms in each.

    A discrete action has one dimension, and a term for each arm. A continuous one is the logger's mean action plus an
    offset, whose terms are orthonormal polynomials.

    Attributes:
        terms: [D, P, G], of each choice, and `logged`, [N, D x P], those of the design's actions.
        values: [D, G], the arms or the offsets.
        corrections: [N], the logger's probability given the state over its logged one. As weights, they take out
            whatever else the logger acted on.
        logger: a classifier of the arms, or the coefficients of the mean action.
    """

    spaces: Spaces
    design: Design
    terms: np.ndarray
    logged: np.ndarray
    values: np.ndarray
    corrections: np.ndarray
    logger: Any

    @classmethod
    def fit(cls, design: Design, spaces: Spaces, seed: int) -> "Choices":
        log = design.log
        *parts, fitted, logger = _arms(log, seed) if spaces.discrete else _offsets(design)
        corrections = np.ones(log.steps)
        if log.log_probs is not None and fitted is not None:
            corrections = np.exp(fitted - log.log_probs)
            corrections = (corrections / corrections.mean()).clip(max=MAX_CORRECTION)
        return cls(spaces, design, *parts, corrections, logger)  # type: ignore[call-arg]

    def at(self, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The action [N, D, G] that each choice stands for in these states, and whether it is allowed there."""
        if not self.spaces.discrete:
            actions = (self.design.basis.of_states(states) @ self.logger)[..., None] + self.values
            inside = actions.clip(np.array(self.spaces.low)[:, None], np.array(self.spaces.high)[:, None])
            gaps = np.abs(actions - inside)
            return inside, gaps <= gaps.min(axis=2, keepdims=True)
        arms = self.values[0]
        is_open = open_actions(torch.from_numpy(states), self.spaces)
        shares = (
            np.ones((len(states), len(arms))) if self.logger is None else _probabilities(self.logger, states, len(arms))
        )
        shares = shares if is_open is None else np.where(is_open.numpy()[:, arms], shares, -1)
        allowed = shares >= shares.max(axis=1, keepdims=True).clip(max=least_probability(self.spaces.action_features))
        return np.broadcast_to(arms, allowed.shape)[:, None], allowed[:, None]


def _arms(log: Episodes, seed: int) -> tuple[Any, ...]:
    counts = np.bincount(log.action_rows)
    arms = np.sort(np.argsort(-counts, kind="stable")[: min(MAX_ARMS, np.count_nonzero(counts))])
    logged = log.action_rows[:, None] == arms
    parts = np.eye(len(arms))[None], logged.astype(np.float32), arms[None]
    if (log.log_probs is not None and np.ptp(log.log_probs) < 1e-6) or len(arms) < 2 or not log.observation_dim:
        return *parts, None, None
    rows = np.flatnonzero(logged.any(axis=1))
    rows = rows[some_rows(len(rows), 2 * BUDGET.sampled)]
    logger = classifiers(len(arms), log.observation_dim * (len(arms) <= MAX_BOOSTED_CLASSES), seed)[-1]
    if len(arms) > MAX_BOOSTED_CLASSES:
        from sklearn.preprocessing import StandardScaler

        logger.steps.insert(1, ("scaler", StandardScaler()))
    else:
        logger[-1].set_params(min_samples_leaf=max(len(rows) // 100, 30))
    with quietly():
        logger.fit(log.features[rows], logged[rows].argmax(axis=1))
    fitted = (_probabilities(logger, log.features, len(arms)) * logged).sum(axis=1)
    return *parts, np.log(fitted.clip(min=1e-6)), logger


def _probabilities(logger: Any, states: np.ndarray, count: int) -> np.ndarray:
    found = np.zeros((len(states), count))
    with quietly():
        found[:, logger.classes_] = logger.predict_proba(states)
    return found


def _offsets(design: Design) -> tuple[Any, ...]:
    actions = design.log.action_rows.astype(np.float64)
    coefficients = design.states_fit.fit(actions)
    offsets = actions - design.states_fit.features @ coefficients
    spread, values = offsets.std(axis=0) + 1e-12, np.quantile(offsets, LEVELS, axis=0).T
    terms, logged = [], []
    for own, grid in zip((offsets / spread).T, values / spread[:, None], strict=True):
        powers = np.vander(own.clip(-3, 3), DEGREE + 1, increasing=True)
        factor = np.linalg.cholesky(powers.T @ powers / len(own) + 1e-6 * np.eye(DEGREE + 1))
        orthonormal = np.linalg.inv(factor).T[:, 1:]
        logged.append(powers @ orthonormal)
        terms.append((np.vander(grid.clip(-3, 3), DEGREE + 1, increasing=True) @ orthonormal).T)
    fitted = norm.logpdf(offsets, 0, spread).sum(axis=1)
    return np.array(terms), np.column_stack(logged).astype(np.float32), values, fitted, coefficients
