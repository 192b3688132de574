"""SLURM's warning that a job's time is nearly up, answered by a requeue at any point of a run."""

import logging
import os
import signal
import subprocess
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from lightning.pytorch.plugins.environments import SLURMEnvironment

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Requeue:
    """The handler of that warning. While a stage trains, its `Supervisor` first saves, and then calls `request`."""

    rank_zero: bool

    def request(self) -> None:
        if not self.rank_zero:
            return
        array = os.environ.get("SLURM_ARRAY_JOB_ID")
        job = f"{array}_{os.environ['SLURM_ARRAY_TASK_ID']}" if array else os.environ["SLURM_JOB_ID"]
        if subprocess.call(["scontrol", "requeue", job]):
            log.warning("SLURM did not requeue job %s. Submit it again to resume.", job)

    def __call__(self, number: int, _: Any) -> None:
        """The other ranks go on until SLURM ends them. Were one to end first, it might take rank 0 with it."""
        self.request()
        if self.rank_zero:
            raise SystemExit(128 + number)


@contextmanager
def requeueing(plugins: Sequence[Any], rank_zero: bool) -> Iterator[None]:
    """In place of Lightning's own, which works only inside a Trainer, and saves all stages under one name."""
    if not SLURMEnvironment.detect() or threading.current_thread() is not threading.main_thread():
        yield
        return
    slurm = next((plugin for plugin in plugins if isinstance(plugin, SLURMEnvironment)), None) or SLURMEnvironment()
    number = slurm.requeue_signal or signal.SIGUSR1
    before = signal.getsignal(number)
    if slurm.auto_requeue and not callable(before):
        signal.signal(number, Requeue(rank_zero))
    try:
        yield
    finally:
        signal.signal(number, before)
