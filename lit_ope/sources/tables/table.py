"""A table of any format in memory, gathered batch by batch into compact columns."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lit_ope.core.errors import InputError
from lit_ope.sources.limits import check_size
from lit_ope.sources.tables.column import Column, is_list
from lit_ope.sources.tables.roles import Roles, match_roles

SMALL_INTEGERS = ((pa.int8(), 2**7), (pa.int16(), 2**15))


def _from_zero(row: int) -> str:
    return f"row {row} (counting from 0)"


@dataclass
class Table:
    """Nested fields are columns called `parent.child`, and text is dictionary-encoded."""

    columns: dict[str, pa.ChunkedArray]
    where: Callable[[int], str] = _from_zero
    decimal: str = "."
    notes: list[str] = field(default_factory=list)
    is_grid: bool = False  # whether it was arrays of steps by environments, which the column `env` numbers

    def __getitem__(self, name: str) -> Column:
        return Column(name, self.columns[name], self.where, self.decimal)

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))


def gather(batches: Iterable[pa.Table], named: Roles, decimal: str = ".") -> dict[str, pa.ChunkedArray]:
    """Join batches, which may differ in their columns and in the types that those were parsed to."""
    chunks: dict[str, list[pa.Array]] = {}
    names: list[str] = []
    features: set[str] = set()
    rows = values = 0
    for batch in batches:
        while any(pa.types.is_struct(kind) for kind in batch.schema.types):
            batch = batch.flatten()
        if batch.column_names != names:
            names = batch.column_names
            features = _feature_names(names, named)
        for name, cells in zip(names, batch.columns, strict=True):
            chunks.setdefault(name, [pa.nulls(rows)]).append(_compact(cells.combine_chunks(), name in features))
            values += len(pc.list_flatten(cells, recursive=True)) if is_list(cells.type) else len(cells)
        for name in chunks.keys() - names:
            chunks[name].append(pa.nulls(len(batch)))
        rows += len(batch)
        check_size(rows, values)
    if rows == 0:
        raise InputError("there are no rows of data. Give one row a step.")
    columns = {name: _join(name, chunks.pop(name), decimal) for name in list(chunks)}
    pa.default_memory_pool().release_unused()  # NumPy cannot reuse what Arrow's allocator holds on to
    return columns


def from_objects(cells: list[Any]) -> pa.Array:
    """Python values as a column. Mixed types become text, to be judged as they would be in a CSV."""
    try:
        return pa.array(cells, from_pandas=True)
    except (pa.ArrowException, OverflowError):
        return pa.array([None if cell is None else str(cell) for cell in cells], pa.string())


def skip_over(index: int, skipped: Sequence[int]) -> int:
    """Where the item at `index` stood before the sorted positions `skipped` were taken out."""
    for position in skipped:
        index += position <= index
    return index


def _feature_names(names: list[str], named: Roles) -> set[str]:
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"two columns are called `{repeated[0]}`. Rename or remove one.")
    roles = match_roles(names, named)
    exact = {name for role, found in roles.items() if role not in ("obs", "next_obs") for name in found}
    return {*roles["obs"], *roles["next_obs"]} - exact


def _compact(cells: pa.Array, is_feature: bool) -> pa.Array:
    if cells.type == pa.uuid():
        cells = pa.array([cell and str(cell) for cell in cells.to_pylist()], pa.string())
    elif isinstance(cells, pa.ExtensionArray):
        cells = cells.storage
    if pa.types.is_dictionary(cells.type):  # a pandas categorical may list values that never occur
        cells = cells.dictionary_decode()
    if cells.null_count == len(cells):
        return pa.nulls(len(cells))
    if cells.type in (pa.string(), pa.large_string(), pa.string_view()):
        return cells.cast(pa.string()).dictionary_encode()
    # Vectors end up as float32, and they are most of a log.
    if is_feature and is_list(cells.type) and cells.type.value_type == pa.float64():
        return cells.cast(pa.list_(pa.float32()))
    if cells.type == pa.int64():  # flags and step numbers are small
        low, high = pc.min_max(cells).as_py().values()
        return cells.cast(next((kind for kind, top in SMALL_INTEGERS if -top <= low and high < top), pa.int64()))
    return cells


def _join(name: str, chunks: list[pa.Array], decimal: str) -> pa.ChunkedArray:
    try:
        if any(pa.types.is_dictionary(chunk.type) for chunk in chunks):
            return pa.chunked_array([_as_text(chunk, decimal) for chunk in chunks])
        if {chunk.type for chunk in chunks} - {pa.bool_(), pa.null()}:  # one batch may hold true, and another 1
            chunks = [chunk.cast(pa.int8()) if chunk.type == pa.bool_() else chunk for chunk in chunks]
        schemas = [pa.schema({name: kind}) for kind in {chunk.type for chunk in chunks}]
        kind = pa.unify_schemas(schemas, promote_options="permissive").types[0]
        return pa.chunked_array([chunk.cast(kind, safe=False) for chunk in chunks])
    except pa.ArrowException as error:
        raise InputError(f"`{name}` holds different kinds of value ({error}). Give it one kind.") from error


def _as_text(cells: pa.Array, decimal: str) -> pa.Array:
    if pa.types.is_dictionary(cells.type):
        return cells
    return pc.replace_substring(cells.cast(pa.string()), ".", decimal).dictionary_encode()
