"""The action distribution of d3rlpy's IQL, AWAC, CRR and stochastic BC."""

import math
from typing import ClassVar

import torch
from torch import Tensor
from torch.distributions import Distribution, Normal
from torch.special import log_ndtr


class ClippedNormal(Distribution):
    """A normal draw clipped to [low, high], per dimension.

    `log_prob` is a density between the bounds, and on a bound the probability of the whole tail that lands there.
    """

    arg_constraints: ClassVar[dict] = {}

    def __init__(self, loc: Tensor, scale: Tensor, low: Tensor, high: Tensor) -> None:
        self.normal, self.low, self.high = Normal(loc, scale, validate_args=False), low, high
        super().__init__(self.normal.batch_shape, validate_args=False)

    def log_prob(self, value: Tensor) -> Tensor:
        loc, scale = self.normal.loc, self.normal.scale
        rounding = 1e-6 * (self.high - self.low)  # the bounds have been through a scaler in float32
        logs = self.normal.log_prob(value)
        logs = torch.where(value <= self.low + rounding, log_ndtr((self.low - loc) / scale), logs)
        logs = torch.where(value >= self.high - rounding, log_ndtr((loc - self.high) / scale), logs)
        return logs.masked_fill((value < self.low - rounding) | (value > self.high + rounding), -math.inf)

    def sample(self, sample_shape: torch.Size | list[int] | tuple[int, ...] = ()) -> Tensor:
        return self.normal.sample(sample_shape).clamp(self.low, self.high)
