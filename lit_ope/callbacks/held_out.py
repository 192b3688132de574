"""The DPE paper's weighted estimates of a transformer, on the held-out episodes."""

from typing import Any

import numpy as np
import torch
from lightning import Trainer

from lit_ope.callbacks import figures
from lit_ope.callbacks.base import publish_figure, publish_table
from lit_ope.core.episodes import Episodes
from lit_ope.core.estimate import Estimate, finite_or_none
from lit_ope.core.policy import chosen_actions, logged_log_probs
from lit_ope.core.ranks import gather
from lit_ope.data.loaders import padded
from lit_ope.functional.smoothing import fitted_target_log_probs, squared_gaps
from lit_ope.metrics import ImportanceSampling, WeightedIS
from lit_ope.models.decision_transformer import DPEDecisionTransformer

CQL_IS_NO_LOGGER = "CQL's actor is not the logging policy, so weights from it give no value."


def weighted_estimates(trainer: Trainer, model: DPEDecisionTransformer, mine: list[Episodes]) -> dict[str, Estimate]:
    """Equation 4 and its self-normalised form. `mine` are this rank's batches. Every rank must call it."""
    gamma, spaces = model.hparams["gamma"], model.spaces
    metrics = {"dpe": ImportanceSampling(gamma).to(model.device), "wis": WeightedIS(gamma).to(model.device)}
    chosen = [chosen_actions(model.policy(), episodes) for episodes in mine]
    gaps = gather([squared_gaps(c, log.action_rows, spaces) for c, log in zip(chosen, mine, strict=True)])
    variance, densities = np.concatenate(gaps).mean(axis=0), []
    for actions, log in zip(chosen, mine, strict=True):
        target = fitted_target_log_probs(actions, log.action_rows, spaces, variance)
        behavior = logged_log_probs(model.behavior.policy(), log)
        densities.append(np.stack([behavior, target]))
        with np.errstate(invalid="ignore"):
            log_ratios = np.nan_to_num(target - behavior, posinf=700.0, neginf=-np.inf)
        if log.weights is not None:  # an episode's own weight is a factor of its first ratio
            log_ratios[log.offsets[:-1]] += np.log(log.weights / np.mean(model.data.held_out_episodes.weights))  # type: ignore[union-attr,arg-type]
        for metric in metrics.values():
            metric.update(padded(log_ratios, log.lengths), padded(log.rewards, log.lengths), torch.tensor(log.lengths))
    estimates = {name: metric.estimate() for name, metric in metrics.items()}
    if model.hparams["behavior"] == "cql":
        estimates = {name: found.objecting(CQL_IS_NO_LOGGER) for name, found in estimates.items()}
    if trainer.testing and (densities := gather(densities)) and trainer.is_global_zero:
        columns = ["estimator", "value", "lower", "upper", "ess", "why null"]
        publish_table(trainer, "ope/table", columns, [_row(name, found) for name, found in estimates.items()])
        publish_figure(trainer, "densities", figures.densities(*np.concatenate(densities, axis=1)))
    return estimates


def _row(name: str, estimate: Estimate) -> list[Any]:
    value = estimate.value if estimate.supported else None
    numbers = [finite_or_none(x) for x in (value, estimate.lower, estimate.upper, estimate.diagnostics["ess"])]
    return [name, *numbers, " ".join(estimate.objections)]
