"""Fitted models, kept on disk under a digest of everything that went into them."""

import hashlib
import json
from pathlib import Path
from typing import TypeVar

from lit_ope.core.episodes import Episodes
from lit_ope.core.errors import InputError
from lit_ope.core.files import cache_dir
from lit_ope.data.datamodule import TrajectoryDataModule
from lit_ope.models.base import Model, read_checkpoint
from lit_ope.training.supervision import write_checkpoint
from lit_ope.training.trainers import fit_alone

M = TypeVar("M", bound=Model)

RECIPE = 1  # raise it when a change to training should retire what users have cached


def whole_log(episodes: Episodes, seed: int) -> TrajectoryDataModule:
    """A DataModule that trains on every step, and knows no environment."""
    data = TrajectoryDataModule(episodes, env_id=None, held_out=0, seed=seed)
    data.episodes = episodes
    return data


def cache_path(model: Model, episodes: Episodes, steps: int, extra: bytes = b"") -> Path:
    recipe = [RECIPE, model.description(), steps, episodes.fingerprint, episodes.action_count]
    finals = b"" if episodes.final_observations is None else episodes.final_observations.tobytes()
    digest = hashlib.sha256(json.dumps(recipe, sort_keys=True).encode() + finals + extra).hexdigest()
    return cache_dir("models") / f"{type(model).__name__}-{digest[:32]}.ckpt"


def load(kind: type[M], path: Path) -> M | None:
    try:
        return kind.from_checkpoint(read_checkpoint(path)).requires_grad_(False)
    except InputError:  # absent or damaged: it is trained again
        return None


def store(model: Model, path: Path) -> None:
    write_checkpoint({"lit_ope": model.description(), "state_dict": model.state_dict()}, path)


def fitted(model: M, episodes: Episodes, steps: int, seed: int, label: str, progress: bool) -> M:
    """`model` trained on `episodes`, from the cache where it is there."""
    model.seed = seed
    path = cache_path(model, episodes, steps)
    if (cached := load(type(model), path)) is not None:
        return cached
    fit_alone(model, whole_log(episodes, seed), steps, label, progress)
    store(model, path)
    return model
