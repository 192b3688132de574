"""Small models train on one CPU thread. More gain them little, and on a shared machine wait for each other."""

import os
from typing import Any

import torch
from lightning import Callback, LightningModule, Trainer

SMALL = 250_000  # parameters


class OneThreadIfSmall(Callback):
    def __init__(self) -> None:
        self._before: int | None = None

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        threads, cores = torch.get_num_threads(), os.cpu_count() or 1
        # torch's default is a thread for each core, or for each pair of hyperthreads. Any other number is the user's.
        users = threads not in (cores, cores // 2) or {"OMP_NUM_THREADS", "MKL_NUM_THREADS"} & os.environ.keys()
        small = sum(part.numel() for part in pl_module.parameters()) < SMALL and not getattr(
            pl_module, "large_batches", False
        )
        if small and not users and trainer.strategy.root_device.type == "cpu":
            self._before = threads
            torch.set_num_threads(1)

    def on_fit_end(self, *_: Any) -> None:
        if self._before is not None:
            torch.set_num_threads(self._before)
            self._before = None

    def on_exception(self, *_: Any) -> None:
        self.on_fit_end()
