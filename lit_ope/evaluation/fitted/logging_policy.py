"""The logging policy, where the log gives no propensities. It is cross-fitted wherever that is affordable."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy.ndimage import gaussian_filter1d
from torch import Tensor
from torch.distributions import Distribution

from lit_ope.core.policy import Decision, logged_log_probs, over_log
from lit_ope.evaluation.fitted.cross_fit import FOLDS, CrossFit
from lit_ope.evaluation.fitted.state_features import MAX_STATES, state_keys
from lit_ope.functional.residual_checks import carries_over, misfits_shape

if TYPE_CHECKING:
    from lit_ope.evaluation.fitted.models import FittedModels

MAX_CHANCES = 20_000_000  # rows x actions
MAX_CROSS_FITTED_DIMENSIONS = 4
LEAST_CHANCE = 0.01  # of an even share, so that no single fitted chance can take over an estimate


class LoggingPolicy:
    def __init__(self, models: "FittedModels") -> None:
        self.models, self.study, self.log = models, models.study, models.study.episodes

    @cached_property
    def inputs(self) -> np.ndarray:
        """[N, F]: the state, the step number and the episode's place in the log, where those are known to vary."""
        log, models = self.log, self.models
        parts = [models.simulators.small.states.features if models.simulates else log.features]
        parts += [log.timesteps] * (log.steps > len(log))
        if models.confounding.possible and (places := models.confounding.places) is not None:
            parts.append(places[log.episode_index])
        return np.column_stack(parts).astype(np.float32)

    def cross_fit(self, targets: np.ndarray, classes: int = 0, actions: np.ndarray | None = None) -> CrossFit:
        """Predict `targets` [N] from the inputs, and from features of the `actions` [N, A] too."""
        inputs = self.inputs if actions is None else np.column_stack([self.inputs, actions])
        folds = self.log.folds(FOLDS, self.study.seed)[self.log.episode_index]
        return CrossFit(inputs, targets, folds, classes, inputs.shape[1] - self.inputs.shape[1], self.study.seed)

    @cached_property
    def chances(self) -> np.ndarray | None:
        """[N, actions] for discrete actions, unless that is too large to hold."""
        log, count = self.log, self.log.action_count
        if count is None or self.models.many_actions or log.steps * count > MAX_CHANCES:
            return None
        state = np.unique(state_keys(log.features), return_inverse=True)[1]
        if (
            count > 8
            and state.max() < min(MAX_STATES, log.steps // 20)
            and self.models.states_repeat
            and not self.study.one_step
        ):
            counts = np.zeros((state.max() + 1, count))  # with few states and many actions, nothing beats counting
            np.add.at(counts, (state, log.action_rows), 1)
            return (counts / counts.sum(axis=1, keepdims=True))[state]
        return self.cross_fit(log.action_rows, count).held_out.clip(min=LEAST_CHANCE / count)

    @cached_property
    def usual_actions(self) -> np.ndarray:
        """[N, D]: the mean continuous action in each state."""
        if self.models.wide or self.log.action_rows.shape[1] > MAX_CROSS_FITTED_DIMENSIONS:
            return over_log(self.models.behavior.policy(), self.log, lambda decision, _: decision.mode)  # type: ignore[arg-type, return-value]
        return np.column_stack([self.cross_fit(column).held_out for column in self.log.action_rows.T])

    @cached_property
    def residuals(self) -> np.ndarray:
        """[N, K]: the logged actions less the expected ones, in the actions' standard deviations."""
        actions = self.log.action_rows
        if not self.study.spaces.discrete:
            return (actions - self.usual_actions) / (actions.std(axis=0) + 1e-12)
        common = np.argsort(-np.bincount(actions))[: min(len(np.unique(actions)), 8)]
        taken = actions[:, None] == common
        expected = taken.mean(axis=0) if self.chances is None else self.chances[:, common]
        return (taken - expected) / np.maximum(taken.std(axis=0), 0.05)

    @cached_property
    def log_probs(self) -> np.ndarray:
        """[N]: the fitted log-probability or log-density of each logged action."""
        if self.chances is not None:
            return np.log(self.chances[np.arange(self.log.steps), self.log.action_rows])
        if self.study.spaces.discrete or not self.study.one_step:
            return logged_log_probs(self.models.behavior.policy(), self.log)
        return sum(self._log_density(gaps) for gaps in (self.log.action_rows - self.usual_actions).T)  # type: ignore[return-value]

    def _log_density(self, gaps: np.ndarray) -> np.ndarray:
        """Of one dimension's gaps from the usual action: a fitted scale, and a smoothed histogram for the shape."""
        scale = self.cross_fit(np.abs(gaps)).held_out.clip(min=0.1 * np.abs(gaps).mean() + 1e-12)
        density, edges = np.histogram(gaps / scale, 400, density=True)
        width = 0.7 * len(gaps) ** -0.2 / (edges[1] - edges[0])
        smooth = gaussian_filter1d(density, width, mode="reflect")
        return np.log(np.interp(gaps / scale, (edges[1:] + edges[:-1]) / 2, smooth) / scale)

    @cached_property
    def misshapen(self) -> bool:
        """Whether continuous actions are far from the normal that a network fitted to them."""

        def quantiles(decision: Decision, actions: Tensor) -> Tensor:
            assert isinstance(decision, Distribution)
            return decision.cdf(actions)

        if self.study.spaces.discrete or self.study.one_step:
            return False
        return misfits_shape(over_log(self.models.behavior.policy(), self.log, quantiles))

    @cached_property
    def has_habits(self) -> bool:
        """Whether one step's surprise predicts the next one's, as when several policies wrote the log."""
        return carries_over(self.residuals, self.log.timesteps)
