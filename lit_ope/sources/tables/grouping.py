"""Putting a table's rows into episodes, and saying how each ended."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from lit_ope.core.episodes import Ending
from lit_ope.sources.steps import endings_from_flags, offsets_from_ends
from lit_ope.sources.tables.column import Column
from lit_ope.sources.tables.roles import Roles
from lit_ope.sources.tables.table import Table

TOTALS = ("total", "totals", "grand total", "sum")


@dataclass(frozen=True)
class Grouping:
    order: np.ndarray  # [N]: the table's row for each step
    offsets: np.ndarray
    endings: np.ndarray


def group_rows(table: Table, roles: Roles, steps_may_skip: bool) -> Grouping:
    """Episodes in the order of their ids, or of the file where it has none. Adds to the table's notes."""
    episode, step = (table[roles[role][0]] if roles[role] else None for role in ("episode", "step"))
    flags = _flags(table, roles)
    flagged = np.zeros(len(table), bool) if flags is None else flags[0] | flags[1]
    times = None if step is None else _times(step)
    order = np.arange(len(table), dtype=np.int32)
    if episode is not None:
        order, ends = _sort(episode, times)
        if (early := np.flatnonzero(flagged[order] & ~ends)).size:
            episode.fail(
                int(order[early[0]]),
                "That row has an end flag, yet its episode goes on. "
                "Give each episode its own id, or split on the flags with --columns episode=.",
            )
        if step is None:
            table.notes.append("There is no step column, so each episode's rows are taken in the file's order.")
    elif times is not None:
        ends = flagged | np.append(times[1:] <= times[:-1], True)
    elif flags is not None:
        ends = flagged
    else:
        ends = ~flagged
        table.notes.append("There is no episode, step or end column, so each row is a one-step (bandit) episode.")
    if step is not None and times is not None:
        _check_steps(step, times, order, ends, steps_may_skip)
    offsets = offsets_from_ends(ends)
    return Grouping(order, offsets, _endings(table, roles, flags, order[offsets[1:] - 1]))


def _flags(table: Table, roles: Roles) -> tuple[np.ndarray, np.ndarray] | None:
    """Each row's terminated and truncated flags, if the table has any."""
    if not (roles["terminated"] or roles["truncated"] or roles["done"]):
        return None
    terminated, truncated, done = (
        table[roles[role][0]].flags() if roles[role] else np.zeros(len(table), bool)
        for role in ("terminated", "truncated", "done")
    )
    # `done` is either ending: whichever the other column does not claim.
    if roles["terminated"]:
        return terminated, truncated | done
    if not roles["truncated"]:
        table.notes.append("`done` is taken as terminated. If some ends are time limits, add a `truncated` column.")
    return done & ~truncated, truncated


def _times(step: Column) -> np.ndarray:
    """Values that order the steps: numbers, or dates and times."""
    if pa.types.is_temporal(step.cells.type) or pa.types.is_integer(step.cells.type):
        step.require(step.cells.is_valid().to_numpy(), "Give every row its step.")
        return step.cells.to_numpy()  # float64 would blur nanosecond times
    if step.is_text and not step.is_numeric:
        for zone in (None, "UTC"):
            try:
                cells = step.cells.cast(pa.string()).cast(pa.timestamp("ns", zone))
            except pa.ArrowInvalid:
                continue
            return _times(Column(step.name, cells, step.where))
    return step.numbers(fix="A time such as 2024-01-31 09:30:00 will do too.")


def _sort(episode: Column, times: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The rows by episode and step, and which of them then end an episode."""
    codes, labels = episode.labels()
    if labels[int(codes[-1])].as_py().casefold().rstrip(":") in TOTALS and np.count_nonzero(codes == codes[-1]) == 1:
        episode.fail(len(codes) - 1, "That looks like a row of totals. Remove it, or give the episode another id.")
    order = np.lexsort([codes] if times is None else [times, codes]).astype(np.int32)
    ends = np.zeros(len(codes), bool)
    ends[np.cumsum(np.bincount(codes)) - 1] = True
    return order, ends


def _check_steps(step: Column, times: np.ndarray, order: np.ndarray, ends: np.ndarray, may_skip: bool) -> None:
    times, within = times[order], ~ends[:-1]
    if (repeats := np.flatnonzero(within & (times[1:] == times[:-1]))).size:
        earlier, row = order[repeats[0] : repeats[0] + 2].tolist()
        step.fail(row, f"So it is in {step.where(earlier)}. Remove one row, or give each episode its own id.")
    if may_skip or times.dtype.kind not in "iuf":
        return
    if (skips := np.flatnonzero(within & (np.diff(times) != 1))).size:
        step.fail(
            int(order[skips[0] + 1]),
            f"The step before it is {times[skips[0]]:g}. Add the missing rows, "
            f"or pass --columns step={step.name} if this column only gives their order.",
        )


def _endings(table: Table, roles: Roles, flags: tuple[np.ndarray, np.ndarray] | None, last: np.ndarray) -> np.ndarray:
    if flags is None:
        if roles["episode"] or roles["step"]:
            table.notes.append(
                "There is no terminated or truncated column, so every episode counts as whole and terminated. "
                "If a time limit cut some, add both columns."
            )
        return np.full(len(last), Ending.TERMINATED, np.int8)
    endings = endings_from_flags(flags[0][last], flags[1][last])
    if unfinished := np.count_nonzero(endings == Ending.UNFINISHED):
        table.notes.append(
            f"Episodes with no end flag count as unfinished: {unfinished:,} of {len(last):,}. "
            "If they are whole, set `terminated` or `truncated` on their last rows."
        )
    return endings
