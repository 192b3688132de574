"""The small network of a policy, and the actor that trains one in simulators."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.distributions import Categorical, Distribution, Normal

from lit_ope.core.policy import Decision, History, Policy
from lit_ope.core.spaces import Spaces
from lit_ope.nets.layers import ActionCoder, Standardizer, mlp

WIDTH, FIRST_NOISE = 128, 0.35  # the noise is in halves of the action range


def with_exact_head(net: nn.Sequential, inputs: Tensor) -> Tensor:
    """Under bf16 autocast the last layer stays in float32: a value or an action needs more than three digits."""
    *hidden, head = net
    for layer in hidden:
        inputs = layer(inputs)
    with torch.autocast(inputs.device.type, enabled=False):
        return head(inputs.float())


class ActorNet(nn.Module):
    """From observations, or from `size` inputs, to a score of each discrete action or to a continuous action."""

    def __init__(self, spaces: Spaces, size: int | None = None) -> None:
        super().__init__()
        size = spaces.observation_dim if size is None else size
        self.standardize, self.coder = Standardizer(size), ActionCoder(spaces)
        self.layers = mlp(size, spaces.action_features, WIDTH, 2, nn.SiLU)

    def outputs(self, inputs: Tensor) -> Tensor:
        return with_exact_head(self.layers, self.standardize(inputs))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.outputs(inputs) if self.coder.count else self.coder.decode(self.outputs(inputs))


class Actor(nn.Module):
    """Its distributions are over indices, or over actions that are scaled so that the bounds are -1 and 1."""

    def __init__(self, spaces: Spaces, size: int) -> None:
        super().__init__()
        self.spaces, self.net = spaces, ActorNet(spaces, size)
        self.log_noise = (
            None if spaces.discrete else nn.Parameter(torch.full((len(spaces.low),), math.log(FIRST_NOISE)))
        )

    def forward(self, inputs: Tensor, allowed: Tensor | None = None) -> Distribution:
        """`allowed` [B, actions] marks the discrete actions that it may take."""
        outputs = self.net.outputs(inputs)
        if self.log_noise is None:
            logits = outputs if allowed is None else outputs.masked_fill(~allowed, -30)
            return Categorical(logits=logits, validate_args=False)
        return Normal(outputs.tanh(), self.log_noise.exp(), validate_args=False)

    def in_task_units(self, actions: Tensor) -> Tensor:
        return actions if self.spaces.discrete else self.net.coder.centre + self.net.coder.radius * actions.clamp(-1, 1)


class ActorPolicy(Policy):
    """An actor's best action. It runs only in a simulator, which gives it whole states for observations.

    With `noise`, a continuous action gets that much normal noise, and a discrete one is random with that probability.
    """

    def __init__(
        self,
        actor: Actor,
        inputs: Callable[[Tensor, Tensor], Tensor],
        allowed: Callable[[Tensor], Tensor],
        noise: float,
    ) -> None:
        self.actor, self.inputs, self.allowed, self.noise = actor, inputs, allowed, noise
        self.device = actor.net.standardize.mean.device

    @torch.no_grad()
    def distribution(self, states: Tensor, timesteps: Tensor) -> Distribution:
        return self.actor(self.inputs(states, timesteps), self.allowed(states))

    def __call__(self, history: History) -> Decision:
        best = self.distribution(history.observations[:, -1], history.timesteps[:, -1]).mode
        if self.actor.spaces.discrete:
            slips = torch.rand(best.shape, device=best.device) < self.noise
            return torch.where(slips, torch.randint_like(best, self.actor.spaces.action_features), best)
        return self.actor.in_task_units(best + self.noise * torch.randn_like(best))
