"""The columns that are not part of a step: the independent unit, and those that have no role."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lit_ope.sources.tables.column import Column
from lit_ope.sources.tables.grouping import Grouping
from lit_ope.sources.tables.roles import Roles, listed, unit_columns
from lit_ope.sources.tables.table import Table


def read_groups(table: Table, roles: Roles, named: bool, grouping: Grouping) -> tuple[list[str], np.ndarray | None]:
    """The unit's column, and each episode's unit. Of several usual names, the one with the fewest units is taken."""
    found, lengths = {}, np.diff(grouping.offsets)
    for name in roles["group"] if named else unit_columns(list(table.columns), roles):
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


def other_columns(table: Table, roles: Roles, order: np.ndarray) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """`Episodes.columns`, which may hold a candidate's probabilities, and `Episodes.spare`."""
    used = {name for found in roles.values() for name in found}
    unused = [name for name, cells in table.columns.items() if name not in used and cells.null_count < len(cells)]
    if unused:
        table.notes.append(f"Columns with no role: {listed(unused)}.")
    numeric = [name for name in (*roles["propensity"], *unused) if table[name].is_numeric]
    columns = {name: table[name].numbers(gaps=True)[order] for name in numeric}
    spare = {name: columns[name] if name in columns else _coded(table[name], order) for name in unused}
    return columns, {name: values for name, values in spare.items() if values is not None}


def _coded(column: Column, order: np.ndarray) -> np.ndarray | None:
    """Times as their ranks, text as integer codes, and None for lists and the like."""
    if column.is_text:
        with suppress(pa.ArrowInvalid):
            column = replace(column, cells=column.cells.cast(pa.string()).cast(pa.timestamp("ns")))
    if pa.types.is_temporal(column.cells.type):
        return pc.rank(column.cells, tiebreaker="dense").to_numpy()[order].astype(np.float64)
    if column.is_text:
        return column.cells.combine_chunks().indices.fill_null(-1).to_numpy()[order].astype(np.int32)
    return None
