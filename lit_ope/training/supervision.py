"""What keeps a training stage safe: whole checkpoints, clean stops, and no saving of broken weights."""

import io
import logging
import shlex
import signal
import threading
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.plugins.io import TorchCheckpointIO

from lit_ope.core.errors import RunError
from lit_ope.core.files import atomic_write
from lit_ope.core.progress import progress_bar
from lit_ope.models.base import read_checkpoint

log = logging.getLogger(__name__)

CHECK_EVERY = 20  # updates between checks that wait for the device or for other ranks


def write_checkpoint(checkpoint: dict[str, Any], path: Path) -> None:
    # Through memory, because torch.save reports a full disk as an unreadable RuntimeError.
    content = io.BytesIO()
    torch.save(checkpoint, content)
    with atomic_write(path) as file:
        file.write(content.getbuffer())


class SafeCheckpointIO(TorchCheckpointIO):
    """Lightning's own writer stages files on another file system and swallows a PermissionError."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        write_checkpoint(checkpoint, Path(path))

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return read_checkpoint(path)


class Supervisor(Callback):
    """Saves to `path` every `every` updates, at the end, and on SIGTERM or Ctrl-C. Stops on a non-finite loss."""

    def __init__(self, path: Path | None = None, every: int = 1000) -> None:
        self.path, self.every = path, every
        self._signal = 0
        self._previous: dict[int, Any] = {}

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # The handler only takes a note: saving from inside it hangs ranks that are in the middle of a collective.
        self._handle({signal.SIGTERM: self._note, signal.SIGINT: self._note})
        if trainer.received_sigterm:
            self._signal = signal.SIGTERM

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._handle({signal.SIGTERM: signal.SIG_DFL})  # Lightning's handler would let the test run on

    def _handle(self, handlers: dict[int, Any]) -> None:
        if threading.current_thread() is threading.main_thread():
            self._previous = {number: signal.signal(number, handler) for number, handler in handlers.items()}

    def _note(self, number: int, _: FrameType | None) -> None:
        self._signal = number

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if (batch_idx + 1) % trainer.accumulate_grad_batches:
            return
        step = trainer.global_step
        if step % CHECK_EVERY == 0:
            self._require_finite(trainer, [outputs["loss"]])
            self._stop_if_signalled(trainer, pl_module)
        if step % self.every == 0:
            self._save(trainer, pl_module)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._stop_if_signalled(trainer, pl_module)
        self._save(trainer, pl_module)
        self._handle(self._previous)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._handle(self._previous)

    def _stop_if_signalled(self, trainer: Trainer, model: LightningModule) -> None:
        if not trainer.strategy.reduce_boolean_decision(bool(self._signal), all=False):
            return
        self._save(trainer, model)
        if self.path is not None and trainer.is_global_zero:
            resume = f"Repeat the command with --run_dir {shlex.quote(str(self.path.parent.parent))} to resume."
            log.warning("\nStopped and saved at step %d. %s", trainer.global_step, resume)
        raise SystemExit(128 + (self._signal or signal.SIGTERM))

    def _save(self, trainer: Trainer, model: Any) -> None:
        self._require_finite(trainer, list(model.parameters()))
        model.updates.fill_(trainer.global_step)
        if self.path is not None:
            trainer.save_checkpoint(self.path, weights_only=False)

    @staticmethod
    def _require_finite(trainer: Trainer, tensors: list[torch.Tensor]) -> None:
        if not trainer.strategy.reduce_boolean_decision(all(tensor.isfinite().all() for tensor in tensors), all=True):
            raise RunError(
                f"the loss is no longer finite at step {trainer.global_step}. The last checkpoint is untouched. "
                "Lower --model.learning_rate, or look for extreme values in the log."
            )


class Progress(Callback):
    """One bar a stage, on standard error."""

    def __init__(self, description: str) -> None:
        self.description = description
        self._bar: Any = None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        total = int(trainer.estimated_stepping_batches)
        self._bar = progress_bar(self.description, total, trainer.global_step, show=trainer.is_global_zero)

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any) -> None:
        if trainer.global_step % (5 * CHECK_EVERY) == 0:
            self._bar.set_postfix(loss=f"{outputs['loss']:.4g}", refresh=False)
        self._bar.update(trainer.global_step - self._bar.n)

    def on_train_end(self, *_: Any) -> None:
        if self._bar is not None:
            self._bar.close()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self.on_train_end()
