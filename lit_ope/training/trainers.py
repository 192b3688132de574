"""Lightning Trainers with our defaults."""

import copy
import logging
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from lightning import Callback, Fabric, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import ModelCheckpoint, ProgressBar, TQDMProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins import CheckpointIO
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.trainer.connectors.checkpoint_connector import _CheckpointConnector

from lit_ope.core.errors import InputError, RunError, require
from lit_ope.core.progress import progress_bar
from lit_ope.data.datamodule import TrajectoryDataModule
from lit_ope.models.base import Model
from lit_ope.nets.hardware import has_fast_bf16
from lit_ope.training.checkpoint_io import SafeCheckpointIO
from lit_ope.training.supervision import Supervisor
from lit_ope.training.threads import OneThreadIfSmall

DEFAULTS: dict[str, Any] = {"devices": 1, "num_sanity_val_steps": 0, "enable_model_summary": False}


class StageBar(TQDMProgressBar):
    """Lightning's training bar under a stage's name, on standard error, and sparing in a log file."""

    def __init__(self, stage: str) -> None:
        super().__init__(refresh_rate=20 if sys.stderr.isatty() else 500)
        self.stage = stage

    def init_train_tqdm(self) -> Any:
        return progress_bar(self.stage, 0, show=self.is_enabled)

    def init_validation_tqdm(self) -> Any:
        return progress_bar("", 0, show=False)

    init_test_tqdm = init_validation_tqdm

    def get_metrics(self, *args: Any) -> dict[str, Any]:
        return {name: value for name, value in super().get_metrics(*args).items() if name != "v_num"}

    def on_train_epoch_start(self, trainer: Trainer, *_: Any) -> None:
        self.train_progress_bar.reset(self.total_train_batches)


class NamedCheckpoints(_CheckpointConnector):
    """Under SLURM, Lightning would load any `hpc_ckpt_*.ckpt` in the folder. It has no option against that."""

    @property
    def _hpc_resume_path(self) -> None:
        return None


def with_hardware(options: Mapping[str, Any], bf16: bool) -> dict[str, Any]:
    """The options with an accelerator and a precision. `bf16` says whether the work gains from it."""
    settings = dict(options)
    if settings.get("accelerator", "auto") == "auto":  # never Apple's GPU, which has no float64
        settings["accelerator"] = "cuda" if torch.cuda.is_available() else "cpu"
    if settings.get("precision") is None:
        settings["precision"] = "bf16-mixed" if bf16 and has_fast_bf16(settings["accelerator"]) else "32-true"
    precision = str(settings["precision"])
    require(precision in ("32", "32-true", "bf16-mixed"), f"trainer.precision is {precision}. Give 32 or bf16-mixed.")
    return settings


def make_trainer(
    options: Mapping[str, Any], stage: str, callbacks: Sequence[Callback] = (), loggers: Sequence[Logger] = ()
) -> Trainer:
    """A Trainer with our defaults. A user's callback or checkpoint plugin replaces ours of the same kind."""
    settings = DEFAULTS | dict(options)
    theirs, plugins = as_list(settings.get("callbacks")), as_list(settings.get("plugins"))
    # Our ModelCheckpoint is what a run resumes from, so it stays beside any of the user's.
    ours = [c for c in callbacks if isinstance(c, ModelCheckpoint) or not any(isinstance(t, type(c)) for t in theirs)]
    if settings.get("enable_checkpointing") is False:
        ours = [callback for callback in ours if not isinstance(callback, ModelCheckpoint)]
    if settings.get("enable_progress_bar") is not False and not any(isinstance(c, ProgressBar) for c in theirs):
        ours.append(StageBar(stage))
    if not any(isinstance(plugin, CheckpointIO) for plugin in plugins):
        plugins.append(SafeCheckpointIO())
    settings |= {
        "strategy": copy.deepcopy(settings.get("strategy", "auto")),  # a strategy serves one Trainer
        "callbacks": [*ours, *theirs],
        "logger": [*loggers, *as_list(settings.get("logger"))] or False,
        "plugins": plugins,
    }
    try:
        trainer = Trainer(**settings)
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise InputError(f"trainer: {error}") from error
    trainer._checkpoint_connector = NamedCheckpoints(trainer)
    return trainer


def lone_trainer(options: Mapping[str, Any], stage: str) -> Trainer:
    """A Trainer for this process alone, which writes no files."""
    # Without this plugin, a cluster's variables would be taken for this Trainer's.
    alone = {"limit_val_batches": 0, "enable_checkpointing": False, "plugins": [LightningEnvironment()]}
    trainer = make_trainer({**options, **alone}, stage, [Supervisor(), OneThreadIfSmall()])
    require(trainer.world_size == 1, "these models are fitted in one process. Give trainer.devices one device.")
    return trainer


def alone_on_this_device(options: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of a `lone_trainer` on the device that a Trainer with these options gives this rank."""
    trainer = make_trainer(options, "")
    device, shows = trainer.strategy.root_device, trainer.is_global_zero and trainer.progress_bar_callback is not None
    place = {"accelerator": "cuda", "devices": [device.index]} if device.type == "cuda" else {"accelerator": "cpu"}
    return place | {"enable_progress_bar": shows}


def launch_ranks(options: Mapping[str, Any]) -> tuple[int, dict[str, Any]]:
    """Start the ranks that the options ask for. Returns their number, and a `lone_trainer`'s options on this one."""
    with plain_messages():
        settings = with_hardware(options, bf16=False)
        if (ranks := make_trainer(settings, "").world_size) == 1:
            return 1, dict(options)
        layout = {name: settings[name] for name in ("accelerator", "devices", "num_nodes") if name in settings}
        Fabric(strategy="ddp", **layout).launch()
        others = {name: value for name, value in options.items() if name not in (*layout, "strategy")}
        return ranks, others | alone_on_this_device(settings)


def fit_alone(model: Model, data: TrajectoryDataModule, steps: int, stage: str, **options: Any) -> None:
    """Train with a `lone_trainer`, and leave the model ready for use on the CPU."""
    with plain_messages(), torch.random.fork_rng([]), torch.inference_mode(False), torch.enable_grad():
        trainer = lone_trainer(with_hardware(options, model.gains_from_bf16) | {"max_steps": steps}, stage)
        trainer.fit(model, datamodule=data)
    model.requires_grad_(False)


@contextmanager
def plain_messages() -> Iterator[None]:
    """Hide Lightning's banners and tips, which come again with every Trainer, and report a lost rank plainly."""
    names = ("lightning.pytorch.utilities.rank_zero", "lightning.fabric.utilities", "lightning.pytorch.accelerators")
    levels = {
        logger: logger.level for logger in map(logging.getLogger, (*names, "lightning.pytorch", "lightning.fabric"))
    }
    try:
        for logger in levels:
            logger.setLevel(logging.WARNING)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=r".*LeafSpec.*")  # Lightning's use of torch, not the user's
            warnings.filterwarnings("ignore", message=r"Checkpoint directory .* exists and is not empty")
            warnings.filterwarnings("ignore", message=r".*smaller than the logging interval.*")
            yield
    except RuntimeError as error:
        if isinstance(error, torch.distributed.DistError) or "gloo/transport" in str(error):
            raise RunError(
                f"another rank died or cannot be reached ({error}). Repeat the command to resume."
            ) from error
        raise
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


def as_list(given: Any) -> list[Any]:
    if given is None or isinstance(given, bool):
        return []
    return list(given) if isinstance(given, list | tuple) else [given]
