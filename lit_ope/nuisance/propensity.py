"""The logging policy, cross-fitted."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d

from lit_ope.core.in_graph import open_actions
from lit_ope.core.spaces import Spaces
from lit_ope.functional.cross_fitting import CrossFit, classifiers, residual_learners
from lit_ope.nuisance.linear_model import LinearModel

LEAST_PROBABILITY = 0.01  # of an even share, so that no single fitted probability can take over an estimate
LINEAR_FEATURES = 64


@dataclass(frozen=True, eq=False)
class DiscretePropensity:
    """Attributes:
    log_probs: [N], of the logged actions.
    classes: [actions], the class of each action. The rarest share one, within which their counts decide.
    probabilities: [N, classes].
    """

    log_probs: np.ndarray
    classes: np.ndarray
    probabilities: np.ndarray

    @classmethod
    def fit(cls, model: LinearModel, learner: Any, seed: int) -> "DiscretePropensity":
        log, inputs = model.log, model.states.features
        counts = np.bincount(log.action_rows, log.step_weights, log.action_count or 0)
        classes = np.argsort(np.argsort(-counts, kind="stable")).clip(max=LINEAR_FEATURES)
        size, targets, folds = classes.max() + 1, classes[log.action_rows], model.folds[log.episode_index]
        learners = [learner]
        if learner is None:
            learners = classifiers(size, inputs.shape[1], seed)
            inputs = np.column_stack([inputs, model.design.basis.state.first(LINEAR_FEATURES)(inputs)]).astype("f4")
        probabilities = CrossFit.fit(learners, inputs, targets, folds, size, log.step_weights)(inputs, folds)
        probabilities = probabilities.clip(min=LEAST_PROBABILITY / size)
        if (is_open := open_actions(torch.from_numpy(log.features), Spaces.of(log))) is not None:
            probabilities = probabilities * (is_open.numpy() @ (classes[:, None] == np.arange(size)))
            probabilities /= probabilities.sum(axis=1, keepdims=True)
        within_class = counts[log.action_rows] / np.bincount(classes, counts)[targets]
        return cls(np.log(probabilities[np.arange(log.steps), targets] * within_class), classes, probabilities)

    def unexplained(self, actions: np.ndarray) -> float:
        """The share of the logged actions' variance that the state does not explain."""
        taken = self.classes[actions, None] == np.arange(self.probabilities.shape[1])
        return float((taken - self.probabilities).var(axis=0).sum() / (taken.var(axis=0).sum() + 1e-12))


@dataclass(frozen=True, eq=False)
class ContinuousPropensity:
    """In each dimension the action is `mean + scale * noise`, and the noise has one distribution in every state.

    Attributes:
        mean, scale, noise: [N, D].
        weights: [N], of the steps.
    """

    mean: np.ndarray
    scale: np.ndarray
    noise: np.ndarray
    weights: np.ndarray

    @classmethod
    def fit(cls, model: LinearModel, learner: Any, seed: int) -> "ContinuousPropensity":
        actions = model.log.action_rows.astype(np.float64)
        inputs, folds = model.states.features, model.folds[model.log.episode_index]
        weights = model.log.step_weights

        def predicted(learners: list[Any], targets: np.ndarray) -> np.ndarray:
            fits = [CrossFit.fit(learners, inputs, each, folds, weights=weights) for each in targets.T]
            return np.column_stack([fit(inputs, folds) for fit in fits])

        if learner is None:
            mean = model.held_out(actions, with_action=False)
            mean += predicted(residual_learners(seed), actions - mean)
        else:
            mean = predicted([learner], actions)
        gaps = np.abs(actions - mean)
        usual = np.average(gaps, axis=0, weights=weights) + 1e-12
        scale = (usual + predicted(residual_learners(seed), gaps - usual)).clip(min=0.1 * usual)
        return cls(mean, scale, (actions - mean) / scale, weights)

    @property
    def log_probs(self) -> np.ndarray:
        """[N]: the log-density of each logged action, from a smoothed histogram of the noise."""
        found = -np.log(self.scale).sum(axis=1)
        for noise in self.noise.T:
            density, edges = np.histogram(noise, 400, density=True, weights=self.weights)
            smooth = gaussian_filter1d(density, 0.7 * len(noise) ** -0.2 / (edges[1] - edges[0]), mode="reflect")
            found += np.log(np.interp(noise, (edges[1:] + edges[:-1]) / 2, smooth))
        return found

    def unexplained(self, actions: np.ndarray) -> float:
        """The share of the logged actions' variance that the state does not explain."""
        return float(np.mean((actions - self.mean).var(axis=0) / (actions.var(axis=0) + 1e-12)))

    def probability_between(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """[N]: of an action within these bounds [N, D]."""
        found = np.ones(len(low))
        ends = (np.array([low, high]) - self.mean) / self.scale
        for noise, (below, above) in zip(self.noise.T, ends.transpose(2, 0, 1), strict=True):
            order = np.argsort(noise)
            totals = np.r_[0, np.cumsum(self.weights[order])]
            within = totals[np.searchsorted(noise[order], above)] - totals[np.searchsorted(noise[order], below)]
            found *= (within + 1) / totals[-1]
        return found


Propensity = DiscretePropensity | ContinuousPropensity


def fit_propensity(model: LinearModel, learner: Any, seed: int) -> Propensity:
    kind = ContinuousPropensity if model.log.action_count is None else DiscretePropensity
    return kind.fit(model, learner, seed)
