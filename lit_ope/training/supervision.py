"""What keeps training safe: clean stops on a signal, and no saving of broken weights."""

import logging
import shlex
import signal
import threading
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

from lit_ope.core.errors import RunError
from lit_ope.training.requeueing import Requeue

log = logging.getLogger(__name__)

CHECK_EVERY = 50  # updates between checks that wait for the device or for other ranks, as logging does


class Supervisor(Callback):
    """Saves to `path` at the end, and on SIGTERM, Ctrl-C or SLURM's warning. Stops on a non-finite loss."""

    def __init__(self, path: Path | None = None, every: int = CHECK_EVERY) -> None:
        self.path, self.every = path, every
        self._signal = 0
        self._previous: dict[int, Any] = {}

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        numbers = [signal.SIGTERM, signal.SIGINT]
        numbers += [number for number in signal.Signals if isinstance(signal.getsignal(number), Requeue)]
        # The handler only takes a note: saving from inside it hangs ranks that are in the middle of a collective.
        self._handle(dict.fromkeys(numbers, self._note))
        if trainer.received_sigterm:
            self._signal = signal.SIGTERM

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._handle({signal.SIGTERM: signal.SIG_DFL})  # Lightning's handler would let the test run on

    def _handle(self, handlers: dict[int, Any]) -> None:
        if threading.current_thread() is threading.main_thread():
            self._previous = {number: signal.signal(number, handler) for number, handler in handlers.items()}

    def _note(self, number: int, _: FrameType | None) -> None:
        self._signal = self._signal or number  # a requeue brings a SIGTERM after the warning

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if (batch_idx + 1) % trainer.accumulate_grad_batches == 0 and trainer.global_step % self.every == 0:
            self._require_finite(trainer, [outputs["loss"]] if outputs and "loss" in outputs else [])
            self._stop_if_signalled(trainer)

    def on_save_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        self._require_finite(trainer, list(pl_module.parameters()))

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._require_finite(trainer, list(pl_module.parameters()))
        self._stop_if_signalled(trainer)
        self._save(trainer)
        self._handle(self._previous)

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._handle(self._previous)

    def _stop_if_signalled(self, trainer: Trainer) -> None:
        if not trainer.strategy.reduce_boolean_decision(bool(self._signal), all=False):
            return
        self._save(trainer)
        if self.path is not None and trainer.is_global_zero:
            resume = f"Repeat the command with --run_dir {shlex.quote(str(self.path.parent.parent))} to resume."
            log.warning("\nStopped and saved at step %d. %s", trainer.global_step, resume)
        if trainer.strategy.reduce_boolean_decision(isinstance(self._previous.get(self._signal), Requeue), all=False):
            next(handler for handler in self._previous.values() if isinstance(handler, Requeue)).request()
            trainer.strategy.barrier()  # SLURM may end the job with its first rank to exit
        raise SystemExit(128 + (self._signal or signal.SIGTERM))

    def _save(self, trainer: Trainer) -> None:
        if self.path is not None:
            trainer.save_checkpoint(self.path, weights_only=False)

    @staticmethod
    def _require_finite(trainer: Trainer, tensors: list[torch.Tensor]) -> None:
        is_finite = not tensors or bool(torch.stack([tensor.isfinite().all() for tensor in tensors]).all())
        if not trainer.strategy.reduce_boolean_decision(is_finite, all=True):
            raise RunError(
                f"the loss is no longer finite at step {trainer.global_step}. The last checkpoint is untouched. "
                "Lower --model.learning_rate, or look for extreme values in the log."
            )
