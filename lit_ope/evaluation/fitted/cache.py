"""Fitted models, kept on disk under a digest of everything that went into them."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import torch

from lit_ope.core.checkpoints import read_checkpoint, write_checkpoint
from lit_ope.core.episodes import Episodes
from lit_ope.core.errors import InputError
from lit_ope.core.files import cache_dir
from lit_ope.data.datamodule import TrajectoryDataModule
from lit_ope.models.base import Model
from lit_ope.training.trainers import fit_alone, lone_trainer, plain_messages, with_hardware

M = TypeVar("M", bound=Model)

RECIPE = 3  # raise it when a change to training should retire what users have cached


def whole_log(episodes: Episodes, seed: int) -> TrajectoryDataModule:
    """A DataModule that trains on every step, and knows no environment."""
    data = TrajectoryDataModule(episodes, env_id=None, held_out=0, seed=seed)
    data.episodes = episodes
    return data


class ModelCache:
    """Fits models with the arguments `trainer` for Lightning's Trainer, unless the cache holds them."""

    def __init__(self, trainer: Mapping[str, Any], seed: int) -> None:
        self.trainer, self.seed = dict(trainer), seed
        self.device = torch.device("cpu")
        if self.trainer.keys() - {"enable_progress_bar"} or torch.cuda.is_available():
            with plain_messages():  # this also refuses bad options before any work
                self.device = lone_trainer(with_hardware(trainer, bf16=False), "").strategy.root_device

    def path(self, model: Model, episodes: Episodes, steps: int, extra: bytes = b"") -> Path:
        model.seed, hardware = self.seed, with_hardware(self.trainer, model.gains_from_bf16)
        recipe = [RECIPE, model.description(), steps, episodes.fingerprint, episodes.action_count]
        recipe += [str(hardware["accelerator"]), str(hardware["precision"]).removesuffix("-true")]
        finals = b"" if episodes.final_observations is None else episodes.final_observations.tobytes()
        extra += b"" if episodes.groups is None else episodes.units.tobytes()
        digest = hashlib.sha256(json.dumps(recipe, sort_keys=True).encode() + finals + extra).hexdigest()
        return cache_dir("models") / f"{type(model).__name__}-{digest[:32]}.ckpt"

    def fit(self, model: Model, episodes: Episodes, steps: int, label: str) -> None:
        model.seed = self.seed
        fit_alone(model, whole_log(episodes, self.seed), steps, label, **self.trainer)

    def fitted(self, model: M, episodes: Episodes, steps: int, label: str) -> M:
        path = self.path(model, episodes, steps)
        if (cached := load(type(model), path)) is not None:
            return cached
        self.fit(model, episodes, steps, label)
        store(model, path)
        return model


def load(kind: type[M], path: Path) -> M | None:
    try:
        return kind.from_checkpoint(read_checkpoint(path)).requires_grad_(False)
    except InputError:  # absent or damaged: it is trained again
        return None


def store(model: Model, path: Path) -> None:
    write_checkpoint({"lit_ope": model.description(), "state_dict": model.state_dict()}, path)
