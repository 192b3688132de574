"""The loaders. Each deals its data out to the ranks itself, so Lightning adds no sampler and pads nothing."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from lightning import Trainer
from torch import Tensor

from lit_ope.core.episodes import Episodes
from lit_ope.core.seeding import derive_seed

STEPS_IN_A_BATCH = 2**16  # of held-out episodes, padding included


@dataclass(frozen=True)
class Draws:
    """How training batches are drawn. `sample` gives one batch, and an epoch has `per_epoch` of them."""

    sample: Callable[[torch.Generator], Any]
    seed: int
    device: torch.device
    per_epoch: int = 1000


class SeededBatches:
    """Random batches, each of which depends on (seed, rank, step) alone.

    So ranks draw different batches, and a resumed run repeats an unbroken one. Under `max_steps` the whole run is one
    epoch, so `val_check_interval` may be any number of batches.
    """

    def __init__(self, draws: Draws, trainer: Trainer | None = None) -> None:
        self.draws, self.trainer, self._drawn = draws, trainer, 0

    def __len__(self) -> int:
        if (trainer := self.trainer) is None:
            return self.draws.per_epoch
        updates = math.ceil(self.draws.per_epoch / trainer.world_size / trainer.accumulate_grad_batches)
        return (trainer.max_steps if trainer.max_steps > 0 else updates) * trainer.accumulate_grad_batches

    def __iter__(self) -> Iterator[Any]:
        generator, rank = torch.Generator(self.draws.device), 0
        if self.trainer is not None:
            self._drawn, rank = (
                self.trainer.global_step * self.trainer.accumulate_grad_batches,
                self.trainer.global_rank,
            )
        for _ in range(len(self)):
            generator.manual_seed(derive_seed(self.draws.seed, rank, self._drawn))
            self._drawn += 1
            yield self.draws.sample(generator)

    def state_dict(self) -> dict[str, int]:
        return {"drawn": self._drawn}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self._drawn = state["drawn"]


class EpisodeBatch(NamedTuple):
    """B whole episodes, padded with zeros on the right to T steps. `indices` are their places among the held-out."""

    observations: Tensor
    actions: Tensor
    rewards: Tensor
    lengths: Tensor
    indices: Tensor


class EpisodeLoader:
    """Each of the `chosen` episodes once, over all ranks together.

    DDP needs the same number of batches on every rank. With fewer episodes than ranks, some batches are empty.
    """

    def __init__(self, episodes: Episodes, chosen: np.ndarray, batch_size: int, trainer: Trainer | None) -> None:
        rank, ranks = (0, 1) if trainer is None else (trainer.global_rank, trainer.world_size)
        size = max(min(batch_size, STEPS_IN_A_BATCH // int(episodes.lengths.max())), 2)
        batches = max(math.ceil(len(chosen) / (size * ranks)), 1)
        self.episodes, self.chosen = episodes, chosen
        self.shares = np.array_split(np.arange(len(chosen)), batches * ranks)[rank::ranks]

    def __len__(self) -> int:
        return len(self.shares)

    def __iter__(self) -> Iterator[EpisodeBatch]:
        log = self.episodes
        for share in self.shares:
            lengths, rows = log.lengths[self.chosen[share]], log.rows(self.chosen[share])
            columns = log.features[rows], log.action_rows[rows], log.rewards[rows].astype(np.float32)
            yield EpisodeBatch._make([*(padded(c, lengths) for c in columns), *map(torch.tensor, (lengths, share))])


def padded(steps: np.ndarray, lengths: np.ndarray) -> Tensor:
    """[B, T, ...] from the flat `steps` [N, ...] of episodes of these `lengths` [B]."""
    valid = np.arange(lengths.max(initial=0)) < lengths[:, None]
    result = np.zeros((*valid.shape, *steps.shape[1:]), steps.dtype)
    result[valid] = steps
    return torch.from_numpy(result)
