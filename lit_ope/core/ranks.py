"""Sharing work between the ranks that Lightning has started."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import torch

from lit_ope.core.errors import InputError

T = TypeVar("T")

_ranks = ContextVar("ranks", default=1)


@contextmanager
def in_step(ranks: int) -> Iterator[None]:
    """Within the block, this many ranks run the same code, and the functions below share work out among them."""
    before = _ranks.set(ranks)
    try:
        yield
    finally:
        _ranks.reset(before)


def connected_ranks() -> int:
    return torch.distributed.get_world_size() if torch.distributed.is_initialized() else 1


def is_rank_zero() -> bool:
    return not torch.distributed.is_initialized() or torch.distributed.get_rank() == 0


def gather(mine: list[T]) -> list[T]:
    """The items of every rank, in the order of the ranks."""
    if _ranks.get() == 1:
        return mine
    parts: list[Any] = [None] * _ranks.get()
    with torch.inference_mode(False):  # the collective writes to its tensors from another thread
        torch.distributed.all_gather_object(parts, mine)
    return [item for part in parts for item in part]


def shared_map(work: Callable[[int], T], count: int, own_map: Callable[..., Any] = map) -> list[T]:
    """`work(0)` to `work(count - 1)`, on every rank. Each is done by one rank alone, through its `own_map`."""
    ranks = _ranks.get()
    if ranks == 1:
        return list(own_map(work, range(count)))
    mine = range(torch.distributed.get_rank(), count, ranks)
    done: list[tuple[int, Any]]
    try:
        with in_step(1):
            done = list(zip(mine, own_map(work, mine), strict=True))
    except InputError as error:  # the other ranks must stop too, or they would wait for this one
        done = [(-1, error)]
    results = [result for _, result in sorted(gather(done), key=lambda pair: pair[0])]
    if results and isinstance(results[0], InputError):
        raise results[0]
    return results


def on_rank_zero(work: Callable[[], T]) -> T:
    """What rank 0 gets from `work`, on every rank."""
    return shared_map(lambda _: work(), 1)[0]
