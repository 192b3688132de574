"""Training batches: windows of consecutive steps, drawn on the device that holds the data."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning import Trainer
from torch import Tensor

from lit_ope.core.episodes import Episodes
from lit_ope.core.seeding import derive_seed, seed_torch

Sampler = Callable[[], Any]


class Window(NamedTuple):
    """B windows of K steps. One that meets its episode's end is padded on the right, where `valid` is false."""

    observations: Tensor
    actions: Tensor
    returns_to_go: Tensor
    timesteps: Tensor
    valid: Tensor


class Windows:
    """Every window of `length` steps in the episodes: one starts at each step."""

    def __init__(self, episodes: Episodes, length: int, device: torch.device) -> None:
        returns_to_go = episodes.returns()[episodes.episode_index] - episodes.earned
        columns = episodes.features, episodes.actions, returns_to_go.astype(np.float32), episodes.timesteps
        self.columns = [torch.as_tensor(column, device=device) for column in columns]
        self.last_rows = torch.as_tensor(episodes.offsets[1:][episodes.episode_index] - 1, device=device)
        self.span = torch.arange(length, device=device)

    def gather(self, starts: Tensor) -> Window:
        rows, last = starts[:, None] + self.span, self.last_rows[starts, None]
        clamped = rows.minimum(last)
        observations, actions, returns_to_go, timesteps = (column[clamped] for column in self.columns)
        return Window(observations, actions, returns_to_go, timesteps, rows <= last)

    def sample(self, count: int) -> Window:
        return self.gather(torch.randint(len(self.last_rows), (count,), device=self.span.device))


class SeededBatches:
    """One batch an update. Each batch, and the noise of its update, depends on (seed, rank, step) alone.

    So ranks draw different batches, and a resumed run repeats an unbroken one with no generator state to store.
    """

    EPOCH_WITHOUT_MAX_STEPS = 1000

    def __init__(self, sample: Sampler, trainer: Trainer, seed: int) -> None:
        self.sample, self.trainer, self.seed = sample, trainer, seed

    def __len__(self) -> int:
        steps = self.trainer.max_steps if self.trainer.max_steps > 0 else self.EPOCH_WITHOUT_MAX_STEPS
        return steps * self.trainer.accumulate_grad_batches

    def __iter__(self) -> Iterator[Any]:
        first = self.trainer.global_step * self.trainer.accumulate_grad_batches
        for index in range(first, first + len(self)):
            seed_torch(derive_seed(self.seed, self.trainer.global_rank, index))
            yield self.sample()
