"""Lightning Trainers with our defaults."""

import copy
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins.environments import LightningEnvironment

from lit_ope.core.errors import InputError, RunError, require
from lit_ope.data.datamodule import TrajectoryDataModule
from lit_ope.models.base import Model
from lit_ope.nets.hardware import has_fast_bf16
from lit_ope.training.supervision import Progress, SafeCheckpointIO, Supervisor

# The options that say where a Trainer runs. Warm-ups and tests share these and none of the others.
PLACEMENT = ("accelerator", "strategy", "devices", "num_nodes", "plugins", "deterministic")
DEFAULTS: dict[str, Any] = {
    "devices": 1,
    "check_val_every_n_epoch": None,
    "num_sanity_val_steps": 0,
    "enable_checkpointing": False,
    "enable_model_summary": False,
    "use_distributed_sampler": False,
}


def make_trainer(
    model: Model, options: Mapping[str, Any], callbacks: Sequence[Callback], loggers: Sequence[Logger], stage: str
) -> Trainer:
    """A Trainer with the user's `options` over our defaults. Their callbacks, loggers and plugins join ours."""
    settings = DEFAULTS | dict(options)
    if settings.get("accelerator", "auto") == "auto":  # never Apple's GPU, which has no float64
        settings["accelerator"] = "cuda" if torch.cuda.is_available() else "cpu"
    if settings.get("precision") is None:
        fast = stage != "test" and model.gains_from_bf16 and has_fast_bf16(settings["accelerator"])
        settings["precision"] = "bf16-mixed" if fast else "32-true"
    precision = str(settings["precision"])
    require(precision in ("32", "32-true", "bf16-mixed"), f"trainer.precision is {precision}. Give 32 or bf16-mixed.")
    progress = [] if settings.get("enable_progress_bar") is False else [Progress(stage)]
    settings |= {
        "enable_progress_bar": False,
        "strategy": copy.deepcopy(settings.get("strategy", "auto")),  # a strategy serves one Trainer
        "callbacks": [*progress, *callbacks, *_as_list(settings.get("callbacks"))],
        "logger": [*loggers, *_as_list(settings.get("logger"))] or False,
        "plugins": [SafeCheckpointIO(), *_as_list(settings.get("plugins"))],
    }
    try:
        return Trainer(**settings)
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise InputError(f"trainer: {error}") from error


def fit_alone(model: Model, data: TrajectoryDataModule, steps: int, label: str, progress: bool = True) -> None:
    """Train in this process on one device, with no files, and leave the model ready for use on the CPU."""
    options: dict[str, Any] = {"max_steps": steps, "limit_val_batches": 0, "enable_progress_bar": progress}
    options["plugins"] = [LightningEnvironment()]  # or a cluster's variables would be taken for this Trainer's
    with plain_messages(), torch.random.fork_rng([]), torch.inference_mode(False), torch.enable_grad():
        make_trainer(model, options, [Supervisor()], [], label).fit(model, datamodule=data)
    model.eval().requires_grad_(False)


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
            warnings.filterwarnings("ignore", message=r".*resuming from a checkpoint that ended before the epoch.*")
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


def _as_list(given: Any) -> list[Any]:
    if given is None or isinstance(given, bool):
        return []
    return list(given) if isinstance(given, list | tuple) else [given]
