"""Fitted networks, kept on disk under a digest of everything that went into them."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeVar

import torch

from lit_ope.core.checkpoints import plain_values, read_checkpoint, write_checkpoint
from lit_ope.core.episodes import Episodes
from lit_ope.core.errors import InputError
from lit_ope.core.files import cache_dir
from lit_ope.core.ranks import on_rank_zero

if TYPE_CHECKING:  # these need Lightning, which is slow to import and which most evaluations never use
    from lit_ope.data.datamodule import TrajectoryDataModule
    from lit_ope.models.base import Model

M = TypeVar("M", bound="Model")

RECIPE = 6  # raise it when a change to training should retire what users have cached
MAX_BYTES = 500_000_000


def whole_log(episodes: Episodes, seed: int) -> TrajectoryDataModule:
    """A DataModule that trains on every step, and knows no environment."""
    from lit_ope.data.datamodule import TrajectoryDataModule

    data = TrajectoryDataModule(episodes, env_id=None, held_out=0, seed=seed)
    data.log = data.episodes = episodes
    return data


class ModelCache:
    """Fits models with the arguments `trainer` for Lightning's Trainer, unless the cache holds them.

    The cache is only a saving: where it is not `enabled`, or cannot be read or written, models are simply fitted.
    """

    def __init__(self, trainer: Mapping[str, Any], seed: int, enabled: bool = True) -> None:
        self.trainer, self.seed, self.enabled = dict(trainer), seed, enabled
        self.device = torch.device("cpu")
        if self.trainer.keys() - {"enable_progress_bar"} or torch.cuda.is_available():
            from lit_ope.training.trainers import lone_trainer, plain_messages, with_hardware

            with plain_messages():  # this also refuses bad options before any work
                self.device = lone_trainer(with_hardware(trainer, bf16=False), "").strategy.root_device

    def key(self, model: Model, episodes: Episodes, steps: int, extra: bytes = b"") -> str:
        from lit_ope.training.trainers import with_hardware

        model.seed = self.seed
        options = with_hardware(self.trainer, model.gains_from_bf16)
        options |= {"precision": str(options["precision"]).removesuffix("-true")}
        options |= dict.fromkeys(("enable_progress_bar", "devices"))  # they do not change the weights
        recipe = [RECIPE, model.description(), steps, episodes.fingerprint, episodes.action_count]
        finals = b"" if episodes.final_observations is None else episodes.final_observations.tobytes()
        extra += b"" if episodes.weights is None else episodes.weights.tobytes()
        extra += episodes.outcome_rows.tobytes()
        text = json.dumps([*recipe, plain_values(options)], sort_keys=True)
        digest = hashlib.sha256(text.encode() + finals + episodes.units.tobytes() + extra).hexdigest()
        return f"{type(model).__name__}-{digest[:32]}.ckpt"

    def fit(self, model: Model, episodes: Episodes, steps: int, label: str) -> None:
        from lit_ope.training.trainers import fit_alone

        model.seed = self.seed
        fit_alone(model, whole_log(episodes, self.seed), steps, label, **self.trainer)

    def fitted(self, model: M, episodes: Episodes, steps: int, label: str) -> M:
        """Ranks that are in step all get rank 0's: on GPUs, their own would differ."""
        return on_rank_zero(lambda: self._fitted(model, episodes, steps, label))

    def _fitted(self, model: M, episodes: Episodes, steps: int, label: str) -> M:
        key = self.key(model, episodes, steps)
        if (cached := self.load(type(model), key)) is not None:
            return cached
        self.fit(model, episodes, steps, label)
        self.store(model, key, steps)
        return model

    def load(self, kind: type[M], key: str) -> M | None:
        if not self.enabled:
            return None
        path = cache_dir("models") / key
        try:
            model = kind.from_checkpoint(read_checkpoint(path)).requires_grad_(False)
        except (InputError, OSError):  # absent or damaged: it is trained again
            return None
        with suppress(OSError):
            path.touch()
        return model

    def store(self, model: Model, key: str, steps: int) -> None:
        """A model that stopped short of its `steps` is not kept. The least recently used ones make room."""
        if not self.enabled or model.updates < steps:
            return
        folder = cache_dir("models")
        with suppress(OSError):
            write_checkpoint({"lit_ope": model.description(), "state_dict": model.state_dict()}, folder / key)
            total = 0
            for path in sorted(folder.glob("*.ckpt"), key=lambda path: -path.stat().st_mtime):
                total += path.stat().st_size
                if total > MAX_BYTES:
                    path.unlink()
