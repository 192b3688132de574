"""The columns that are not part of a step: the independent unit, the weight, and those that have no role."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from lit_ope.core.budget import BUDGET
from lit_ope.core.errors import InputError
from lit_ope.core.names import listed
from lit_ope.sources.tables.column import Column
from lit_ope.sources.tables.dates import read_dates
from lit_ope.sources.tables.grouping import Grouping
from lit_ope.sources.tables.roles import QUALITIES, Roles, unit_columns
from lit_ope.sources.tables.table import Table

MAX_NAMED = 100_000


def read_groups(
    table: Table, roles: Roles, named: bool, grouping: Grouping, actions: np.ndarray | None
) -> tuple[list[str], np.ndarray | None]:
    """The unit's column, and each episode's unit. Of several such columns, the one with the fewest units counts."""
    found, lengths = {}, np.diff(grouping.offsets)
    names = roles["group"]
    if not named:
        names = [*unit_columns(list(table.columns), roles), *_randomised_columns(table, roles, grouping, actions)]
    for name in names:
        codes = table[name].labels(gaps=True)[0][grouping.order].astype(np.int64)
        units = codes[grouping.offsets[:-1]]
        if (changes := np.flatnonzero(codes != np.repeat(units, lengths))).size:
            if named:
                table[name].fail(int(grouping.order[changes[0]]), "Give all rows of an episode the same group.")
            continue
        units = np.where(units < 0, units.max() + 1 + np.arange(len(units)), units)  # no id: a unit of its own
        if named or len(np.unique(units)) > 1:
            found[name] = units
    if not found:
        return [], None
    name = min(found, key=lambda name: len(np.unique(found[name])))
    if (count := len(np.unique(found[name]))) == len(lengths):
        return [name], None
    table.notes.append(
        f"Episodes with the same `{name}` are not taken as independent: intervals rest on its {count:,} values. "
        "Choose another column with --columns group=NAME, or none with group=."
    )
    return [name], found[name]


def read_weights(table: Table, roles: Roles, grouping: Grouping) -> np.ndarray | None:
    """[E]: how many episodes each one stands for, unless all stand for the same number."""
    if not roles["weight"]:
        return None
    column = table[roles["weight"][0]]
    values = column.numbers(gaps=True)[grouping.order]
    weights = np.fmax.reduceat(values, grouping.offsets[:-1])  # it may be written on only one of an episode's rows
    expected = np.repeat(weights, np.diff(grouping.offsets))
    faults = {
        "Give a weight of 0 or more.": ~(np.isfinite(expected) & (expected >= 0)) | (not weights.any()),
        "Give all rows of an episode one weight, or pass --columns weight= to go without.": values < expected,
    }
    for fix, bad in faults.items():
        if bad.any():
            column.fail(int(grouping.order[bad.argmax()]), fix)
    if not np.ptp(weights):
        return None
    table.notes.append(f"Each episode counts in proportion to `{column.name}`.")
    return weights


def _randomised_columns(table: Table, roles: Roles, grouping: Grouping, actions: np.ndarray | None) -> list[str]:
    """The columns of ids within which the action never varies. Then it was chosen once for each such cluster."""
    if actions is None:
        return []
    used = {name for role, found in roles.items() if role not in ("obs", *QUALITIES) for name in found}
    taken = actions.reshape(len(actions), -1)[:, 0]
    rows = np.arange(0, len(taken), len(taken) // BUDGET.sampled + 1)  # nearly every column fails on a few rows
    found = []
    for name, cells in table.columns.items():
        if name in used or pa.types.is_nested(cells.type) or cells.null_count == len(cells):
            continue
        sample = cells.take(grouping.order[rows]).to_numpy(zero_copy_only=False)
        if sample.dtype.kind == "f" and np.nansum(sample % 1):
            continue
        if _holds_one_action(np.unique(sample.astype(str), return_inverse=True)[1], taken[rows]):
            with suppress(InputError):
                codes = table[name].labels(gaps=True)[0][grouping.order]
                known = codes >= 0
                if _is_cluster(codes[known], taken[known], known[grouping.offsets[:-1]].sum()):
                    found.append(name)
    return found


def _holds_one_action(codes: np.ndarray, actions: np.ndarray) -> bool:
    example = np.zeros(codes.max() + 1, actions.dtype)
    example[codes] = actions
    return bool((example[codes] == actions).all())


def _is_cluster(codes: np.ndarray, actions: np.ndarray, episodes: int) -> bool:
    """Not if so few episodes share a level that it may be luck, nor if the column only names variants of one action."""
    levels, first = np.unique(codes, return_index=True)
    if len(levels) > episodes - 20 or not _holds_one_action(codes, actions):
        return False
    counts = np.unique(actions[first], return_counts=True)[1]
    return len(counts) > 1 and (counts.min() > 1 or len(levels) >= 20)


def other_columns(table: Table, roles: Roles, order: np.ndarray) -> dict[str, Any]:
    """The `columns`, `spare` and `spare_names` of `Episodes`."""
    used = {name for found in roles.values() for name in found}
    unused = [name for name, cells in table.columns.items() if name not in used and cells.null_count < len(cells)]
    if unused:
        table.notes.append(f"Columns with no role: {listed(unused)}.")
    numeric = [name for name in (*roles["propensity"], *unused) if table[name].is_numeric]
    columns = {name: table[name].numbers(gaps=True)[order] for name in numeric}
    spare, names = {name: columns[name] for name in unused if name in columns}, {}
    for name in unused:
        if name not in columns and (coded := _coded(table[name])):
            spare[name] = coded[0][order]
            names[name] = tuple(coded[1].cast(pa.string()).to_pylist()) if len(coded[1]) <= MAX_NAMED else ()
    return {"columns": columns, "spare": spare, "spare_names": names}


def _coded(column: Column) -> tuple[np.ndarray, pa.Array] | None:
    """Times as their ranks or text as integer codes, and the distinct values. It is None for lists and the like."""
    times = None
    with suppress(InputError):  # a column with no role need not be readable
        times = read_dates(column, None) if column.is_text else None
    if pa.types.is_temporal(column.cells.type):
        times = column.cells.to_numpy().astype("datetime64[us]") if not pa.types.is_time(column.cells.type) else None
    if times is not None and not np.isnat(times).any():
        distinct, ranks = np.unique(times, return_inverse=True)
        return ranks.astype(np.float64), pa.array(distinct.astype("datetime64[D]"))
    return column.distinct() if column.is_text else None
