"""The DPE paper's equation 2 as a loss, for short simulated rollouts."""

import torch
from torch import Tensor
from torch.distributions import Categorical, Distribution, Normal

CLIP = 0.2


def advantages(rewards: Tensor, values: Tensor, discounts: Tensor, trace: float) -> Tensor:
    """[T, B]: the return less the baseline, by generalised advantage estimation (Schulman et al. 2016).

    `values` is [T + 1, B], and `discounts` [T, B] is 0 where a rollout ended.
    """
    found = rewards + discounts * values[1:] - values[:-1]
    for step in reversed(range(len(found) - 1)):
        found[step] += trace * discounts[step] * found[step + 1]
    return found


def policy_loss(ratios: Tensor, gains: Tensor) -> Tensor:
    """Its gradient is minus the mean of ratio x advantage x score, for ratios near 1 (Schulman et al. 2017)."""
    return -torch.minimum(ratios * gains, ratios.clamp(1 - CLIP, 1 + CLIP) * gains).mean()


def refitted(sampler: Distribution, actions: Tensor) -> Distribution:
    """The behaviour policy, fitted again to the `actions` that it drew.

    The paper's Theorem 1: weights from the fitted policy cancel the luck of the draw, so the gradient varies less.
    """
    if isinstance(sampler, Normal):
        noise = (actions - sampler.loc) / sampler.scale
        return Normal(sampler.loc + sampler.scale * noise.mean(dim=0), sampler.scale * noise.std(dim=0), False)
    assert isinstance(sampler, Categorical)
    drawn = torch.nn.functional.one_hot(actions, sampler.param_shape[-1]).sum(dim=0)
    return Categorical(
        logits=sampler.logits + ((drawn + 1) / (sampler.probs.sum(dim=0) + 1)).log(), validate_args=False
    )
