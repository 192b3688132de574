"""Off-policy metrics of a trained policy on the held-out episodes."""

from typing import Any

import numpy as np
from lightning import Trainer

from lit_ope.callbacks import figures
from lit_ope.callbacks.base import Scorer, publish_figure, publish_table
from lit_ope.core.episodes import Episodes
from lit_ope.core.estimate import Estimate, finite_or_none
from lit_ope.core.policy import chosen_actions, logged_log_probs
from lit_ope.functional.importance import Weights, importance_sampling, weighted_importance_sampling
from lit_ope.functional.smoothing import fitted_target_log_probs
from lit_ope.functional.weight_checks import weighted_estimate
from lit_ope.metrics.slots import Slots
from lit_ope.models.decision_transformer import DPEDecisionTransformer

NOTHING_HELD_OUT = "No episode was held out. Set --data.held_out above 0 when you fit."
CQL_IS_NO_LOGGER = "CQL's actor is not the logging policy, so weights from it give no value."
ESTIMATORS = {"dpe": importance_sampling, "wis": weighted_importance_sampling}


class OPECallback(Scorer):
    """Action error, the DPE estimate (equation 4), WIS and the weights' statistics, for a `DPEDecisionTransformer`."""

    def score(self, trainer: Trainer, model: DPEDecisionTransformer) -> dict[str, float | None]:
        if (episodes := model.data.held_out_episodes) is None:
            self.reasons = dict.fromkeys(("test/action_mse", "ope/dpe", "ope/wis", "ope/ess"), NOTHING_HELD_OUT)
            return dict.fromkeys(self.reasons)
        assert episodes.actions is not None
        steps = self._score_steps(trainer, model, episodes)
        target = fitted_target_log_probs(steps["chosen"], episodes.actions, model.spaces)
        with np.errstate(invalid="ignore"):
            weights = Weights(episodes, np.nan_to_num(target - steps["behavior"], posinf=700.0, neginf=-np.inf))
        gamma = model.hparams["gamma"]
        estimates = {
            name: weighted_estimate(terms(weights, gamma), weights, gamma) for name, terms in ESTIMATORS.items()
        }
        if model.hparams["behavior"] == "cql":
            estimates = {name: found.objecting(CQL_IS_NO_LOGGER) for name, found in estimates.items()}
        if trainer.testing and trainer.is_global_zero:
            columns = ["estimator", "value", "lower", "upper", "ess", "why null"]
            publish_table(trainer, "ope/table", columns, [_row(name, found) for name, found in estimates.items()])
            publish_figure(trainer, "densities", figures.densities(steps["behavior"], target))

        gaps = steps["imitated"] - episodes.actions
        self.reasons = {
            f"ope/{name}": " ".join(found.objections) for name, found in estimates.items() if found.objections
        }
        return {
            "test/action_mse": float(np.mean(gaps != 0 if model.spaces.discrete else gaps**2)),
            **{f"ope/{name}": found.value if found.supported else None for name, found in estimates.items()},
            **{f"ope/{name}": value for name, value in estimates["dpe"].diagnostics.items()},
        }

    @staticmethod
    def _score_steps(trainer: Trainer, model: DPEDecisionTransformer, episodes: Episodes) -> dict[str, np.ndarray]:
        assert episodes.actions is not None
        shape = episodes.actions.shape
        slots = Slots(chosen=shape, imitated=shape, behavior=shape[:1]).to(model.device)
        if len(share := np.arange(trainer.global_rank, len(episodes), trainer.world_size)):
            mine = episodes.select(share)
            # Imitation is scored on the logged return-to-go, as in training. Values are not: it holds the future.
            hindsight = mine.returns()[mine.episode_index] - mine.earned
            values = {
                "chosen": chosen_actions(model.policy(), mine),
                "imitated": chosen_actions(model.policy(), mine, earned=model.target_return - hindsight),
                "behavior": logged_log_probs(model.behavior.policy(), mine),
            }
            slots.update(episodes.rows(share), values)
        return slots.gather()


class LikelihoodCallback(Scorer):
    """The held-out negative log-likelihood of a behaviour policy that is trained alone."""

    def score(self, trainer: Trainer, model: Any) -> dict[str, float | None]:
        if (episodes := model.data.held_out_episodes) is None:
            self.reasons = {"test/nll": NOTHING_HELD_OUT}
            return {"test/nll": None}
        return {"test/nll": -float(logged_log_probs(model.policy(), episodes).mean())}


def _row(name: str, estimate: Estimate) -> list[Any]:
    value = estimate.value if estimate.supported else None
    numbers = [finite_or_none(x) for x in (value, estimate.lower, estimate.upper, estimate.diagnostics["ess"])]
    return [name, *numbers, " ".join(estimate.objections)]
