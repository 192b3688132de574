"""Sharing work between the ranks of a Trainer."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from lightning import Trainer

T = TypeVar("T")


def gather(trainer: Trainer, mine: list[T]) -> list[T]:
    """The items of every rank, in the order of the ranks. Every rank must call it."""
    if trainer.world_size == 1:
        return mine
    parts: list[Any] = [None] * trainer.world_size
    with torch.inference_mode(False):  # the collective writes to its tensors from another thread
        torch.distributed.all_gather_object(parts, mine)
    return [item for part in parts for item in part]


def shared_map(trainer: Trainer, work: Callable[[int], T], count: int, own_map: Callable[..., Any] = map) -> list[T]:
    """`work(0)` to `work(count - 1)`, each done by one rank, which goes through its share with `own_map`."""
    mine = range(trainer.global_rank, count, trainer.world_size)
    done = gather(trainer, list(zip(mine, own_map(work, mine), strict=True)))
    return [result for _, result in sorted(done, key=lambda pair: pair[0])]


def on_rank_zero(trainer: Trainer, work: Callable[[], T]) -> T:
    """What rank 0 gets from `work`, on every rank."""
    return shared_map(trainer, lambda _: work(), 1)[0]


def from_rank_zero(work: Callable[[], T]) -> T:
    """The same outside a Trainer. Ranks that no Trainer has connected yet each do the work."""
    if not torch.distributed.is_initialized():
        return work()
    found: list[Any] = [work() if torch.distributed.get_rank() == 0 else None]
    torch.distributed.broadcast_object_list(found)
    return found[0]
