"""A table's action columns as arrays."""

import re

import numpy as np
import pyarrow as pa

from lit_ope.core.names import listed, plain
from lit_ope.sources.limits import MAX_ACTIONS
from lit_ope.sources.steps import count_actions
from lit_ope.sources.tables.column import Column
from lit_ope.sources.tables.features import named_values
from lit_ope.sources.tables.roles import Roles
from lit_ope.sources.tables.table import Table


def read_actions(table: Table, roles: Roles, order: np.ndarray) -> tuple[np.ndarray, int | None, tuple[str, ...]]:
    """The actions, and where they are discrete their count and any names."""
    columns = [table[name] for name in roles["continuous_action"] or roles["action"]]
    first = columns[0]
    if len(columns) == 1 and not roles["continuous_action"] and (discrete := _discrete(first)):
        indices, count, names = discrete
        shown = names or [f"{value:.0f}" for value in np.flatnonzero(np.bincount(indices.astype(np.int64)))]
        meaning = f"numbered from 0 in the order {listed(shown)}" if names else f"which are {listed(shown)}"
        advice = f" If they are amounts, pass --columns continuous_action={first.name}." * first.is_numeric
        table.notes.append(f"`{first.name}` holds {len(shown):,} discrete actions, {meaning}.{advice}")
        return indices[order].astype(np.int64), count, names
    for column in columns:
        if len(columns) > 1 and not (column.is_vector or column.has_numbers):
            column.fail(0, "An action of several columns must be numbers. Choose one with --columns action=NAME.")
    return amounts(columns)[order], None, ()


def amounts(columns: list[Column]) -> np.ndarray:
    """float32 [N, size]: continuous actions, in the file's order."""
    return np.column_stack([each.vectors() if each.is_vector else each.numbers().astype("f4") for each in columns])


def _discrete(column: Column) -> tuple[np.ndarray, int, tuple[str, ...]] | None:
    """Names and whole numbers are discrete. Values decide rather than types, since a spreadsheet saves 1.0 as 1."""
    if column.is_vector:
        if column.is_text or not pa.types.is_integer(column.cells.type.value_type):
            return None
        values = column.vectors()
        return (values[:, 0], count, ()) if (count := count_actions(values)) else None
    if column.has_numbers:
        # `action_0` is the first dimension of a vector.
        if re.fullmatch(r"actions?_?0", plain(column.name)):
            return None
        values = column.numbers(fix="If these are names, start each with a letter." * column.is_text)
        if (values % 1).any():
            return None
        if count := count_actions(values):
            return values, count, ()
        if values.min() < 0:
            distinct, codes = np.unique(values, return_inverse=True)
            if len(distinct) > MAX_ACTIONS:
                return None
            return codes, len(distinct), tuple(f"{value:.0f}" for value in distinct)
    elif column.is_numeric and not np.isnan(values := column.numbers(gaps=True)).any():  # yes and no
        return values, 2, ()
    codes, names = named_values(column, MAX_ACTIONS)
    return codes, len(names), names
