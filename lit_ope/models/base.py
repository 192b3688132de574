"""What all of our LightningModules share: they size themselves from data, and their checkpoints stand alone."""

import math
import warnings
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from lightning import LightningModule
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR

from lit_ope.core.errors import InputError, require
from lit_ope.core.seeding import seeded
from lit_ope.data.datamodule import TrajectoryDataModule
from lit_ope.data.windows import Sampler

CHECKPOINT_FORMAT = 1


class Model(LightningModule):
    """A model's arguments are its settings. What depends on the data is its `shape`, which `build` takes."""

    default_steps: int
    gains_from_bf16 = False
    test_settings: ClassVar[tuple[str, ...]] = ()  # those that may change after training

    updates: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.seed = torch.initial_seed() % 2**32  # follows `seed_everything`
        self.shape: dict[str, Any] | None = None
        self.register_buffer("updates", torch.tensor(0))

    def measure(self, data: TrajectoryDataModule) -> dict[str, Any]:
        """The keyword arguments of `build` for this data, as plain values."""
        raise NotImplementedError

    def build(self, **shape: Any) -> None:
        """Create the networks and buffers."""
        raise NotImplementedError

    def fit_scalers(self, data: TrajectoryDataModule) -> None:
        raise NotImplementedError

    def sampler(self, data: TrajectoryDataModule) -> Sampler:
        """A function that draws one training batch on this model's device."""
        raise NotImplementedError

    def warm_ups(self) -> dict[str, tuple["Model", int]]:
        """Parts that are trained first, by stage name, each with its number of updates."""
        return {}

    def check_test_data(self, data: TrajectoryDataModule) -> None:
        """Refuse data that this trained model cannot be tested on."""

    def prepare(self, data: TrajectoryDataModule) -> None:
        """Size the model for `data`, unless that is done."""
        if self.shape is None:
            with seeded(self.seed):
                self.restore_shape(self.measure(data))
                self.fit_scalers(data)

    def restore_shape(self, shape: dict[str, Any]) -> None:
        self.shape = shape
        self.build(**shape)

    @property
    def data(self) -> TrajectoryDataModule:
        return self.trainer.datamodule  # type: ignore[attr-defined]

    def setup(self, stage: str) -> None:
        self.prepare(self.data)

    def on_test_start(self) -> None:
        require(bool(self.updates), f"this {type(self).__name__} has not been trained. Fit it first.")

    def on_train_batch_end(self, *_: Any) -> None:
        self.updates.fill_(self.global_step)

    def validation_step(self, *_: Any) -> None:
        """Scoring is the callbacks' work. Lightning runs them only for a module that has this method."""

    def test_step(self, *_: Any) -> None:
        """As `validation_step`."""

    @property
    def logs_this_step(self) -> bool:
        """Whether this update's metrics will be written. On the others they are not worth computing."""
        every = self.trainer.log_every_n_steps  # type: ignore[attr-defined]
        return every > 0 and (self.global_step + 1) % every == 0

    def schedule(self, optimizer: torch.optim.Optimizer, warmup_steps: int, decay: bool) -> Any:
        """The optimiser with a linear warm-up, then a constant rate or a cosine decay to 0 at the last step."""
        total = self.trainer.estimated_stepping_batches

        def factor(step: int) -> float:
            return min((step + 1) / max(warmup_steps, 1), 1) * (
                (1 + math.cos(math.pi * step / total)) / 2 if decay else 1
            )

        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": LambdaLR(optimizer, factor), "interval": "step"}}

    def description(self) -> dict[str, Any]:
        return {
            "format": CHECKPOINT_FORMAT,
            "model": type(self).__name__,
            "settings": dict(self.hparams),
            "shape": self.shape,
            "seed": self.seed,
        }

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["lit_ope"] = self.description()

    @classmethod
    def from_checkpoint(cls, checkpoint: dict[str, Any], **changes: Any) -> Self:
        stored = checkpoint["lit_ope"]
        require(stored["model"] == cls.__name__, f"it holds a {stored['model']}, not a {cls.__name__}.")
        model = cls(**{**stored["settings"], **changes})
        model.seed = stored["seed"]
        with seeded(0):  # loading should not move the caller's random stream
            model.restore_shape(stored["shape"])
        model.load_state_dict(checkpoint["state_dict"])
        return model.eval()

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: str | Path, **changes: Any) -> Self:  # type: ignore[override]
        """Load on the CPU. Lightning's method of this name would import any module that the file names."""
        return cls.from_checkpoint(read_checkpoint(checkpoint_path), **changes)


def read_checkpoint(path: str | Path) -> dict[str, Any]:
    """A checkpoint's tensors and plain values. Nothing in the file is run or imported."""
    require(Path(path).is_file(), f"{path}: there is no such checkpoint. Give a local .ckpt file or a run folder.")
    try:
        with warnings.catch_warnings(action="ignore"):  # a foreign pickle would bring one before our message
            checkpoint = torch.load(Path(path), map_location="cpu", weights_only=True)
        version = int(checkpoint["lit_ope"]["format"])
    except Exception as error:  # a damaged pickle can raise almost anything
        raise InputError(
            f"{path}: it is cut off, holds code, or is not a lit_ope checkpoint. Give one that `fit` wrote."
        ) from error
    require(version <= CHECKPOINT_FORMAT, f"{path}: its format, {version}, is from a newer lit_ope. Upgrade lit_ope.")
    return checkpoint
