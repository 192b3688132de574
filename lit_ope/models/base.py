"""What all of our LightningModules share: they size themselves from data, and their checkpoints stand alone."""

import copy
import math
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any, ClassVar, Self, TypeVar

import torch
from lightning import Callback, LightningModule
from torch import Tensor
from torch.optim.lr_scheduler import LambdaLR

from lit_ope.core.checkpoints import CHECKPOINT_FORMAT, construct, plain_values, read_checkpoint, stored_data
from lit_ope.core.episodes import Episodes
from lit_ope.core.errors import InputError, require
from lit_ope.core.policy import MarkovPolicy, Policy
from lit_ope.core.seeding import derive_seed, seed_torch, seeded
from lit_ope.core.spaces import Spaces
from lit_ope.data.datamodule import TrajectoryDataModule, attached_data
from lit_ope.data.loaders import Draws, EpisodeBatch

P = TypeVar("P", bound=Policy)


class Model(LightningModule):
    """A model's arguments are its settings. What depends on the data is its `shape`, which `build` takes."""

    default_steps: int
    gains_from_bf16 = False
    large_batches = False  # whether it gains from several threads, however few its parameters
    test_settings: ClassVar[tuple[str, ...]] = ()  # those that may change after training
    held_out_metric: ClassVar[str]  # the name of what `held_out_loss` gives

    updates: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.seed = torch.initial_seed() % 2**32  # follows `seed_everything`
        self.shape: dict[str, Any] | None = None
        self.trained_on: str | None = None  # the fingerprint of its log
        self.unseen: list[list[int]] | None = None  # after improvement: the rows of that log that were kept from it
        self.training_record: dict[str, Any] | None = None  # the fields of a `TrainingRecord`
        self.unproven: str | None = None  # where a run could not show its gain, why
        self.selected = False  # whether it was picked from several for its value on its training episodes
        self.register_buffer("updates", torch.tensor(0))

    def measure(self, data: TrajectoryDataModule) -> dict[str, Any]:
        """The keyword arguments of `build` for this data, as plain values."""
        raise NotImplementedError

    def build(self, **shape: Any) -> None:
        """Create the networks and buffers."""
        raise NotImplementedError

    def fit_scalers(self, data: TrajectoryDataModule) -> None:
        raise NotImplementedError

    def draws(self, data: TrajectoryDataModule, device: torch.device) -> Draws:
        """The training batches that this model needs."""
        raise NotImplementedError

    def held_out_loss(self, episodes: Episodes) -> float:
        """The mean loss of a step of these episodes."""
        raise NotImplementedError

    def check_test_data(self, data: TrajectoryDataModule) -> None:
        """Refuse data that this trained model cannot be tested on."""

    def prepare(self, data: TrajectoryDataModule) -> None:
        """Size the model for `data`, unless that is done. A Trainer that has the data does it for you."""
        if self.shape is None:
            with seeded(self.seed):
                self.restore_shape(self.measure(data))
                self.fit_scalers(data)
        self.data = data

    def declaring(self, policy: P) -> P:
        """The model's `policy`, with what it learned from and whether it is unproven."""
        policy.trained_on, policy.unseen = self.trained_on, self.unseen
        policy.training_record, policy.unproven = self.training_record, self.unproven
        policy.selected = self.selected
        return policy

    def copy_on(self, device: torch.device) -> Self:
        return copy.deepcopy(self).to(device).eval()

    def for_trainer(self) -> tuple[LightningModule, list[Callback]]:
        """The module that a run trains, and any callbacks that it needs."""
        return self, []

    def take_weights(self, checkpoint: dict[str, Any], strict: bool = True) -> None:
        self.load_state_dict(checkpoint["state_dict"], strict)

    def restore_shape(self, shape: dict[str, Any]) -> None:
        self.shape = shape
        self.build(**shape)

    def setup(self, stage: str) -> None:
        data = attached_data(self.trainer) or getattr(self, "data", None)
        if not isinstance(data, TrajectoryDataModule):
            raise InputError("give the Trainer a TrajectoryDataModule, or call the model's `prepare` with one first.")
        self.prepare(data)
        self.check_test_data(data)
        if stage == "fit":
            self.train().trained_on = data.log.source_fingerprint
            if self.unseen is None and hasattr(self, "policy"):
                self.training_record = data.training_record
        self._ask_for_batches()

    def _ask_for_batches(self) -> None:
        trainer: Any = self._trainer
        if trainer is not None and trainer.state.fn == "fit" and trainer.datamodule is self.data:
            self.data.requested = self.draws(self.data, trainer.strategy.root_device)

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        # Dropout and diffusion noise then depend on the step alone, so a resumed run repeats an unbroken one.
        part = batch_idx % self.trainer.accumulate_grad_batches
        seed_torch(derive_seed(self.seed, self.global_rank, self.global_step, part))

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        self.updates.add_(1)

    def on_fit_end(self) -> None:
        self.eval()

    def on_test_start(self) -> None:
        require(bool(self.updates), f"this {type(self).__name__} has not been trained. Fit it first.")

    def validation_step(self, batch: EpisodeBatch, batch_idx: int) -> None:
        if self.data.has_held_out:  # a rank whose batch is empty still takes part in the mean, with no weight
            steps = int(batch.lengths.sum())
            loss = self.held_out_loss(self.data.episodes_in(batch)) if steps else 0.0
            name = f"{'test' if self.trainer.testing else 'val'}/{self.held_out_metric}"
            self.log(name, loss, batch_size=steps, sync_dist=True)

    def test_step(self, batch: EpisodeBatch, batch_idx: int) -> None:
        self.validation_step(batch, batch_idx)

    @property
    def logs_this_step(self) -> bool:
        """Whether this update's metrics will be written. On the others they are not worth computing."""
        every = self.trainer.log_every_n_steps  # type: ignore[attr-defined]
        last = self.global_step + 1 == self.trainer.max_steps
        return every > 0 and (last or (self.global_step + 1) % every == 0)

    def log_figures(self, figures: Mapping[str, Tensor]) -> None:
        """The first goes to the progress bar too. They leave the device at once: Lightning would wait for each."""
        values = torch.stack([figure.detach().float() for figure in figures.values()]).cpu()
        for place, (name, value) in enumerate(zip(figures, values, strict=True)):
            self.log(name, value, prog_bar=place == 0)

    @property
    def fused(self) -> bool:
        """Whether the optimiser may be a fused one, whose gradients Lightning cannot clip under mixed precision."""
        return not self.trainer.gradient_clip_val and self.trainer.precision != "16-mixed"

    def schedule(self, optimizer: torch.optim.Optimizer, warmup_steps: int, decay: bool) -> Any:
        scheduler = rate_schedule(optimizer, warmup_steps, self.trainer.estimated_stepping_batches if decay else None)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}

    def description(self) -> dict[str, Any]:
        return {
            "format": CHECKPOINT_FORMAT,
            "model": type(self).__qualname__,
            "module": type(self).__module__,
            "settings": plain_values(self.hparams),
            "shape": self.shape,
            "seed": self.seed,
            "trained_on": self.trained_on,
            "unseen": self.unseen,
            "training_record": self.training_record,
            "unproven": self.unproven,
            "selected": self.selected,
        }

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["lit_ope"] = self.description()
        checkpoint[self.CHECKPOINT_HYPER_PARAMS_KEY] = plain_values(self.hparams)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        stored, data = checkpoint["lit_ope"], stored_data(checkpoint)
        self.seed, self.trained_on = stored["seed"], stored.get("trained_on") or (data and data[1]["fingerprint"])
        self.unseen, self.training_record = stored.get("unseen"), stored.get("training_record")
        self.unproven, self.selected = stored.get("unproven"), stored.get("selected", False)
        if data and hasattr(self, "data"):  # Lightning restores the DataModule too late for the batches below
            self.data.load_state_dict(data[1])
        if self.shape != stored["shape"]:
            with seeded(0):  # loading should not move the caller's random stream
                self.restore_shape(stored["shape"])
            if hasattr(self, "data"):
                self.check_test_data(self.data)
        self._ask_for_batches()  # again, with the stored seed

    @classmethod
    def from_checkpoint(cls, checkpoint: dict[str, Any], strict: bool = True, **changes: Any) -> Self:
        model = construct(cls, {**checkpoint["lit_ope"]["settings"], **changes})
        model.on_load_checkpoint(checkpoint)
        model.take_weights(checkpoint, strict)
        return model.eval()

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls,
        checkpoint_path: str | Path | IO,
        map_location: Any = None,
        strict: bool | None = None,
        weights_only: bool | None = None,
        **changes: Any,
    ) -> Self:
        """On the CPU, or on the device `map_location`. Lightning's own would import any module that the file names."""
        checkpoint = read_checkpoint(checkpoint_path)
        try:
            model = cls.from_checkpoint(checkpoint, strict is not False, **changes)
        except (KeyError, TypeError, RuntimeError) as error:
            raise InputError(f"{checkpoint_path}: it does not hold a {cls.__name__} ({error!r:.300}).") from error
        return model.to(map_location) if isinstance(map_location, str | torch.device) else model

    def __getstate__(self) -> dict[str, Any]:
        """A copy of the model leaves the log behind."""
        return {name: value for name, value in super().__getstate__().items() if name != "data"}


class ModelPolicy(MarkovPolicy):
    """A model of ours that decides from the observation alone."""

    def __init__(self, model: Model, spaces: Spaces) -> None:
        super().__init__(model, spaces)
        self.model, self.device = model, model.device
        model.declaring(self)

    def on(self, device: torch.device) -> Policy:
        assert self.spaces is not None
        return self if device == self.device else ModelPolicy(self.model.copy_on(device), self.spaces)


def rate_schedule(optimizer: torch.optim.Optimizer, warmup_steps: int, decay_steps: float | None) -> LambdaLR:
    """A linear warm-up, then a constant rate, or a cosine decay that reaches 0 at `decay_steps`."""

    def factor(step: int) -> float:
        decay = (1 + math.cos(math.pi * step / decay_steps)) / 2 if decay_steps and decay_steps > 0 else 1
        return min((step + 1) / max(warmup_steps, 1), 1) * decay

    return LambdaLR(optimizer, factor)
