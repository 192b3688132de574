"""Putting a table's rows into episodes, and saying how each ended."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from lit_ope.core.episodes import Ending, offsets_from_lengths
from lit_ope.core.errors import InputError
from lit_ope.sources.steps import STAYS_SET, endings_from_flags, offsets_from_ends, stays_set
from lit_ope.sources.tables.column import Column
from lit_ope.sources.tables.dates import read_dates
from lit_ope.sources.tables.roles import Roles, setting, unit_columns
from lit_ope.sources.tables.streams import find_streams
from lit_ope.sources.tables.table import Table

SEQUENTIAL = ("episode", "step", "terminated", "truncated", "done", "start", "env")  # any of these makes episodes


@dataclass(frozen=True)
class Grouping:
    order: np.ndarray  # [N]: the table's row for each step
    offsets: np.ndarray
    endings: np.ndarray
    assumed_whole: bool = False
    streams: np.ndarray | None = None  # [rows]: the environment that wrote each row, where several ran side by side


def group_rows(table: Table, roles: Roles, named: Roles) -> Grouping:
    """Episodes in the order of their ids, or of the file where it has none. Adds to the table's notes."""
    streams = find_streams(table, roles, named)
    return replace(_group(table, roles, named, streams), streams=streams)


def _group(table: Table, roles: Roles, named: Roles, streams: np.ndarray | None) -> Grouping:
    step, flags = table[roles["step"][0]] if roles["step"] else None, _flags(table, roles)
    times = None if step is None else read_times(step, setting(named, "dates"))
    if not roles["episode"] and (streams is not None or roles["start"]):
        return _by_stream(table, roles, named, streams, times, flags)
    flagged = np.zeros(len(table), bool) if flags is None else flags[0] | flags[1]
    if not roles["episode"] and "episode" not in named and (times is not None or flags is not None):
        roles["episode"] = _implied_episode(table, roles, times, flagged)
    episode = table[roles["episode"][0]] if roles["episode"] else None
    order = np.arange(len(table), dtype=np.int32)
    if episode is not None:
        order, ends = _sort(episode, times, streams)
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
        if stays_set(flags[0]) and not setting(named, "ends"):
            raise InputError(STAYS_SET)
    else:
        ends = ~flagged
        table.notes.append("There is no episode, step or end column, so each row is a one-step (bandit) episode.")
    if step is not None and times is not None:
        _check_steps(step, times, order, ends, "step" in named)
    offsets = offsets_from_ends(ends)
    last = order[offsets[1:] - 1]
    if flags is not None or not (roles["episode"] or roles["step"]):
        return Grouping(order, offsets, _endings(table, flags, last))
    if setting(named, "ends") == "latest":
        return _before_the_latest(table, times, order, ends)
    return Grouping(order, offsets, *_unflagged_endings(table, setting(named, "ends"), last))


def _by_stream(
    table: Table,
    roles: Roles,
    named: Roles,
    streams: np.ndarray | None,
    times: np.ndarray | None,
    flags: tuple[np.ndarray, np.ndarray] | None,
) -> Grouping:
    """Each environment's rows in turn. An episode ends at a flag, before a start, or where its steps begin again."""
    streams = np.zeros(len(table), int) if streams is None else streams
    order = np.argsort(streams, kind="stable").astype(np.int32)
    stream_ends = np.append(np.diff(streams[order]) != 0, True)
    restarts = np.zeros(len(order), bool) if times is None else np.append(times[order][1:] <= times[order][:-1], False)
    starts = table[roles["start"][0]].flags()[order] if roles["start"] else None
    if starts is not None:
        restarts |= np.append(starts[1:], False)
    ends = stream_ends | restarts if flags is None else stream_ends | restarts | (flags[0] | flags[1])[order]
    offsets = offsets_from_ends(ends)
    last = offsets[1:] - 1
    if flags is None and starts is None:
        return Grouping(order, offsets, *_unflagged_endings(table, setting(named, "ends"), last))
    if flags is not None:
        endings = _endings(table, flags, order[last])
    else:
        ending = Ending.TRUNCATED if setting(named, "ends") == "cut" else Ending.TERMINATED
        is_open = stream_ends[last] & (setting(named, "ends") != "whole")
        endings = np.where(is_open, Ending.UNFINISHED, ending)
        table.notes.append(f"Each start ends the episode before it, which counts as {ending.name.lower()}.")
    # A buffer may begin in the middle of an episode, whose earlier rewards it lacks.
    is_head = np.append(True, stream_ends[last][:-1])
    kept = np.ones(len(last), bool) if starts is None or not starts.any() else starts[offsets[:-1]] | ~is_head
    if not kept.all():
        table.notes.append(f"Episodes that began before the first row are left out: {np.count_nonzero(~kept):,}.")
    lengths = np.diff(offsets)
    return Grouping(order[np.repeat(kept, lengths)], offsets_from_lengths(lengths[kept]), endings[kept])


def _implied_episode(table: Table, roles: Roles, times: np.ndarray | None, flagged: np.ndarray) -> list[str]:
    """With no episode column, a column such as `user_id` tells apart the episodes whose rows are interleaved."""
    within = ~flagged[:-1] if times is None else ~flagged[:-1] & (times[1:] > times[:-1])
    uneven = times is not None and np.ptp(times[np.append(True, ~within)].astype(float)) > 0

    def separates(name: str) -> bool:
        """Whether each of its values has every step at most once, and most have several rows."""
        codes = np.unique(table[name].distinct()[0], return_inverse=True)[1]
        if not 0 < codes.max() < 0.8 * len(codes):
            return False
        if times is None:
            return bool(np.bincount(codes, flagged).max() <= 1)
        order = np.lexsort([times, codes])
        same, steps = np.diff(codes[order]) == 0, np.diff(times[order]).astype(float)
        return bool((steps[same] > 0).all())

    for name in unit_columns(list(table.columns), roles):
        if (uneven or (np.diff(table[name].distinct()[0]) != 0)[within].any()) and separates(name):
            table.notes.append(f"There is no episode column, so `{name}` is taken as one. Undo that with episode=.")
            return [name]
    used = {name for found in roles.values() for name in found}
    if uneven and within.mean() < 0.5:  # mostly rows on their own, which do not all start at the first step
        kinds = (pa.types.is_integer, pa.types.is_dictionary)
        spare = [
            name for name, cells in table.columns.items() if name not in used and any(k(cells.type) for k in kinds)
        ]
        if found := next(filter(separates, spare), None):
            raise InputError(
                f"there is no episode column, and the rows seem to be in time order. If `{found}` tells the episodes "
                f"apart, pass --columns episode={found}. If each row stands alone, pass --columns step=."
            )
    return []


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


def read_times(step: Column, date_order: str | None) -> np.ndarray:
    """Values that order the steps: numbers, or dates and times."""
    if pa.types.is_temporal(step.cells.type) or pa.types.is_integer(step.cells.type):
        step.require(step.cells.is_valid().to_numpy(), "Give every row its step or time.")
        return step.cells.to_numpy()  # float64 would blur nanosecond times
    if step.is_text and not step.is_numeric and (dates := read_dates(step, date_order)) is not None:
        step.require(~np.isnat(dates), "Give a date or a time, in the same form as the other rows.")
        return dates
    return step.numbers(fix="A time such as 2024-01-31 09:30:00 will do too.")


def _sort(episode: Column, times: np.ndarray | None, streams: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The rows by episode and step, and which of them then end an episode."""
    codes = episode.labels()[0]
    if streams is not None:  # each environment may count its own episodes
        codes = np.unique(codes * (streams.max() + 1) + streams, return_inverse=True)[1]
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


def _before_the_latest(table: Table, times: np.ndarray | None, order: np.ndarray, ends: np.ndarray) -> Grouping:
    """The last date's rows show who was still there, but not who ended then. So they serve only to mark the cuts."""
    if times is None or not np.ptp(times):
        raise InputError("--columns ends=latest needs the date of each row. Name its column with step=NAME.")
    latest = times[order] == times.max()
    cut = (np.roll(latest, -1) & ~ends)[~latest]
    offsets = offsets_from_ends(ends[~latest] | cut)
    table.notes.append(f"Episodes that reach the last date count as going on: {cut.sum():,}. Its rows are left out.")
    return Grouping(order[~latest], offsets, np.where(cut[offsets[1:] - 1], Ending.TRUNCATED, Ending.TERMINATED))


def _unflagged_endings(table: Table, ends: str | None, last: np.ndarray) -> tuple[np.ndarray, bool]:
    """The endings of a table with no flags, and whether they are only assumed."""
    if ends is None and len(last) > 1:
        table.notes.append(
            "There is no terminated or truncated column, so every episode counts as whole and terminated. "
            "If some were cut off or are still going on, add a `terminated` column."
        )
    return np.full(len(last), Ending.TRUNCATED if ends == "cut" else Ending.TERMINATED), ends is None


def _endings(table: Table, flags: tuple[np.ndarray, np.ndarray] | None, last: np.ndarray) -> np.ndarray:
    if flags is None:
        return np.full(len(last), Ending.TERMINATED, np.int8)
    endings = endings_from_flags(flags[0][last], flags[1][last])
    if unfinished := np.count_nonzero(endings == Ending.UNFINISHED):
        table.notes.append(
            f"Episodes with no end flag count as unfinished: {unfinished:,} of {len(last):,}. "
            "If they are whole, set `terminated` or `truncated` on their last rows."
        )
    return endings
