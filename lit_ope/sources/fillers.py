"""The row that a Gymnasium 1.x vector environment adds after each ending, while it resets.

It holds the final observation, an action that was ignored and a reward of 0, and is no step of the next episode.
"""

from dataclasses import replace

import numpy as np

from lit_ope.core.episodes import Ending, Episodes


def without_fillers(log: Episodes, streams: np.ndarray | None, choice: str | None) -> Episodes:
    """`streams` [E] are the episodes' environments, and `choice` is the user's `drop` or `keep`."""
    if choice == "keep" or log.steps == len(log):
        return log
    firsts = log.offsets[:-1]
    streams = np.zeros(len(log), int) if streams is None else streams
    in_time = np.lexsort([firsts if log.file_rows is None else log.file_rows[firsts], streams])
    before, after = in_time[:-1], in_time[1:]
    follows = (streams[before] == streams[after]) & (log.endings[before] != Ending.UNFINISHED)
    before, after = before[follows], after[follows]
    if choice is None and not _are_fillers(log, before, after):
        return log
    if log.observations is not None and log.final_observations is None:
        finals = np.full((len(log), log.observation_dim), np.nan, np.float32)
        finals[before] = log.observations[firsts[after]]
        log = replace(log, final_observations=finals)
    filled = np.isin(np.arange(len(log)), after)
    kept = np.flatnonzero(~filled | (log.lengths > 1))
    note = (
        f"The row after each ending only resets the environment, as in Gymnasium's vector loop, so it is left out: "
        f"{len(after):,} rows. Undo that with --columns fillers=keep."
    )
    return replace(log.select(kept).without_first_steps(filled[kept]), notes=(*log.notes, note))


def _are_fillers(log: Episodes, before: np.ndarray, after: np.ndarray) -> bool:
    """Whether the episodes `after` begin with fillers. A first step may also have no reward by the task's nature."""
    rows = log.offsets[after]
    goes_on = log.lengths[after] > 1
    if goes_on.sum() < 3 or log.rewards[rows].any() or (log.endings[after[~goes_on]] != Ending.UNFINISHED).any():
        return False
    rows, ends = rows[goes_on], log.offsets[before[goes_on] + 1] - 1
    if log.observation_dim:  # a filler is one step from the ending, and a reset away from the next row
        features = log.features
        scale = features[:: log.steps // 10_000 + 1].std(axis=0) + 1e-12
        back, ahead = (np.abs((features[rows] - features[other]) / scale).mean(axis=1) for other in (ends, rows + 1))
        if np.mean(back < ahead) - 0.5 > max(0.25, 1.5 / np.sqrt(len(rows))):
            return True
    is_unlikely = np.mean(log.rewards[rows + 1] == 0) ** len(rows) < 1e-3
    first_is_paid = np.delete(log.rewards[log.offsets[:-1]], after).any()
    finals = log.final_observations
    repeats_final = (
        finals is not None and (finals[before[goes_on]] == log.features[rows]).all() and np.ptp(finals, axis=0).any()
    )
    return bool(is_unlikely and (first_is_paid or repeats_final))
