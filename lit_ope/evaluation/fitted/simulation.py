"""Rollouts in the learned simulators."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lit_ope.core.policy import History, Policy, draw
from lit_ope.core.spaces import Spaces
from lit_ope.models.dynamics import DynamicsEnsemble
from lit_ope.nets.actor import ActorPolicy

KEPT_STEPS = 20_000


class Steps(NamedTuple):
    """Simulated steps. `actions` are the policy's own, and `ending` is the chance that the episode ended there."""

    states: Tensor
    actions: Tensor
    rewards: Tensor
    following: Tensor
    ending: Tensor
    timesteps: Tensor


@dataclass(frozen=True)
class Simulation:
    """What the rollouts found.

    Attributes:
        returns: [members, starts].
        steps: a sample of the steps in random order, drawn by discounted weight.
        length: the mean discounted number of steps of a rollout.
        escaped: the discounted share of rollouts that were ended for leaving the logged range.
    """

    returns: np.ndarray
    steps: Steps
    length: float
    escaped: float

    @classmethod
    def join(cls, parts: list["Simulation"]) -> "Simulation":
        columns = zip(*(part.steps for part in parts), strict=True)
        steps = Steps._make(torch.stack(column, dim=1).flatten(0, 1)[:KEPT_STEPS] for column in columns)
        length, escaped = np.mean([(part.length, part.escaped) for part in parts], axis=0)
        return cls(np.concatenate([part.returns for part in parts], axis=1), steps, float(length), float(escaped))


def nearest_known(actions: Tensor, spaces: Spaces) -> Tensor:
    """The nearest actions that a model has an input for."""
    if spaces.discrete:
        return actions.clamp(max=spaces.action_features - 1)
    return actions.clamp(actions.new_tensor(spaces.low), actions.new_tensor(spaces.high))


@torch.no_grad()
def rollout_steps(
    dynamics: DynamicsEnsemble, policy: Policy, starts: Tensor, horizon: int
) -> Iterator[tuple[Tensor, Steps, int]]:
    """Run `policy` in each member from its own first states `starts` [members, B, state size].

    Yields, at each step: the rollouts that still run, their steps, and how many of them escaped the logged range.
    All of it is on the device of `dynamics`.
    """
    (members, count), device = starts.shape[:2], dynamics.device
    seen = starts.shape[-1] if isinstance(policy, ActorPolicy) else dynamics.observed
    states, running = starts.flatten(0, 1).to(device), torch.arange(members * count, device=device)
    history = History.start(states[:, :seen])
    for step in range(horizon):
        chosen = draw(policy(history.to(policy.device))).to(device)
        known = nearest_known(chosen, dynamics.spaces)
        # The members step as one block, which is as wide as the most rollouts that any of them still has.
        member, rows = running // count, torch.arange(len(running), device=device)
        slot = rows - torch.searchsorted(member, member)
        block = rows.new_zeros(members, int(slot.max()) + 1)
        block[member, slot] = rows
        rewards, following, ending = (part[member, slot] for part in dynamics.step(states[block], known[block]))
        ended = torch.rand_like(ending) < ending
        lost = dynamics.escaped(following) & ~ended
        yield (
            running,
            Steps(states, chosen, rewards, following, ending, torch.full_like(running, step)),
            int(lost.sum()),
        )

        states, history = following, history.advance(known, rewards, following[:, :seen], policy.context)
        if not (going_on := ~(ended | lost)).all():
            running, states, history = running[going_on], states[going_on], history[going_on]
            if not len(running):
                return


def simulate(dynamics: DynamicsEnsemble, policy: Policy, starts: Tensor, gamma: float, horizon: int) -> Simulation:
    rollouts, visited, lost = zip(*rollout_steps(dynamics, policy, starts, horizon), strict=True)
    steps, count = Steps._make(torch.cat(parts).cpu() for parts in zip(*visited, strict=True)), len(rollouts[0])
    weights = gamma ** steps.timesteps.double()
    returns = torch.zeros(count, dtype=torch.float64).index_add_(0, torch.cat(rollouts).cpu(), weights * steps.rewards)
    kept = torch.multinomial(weights, KEPT_STEPS, replacement=True)
    escaped = float(gamma ** np.arange(len(lost)) @ np.array(lost)) / count
    sample = Steps._make(column[kept] for column in steps)
    return Simulation(returns.view(starts.shape[:2]).numpy(), sample, float(weights.sum()) / count, escaped)
