"""Rollouts in the learned simulators."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lit_ope.core.policy import History, Policy, draw
from lit_ope.core.spaces import Spaces
from lit_ope.models.dynamics import DynamicsEnsemble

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
    return actions.clamp(torch.tensor(spaces.low), torch.tensor(spaces.high))


@torch.no_grad()
def simulate(dynamics: DynamicsEnsemble, policy: Policy, starts: Tensor, gamma: float, horizon: int) -> Simulation:
    """Run `policy` in each member from its own first states `starts` [members, B, state size]."""
    members, count, observed = *starts.shape[:2], dynamics.observed
    states, running = starts.flatten(0, 1), torch.arange(members * count)
    history, returns = History.start(states[:, :observed]), torch.zeros(members * count, dtype=torch.float64)
    visited, escaped = [], 0.0
    for step in range(horizon):
        chosen = draw(policy(history))
        known = nearest_known(chosen, dynamics.spaces)
        # The members step as one block, so ended rollouts keep a place in it. The policy is spared them.
        actions = chosen.new_zeros(members * count, *chosen.shape[1:]).index_copy_(0, running, known)
        outcome = dynamics.step(states.unflatten(0, (members, count)), actions.unflatten(0, (members, count)))
        rewards, following, ending = (part.flatten(0, 1)[running] for part in outcome)
        ended = torch.rand_like(ending) < ending
        if dynamics.terminal_share:  # a task that can end has most likely ended there, in a way that no log shows
            lost = dynamics.net.coder.at_limit(following[:, :observed]) & ~ended
            escaped, ended = escaped + gamma**step * int(lost.sum()) / len(returns), ended | lost
        returns[running] += gamma**step * rewards.double()
        visited.append(Steps(states[running], chosen, rewards, following, ending, torch.full_like(running, step)))

        states = states.index_copy(0, running, following)
        history = history.advance(known, rewards, following[:, :observed], policy.context)
        if ended.any():
            running, history = running[~ended], history[~ended]
            if not len(running):
                break
    steps = Steps._make(torch.cat(parts) for parts in zip(*visited, strict=True))
    weights = gamma ** steps.timesteps.double()
    kept = torch.multinomial(weights, KEPT_STEPS, replacement=True)
    sample = Steps._make(column[kept] for column in steps)
    return Simulation(returns.view(members, count).numpy(), sample, float(weights.sum()) / len(returns), escaped)
