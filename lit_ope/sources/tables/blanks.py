"""The rules for blank cells."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lit_ope.core.episodes import Ending
from lit_ope.core.names import listed
from lit_ope.core.spaces import IS_BLANK
from lit_ope.sources.tables.grouping import Grouping
from lit_ope.sources.tables.roles import Roles, setting
from lit_ope.sources.tables.table import Table


def choose_fills(
    raw: np.ndarray, names: Sequence[str], notes: list[str]
) -> tuple[tuple[float, ...], list[int], tuple[str, ...]]:
    """Each feature's mean, the features that have blanks, and all names with those of the blanks' flags."""
    means = raw.mean(axis=0, dtype=np.float64)
    gaps, counts = np.flatnonzero(np.isnan(means)).tolist(), []
    for column in gaps:
        present = raw[~np.isnan(raw[:, column]), column]
        means[column] = present.mean(dtype=np.float64) if len(present) else 0
        counts.append(f"{listed([names[column]])} {len(raw) - len(present):,}")
    if gaps:
        notes.append(
            f"Blank cells, of {len(raw):,} rows: {', '.join(counts[:20])}{' and more' * (len(gaps) > 20)}. "
            "Each is filled with its column's mean, and the "
            "observation ends with a 0/1 flag for each of these columns."
        )
    return tuple(means.astype(np.float32).tolist()), gaps, (*names, *(names[column] + IS_BLANK for column in gaps))


def fill_and_flag(raw: np.ndarray, fills: Sequence[float], gaps: list[int]) -> np.ndarray:
    """What `core.blanks.filled` does inside a model. It is in NumPy here, so that reading a log imports no torch."""
    if not (blank := np.isnan(raw)).any() and not gaps:
        return raw
    return np.column_stack([np.where(blank, np.array(fills, np.float32), raw), blank[:, gaps]])


def read_rewards(table: Table, roles: Roles, named: Roles, grouping: Grouping) -> tuple[np.ndarray, Grouping]:
    """A blank reward is 0 where the column is plainly sparse. Elsewhere it may be a lost value, so we ask."""
    column, last = replace(table[roles["reward"][0]], letters=True), grouping.offsets[1:] - 1
    values = column.numbers(gaps=True)
    column.require(~np.isinf(values), "Give a finite number, or remove the episode.")
    rewards = values[grouping.order]
    if not (blank := np.isnan(rewards)).any():
        return rewards, grouping
    before_last = np.delete(rewards, last) if len(last) < len(rewards) else rewards
    at_ends = len(last) < len(rewards) and np.isnan(before_last).all() and not blank[last].all()
    # Where only the end has an outcome, and some outcomes are 0 or a loss, a blank there is no outcome at all.
    outcomes = at_ends and (rewards[last] <= 0).any()
    if outcomes and grouping.assumed_whole and not setting(named, "blank_reward"):
        grouping = replace(grouping, endings=np.where(blank[last], Ending.UNFINISHED, Ending.TERMINATED))
        table.notes.append(f"Episodes with no reward on their last row count as unfinished: {blank[last].sum():,}.")
    doubtful = np.zeros(len(rewards), bool)
    if outcomes:
        doubtful[last] = blank[last] & (grouping.endings == Ending.TERMINATED)
    elif blank.all() or np.isnan(before_last).mean() < 0.5 or (before_last == 0).any() or blank.sum() < 2:
        doubtful = blank
    if doubtful.any() and not setting(named, "blank_reward"):
        column.fail(
            int(grouping.order[doubtful.argmax()]),
            "If a blank means no reward, pass --columns blank_reward=zero. If it was lost, remove the episode.",
        )
    table.notes.append(f"Blank rewards count as 0: {blank.sum():,} of {len(rewards):,}.")
    return np.nan_to_num(rewards), grouping
