"""A table's observation columns: which kind of `Feature` each is, and its cells as that feature's numbers."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lit_ope.core.errors import InputError
from lit_ope.core.names import indices_of, listed
from lit_ope.core.schema import Feature, Schema, unpadded
from lit_ope.sources.limits import MAX_CATEGORIES, check_size
from lit_ope.sources.tables.column import Column
from lit_ope.sources.tables.dates import as_days, as_seconds, holds_dates, holds_durations
from lit_ope.sources.tables.eligibility import open_actions
from lit_ope.sources.tables.table import Table

UNKNOWN = -1.0  # the number of a category that a feature does not have
INTERVAL = r"[\[(][^,\[\]]+,[^,\[\]]+[\])]"  # as pandas.cut writes one
LZ4_IN_BASE64 = "^BCJNG"
RLLIB_PICKLES = (
    "RLlib has compressed `obs` as a pickle, and opening that could run code. Write the log again with "
    "output_compress_columns=[]."
)


def feature_of(column: Column, categorical: bool = False) -> Feature:
    name = column.name
    if column.is_text and column.matches(LZ4_IN_BASE64).any():
        raise InputError(RLLIB_PICKLES)
    if not categorical:
        if column.is_vector:
            return Feature(name, "vector", size=column.vectors(gaps=True).shape[1])
        if column.is_numeric:
            return _numeric_feature(column)
        if holds_dates(column):
            return Feature(name, "date")
        if holds_durations(column):
            return Feature(name, "duration")
        if column.has_numbers:  # reading it will name the cell that is none
            return Feature(name)
    labels = named_values(column, MAX_CATEGORIES, gaps=True)[1]
    return (
        Feature(name, "category", labels, numeric=column.is_numeric and not column.is_text) if labels else Feature(name)
    )


def _numeric_feature(column: Column) -> Feature:
    if (words := column.flag_words()) is not None:
        return Feature(column.name, "flag", words)
    if not column.is_text:
        return Feature(column.name, "integer" if pa.types.is_integer(column.cells.type) else "number")
    if not column.matches(r"^\d+$").all():
        return Feature(column.name)
    words = column.distinct()[1]
    padded = words.filter(pc.match_substring_regex(words, r"^0\d\d"))  # 09 is more likely an hour than a code
    return Feature(column.name, "integer", digits=len(padded[0].as_py()) if len(padded) else 0)


def numbers_of(column: Column, feature: Feature, schema: Schema) -> np.ndarray:
    """[N, size]: the column as the feature's numbers, in the file's order."""
    if feature.kind == "category":
        codes, labels = column.labels(gaps=True)
        found = indices_of(labels.to_pylist(), feature.labels, loose=unpadded)
        return np.array([*(UNKNOWN if index is None else index for index in found), np.nan])[codes, None]
    if feature.kind == "eligible":
        return open_actions(column, feature)
    if feature.kind == "date":
        return as_days(column, schema.column_of("dates"))[:, None]
    if feature.kind == "duration":
        return as_seconds(column)[:, None]
    if feature.kind != "vector" or column.cells.type == pa.null():
        fix = f"If the values are categories, pass --columns categorical={column.name}." if column.is_text else ""
        return np.broadcast_to(column.numbers(gaps=True, fix=fix)[:, None], (len(column.cells), feature.size))
    if (values := column.vectors(gaps=True)).shape[1] != feature.size:
        raise InputError(f"`{column.name}` has vectors of size {values.shape[1]}. Give size {feature.size}.")
    return values


def columns_for(schema: Schema, table: Table) -> list[Column]:
    """The table's column for each feature, by name."""
    names, wanted = list(table.columns), [feature.column for feature in schema.features]
    found = indices_of(wanted, names)
    if missing := [name for name, index in zip(wanted, found, strict=True) if index is None]:
        raise InputError(f"there is no column for {listed(missing)}. The columns are {listed(names)}.")
    return [table[names[index]] for index in found if index is not None]


def encode(schema: Schema, columns: Sequence[Column], rows: np.ndarray, strict: bool = True) -> np.ndarray:
    """float32 [rows, raw places]. Infinity, or a category that is not the feature's, is refused or else is NaN."""
    check_size(len(rows), len(rows) * len(schema.raw_names))
    out = np.empty((len(rows), len(schema.raw_names)), np.float32)
    for (feature, own), column in zip(schema.places.items(), columns, strict=True):
        with np.errstate(over="ignore"):
            numbers = numbers_of(column, feature, schema).astype(np.float32, copy=False)
        out[:, own] = feature.encode(numbers[rows])
        if feature.kind == "category":
            bad, fix = numbers == UNKNOWN, f"Give one of the log's categories: {listed(feature.labels)}."
        else:
            bad, fix = np.isinf(numbers), "Give a finite number, or leave the cell blank."
        if bad.any():
            column.require(~bad.any(axis=1) | (not strict), fix)
            out[bad.any(axis=1)[rows], own] = np.nan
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
        if name.startswith(("[", "{")) and not re.fullmatch(INTERVAL, name):
            column.fail(int(np.argmax(codes == index)), "Give a list of numbers, or each field in a column of its own.")
        other = spellings.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
        if other != name:
            column.fail(int(np.argmax(codes == index)), f"Elsewhere it is {other!r}. Spell them alike, or rename one.")
    return codes, names
