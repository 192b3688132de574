"""A policy's value from the log alone, at every validation and in a test."""

import logging
from functools import partial
from typing import Any

from lightning import LightningModule, Trainer

from lit_ope.callbacks.base import Scorer, rollout_policy, shows_progress
from lit_ope.callbacks.held_out import weighted_estimates
from lit_ope.core.episodes import Episodes
from lit_ope.core.errors import require_discount, require_positive
from lit_ope.core.estimate import Estimate
from lit_ope.data.datamodule import TrajectoryDataModule
from lit_ope.envs.tasks import time_limit
from lit_ope.evaluation.appraisal import Appraisal
from lit_ope.evaluation.candidate import Candidate
from lit_ope.evaluation.estimators.means import MEAN
from lit_ope.evaluation.estimators.simulated import MODEL
from lit_ope.evaluation.fitted.models import FittedModels
from lit_ope.evaluation.needs import Traits
from lit_ope.evaluation.study import Study
from lit_ope.models.decision_transformer import DPEDecisionTransformer
from lit_ope.report.record import results_record
from lit_ope.report.results import Report
from lit_ope.training.ranks import on_rank_zero, shared_map

log = logging.getLogger(__name__)

NOTHING_HELD_OUT = "No episode was held out. Set --data.held_out above 0 when you fit."


class OPECallback(Scorer):
    """Logs `ope/value` from learned simulators, with `ope/lower`, `ope/upper` and `ope/supported`.

    In validation the names start with `val/`. The value is logged even where `supported` is 0, so that a
    ModelCheckpoint or EarlyStopping can always monitor it. A transformer also gets `ope/dpe`, `ope/wis` and `ope/ess`.

    Args:
        gamma: the discount. Null takes the model's, or 1.
        horizon: the steps that count. Null takes the environment's time limit, or the longest episode.
        simulate: whether to fit the simulators and roll the policy out in them.
        model_steps: updates of the simulators. Null follows the log's size.
    """

    def __init__(
        self,
        gamma: float | None = None,
        horizon: int | None = None,
        simulate: bool = True,
        model_steps: int | None = None,
    ) -> None:
        super().__init__()
        require_discount(gamma or 0)
        require_positive(horizon=horizon, model_steps=model_steps)
        self.gamma, self.horizon, self.simulate, self.model_steps = gamma, horizon, simulate, model_steps
        self.report: Report | None = None  # of the last test
        self._models: FittedModels | None = None
        self._batches: list[Episodes] = []

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        models = self.models_for(self.data, pl_module, trainer)
        self._lacking = MODEL.lacks(models.study, Traits())
        if not self.simulate or (stage == "fit" and not trainer.limit_val_batches):
            return
        if self._lacking and trainer.is_global_zero:
            log.warning("There will be no ope/value: a learned simulator needs %s.", self._lacking)
        if not self._lacking and models.simulates:
            # Rank 0 judges the rollouts, so it fits all that this takes now. The others need only the simulators.
            if trainer.is_global_zero:
                _ = models.coverage, models.simulator.dynamics
            models.simulator.dynamics = on_rank_zero(trainer, lambda: models.simulator.dynamics)

    def models_for(self, data: TrajectoryDataModule, model: LightningModule, trainer: Trainer) -> FittedModels:
        """The models that judge a policy on this data. They are `evaluate`'s own, so the two share a cache."""
        episodes, env_id = data.log, data.env_id
        gamma = model.hparams.get("gamma", 1.0) if self.gamma is None else self.gamma
        horizon = self.horizon or (env_id and time_limit(env_id)) or int(episodes.lengths.max())
        known = self._models
        if not known or (known.study.episodes, known.study.gamma, known.study.horizon) != (episodes, gamma, horizon):
            device = trainer.strategy.root_device
            options: dict[str, Any] = {"accelerator": "cpu", "enable_progress_bar": shows_progress(trainer)}
            if device.type == "cuda":
                options |= {"accelerator": "cuda", "devices": [device.index]}
            known = self._models = FittedModels(Study(episodes, gamma, horizon), options, self.model_steps)
        return known

    def on_validation_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, *_: Any, **__: Any
    ) -> None:
        if isinstance(pl_module, DPEDecisionTransformer) and len(batch.lengths) and not trainer.sanity_checking:
            self._batches.append(self.data.episodes_in(batch))

    on_test_batch_end = on_validation_batch_end

    def score(self, trainer: Trainer, model: Any) -> dict[str, float | None]:
        results = self._weighted(trainer, model) if isinstance(model, DPEDecisionTransformer) else {}
        if self.simulate:
            found = self.judge(trainer, model)
            results |= {"ope/value": found.value, "ope/lower": found.lower, "ope/upper": found.upper}
            results["ope/supported"] = float(found.supported)
            if why := " ".join(found.objections + found.caveats):
                self.reasons["ope/value"] = why
        return results

    def judge(self, trainer: Trainer, model: Any) -> Estimate:
        """The policy's value. Outside validation it also sets `report`. Every rank must call it."""
        if self._lacking:
            return Estimate(float("nan"), objections=(f"A learned simulator needs {self._lacking}.",))
        models = self.models_for(self.data, model, trainer)
        study, candidate = models.study, Candidate("policy", rollout_policy(model), models)
        if models.simulates:
            candidate.simulation = models.simulator.from_starts(candidate.policy, partial(shared_map, trainer))

        def on_one_rank() -> tuple[Estimate, Report | None]:
            found = MODEL.run(study, candidate)
            if question := study.unclear_endings:
                found = found.objecting(f"The value is in doubt, because {question}")
            if trainer.validating:
                return found, None
            appraisal, logger = Appraisal(study, 1), Candidate("the logging policy", None, models)
            appraisal.add_logger(logger, {MEAN.name: MEAN.run(study, logger)})
            appraisal.add(candidate, {MODEL.name: found})
            return found, Report(
                results_record(appraisal, (), models.simulator.summary() if models.simulates else None)
            )

        found, self.report = on_rank_zero(trainer, on_one_rank)
        return found

    def _weighted(self, trainer: Trainer, model: DPEDecisionTransformer) -> dict[str, float | None]:
        batches, self._batches = self._batches, []
        if not self.data.has_held_out:
            self.reasons |= dict.fromkeys(("ope/dpe", "ope/wis", "ope/ess"), NOTHING_HELD_OUT)
            return dict.fromkeys(self.reasons)
        estimates = {f"ope/{name}": found for name, found in weighted_estimates(trainer, model, batches).items()}
        self.reasons |= {name: " ".join(found.objections) for name, found in estimates.items() if found.objections}
        return {
            **{name: found.value if found.supported else None for name, found in estimates.items()},
            **{f"ope/{name}": value for name, value in estimates["ope/dpe"].diagnostics.items()},
        }
