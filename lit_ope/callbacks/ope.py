"""A policy's value from the log alone, at every validation and in a test."""

import logging
from typing import Any

from lightning import LightningModule, Trainer

from lit_ope.callbacks.base import Scorer, rollout_policy, shows_progress
from lit_ope.callbacks.held_out import weighted_estimates
from lit_ope.core.episodes import Episodes
from lit_ope.core.errors import require_discount, require_positive
from lit_ope.core.estimate import Estimate
from lit_ope.core.ranks import in_step, on_rank_zero
from lit_ope.data.datamodule import TrajectoryDataModule
from lit_ope.envs.tasks import time_limit
from lit_ope.evaluation.appraisal import Appraisal
from lit_ope.evaluation.candidate import Candidate
from lit_ope.evaluation.estimators.simulated import MODEL
from lit_ope.evaluation.evaluator import Evaluator
from lit_ope.evaluation.ladder import Assessment
from lit_ope.evaluation.needs import Traits
from lit_ope.evaluation.nuisances import Fitting
from lit_ope.evaluation.study import Study
from lit_ope.models.decision_transformer import DPEDecisionTransformer
from lit_ope.nuisance.cache import ModelCache
from lit_ope.report.record import results_record
from lit_ope.report.results import Report

log = logging.getLogger(__name__)

NOTHING_HELD_OUT = "No episode was held out. Set --data.held_out above 0 when you fit."


class OPECallback(Scorer):
    """Logs `ope/value` from learned simulators, with `ope/lower`, `ope/upper` and `ope/supported`.

    In validation the names start with `val/`. Where `supported` is 0, the value there is the worst that the logged
    rewards allow, so that a ModelCheckpoint can always monitor it and never prefers it. In a test it is NaN. The
    simulators' own number is `ope/raw_value`. A transformer also gets `ope/dpe`, `ope/wis` and `ope/ess`.

    Args:
        gamma: the discount. Null takes the model's, or 1.
        horizon: the steps that count. Null takes the environment's time limit, or the longest episode.
        simulate: whether to fit the simulators and roll the policy out in them.
        model_steps: updates of the simulators. Null leaves them to the preset.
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
        self._evaluator: Evaluator | None = None
        self._tests = False
        self._batches: list[Episodes] = []

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        self._tests = stage == "test"
        evaluator = self.evaluator_for(self.data, pl_module, trainer)
        self._lacking = MODEL.lacks(evaluator.study, Traits())
        if not self.simulate or (stage == "fit" and not trainer.limit_val_batches):
            return
        if self._lacking and trainer.is_global_zero:
            log.warning("There will be no ope/value: a learned simulator needs %s.", self._lacking)
        if not self._lacking and not evaluator.study.one_step:
            with in_step(trainer.world_size):
                evaluator.share_simulator()

    def evaluator_for(self, data: TrajectoryDataModule, model: LightningModule, trainer: Trainer) -> Evaluator:
        """What values a policy. A validation may pick a checkpoint, so it leaves the held-out episodes to the test.

        A test's models are `evaluate`'s own, so the two share a cache.
        """
        episodes, env_id = data.log if self._tests else data.not_held_out, data.env_id
        gamma = model.hparams.get("gamma", 1.0) if self.gamma is None else self.gamma
        horizon = self.horizon or (env_id and time_limit(env_id)) or int(data.log.lengths.max())
        known = self._evaluator
        if not known or (known.study.source, known.study.gamma, known.study.horizon) != (episodes, gamma, horizon):
            device = trainer.strategy.root_device
            options: dict[str, Any] = {"accelerator": "cpu", "enable_progress_bar": shows_progress(trainer)}
            if device.type == "cuda":
                options |= {"accelerator": "cuda", "devices": [device.index]}
            how = Fitting(ModelCache(options, seed=0), self.model_steps)
            known = self._evaluator = Evaluator(Study(episodes, gamma, horizon), how)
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
            results |= {"ope/value": found.value if found.supported else None, "ope/raw_value": found.value}
            results |= {"ope/lower": found.lower, "ope/upper": found.upper, "ope/supported": float(found.supported)}
            if trainer.validating and not found.supported:
                study = self.evaluator_for(self.data, model, trainer).study
                results["ope/value"] = study.return_range[study.direction < 0]
            if why := " ".join(found.objections + found.caveats):
                self.reasons["ope/value"] = why
        return results

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        super().on_test_epoch_end(trainer, pl_module)
        if self.simulate and self.results["ope/value"] is None:  # `Trainer.test` returns the key in either case
            pl_module.log("ope/value", float("nan"), sync_dist=True)

    def judge(self, trainer: Trainer, model: Any) -> Estimate:
        """The policy's value. Outside validation it also sets `report`. Every rank must call it."""
        if self._lacking:
            return Estimate(float("nan"), objections=(f"A learned simulator needs {self._lacking}.",))
        evaluator = self.evaluator_for(self.data, model, trainer)
        study = evaluator.study
        candidate = Candidate("policy", rollout_policy(model), study)
        if not study.one_step:
            candidate.rollouts = evaluator.share_simulator().sample(candidate.policy)

        def on_one_rank() -> tuple[Estimate, Report | None]:
            if trainer.validating:
                case, first = evaluator.assess(candidate, [MODEL], every=True)
                found = {study.source.reward_name: first}
            else:
                case, found = evaluator.assess_outcomes(candidate, [MODEL], every=True)
            first = found[study.source.reward_name]
            estimate = first.estimates.get(MODEL.name, first.comparable)
            if question := study.question:
                estimate = estimate.objecting(f"The value is in doubt, because {question}")
                found = dict.fromkeys(found, Assessment({MODEL.name: estimate}, doubts=estimate.objections))
            if trainer.validating:
                return estimate, None
            appraisal = Appraisal(evaluator, 1)
            appraisal.add(case, found)
            return estimate, Report(results_record(appraisal))

        found, self.report = on_rank_zero(on_one_rank)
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
