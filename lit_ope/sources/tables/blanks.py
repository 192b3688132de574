"""The rules for blank cells."""

from dataclasses import replace

import numpy as np

from lit_ope.core.episodes import Ending
from lit_ope.core.names import listed
from lit_ope.core.schema import Schema
from lit_ope.sources.tables.column import Column
from lit_ope.sources.tables.grouping import Grouping
from lit_ope.sources.tables.table import Table


def blanks_note(raw: np.ndarray, schema: Schema) -> str:
    counts = [f"{listed([schema.raw_names[gap]])} {np.isnan(raw[:, gap]).sum():,}" for gap in schema.gaps[:20]]
    return (
        f"Blank cells, of {len(raw):,} rows: {', '.join(counts)}{' and more' if len(schema.gaps) > 20 else ''}. Each "
        "is filled with its column's mean, and the observation ends with a 0/1 flag for each of these columns."
    )


def read_rewards(table: Table, name: str, meaning: str | None, grouping: Grouping) -> tuple[np.ndarray, Grouping]:
    """[N], with NaN where a reward is unknown. `meaning` is what the user says of a blank: `zero` or `unknown`.

    Without that, a blank is 0 where the column is plainly sparse. Elsewhere it may be a lost value, so we ask.
    """
    column, last = replace(table[name], letters=True), grouping.offsets[1:] - 1
    values = column.numbers(gaps=True)
    column.require(~np.isinf(values), "Give a finite number, or remove the episode.")
    rewards = values[grouping.order]
    if not (blank := np.isnan(rewards)).any():
        return rewards, grouping
    is_last = np.isin(np.arange(len(rewards)), last)
    at_ends = not is_last.all() and blank[~is_last].all() and not blank[last].all()
    # Where only the end has an outcome, and some outcomes are 0 or a loss, a blank there is no outcome at all.
    if at_ends and (rewards[last] <= 0).any() and grouping.assumed_whole and not meaning:
        grouping = replace(grouping, endings=np.where(blank[last], Ending.UNFINISHED, Ending.TERMINATED))
        table.notes.append(f"Episodes with no reward on their last row count as unfinished: {blank[last].sum():,}.")
    due = np.ones(len(rewards), bool)
    if at_ends:
        due = is_last & np.repeat(grouping.endings == Ending.TERMINATED, np.diff(grouping.offsets))
    if not meaning and not _is_sparse(rewards, is_last, at_ends):
        _ask(column, grouping.order[blank & due])
    unknown = blank & due if meaning == "unknown" else np.zeros(len(rewards), bool)
    if zeros := np.count_nonzero(blank & ~unknown):
        table.notes.append(f"Blank cells of `{name}` count as 0: {zeros:,} of {len(rewards):,}.")
    return np.where(unknown, np.nan, np.nan_to_num(rewards)), grouping


def _is_sparse(rewards: np.ndarray, is_last: np.ndarray, at_ends: bool) -> bool:
    """Whether the column plainly records only events, such as clicks."""
    blank = np.isnan(rewards)
    known = rewards[~blank]
    if not len(known) or blank.sum() < 2:
        return False
    if at_ends or is_last.all():  # one outcome an episode: it could be lost, unless it only marks an event
        return not np.ptp(known) and known[0] > 0 and (at_ends or blank.mean() >= 0.5)
    resumes = (blank[:-1] & ~blank[1:] & ~is_last[:-1]).any()  # after a dropout, none follows
    return bool(resumes and blank[~is_last].mean() >= 0.5 and not (rewards[~is_last] == 0).any())


def _ask(column: Column, rows: np.ndarray) -> None:
    if len(rows):
        column.fail(
            int(rows[0]),
            f"It is blank on {len(rows):,} row(s). If a blank means 0, pass --columns blank_reward=zero. If the "
            "outcome was lost, as with dropout, pass --columns blank_reward=unknown.",
        )
