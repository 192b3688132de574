"""How CPU threads are shared out. Threads that split one small operation gain little, and wait for each other."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import torch
from lightning import Callback, LightningModule, Trainer

SMALL = 250_000  # parameters
T = TypeVar("T")


def two_at_a_time(work: Callable[[int], T], items: Sequence[int]) -> list[T]:
    """`work` of each item, in two threads that divide torch's own. It must draw no random numbers from torch."""
    if (threads := torch.get_num_threads()) == 1 or len(items) < 2:
        return [work(item) for item in items]
    torch.set_num_threads(threads // 2)
    try:
        with torch.random.fork_rng([]), ThreadPoolExecutor(2) as pool:
            return list(pool.map(work, items))
    finally:
        torch.set_num_threads(threads)


class OneThreadIfSmall(Callback):
    """Trains a small model on one thread, unless the user has chosen a number."""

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
