"""D4RL's HDF5 layout: flat arrays with one row a step."""

from typing import TYPE_CHECKING

import numpy as np

from lit_ope.core.episodes import Episodes
from lit_ope.core.errors import InputError
from lit_ope.sources.limits import check_shapes
from lit_ope.sources.steps import (
    STAYS_SET,
    as_flags,
    as_vectors,
    count_actions,
    endings_from_flags,
    offsets_from_ends,
    stays_set,
)

if TYPE_CHECKING:
    import h5py

REQUIRED = ("observations", "actions", "rewards", "terminals")
# D4RL's collector stores the log-density of the action as logged, after the tanh and summed over its dimensions.
LOG_PROBS = "infos/action_log_probs"


def read_d4rl(file: "h5py.File", trust_flags: bool = False) -> Episodes:
    if missing := [key for key in REQUIRED if not hasattr(file.get(key), "shape")]:
        raise InputError(
            f"this HDF5 file has no array `{missing[0]}`. Give a D4RL file (with {', '.join(REQUIRED)}), "
            "a d3rlpy file, or the folder of a Minari dataset."
        )
    check_shapes(file[key].shape for key in (*REQUIRED, "timeouts", "next_observations", LOG_PROBS) if key in file)
    rewards, actions, notes = file["rewards"][()], file["actions"][()], []
    terminated = as_flags(file["terminals"][()], "terminals", len(rewards))
    if "timeouts" in file:
        truncated = as_flags(file["timeouts"][()], "timeouts", len(rewards))
    else:
        truncated = np.zeros_like(terminated)
        notes.append("The file has no `timeouts`, so episodes end only on `terminals`.")
    kept: np.ndarray | slice = slice(None)
    if stays_set(terminated) and not trust_flags:
        kept = _up_to_the_goal(terminated, truncated)
        notes.append("`terminals` stays set at the goal, so the rows from there to the next timeout are left out.")
    terminated, truncated = terminated[kept], truncated[kept]
    offsets = offsets_from_ends(terminated | truncated)
    last = offsets[1:] - 1

    final_observations = None
    if "next_observations" in file:
        if file["next_observations"].shape != file["observations"].shape:
            raise InputError("`next_observations` and `observations` differ in shape. Give one of each a step.")
        final_observations = as_vectors(file["next_observations"][()][kept][last])

    log_probs = file[LOG_PROBS][()] if LOG_PROBS in file else None
    if log_probs is not None and (log_probs.size != len(rewards) or not np.isfinite(log_probs).all()):
        log_probs = None
        notes.append(f"`{LOG_PROBS}` is not one finite number a step, so it is not used.")

    return Episodes(
        rewards=rewards[kept],
        offsets=offsets,
        endings=endings_from_flags(terminated[last], truncated[last]),
        observations=as_vectors(file["observations"][()][kept]),
        actions=actions[kept],
        final_observations=final_observations,
        log_probs=log_probs if log_probs is None else log_probs[kept],
        action_count=count_actions(actions) if actions.ndim == 1 or actions.dtype.kind in "iu" else None,
        notes=tuple(notes),
    )


def _up_to_the_goal(terminated: np.ndarray, truncated: np.ndarray) -> np.ndarray:
    """[N]: the rows up to each episode's first terminal. It takes timeouts at even intervals to tell the episodes."""
    lengths = np.diff(np.flatnonzero(truncated), prepend=-1)
    if len(lengths) < 2 or np.ptp(lengths) > 1:
        raise InputError(STAYS_SET)
    before, offsets = np.cumsum(terminated) - terminated, offsets_from_ends(truncated)
    return before == np.repeat(before[offsets[:-1]], np.diff(offsets))
