"""Rollouts in the learned simulators."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lit_ope.core.policy import History, Policy, draw
from lit_ope.core.spaces import Spaces
from lit_ope.models.dynamics import DynamicsEnsemble

KEPT_STEPS = 1500


@dataclass(frozen=True)
class Simulation:
    """What the rollouts found.

    Attributes:
        returns: [members, starts].
        observations, actions: a sample of the steps, drawn by discounted weight.
        escaped: the discounted share of rollouts that were ended for leaving the logged range.
    """

    returns: np.ndarray
    observations: Tensor
    actions: Tensor
    escaped: float

    @classmethod
    def join(cls, parts: list["Simulation"]) -> "Simulation":
        steps = (
            torch.cat([getattr(part, name) for part in parts])[:: len(parts)] for name in ("observations", "actions")
        )
        escaped = float(np.mean([part.escaped for part in parts]))
        return cls(np.concatenate([part.returns for part in parts], axis=1), next(steps), next(steps), escaped)


def nearest_known(actions: Tensor, spaces: Spaces) -> Tensor:
    """The nearest actions that a model has an input for."""
    if spaces.discrete:
        return actions.clamp(max=spaces.action_features - 1)
    return actions.clamp(torch.tensor(spaces.low), torch.tensor(spaces.high))


@torch.no_grad()
def simulate(
    dynamics: DynamicsEnsemble,
    policy: Policy,
    starts: Tensor,
    gamma: float,
    horizon: int,
    spaces: Spaces,
) -> Simulation:
    """Run `policy` in each member from its own `starts` [members, B, observation_dim]."""
    members, count = starts.shape[:2]
    observations, running = starts.flatten(0, 1), torch.arange(members * count)
    history, returns = History.start(observations), torch.zeros(members * count, dtype=torch.float64)
    visited: list[tuple[Tensor, Tensor, Tensor]] = []
    escaped = 0.0
    for step in range(horizon):
        chosen = draw(policy(history))
        known = nearest_known(chosen, spaces)
        # The members step as one block, so ended rollouts keep a place in it. The policy is spared them.
        actions = chosen.new_zeros(members * count, *chosen.shape[1:]).index_copy_(0, running, known)
        outcome = dynamics.step(observations.unflatten(0, (members, count)), actions.unflatten(0, (members, count)))
        rewards, following, ended = (part.flatten(0, 1)[running] for part in outcome)
        if dynamics.terminal_share:  # a task that can end has most likely ended there, in a way that no log shows
            lost = dynamics.states.at_limit(following) & ~ended
            escaped, ended = escaped + gamma**step * int(lost.sum()) / len(returns), ended | lost
        returns[running] += gamma**step * rewards.double()
        visited.append((observations[running], chosen, torch.full((len(running),), gamma**step)))

        observations = observations.index_copy(0, running, following)
        history = history.advance(known, rewards, following, policy.context)
        if ended.any():
            running, history = running[~ended], history[~ended]
            if not len(running):
                break
    seen, taken, weights = (torch.cat(parts) for parts in zip(*visited, strict=True))
    kept = torch.multinomial(weights, KEPT_STEPS, replacement=True)
    return Simulation(returns.view(members, count).numpy(), seen[kept], taken[kept], escaped)
