"""A log as single steps, for the models that assume the observation is the whole state."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lit_ope.core.episodes import Episodes


class Transitions(NamedTuple):
    """`has_next` is false where the log does not say what followed, and the observation is then repeated."""

    observations: Tensor
    actions: Tensor
    rewards: Tensor
    next_observations: Tensor
    has_next: Tensor
    terminal: Tensor

    @classmethod
    def of(cls, episodes: Episodes) -> "Transitions":
        following = episodes.next_observations()
        has_next = ~np.isnan(following).any(axis=1)
        following[~has_next] = episodes.features[~has_next]
        rewards = episodes.rewards.astype(np.float32)
        parts = episodes.features, episodes.actions, rewards, following, has_next, episodes.terminal
        return cls(*map(torch.as_tensor, parts))

    def to(self, device: torch.device) -> "Transitions":
        return Transitions(*(part.to(device) for part in self))

    def take(self, rows: Tensor) -> "Transitions":
        flat = rows.reshape(-1)  # index_select is several times faster than indexing
        return Transitions(*(part.index_select(0, flat).view(*rows.shape, *part.shape[1:]) for part in self))


class FoldSampler:
    """Draws rows for each ensemble member from that member's own share of `rows`."""

    def __init__(self, shares: list[np.ndarray], device: torch.device) -> None:
        self.rows = torch.as_tensor(np.concatenate(shares), device=device)
        self.sizes = torch.tensor([len(share) for share in shares], device=device)[:, None]
        self.firsts = self.sizes.cumsum(dim=0) - self.sizes

    def __call__(self, count: int, generator: torch.Generator) -> Tensor:
        """[members, count]."""
        draws = torch.randint(2**62, (len(self.sizes), count), generator=generator, device=self.rows.device)
        return self.rows[self.firsts + draws % self.sizes]
