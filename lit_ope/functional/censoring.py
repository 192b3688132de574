"""Episodes that were cut off before the horizon (censored), and the weights that make up for them."""

import numpy as np

from lit_ope.core.episodes import Ending, Episodes


def at_risk(episodes: Episodes, horizon: int) -> tuple[np.ndarray, np.ndarray]:
    """Both [N]: the steps after which the task went on within the horizon, and those of them where the log stops."""
    last = np.zeros(episodes.steps, bool)
    last[episodes.offsets[1:] - 1] = True
    ended = last & (episodes.endings == Ending.TERMINATED)[episodes.episode_index]
    going_on = ~ended & (episodes.timesteps + 1 < horizon)
    return going_on, going_on & last


def staying_log_ratios(episodes: Episodes, horizon: int, risks: np.ndarray | None = None) -> np.ndarray:
    """[N]: minus the log-probability that the log went on from the step before. Their running sum weights a step.

    The probability of a cut is Kaplan and Meier's at each step. `risks` [N] share it out unevenly between the episodes.
    """
    going_on, cut = at_risk(episodes, horizon)
    steps, odds = episodes.timesteps, np.ones(episodes.steps) if risks is None else risks / (1 - risks)
    staying = np.bincount(steps, odds * (going_on & ~cut) * episodes.step_weights)
    # The episodes that stay take over the weight of those that are cut, in proportion to their own odds of a cut.
    logs = np.log1p(odds * (np.bincount(steps, cut * episodes.step_weights) / np.maximum(staying, 1e-12))[steps])
    return np.where(steps > 0, np.roll(logs, 1), 0.0)


def unseen_steps(episodes: Episodes, horizon: int, gamma: float, fewest: int = 3) -> float:
    """The discounted steps of an average episode that fewer than `fewest` logged episodes speak for, after cuts."""
    going_on, cut = at_risk(episodes, horizon)
    running, surviving, cuts = (np.bincount(episodes.timesteps, x) for x in (np.ones(len(cut)), going_on, cut))
    thin = np.flatnonzero((surviving - cuts < np.minimum(fewest, np.cumsum(cuts))) & (surviving > 0))
    if not thin.size:
        return 0.0
    step = int(thin[0]) + 1
    alive = np.prod(surviving[:step] / running[:step])
    return float(
        alive * gamma**step * (horizon - step if gamma == 1 else (1 - gamma ** (horizon - step)) / (1 - gamma))
    )
