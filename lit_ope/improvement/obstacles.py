"""Why a log cannot show any gain, where that is plain before any training."""

import numpy as np

from lit_ope.evaluation.estimators.marginal import suits_closed_form
from lit_ope.evaluation.evaluator import Evaluator
from lit_ope.evaluation.needs import MODELLING, Traits
from lit_ope.nuisance.linear_model import Design

MIN_UNITS = 30
MIN_UNEXPLAINED = 0.05  # of the variance of the actions, the share that the state must leave undecided


class NoGain(Exception):
    """The run falls back to imitation, for the reason in the message."""


def require_room(evaluator: Evaluator) -> None:
    study, log = evaluator.study, evaluator.study.episodes
    if not np.ptp(log.action_rows, axis=0).any():
        raise NoGain("Every logged action is the same, so the log cannot show what another would do.")
    if (count := int(log.units.max()) + 1) < MIN_UNITS:
        reason = (
            f"The log has too few independent episodes: {count}. It takes at least {MIN_UNITS} to improve a policy on "
            "some and test it on the others."
        )
        if log.origin and log.groups is not None and not log.exogenous and log.steps > len(log):
            reason += " If the weather or prices tie its stretches together, name those with --columns exogenous=."
        raise NoGain(reason)
    if lacking := next((need.wording for need in MODELLING if not need.met(study, Traits())), None):
        raise NoGain(f"Improving needs {lacking}.")
    if not evaluator.mean.supported:
        raise NoGain(f"The logging policy's own value is unknown. {evaluator.mean.objections[0]}")
    if unexplained_actions(evaluator) < MIN_UNEXPLAINED and not _history_varies_actions(evaluator):
        raise NoGain(
            "The logged actions have too little variety: the state all but decides them, so the log cannot show what "
            "another action would do."
        )
    is_protected = log.log_probs is not None or not suits_closed_form(study)  # then the simulators' errors are tested
    if not is_protected and (objections := evaluator.fit({"confounding"}).confounding):
        raise NoGain(" ".join(objections))


def _history_varies_actions(evaluator: Evaluator) -> bool:
    """A controller with an integrator takes many actions at one observation, and simulators can learn from that."""
    linear, log = evaluator.nuisances.linear, evaluator.study.episodes
    if suits_closed_form(evaluator.study) or not (linear.memory.recall.acts or linear.memory.recall.observes):
        return False
    design = Design.fit(log, np.arange(len(log)), linear.folds, evaluator.study.seed)
    actions = design.log.action_rows
    shares = design.states_fit.residuals(actions).var(axis=0) / (actions.var(axis=0) + 1e-12)
    return bool(shares.mean() > MIN_UNEXPLAINED)


def action_residuals(evaluator: Evaluator) -> np.ndarray:
    """[N, A]: the logged actions, or their indicators, less what the state predicts of them."""
    log = evaluator.study.episodes
    size = None if log.action_count else log.action_rows.shape[1]
    return evaluator.fit({"linear"}).linear.action_residuals[:, :size]


def unexplained_actions(evaluator: Evaluator) -> float:
    """The share of the logged actions' variance that the state leaves unexplained."""
    log, residuals = evaluator.study.episodes, action_residuals(evaluator)
    actions = evaluator.nuisances.linear.design.basis.action(log.action_rows)[:, : residuals.shape[1]]
    rough = float(residuals.var(axis=0).sum() / (actions.var(axis=0).sum() + 1e-12))
    if rough > 10 * MIN_UNEXPLAINED:  # trees would not explain the rest
        return rough
    return evaluator.fit({"propensity"}).propensity.unexplained(log.action_rows)
