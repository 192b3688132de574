"""A table's observation and action columns as arrays."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from lit_ope.core.errors import InputError
from lit_ope.core.names import listed, plain
from lit_ope.sources.limits import MAX_ACTIONS, MAX_CATEGORIES, check_size
from lit_ope.sources.steps import count_actions
from lit_ope.sources.tables.column import Column
from lit_ope.sources.tables.roles import Roles
from lit_ope.sources.tables.table import Table


@dataclass(frozen=True)
class Feature:
    """How a column becomes numbers: one-hot over `categories`, a vector of `size`, or else one number."""

    column: str
    categories: tuple[str, ...] = ()
    size: int | None = None

    @classmethod
    def of(cls, column: Column, categorical: bool = False) -> "Feature":
        if column.is_vector and not categorical:
            return cls(column.name, size=column.vectors(gaps=True).shape[1])
        if not categorical and (column.is_numeric or column.has_numbers):
            return cls(column.name)
        return cls(column.name, categories=named_values(column, MAX_CATEGORIES, gaps=True)[1])

    @property
    def names(self) -> list[str]:
        if self.categories:
            return [f"{self.column}={category}" for category in self.categories]
        return [self.column] if self.size is None else [f"{self.column}[{index}]" for index in range(self.size)]

    def fill(self, out: np.ndarray, column: Column, rows: np.ndarray, strict: bool) -> None:
        """Write these rows into `out`. A blank number is NaN, and a blank category is none of them.

        A category that is not the feature's is refused if `strict`, and is otherwise NaN.
        """
        if self.categories:
            codes, labels = column.labels(gaps=True)
            positions = {category: index for index, category in enumerate(self.categories)}
            codes = np.array([*(positions.get(label, -2) for label in labels.to_pylist()), -1], np.int32)[codes]
            if strict:
                column.require(codes > -2, f"Give one of the log's categories: {listed(self.categories)}.")
            out[:] = codes[rows, None] == np.arange(len(self.categories))
            out[codes[rows] == -2] = np.nan
            return
        if self.size is None or column.cells.type == pa.null():
            fix = f"If the values are categories, pass --columns categorical={column.name}." * column.is_text
            with np.errstate(over="ignore"):
                values = column.numbers(gaps=True, fix=fix).astype(np.float32)[:, None]
        elif (values := column.vectors(gaps=True)).shape[1] != self.size:
            raise InputError(f"`{column.name}` has vectors of size {values.shape[1]}. Give size {self.size}.")
        if strict and np.isinf(values).any():
            column.require(np.isinf(values).sum(axis=1) == 0, "Give a finite number, or leave the cell blank.")
        out[:] = values[rows]


def encode(features: Sequence[Feature], columns: Sequence[Column], rows: np.ndarray, strict: bool = True) -> np.ndarray:
    """float32 [rows, total width]: each column encoded as its feature."""
    edges = np.cumsum([0, *(len(feature.names) for feature in features)])
    check_size(len(rows), len(rows) * int(edges[-1]))
    out = np.empty((len(rows), edges[-1]), np.float32)
    for index, (feature, column) in enumerate(zip(features, columns, strict=True)):
        feature.fill(out[:, edges[index] : edges[index + 1]], column, rows, strict)
    return out


def named_values(column: Column, most: int, gaps: bool = False) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each row's index among the column's sorted names."""
    codes, labels = column.labels(gaps)
    if len(labels) > most:
        raise InputError(
            f"`{column.name}` has {len(labels):,} different values, and the limit is {most:,}. "
            "Group the rare ones, or leave the column out."
        )
    names = tuple(labels.to_pylist())
    spellings: dict[str, str] = {}
    for index, name in enumerate(names):
        if name.startswith(("[", "{")):
            column.fail(int(np.argmax(codes == index)), "Give a list of numbers, or each field in a column of its own.")
        other = spellings.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
        if other != name:
            column.fail(int(np.argmax(codes == index)), f"Elsewhere it is {other!r}. Spell them alike, or rename one.")
    return codes, names


def read_actions(table: Table, roles: Roles, order: np.ndarray) -> tuple[np.ndarray, int | None, tuple[str, ...]]:
    """The actions, and where they are discrete their count and any names."""
    columns = [table[name] for name in roles["continuous_action"] or roles["action"]]
    first = columns[0]
    if len(columns) == 1 and not roles["continuous_action"] and (discrete := _discrete(first)):
        indices, count, names = discrete
        meaning = f"numbered from 0 in the order {listed(names)}" if names else f"0 to {count - 1}"
        if not names and count > 2 * len(used := np.unique(indices)):
            meaning = f"of which the log has {listed([f'{value:.0f}' for value in used])}"
        advice = f" If they are amounts, pass --columns continuous_action={first.name}." * first.is_numeric
        table.notes.append(f"`{first.name}` holds {count:,} discrete actions, {meaning}.{advice}")
        return indices[order].astype(np.int64), count, names
    for column in columns:
        if len(columns) > 1 and not (column.is_vector or column.has_numbers):
            column.fail(0, "An action of several columns must be numbers. Choose one with --columns action=NAME.")
    features = [Feature(each.name, size=each.vectors().shape[1] if each.is_vector else None) for each in columns]
    for column in columns:
        _ = column.vectors() if column.is_vector else column.numbers()  # an action cannot be blank
    return encode(features, columns, order), None, ()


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
