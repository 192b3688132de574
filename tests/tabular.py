"""A small MDP with exact values: the oracle for the estimators."""

import numpy as np
import torch
from torch.distributions import Categorical

from lit_ope.core.episodes import Ending, Episodes, offsets_from_lengths

STATES, ACTIONS, HORIZON, GAMMA = 4, 2, 6, 0.9
_rng = np.random.default_rng(7)
MOVES = _rng.dirichlet(np.ones(STATES), (STATES, ACTIONS))
REWARDS = _rng.uniform(0, 1, (STATES, ACTIONS)) + np.array([0, 0.6])
ENDS = np.array([[0.0, 0.05], [0.2, 0.0], [0.0, 0.1], [0.05, 0.05]])
FIRST = np.array([0.4, 0.3, 0.2, 0.1])
LOGGER = np.array([[0.5, 0.5], [0.6, 0.4], [0.4, 0.6], [0.5, 0.5]])
GOOD = np.array([[0.3, 0.7], [0.35, 0.65], [0.2, 0.8], [0.3, 0.7]])
BAD = np.array([[0.7, 0.3], [0.8, 0.2], [0.6, 0.4], [0.7, 0.3]])


def exact_q(table, horizon=HORIZON):
    """[horizon + 1, states, actions], by the number of steps left."""
    q = np.zeros((horizon + 1, STATES, ACTIONS))
    for left in range(1, horizon + 1):
        q[left] = REWARDS + GAMMA * (1 - ENDS) * (MOVES @ (table * q[left - 1]).sum(axis=1))
    return q


def exact_value(table, horizon=HORIZON):
    return FIRST @ (table * exact_q(table, horizon)[-1]).sum(axis=1)


def as_policy(table):
    probabilities = torch.tensor(table, dtype=torch.float32)
    return lambda observations: Categorical(probabilities[observations.argmax(dim=1)])


def sample_log(count, seed, table=LOGGER):
    rng = np.random.default_rng(seed)

    def pick(probabilities):
        return (rng.random((count, 1)) > probabilities.cumsum(axis=-1)[..., :-1]).sum(axis=1)

    states, actions = [pick(FIRST)], []
    for _ in range(HORIZON):
        actions.append(pick(table[states[-1]]))
        states.append(pick(MOVES[states[-1], actions[-1]]))
    states, actions = np.array(states).T, np.array(actions).T
    ends = rng.random(actions.shape) < ENDS[states[:, :-1], actions]
    lengths = np.where(ends.any(axis=1), ends.argmax(axis=1) + 1, HORIZON)
    kept = np.arange(HORIZON) < lengths[:, None]
    s, a = states[:, :-1][kept], actions[kept]
    return Episodes(
        rewards=REWARDS[s, a] + 0.2 * rng.standard_normal(len(s)),
        offsets=offsets_from_lengths(lengths),
        endings=np.where(ends.any(axis=1), Ending.TERMINATED, Ending.TRUNCATED),
        observations=np.eye(STATES)[s],
        actions=a,
        final_observations=np.eye(STATES)[states[np.arange(count), lengths]],
        log_probs=np.log(table[s, a]),
        action_count=ACTIONS,
    )
