"""Training data: windows of consecutive steps."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from lit_ope.core.episodes import Episodes


class Window(NamedTuple):
    """B windows of K steps. One that meets its episode's end is padded on the right, where `valid` is false."""

    observations: Tensor
    actions: Tensor
    rewards: Tensor
    returns_to_go: Tensor
    timesteps: Tensor
    valid: Tensor


class RowSampler:
    """Draws from `size` rows: evenly, or in proportion to their `weights`."""

    def __init__(self, size: int, weights: np.ndarray | None, device: torch.device | str) -> None:
        self.size, self.device = size, device
        self.edges = (
            None if weights is None else torch.as_tensor(np.cumsum(weights)[:-1] / weights.sum(), device=device)
        )

    def __call__(self, count: int, generator: torch.Generator | None = None) -> Tensor:
        if self.edges is None:
            return torch.randint(self.size, (count,), generator=generator, device=self.device)
        draws = torch.rand(count, generator=generator, device=self.device, dtype=torch.float64)
        return torch.searchsorted(self.edges, draws)


class Windows(Dataset[Window]):
    """Every window of `length` steps in the episodes: one starts at each step. The columns live on `device`."""

    def __init__(self, episodes: Episodes, length: int, device: torch.device | str = "cpu") -> None:
        returns_to_go = episodes.completed_returns[episodes.episode_index] - episodes.earned
        floats = (column.astype(np.float32) for column in (episodes.rewards, returns_to_go))
        columns = episodes.features, episodes.action_rows, *floats, episodes.timesteps
        self.columns = [torch.as_tensor(column, device=device) for column in columns]
        self.last_rows = torch.as_tensor(episodes.offsets[1:][episodes.episode_index] - 1, device=device)
        self.starts = RowSampler(episodes.steps, None if episodes.weights is None else episodes.step_weights, device)
        self.span = torch.arange(length, device=device)

    def __len__(self) -> int:
        return len(self.last_rows)

    def __getitem__(self, starts: int | Tensor) -> Window:
        first = torch.as_tensor(starts, device=self.span.device)
        rows, last = first[..., None] + self.span, self.last_rows[first][..., None]
        clamped = rows.minimum(last)
        return Window._make([*(column[clamped] for column in self.columns), rows <= last])

    def sample(self, count: int, generator: torch.Generator) -> Window:
        return self[self.starts(count, generator)]
