"""Training one of d3rlpy's algorithms on our episodes, round its traps."""

from typing import Any

import numpy as np

from lit_ope.core.episodes import Ending, Episodes
from lit_ope.core.spaces import Spaces


def action_scaler(spaces: Spaces) -> Any:
    """Without one, d3rlpy's policies stay within [-1, 1] whatever the task's bounds."""
    import d3rlpy

    return d3rlpy.preprocessing.MinMaxActionScaler(np.array(spaces.low), np.array(spaces.high))


def to_d3rlpy(episodes: Episodes) -> Any:
    import d3rlpy

    terminals, timeouts = np.zeros((2, episodes.steps), np.float32)
    terminals[episodes.offsets[1:] - 1] = episodes.endings == Ending.TERMINATED
    timeouts[episodes.offsets[1:] - 1] = episodes.endings != Ending.TERMINATED
    # Said outright, or d3rlpy takes whole-number continuous actions for discrete ones.
    space = d3rlpy.ActionSpace.CONTINUOUS if episodes.action_count is None else d3rlpy.ActionSpace.DISCRETE
    rewards = episodes.rewards.astype(np.float32)
    return d3rlpy.dataset.MDPDataset(
        episodes.features, episodes.actions, rewards, terminals, timeouts, action_space=space
    )


def fit_d3rlpy(config: Any, episodes: Episodes, steps: int, seed: int, progress: bool = True) -> Any:
    """The algorithm of `config` after `steps` updates on the CPU. It writes no log folder."""
    import d3rlpy

    d3rlpy.seed(seed)
    algorithm = config.create(device=False)
    algorithm.fit(
        to_d3rlpy(episodes),
        n_steps=steps,
        n_steps_per_epoch=steps,  # with fewer steps than one epoch it would train nothing
        logger_adapter=d3rlpy.logging.NoopAdapterFactory(),
        show_progress=progress,
    )
    return algorithm
