"""Features of states, for values and weights that are linear in them."""

import numpy as np
from scipy.sparse import csr_array

from lit_ope.core.episodes import Episodes
from lit_ope.functional.linear_values import Features, RandomFeatures
from lit_ope.nets.memory import Memory

MAX_STATES, MIN_VISITS = 1500, 10
REFERENCE_STEPS = 200_000


def state_keys(states: np.ndarray) -> np.ndarray:
    """[N]: a number for each state, which is the same only for the same state."""
    return np.einsum("nd,d->n", states.astype(np.float64), np.random.default_rng(0).normal(size=states.shape[1])).round(
        9
    )


def states_recur(log: Episodes) -> bool:
    """Whether most steps are in states that several episodes visit. One episode's own constant is no such state."""
    state = np.unique(state_keys(log.features[:REFERENCE_STEPS]), return_inverse=True)[1]
    visitors = np.bincount(np.unique(state * len(log) + log.episode_index[:REFERENCE_STEPS]) // len(log))
    return bool(len(visitors) <= len(state) // MIN_VISITS and np.mean(visitors[state] >= 3) > 0.9)


class StateFeatures:
    """One indicator for each state where states recur (`tabular`), and otherwise smooth random features."""

    def __init__(self, log: Episodes, memory: Memory, seed: int) -> None:
        states = log.features
        reference, self.memory = states[:: len(states) // REFERENCE_STEPS + 1], memory
        self.keys = np.unique(state_keys(reference))
        self.tabular = len(self.keys) <= MAX_STATES and states_recur(log)
        count = int(np.clip(min(24 * states.shape[1], len(states) // 100), 16, 128))
        self.smooth = RandomFeatures(reference, count, seed)
        # A rare state shrinks towards the mean as if by one more visit. Smooth features hardly shrink.
        self.ridge = 0.1 if self.tabular else 1e-6 * len(states)

    def __call__(self, states: np.ndarray) -> Features:
        if not self.tabular:
            return np.column_stack([self.memory.clock_features(states), self.smooth(states)])
        keys, count = state_keys(states), len(self.keys)
        index = np.searchsorted(self.keys, keys).clip(max=count - 1)
        values = np.column_stack([self.keys[index] == keys, np.ones(len(keys))]).ravel()
        columns = np.column_stack([index, np.full(len(keys), count)]).ravel()
        return csr_array((values, columns, np.arange(len(keys) + 1) * 2), shape=(len(keys), count + 1))
