"""One `fit`: a Trainer with a run folder, so that the run is logged and can be resumed."""

import logging
import time
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, LightningModule

from lit_ope.callbacks.ope import OPECallback
from lit_ope.callbacks.rollouts import RolloutCallback
from lit_ope.callbacks.synthetic import SyntheticValueCallback
from lit_ope.core.checkpoints import plain_values, read_checkpoint
from lit_ope.core.errors import require, require_positive
from lit_ope.core.names import printable
from lit_ope.data.datamodule import TrajectoryDataModule
from lit_ope.improvement.options import ImproveOptions
from lit_ope.improvement.procedure import TEST_SHARE
from lit_ope.improvement.stage import improve_or_imitate
from lit_ope.models.base import Model
from lit_ope.models.decision_transformer import DPEDecisionTransformer
from lit_ope.models.own_module import OwnModule
from lit_ope.models.reward_ddpm import RewardDDPM
from lit_ope.models.small_policy import SmallPolicy
from lit_ope.runs.choosing import train_and_choose
from lit_ope.runs.improving import procedure_for
from lit_ope.training.loggers import ResilientWandbLogger, WandbOptions, run_loggers
from lit_ope.training.requeueing import requeueing
from lit_ope.training.run_folder import RunFolder
from lit_ope.training.stages import Stages
from lit_ope.training.trainers import as_list, make_trainer, plain_messages, with_hardware

log = logging.getLogger(__name__)


def fit(
    model: LightningModule,
    data: TrajectoryDataModule,
    run_dir: str | Path | None = None,
    *,
    trainer: Mapping[str, Any] | None = None,
    seed: int = 0,
    rollouts: RolloutCallback | None = None,
    wandb: WandbOptions | None = None,
    improve: ImproveOptions | bool = False,
    best: bool | None = None,
    checkpoint_every: int = 1000,
    trainer_config: Mapping[str, Any] | None = None,
) -> Path:
    """Train `model` and return the run's folder. An unfinished run in `run_dir` is resumed.

    Args:
        model: one of ours, or any LightningModule with a `policy()`. That trains on batches of `Window`s.
        trainer: arguments for Lightning's Trainer.
        seed: seeds the initial weights, the batches and the noise.
        improve: whether the policy is to beat the log, and not only imitate it.
        best: whether a transformer's run also chooses a checkpoint and a target return from the log, as RUN@best.
            By default it does if it validates in simulators, since it then has them.
        checkpoint_every: updates between checkpoints.
        trainer_config: `trainer` as plain values for config.yaml, where it holds objects.
    """
    require_positive(checkpoint_every=checkpoint_every)
    require(seed >= 0, f"the seed is {seed}. Give a whole number from 0.")
    described = {"class_path": _class_path(model), "init_args": plain_values(getattr(model, "hparams", {}))}
    model = model if isinstance(model, Model) else OwnModule.around(model)
    rollouts, wandb = rollouts or RolloutCallback(), wandb or WandbOptions()
    improve = ImproveOptions(improve) if isinstance(improve, bool) else improve
    if improve.enabled and not isinstance(model, DPEDecisionTransformer):
        require(
            hasattr(model, "policy"), f"a {type(model).__name__} chooses no actions, so it cannot improve on a log."
        )
        data.hold_out(TEST_SHARE)
    options = with_hardware(_with_length(trainer or {}, model), model.gains_from_bf16)
    can_choose = isinstance(model, DPEDecisionTransformer) and not improve.enabled
    require(can_choose or not best, "only a transformer's run without an improvement stage has a best checkpoint.")
    chooses = can_choose and _simulates(options) if best is None else best
    model.seed = seed
    model.prepare(data)  # bad data is refused before anything is written
    procedure = procedure_for(model, data, improve, options) if improve.enabled else None
    config = {
        "seed_everything": seed,
        "checkpoint_every": checkpoint_every,
        "best": best,
        "model": described,
        "data": data.settings,
        "trainer": trainer_config or plain_values(trainer or {}),
        "rollouts": rollouts.settings,
        "wandb": asdict(wandb),
        "improve": plain_values(vars(improve)),
    }
    if type(data) is not TrajectoryDataModule:
        config["data"] = {"class_path": _class_path(data), "init_args": data.settings}
    with plain_messages():
        ranks = make_trainer(options, "train")  # so are bad options
        folder = (
            RunFolder(Path(run_dir).expanduser())
            if run_dir
            else RunFolder.new(type(model.for_trainer()[0]).__name__, ranks)
        )
        first, last = ranks.is_global_zero, folder.checkpoint()
        if first:
            folder.require_usable()
        slurm = requeueing(as_list(options.get("plugins")), first)
        with slurm, folder.locked(first), run_loggers(folder, wandb, config, "train") as loggers:
            if first:
                folder.begin(config, data.log.source_fingerprint)
                state = "This run has already finished" if folder.finished_at else "Run folder"
                log.info(
                    "%s: %s",
                    "Resuming" if any(last.parent.glob("*.ckpt")) and not folder.finished_at else state,
                    folder.path,
                )
                for note in data.log.notes:
                    log.info("%s", printable(note))
            if folder.finished_at:
                if (checkpoint := read_checkpoint(last))["lit_ope"]["model"] == type(model).__qualname__:
                    model.on_load_checkpoint(checkpoint)
                    model.eval().take_weights(checkpoint)
                return folder.path
            stages = Stages(folder, data, options, loggers, checkpoint_every)
            if chooses:
                train_and_choose(model, stages, rollouts)
            elif procedure is None:
                stages.train(model, "train", last, scorers_for(model, rollouts))
            else:
                # Simulators of the whole log would cost more than the stage, so the gate alone values the policy.
                report = improve_or_imitate(procedure(stages, scorers_for(model, rollouts, simulate=False)), first)
                for logger in loggers:
                    if first and report is not None and isinstance(logger, ResilientWandbLogger):
                        report.log_to(logger)
            if first:
                folder.note(finished_at=time.time())
        if torch.distributed.is_initialized():  # the program may go on to `test` this run, on every rank
            torch.distributed.barrier()
    return folder.path


def scorers_for(model: Model, rollouts: RolloutCallback, simulate: bool = True) -> list[Callback]:
    """The callbacks that a run of this model gets by default."""
    if isinstance(model, RewardDDPM):
        return [SyntheticValueCallback()]
    if isinstance(model, DPEDecisionTransformer | OwnModule | SmallPolicy):
        return [OPECallback(simulate=simulate), rollouts]
    return [rollouts] if hasattr(model, "policy") else []


def _simulates(options: Mapping[str, Any]) -> bool:
    """Whether a transformer's validations roll it out in simulators."""
    scorers = [each for each in as_list(options.get("callbacks")) if isinstance(each, OPECallback)]
    return options.get("limit_val_batches") != 0 and all(each.simulate for each in scorers)


def _with_length(options: Mapping[str, Any], model: Model) -> dict[str, Any]:
    """The Trainer's options, with a number of updates and a validation interval, unless the user counts epochs."""
    steps = options.get("max_steps", -1)
    if steps == -1 and options.get("max_epochs"):
        return dict(options)
    steps = model.default_steps if steps == -1 else steps
    require_positive(max_steps=steps)
    every, accumulated = max(steps // 10, 2000), options.get("accumulate_grad_batches", 1)
    if isinstance(model, DPEDecisionTransformer) and steps >= 1000:
        every = min(every, steps // 5)  # enough points for a curve of its value
    every = options.get("val_check_interval") or every * accumulated
    settings = {"check_val_every_n_epoch": None, **options, "max_steps": steps, "val_check_interval": every}
    # `test` scores the last step, so a run shorter than the interval needs no validation.
    return settings | {"limit_val_batches": 0} if isinstance(every, int) and every > steps * accumulated else settings


def _class_path(instance: object) -> str:
    module = type(instance).__module__
    return f"{'lit_ope' if module.startswith('lit_ope.') else module}.{type(instance).__qualname__}"
