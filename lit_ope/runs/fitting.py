"""One `fit`: every stage of a model, in a run folder, resumable."""

import json
import logging
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from lit_ope.callbacks.rollouts import RolloutCallback
from lit_ope.core.errors import require, require_positive
from lit_ope.data.datamodule import TrajectoryDataModule
from lit_ope.models.base import Model, read_checkpoint
from lit_ope.models.cql_behavior import CQLBehaviorPolicy
from lit_ope.runs.scorers import scorers_for
from lit_ope.training.loggers import RunLoggers, WandbOptions
from lit_ope.training.ranks import is_rank_zero, locked_by_rank_zero, shared_folder
from lit_ope.training.run_folder import RunFolder
from lit_ope.training.supervision import Supervisor, write_checkpoint
from lit_ope.training.trainers import PLACEMENT, make_trainer, plain_messages

log = logging.getLogger(__name__)


def fit(
    model: Model,
    data: TrajectoryDataModule,
    run_dir: str | Path | None = None,
    *,
    trainer: Mapping[str, Any] | None = None,
    seed: int = 0,
    rollouts: RolloutCallback | None = None,
    wandb: WandbOptions | None = None,
    checkpoint_every: int = 1000,
    trainer_config: Mapping[str, Any] | None = None,
) -> Path:
    """Train `model`, warm-ups first, and return the run's folder. An unfinished run in `run_dir` is resumed.

    Args:
        trainer: arguments for Lightning's Trainer.
        seed: seeds the initial weights, the batches and the noise.
        checkpoint_every: updates between checkpoints.
        trainer_config: `trainer` as plain values for config.yaml, where it holds objects.
    """
    require_positive(checkpoint_every=checkpoint_every)
    require(seed >= 0, f"the seed is {seed}. Give a whole number from 0.")
    rollouts, wandb = rollouts or RolloutCallback(), wandb or WandbOptions()
    options = _with_length(trainer or {}, model)
    model.seed = seed
    model.prepare(data)  # bad data is refused before anything is written
    folder = shared_folder(run_dir, type(model).__name__)
    config = {
        "seed_everything": seed,
        "checkpoint_every": checkpoint_every,
        "model": {"class_path": f"lit_ope.{type(model).__name__}", "init_args": dict(model.hparams)},
        "data": data.settings,
        "trainer": trainer_config or json.loads(json.dumps(trainer or {}, default=lambda value: type(value).__name__)),
        "rollouts": rollouts.settings,
        "wandb": asdict(wandb),
    }
    with plain_messages():
        make_trainer(model, options, [], [], "train")  # so are bad options
        if is_rank_zero():
            folder.require_usable()
        with locked_by_rank_zero(folder):
            if is_rank_zero():
                folder.begin(config, data.log.fingerprint)
            if folder.finished_at:
                _load_weights(model, folder.checkpoint())
                _say("This run has already finished: %s", folder.path)
            else:
                _say("Run folder: %s", folder.path)
                with RunLoggers(folder.path, wandb, folder.record.get("id"), config) as loggers:
                    _run_stages(model, data, folder, options, loggers, rollouts, checkpoint_every)
                if is_rank_zero():
                    folder.mark_finished()
    model.eval()
    return folder.path


def _run_stages(
    model: Model,
    data: TrajectoryDataModule,
    folder: RunFolder,
    options: dict[str, Any],
    loggers: RunLoggers,
    rollouts: RolloutCallback,
    checkpoint_every: int,
) -> None:
    def train(part: Model, stage: str, path: Path, settings: dict[str, Any], scorers: list[Any]) -> None:
        done = _load_weights(part, path) if path.exists() else 0
        if 0 < settings["max_steps"] <= done:
            return
        if done:
            _say("Resuming the %s stage at step %d.", stage, done)
        if isinstance(part, CQLBehaviorPolicy):  # d3rlpy has its own loop. Every rank runs it, from the same seed.
            part.fit_with_d3rlpy(data, settings["max_steps"])
            if is_rank_zero():
                saved = {"lit_ope": part.description(), "state_dict": part.state_dict()}
                write_checkpoint(saved | {"global_step": settings["max_steps"]}, path)
            return
        callbacks = [*scorers, Supervisor(path, checkpoint_every)]
        settings = settings | {"default_root_dir": folder.path}
        trainer = make_trainer(part, settings, callbacks, loggers.for_stage(stage), stage)
        trainer.fit(part.train(), datamodule=data, ckpt_path=path if done else None)

    if not folder.checkpoint().exists():  # the main checkpoint holds the warmed-up parts
        shared = {name: options[name] for name in (*PLACEMENT, "enable_progress_bar") if name in options}
        for stage, (part, steps) in model.warm_ups().items():
            train(part, stage, folder.checkpoint(stage), shared | {"max_steps": steps, "limit_val_batches": 0}, [])
    train(model, "train", folder.checkpoint(), options, scorers_for(model, rollouts))


def _with_length(options: Mapping[str, Any], model: Model) -> dict[str, Any]:
    """The Trainer's options, with a number of updates and a validation interval that fits within it."""
    for name in ("max_epochs", "min_epochs", "limit_train_batches", "fast_dev_run", "overfit_batches"):
        require(
            not options.get(name), f"trainer.{name} does not apply: batches are drawn at random. Set trainer.max_steps."
        )
    steps = options.get("max_steps", -1)
    steps = model.default_steps if steps == -1 else steps
    require_positive(max_steps=steps)
    every = options.get("val_check_interval") or max(steps // 10, 2000)
    settings = {**options, "max_steps": steps, "val_check_interval": every}
    # `test` scores the last step, so a run shorter than the interval needs no validation.
    return settings | {"limit_val_batches": 0} if isinstance(every, int) and every > steps else settings


def _load_weights(model: Model, path: Path) -> int:
    checkpoint = read_checkpoint(path)
    model.load_state_dict(checkpoint["state_dict"])
    return int(checkpoint["global_step"])


def _say(message: str, *values: object) -> None:
    if is_rank_zero():
        log.info(message, *values)
