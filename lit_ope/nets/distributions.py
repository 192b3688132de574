"""Action distributions on a box, with densities in the environment's units."""

import math
from typing import ClassVar

import torch
from torch import Tensor
from torch.distributions import Distribution, Normal
from torch.special import ndtr, ndtri


def draw_index(below: Tensor) -> Tensor:
    """[...]: a random index, from the running sums [..., K] of its probabilities."""
    spots = torch.rand_like(below[..., :1]) * below[..., -1:]
    return torch.searchsorted(below, spots, right=True)[..., 0].clamp(max=below.shape[-1] - 1)


class TruncatedNormal(Distribution):
    """A normal cut to [low, high] and renormalised, per dimension. `loc` lies within the bounds.

    Logs often sit exactly on a bound. This density is finite there, where a tanh-squashed one is not.
    """

    arg_constraints: ClassVar[dict] = {}

    def __init__(self, loc: Tensor, scale: Tensor, low: Tensor | float, high: Tensor | float) -> None:
        self.normal = Normal(loc, scale, validate_args=False)
        self.low, self.high = torch.as_tensor(low).to(loc), torch.as_tensor(high).to(loc)
        self._below = self.normal.cdf(self.low)
        self._mass = self.normal.cdf(self.high) - self._below
        super().__init__(self.normal.batch_shape, validate_args=False)

    @property
    def mode(self) -> Tensor:
        return self.normal.loc

    def log_prob(self, value: Tensor) -> Tensor:
        inside = (value >= self.low) & (value <= self.high)
        return torch.where(inside, self.normal.log_prob(value) - self._mass.log(), -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        return ((ndtr((value - self.normal.loc) / self.normal.scale) - self._below) / self._mass).clamp(0, 1)

    def icdf(self, value: Tensor) -> Tensor:
        quantile = ndtri((self._below + value * self._mass).clamp(1e-7, 1 - 1e-7))
        return (self.normal.loc + self.normal.scale * quantile).clamp(self.low, self.high)

    def sample(self, sample_shape: torch.Size | list[int] | tuple[int, ...] = ()) -> Tensor:
        return self.icdf(torch.rand(self._extended_shape(sample_shape), device=self.low.device)).detach()


class TanhNormal(Distribution):
    """`centre + radius * tanh(x)` for a normal x, per dimension: the policy of SAC and its relatives."""

    arg_constraints: ClassVar[dict] = {}

    def __init__(self, loc: Tensor, scale: Tensor, centre: Tensor | float = 0.0, radius: Tensor | float = 1.0) -> None:
        self.normal = Normal(loc, scale, validate_args=False)
        self.centre, self.radius = torch.as_tensor(centre).to(loc), torch.as_tensor(radius).to(loc)
        super().__init__(self.normal.batch_shape, validate_args=False)

    def _unsquash(self, value: Tensor) -> Tensor:
        # float32 rounds a saturated tanh to exactly 1, whose inverse is infinite.
        return torch.atanh(((value - self.centre) / self.radius).clamp(-1 + 1e-7, 1 - 1e-7))

    def log_prob(self, value: Tensor) -> Tensor:
        raw = self._unsquash(value)
        log_slope = 2 * (math.log(2) - raw - torch.nn.functional.softplus(-2 * raw)) + self.radius.log()
        inside = (value - self.centre).abs() <= self.radius * (1 + 1e-6)
        return torch.where(inside, self.normal.log_prob(raw) - log_slope, -math.inf)

    def cdf(self, value: Tensor) -> Tensor:
        unit = (value - self.centre) / self.radius
        return torch.where(unit.abs() < 1, self.normal.cdf(self._unsquash(value)), (unit > 0).to(unit))

    def sample(self, sample_shape: torch.Size | list[int] | tuple[int, ...] = ()) -> Tensor:
        return self.centre + self.radius * torch.tanh(self.normal.sample(sample_shape))
