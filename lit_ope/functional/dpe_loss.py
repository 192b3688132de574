"""The DPE training loss (Zhou, Lan and Aggarwal, sections 4.2 and 5.3).

These weights are clipped and only shape the loss. They never enter a value estimate.
"""

from typing import Literal

import torch
from torch import Tensor
from torch.distributions import Distribution, Normal

Density = Literal["clipped_pdf", "pdf", "cdf"]
Dimensions = Literal["separate", "mean", "joint"]
Advantage = Literal["none", "linear", "exp"]

DENSITY_CLIP = (0.05, 0.995)
MIN_TARGET_STD = 1e-3
MIN_DENSITY = 1e-6
MAX_ADVANTAGE_FACTOR = 20.0


def target_distribution(predicted: Tensor, actions: Tensor) -> Normal:
    """N(predicted, (actions - predicted)^2) for each dimension: the paper's stand-in for a deterministic policy."""
    return Normal(predicted, (actions - predicted).abs().clamp(min=MIN_TARGET_STD), validate_args=False)


def action_density(distribution: Distribution, actions: Tensor, mode: Density, offset: float) -> Tensor:
    """The density of each element of `actions`, or in `cdf` mode the mass within `offset` of it."""
    if mode == "cdf":
        return distribution.cdf(actions + offset) - distribution.cdf(actions - offset)
    return distribution.log_prob(actions).exp()


def dpe_weights(target: Tensor, behavior: Tensor, mode: Density, dimensions: Dimensions) -> Tensor:
    """The ratio of two densities [B, K, D], each clipped first in `clipped_pdf` mode.

    `separate` keeps one weight a dimension, [B, K, D]. `mean` takes their geometric mean, and `joint` the ratio of the
    whole actions' densities, both [B, K, 1].
    """
    if dimensions == "joint":
        target, behavior = target.prod(dim=-1, keepdim=True), behavior.prod(dim=-1, keepdim=True)
    low, high = DENSITY_CLIP if mode == "clipped_pdf" else (MIN_DENSITY, 1 / MIN_DENSITY)
    weights = target.clamp(low, high) / behavior.clamp(low, high)
    return weights.log().mean(dim=-1, keepdim=True).exp() if dimensions == "mean" else weights


def window_products(weights: Tensor, valid: Tensor) -> Tensor:
    """Equation 2's running product of weights [B, K, D] along each window, scaled so that the largest is 1."""
    logs = weights.log().cumsum(dim=1).masked_fill(~valid[..., None], -torch.inf)
    return (logs - logs.max()).exp()


def one_step_advantages(residuals: Tensor) -> Tensor:
    """r + b(next state) - b(state), from `residuals` [B, K, 1] of return-to-go less b, which are 0 past the episode.

    A window's last step has no next state at hand, and gets 0.
    """
    return -residuals.diff(dim=1, append=residuals[:, -1:])


def advantage_factor(advantages: Tensor, form: Advantage, beta: float) -> Tensor:
    """f(A). `linear` is Algorithm 1's MSE plus its policy gradient, and `exp` agrees with it to first order."""
    if form == "linear":
        return (1 + beta * advantages).clamp(min=0)
    if form == "exp":
        return (beta * advantages).exp().clamp(max=MAX_ADVANTAGE_FACTOR)
    return torch.ones_like(advantages)


def weighted_mean(values: Tensor, weights: Tensor) -> Tensor:
    """sum(w * values) / sum(w), with w broadcast to the values and given no gradient."""
    weights = weights.detach().expand_as(values)
    return (weights * values).sum() / weights.sum().clamp(min=torch.finfo(weights.dtype).tiny)
