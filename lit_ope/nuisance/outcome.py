"""A prediction of each step's reward, to which the closed-form model adds its own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lit_ope.functional.cross_fitting import CrossFit, residual_learners
from lit_ope.nuisance.basis import ActionBasis
from lit_ope.nuisance.linear_model import LinearModel

# From states [N, S], actions [N, ...] and the rows' folds [N] to rewards [N].
Outcome = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class FittedOutcome:
    fit: CrossFit
    action: ActionBasis
    scale: float = 1.0

    def __call__(self, states: np.ndarray, actions: np.ndarray, folds: np.ndarray) -> np.ndarray:
        return self.scale * self.fit(_inputs(states, actions, self.action), folds)


def _inputs(states: np.ndarray, actions: np.ndarray, basis: ActionBasis) -> np.ndarray:
    """The state, and then the continuous action or an indicator for each discrete one but the commonest."""
    return np.column_stack([states, actions if basis.common is None else actions[:, None] == basis.common])


def fit_outcome(model: LinearModel, learner: Any, seed: int) -> Outcome | None:
    """The user's `learner`, or else boosted trees for what the closed form leaves over, if they find anything."""
    log, action = model.log, model.design.basis.action
    inputs, folds = _inputs(model.states.features, log.action_rows, action), model.folds[log.episode_index]
    if learner is not None:
        return FittedOutcome(CrossFit.fit([learner], inputs, log.rewards, folds, weights=log.step_weights), action)
    residuals = log.rewards - model.held_out(log.rewards[:, None], with_action=True)[:, 0]
    scale = float(residuals.std()) or 1.0
    fit = CrossFit.fit(residual_learners(seed), inputs, residuals / scale, folds, weights=log.step_weights)
    return FittedOutcome(fit, action, scale) if len(fit.models) > 1 else None
