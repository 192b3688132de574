"""The small policy that the improvement stage optimises. It reads a simulator's whole state, memory included."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.distributions import Categorical, Distribution, Normal

from lit_ope.core.policy import Decision, History, Policy
from lit_ope.core.spaces import Spaces
from lit_ope.nets.layers import ActionCoder, Standardizer, mlp

WIDTH, FIRST_NOISE = 128, 0.35  # the noise is in halves of the action range
TIMED_HORIZON = 200  # past this many steps, the end is too far away to plan for


def with_exact_head(net: nn.Sequential, inputs: Tensor) -> Tensor:
    """Under bf16 autocast the last layer stays in float32: a value or an action needs more than three digits."""
    *hidden, head = net
    for layer in hidden:
        inputs = layer(inputs)
    with torch.autocast(inputs.device.type, enabled=False):
        return head(inputs.float())


class Actor(nn.Module):
    """Its distributions are over indices, or over actions that are scaled so that the bounds are -1 and 1."""

    def __init__(self, spaces: Spaces, state_size: int, horizon: int) -> None:
        super().__init__()
        self.spaces, self.clock_rate = spaces, 1 / horizon if horizon <= TIMED_HORIZON else 0.0
        self.standardize, self.coder = Standardizer(state_size), ActionCoder(spaces)
        self.net = mlp(state_size + 1, spaces.action_features, WIDTH, 2, nn.SiLU)
        self.log_noise = (
            None if spaces.discrete else nn.Parameter(torch.full((len(spaces.low),), math.log(FIRST_NOISE)))
        )

    def inputs(self, states: Tensor, timesteps: Tensor) -> Tensor:
        return torch.column_stack([self.standardize(states), 2 * self.clock_rate * timesteps])

    def forward(self, inputs: Tensor, allowed: Tensor | None = None) -> Distribution:
        """`allowed` [B, actions] marks the discrete actions that it may take."""
        outputs = with_exact_head(self.net, inputs)
        if self.log_noise is None:
            logits = outputs if allowed is None else outputs.masked_fill(~allowed, -30)
            return Categorical(logits=logits, validate_args=False)
        return Normal(outputs.tanh(), self.log_noise.exp(), validate_args=False)

    def in_task_units(self, actions: Tensor) -> Tensor:
        return actions if self.spaces.discrete else self.coder.centre + self.coder.radius * actions.clamp(-1, 1)


class ActorPolicy(Policy):
    """An actor's best action. It runs only in a simulator, which gives it whole states for observations.

    With `noise`, a continuous action gets that much normal noise, and a discrete one is random with that probability.
    """

    def __init__(self, actor: Actor, allowed: Callable[[Tensor], Tensor], noise: float = 0.0) -> None:
        self.actor, self.allowed, self.noise = actor, allowed, noise
        self.device = actor.coder.centre.device

    @torch.no_grad()
    def distribution(self, states: Tensor, timesteps: Tensor) -> Distribution:
        return self.actor(self.actor.inputs(states, timesteps), self.allowed(states))

    def __call__(self, history: History) -> Decision:
        best = self.distribution(history.observations[:, -1], history.timesteps[:, -1]).mode
        if self.actor.spaces.discrete:
            slips = torch.rand(best.shape, device=best.device) < self.noise
            return torch.where(slips, torch.randint_like(best, self.actor.spaces.action_features), best)
        return self.actor.in_task_units(best + self.noise * torch.randn_like(best))
