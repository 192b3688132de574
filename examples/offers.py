"""Candidates for trial.csv. Actions are numbered in sorted order: 0 is `discount` and 1 is `none`."""

import torch
from torch import Tensor
from torch.distributions import Categorical


def _discounting(chance: Tensor) -> Categorical:
    return Categorical(torch.stack([chance, 1 - chance], dim=1))


def targeted(observations: Tensor) -> Categorical:
    return _discounting(torch.where(observations[:, 0] < 0.5, 0.9, 0.15))


def sparing(observations: Tensor) -> Categorical:
    return _discounting(torch.full((len(observations),), 0.15))


def nudged(observations: Tensor) -> Categorical:
    return _discounting(torch.full((len(observations),), 0.52))
