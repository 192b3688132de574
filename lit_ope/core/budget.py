"""How many steps each kind of work looks at, so that its cost stays bounded on a large log."""

from typing import NamedTuple

import numpy as np


class Budget(NamedTuple):
    """Attributes:
    solved: entries (steps times features) of a linear system.
    simulated: steps for each member of an ensemble, in rollouts and in the backtest.
    learned: steps that a scikit-learn model is fitted to, or that a statistical test reads.
    sampled: steps for a rough look, such as a share, a quantile or a small tree.
    batch: steps that go through a network at once.
    """

    solved: int = 40_000_000
    simulated: int = 100_000
    learned: int = 30_000
    sampled: int = 4_000
    batch: int = 2_048


BUDGET = Budget()


def some_rows(count: int, most: int) -> np.ndarray:
    """All of `count` rows, or `most` random ones in order. A stride might meet only some steps of each episode."""
    return np.arange(count) if count <= most else np.sort(np.random.default_rng(0).choice(count, most, replace=False))
