"""The rules that every reader shares: where episodes end, what is discrete, and which propensities are real."""

from dataclasses import replace

import numpy as np

from lit_ope.core.episodes import Ending, Episodes
from lit_ope.core.errors import InputError
from lit_ope.sources.limits import MAX_ACTIONS

STAYS_SET = (
    "the terminal flag stays set for many rows on end, as if it marked being at the goal and not an ending. "
    "Keep each episode's rows up to its first flag. If those rows are episodes of one step, pass --columns ends=whole."
)


def offsets_from_ends(ends: np.ndarray) -> np.ndarray:
    """Offsets of the episodes that end on the flagged rows. Rows after the last flag are an episode too."""
    return np.concatenate([[0], np.flatnonzero(ends[:-1]) + 1, [len(ends)]])


def endings_from_flags(terminated: np.ndarray, truncated: np.ndarray) -> np.ndarray:
    """Each episode's `Ending`, from the flags of its last step. With both flags the task ended, so it is terminal."""
    return np.select([terminated, truncated], [Ending.TERMINATED, Ending.TRUNCATED], Ending.UNFINISHED)


def stays_set(terminated: np.ndarray) -> bool:
    """Whether the flag is set for many rows on end, as while an agent sits at its goal.

    Episodes that really end at their first step leave such runs too, but then the other episodes are short as well.
    """
    repeats = np.count_nonzero(terminated[1:] & terminated[:-1])
    runs = np.count_nonzero(terminated) - repeats
    return bool(repeats > 2 * runs and np.count_nonzero(~terminated) > 8 * runs and runs > 1)


def as_flags(values: np.ndarray, key: str, steps: int) -> np.ndarray:
    if steps == 0:
        raise InputError("there are no steps. Give at least one episode.")
    if values.shape not in ((steps,), (steps, 1)):
        raise InputError(f"`{key}` has the shape {values.shape}. Give one flag for each of the {steps} steps.")
    values = values.reshape(steps)
    if (bad := np.flatnonzero((values != 0) & (values != 1))).size:
        raise InputError(f"`{key}` is {values[bad[0]]} in row {bad[0]} (counting from 0). Give 0 or 1.")
    return values.astype(bool)


def as_vectors(values: np.ndarray) -> np.ndarray:
    """[N, ...] as float32 [N, features]."""
    return np.asarray(values, np.float32).reshape(len(values), int(np.prod(values.shape[1:])))


def count_actions(actions: np.ndarray) -> int | None:
    """The number of discrete actions, if these are one index a step."""
    if actions.size == 0 or actions.size != len(actions):
        return None
    if not (actions.min() >= 0 and actions.max() < MAX_ACTIONS and (actions % 1 == 0).all()):
        return None
    return int(actions.max()) + 1


def without_placeholder_propensities(episodes: Episodes) -> Episodes:
    """Loggers that do not know their propensities often write 1.0, which would bias every weight."""
    actions, log_probs = episodes.actions, episodes.log_probs
    if actions is None or log_probs is None or log_probs.any() or (actions == actions[0]).all():
        return episodes
    note = (
        "Every propensity is 1.0 while actions vary, so they are not used: "
        "they are placeholders, or the logging policy never explored."
    )
    return replace(episodes, log_probs=None, notes=(*episodes.notes, note))
