"""Observations as a dynamics model reads and predicts them."""

import numpy as np
import torch
from torch import Tensor, nn

from lit_ope.nets.layers import Standardizer

MAX_LEVELS = 256
MIN_REPEATS = 10


def find_levels(observations: np.ndarray, next_observations: np.ndarray) -> tuple[list[int], list[list[float]]]:
    """The columns that jump between a few values, and the combinations of values that they take.

    A normal distribution would put mass between those values, on states that do not exist.
    """
    known = ~np.isnan(next_observations).any(axis=1)
    changes = (observations[known] != next_observations[known]).any(axis=0)
    seen, most = (
        np.concatenate([observations, next_observations[known]]),
        min(MAX_LEVELS, len(observations) // MIN_REPEATS),
    )
    columns = [int(c) for c in np.flatnonzero(changes) if len(np.unique(seen[:: len(seen) // 100_000 + 1, c])) <= most]
    levels = np.unique(seen[:, columns], axis=0) if columns else seen[:0]
    return (columns, levels.tolist()) if len(levels) <= MAX_LEVELS else ([], [])


class StateCoder(nn.Module):
    """Levelled `columns` are one categorical variable over `levels`; the other columns move by a continuous step."""

    levels: Tensor
    low: Tensor
    high: Tensor
    moving: Tensor

    def __init__(self, size: int, columns: list[int], levels: list[list[float]]) -> None:
        super().__init__()
        self.columns, self.features = columns, size + len(levels)
        self.standardize, self.standardize_step = Standardizer(size), Standardizer(size)
        self.register_buffer("levels", torch.tensor(levels).reshape(len(levels), len(columns)), persistent=False)
        for name in ("low", "high", "moving"):
            self.register_buffer(name, torch.zeros(size))

    def fit(self, observations: np.ndarray, next_observations: np.ndarray) -> None:
        self.standardize.fit(observations)
        steps = (next_observations - observations)[~np.isnan(next_observations).any(axis=1)]
        if len(steps):
            self.standardize_step.fit(steps)
            self.moving.copy_(torch.from_numpy(np.ptp(steps, axis=0) > 0))
        self.moving[self.columns] = 0
        self.low.copy_(torch.from_numpy(observations.min(axis=0)) - self.standardize.std)
        self.high.copy_(torch.from_numpy(observations.max(axis=0)) + self.standardize.std)

    def level_of(self, observations: Tensor) -> Tensor:
        scale = self.standardize.std[self.columns]
        centred, levels = (
            (x - self.standardize.mean[self.columns]) / scale for x in (observations[..., self.columns], self.levels)
        )
        return (levels.square().sum(dim=1) - 2 * centred @ levels.T).argmin(dim=-1)

    def forward(self, observations: Tensor) -> Tensor:
        scaled = self.standardize(observations)
        if not self.columns:
            return scaled
        return torch.cat([scaled, nn.functional.one_hot(self.level_of(observations), len(self.levels))], dim=-1)

    def at_limit(self, observations: Tensor) -> Tensor:
        """Whether a state has run as far past the logged range as `move` lets it."""
        return (((observations <= self.low) | (observations >= self.high)) * self.moving).any(dim=-1)

    def move(self, observations: Tensor, steps: Tensor, logits: Tensor) -> Tensor:
        """The next observations, from standardised `steps` and the levels' `logits`. Kept near the logged range."""
        moved = (observations + self.standardize_step.inverse(steps * self.moving)).clamp(self.low, self.high)
        if self.columns:
            moved[..., self.columns] = self.levels[torch.distributions.Categorical(logits=logits).sample()]
        return moved
