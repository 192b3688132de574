"""A log as single steps, for the models that assume the observation is the whole state."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lit_ope.core.episodes import Episodes
from lit_ope.data.windows import RowSampler


class Transitions(NamedTuple):
    """`has_next` is false where the log does not say what followed, and the observation is then repeated."""

    observations: Tensor
    actions: Tensor
    rewards: Tensor
    next_observations: Tensor
    has_next: Tensor
    terminal: Tensor
    outcomes: Tensor

    @classmethod
    def of(cls, episodes: Episodes) -> "Transitions":
        following = episodes.next_observations()
        has_next = ~np.isnan(following).any(axis=1)
        following[~has_next] = episodes.features[~has_next]
        rewards = episodes.rewards.astype(np.float32)
        parts = episodes.features, episodes.actions, rewards, following, has_next, episodes.terminal
        return cls._make(map(torch.as_tensor, (*parts, episodes.outcome_rows.astype(np.float32))))

    def to(self, device: torch.device) -> "Transitions":
        return Transitions(*(part.to(device) for part in self))

    def take(self, rows: Tensor) -> "Transitions":
        flat = rows.reshape(-1)  # index_select is several times faster than indexing
        return Transitions(*(part.index_select(0, flat).view(*rows.shape, *part.shape[1:]) for part in self))


class FoldSampler:
    """Draws rows of the `log` for each ensemble member, from that member's own share of them."""

    def __init__(self, log: Episodes, shares: list[np.ndarray], device: torch.device) -> None:
        self.shares = [torch.as_tensor(share, device=device) for share in shares]
        weights = [None if log.weights is None else log.step_weights[share] for share in shares]
        self.samplers = [RowSampler(len(share), own, device) for share, own in zip(shares, weights, strict=True)]

    def __call__(self, count: int, generator: torch.Generator | None) -> Tensor:
        """[members, count]."""
        return torch.stack([own[rows(count, generator)] for own, rows in zip(self.shares, self.samplers, strict=True)])
