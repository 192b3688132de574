"""Independent random streams from one seed."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def derive_seed(*keys: int) -> int:
    """A seed for the stream named by `keys`. Unlike `seed + index`, neighbouring keys share no stream."""
    # SeedSequence ignores trailing zeros, so the count keeps (1,) and (1, 0) apart.
    return int(np.random.SeedSequence([len(keys), *keys]).generate_state(1)[0])


@contextmanager
def seeded(*keys: int) -> Iterator[None]:
    """Seed torch's global generators within the block, and leave the caller's streams as they were."""
    devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices):
        seed_torch(derive_seed(*keys))
        yield


def seed_torch(seed: int) -> None:
    """Seed the generators in use. `torch.manual_seed` also records a traceback, too slow for every update."""
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(seed)
