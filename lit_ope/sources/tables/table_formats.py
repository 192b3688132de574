"""A `Table` from a file or a DataFrame. The typed formats are short enough to live here."""

import zipfile
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from lit_ope.core.errors import InputError
from lit_ope.core.names import listed
from lit_ope.sources.limits import check_shapes, check_size
from lit_ope.sources.tables.csv_reader import read_csv
from lit_ope.sources.tables.excel_reader import read_excel
from lit_ope.sources.tables.json_reader import read_json
from lit_ope.sources.tables.roles import GROUPS, Roles, assign_roles
from lit_ope.sources.tables.table import Table, from_objects, gather
from lit_ope.sources.tables.text_files import open_bytes

if TYPE_CHECKING:
    import pandas


def read_table(path: Path, named: Roles) -> Table:
    suffixes = [suffix for suffix in map(str.lower, path.suffixes[-2:]) if suffix in READERS]
    if not suffixes:
        raise InputError(
            f"its name does not say its format. Give an HDF5 file, or one that ends in {', '.join(READERS)}. "
            "Pickles are never opened, because that would run their code."
        )
    return READERS[suffixes[-1]](path, named)


def read_parquet(path: Path, named: Roles) -> Table:
    with open_bytes(path) as raw, pyarrow.parquet.ParquetFile(raw, pre_buffer=False, buffer_size=1 << 20) as file:
        groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
        values = sum(group.column(index).num_values for group in groups for index in range(group.num_columns))
        check_size(file.metadata.num_rows, values)
        return Table(gather(map(pa.table, file.iter_batches(1 << 14, use_threads=False)), named))


def read_npz(path: Path, named: Roles) -> Table:
    """Each array is a column. Those that have no role and no row for each step are left out."""
    with zipfile.ZipFile(path) as archive:
        headers = {}
        for member in archive.namelist():
            with archive.open(member) as file:
                headers[member.removesuffix(".npy")] = _npy_header(file)
    roles = assign_roles(list(headers), named)
    rows = headers[roles["reward"][0]][0][:1]
    fitting = [key for key, (shape, dtype) in headers.items() if shape and shape[:1] == rows and not dtype.hasobject]
    for key in (key for found in roles.values() for key in found if key not in fitting):
        shape, dtype = headers[key]
        if dtype.hasobject:
            raise InputError(f"`{key}` is pickled, and opening it could run code. Save arrays of numbers or of text.")
        raise InputError(f"`{key}` has the shape {shape} and the rewards {rows}. Give every array one row a step.")
    check_shapes(headers[key][0] for key in fitting)
    with np.load(path, allow_pickle=False) as arrays:
        vectors = {key for role in GROUPS for key in roles[role]}
        columns = gather([pa.table({key: _from_numpy(arrays[key], key in vectors) for key in fitting})], named)
    others = [key for key in headers if key not in fitting]
    return Table(columns, notes=[f"Not read, as they are no plain column: {listed(others)}."] if others else [])


def from_frame(frame: "pandas.DataFrame", named: Roles) -> Table:
    check_size(len(frame), frame.size)
    if levels := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(levels)
    names = [".".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in frame.columns]
    return Table(gather([pa.table([_from_series(series) for _, series in frame.items()], names)], named))


def _npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    is_short = np.lib.format.read_magic(file) == (1, 0)
    shape, _, dtype = (np.lib.format.read_array_header_1_0 if is_short else np.lib.format.read_array_header_2_0)(file)
    return shape, dtype


def _from_numpy(array: np.ndarray, is_vector: bool) -> pa.Array:
    """Rewards and flags are often saved as [N, 1], which is a vector only for observations and actions."""
    array = array.astype(str if array.dtype.kind == "S" else array.dtype.newbyteorder("="), copy=False)
    size = int(np.prod(array.shape[1:]))
    cells = pa.array(array.reshape(-1))
    return cells if array.ndim == 1 or (size == 1 and not is_vector) else pa.FixedSizeListArray.from_arrays(cells, size)


def _from_series(series: "pandas.Series") -> pa.Array:
    if series.dtype != object:
        return pa.array(series)
    # pyarrow takes only flat arrays as cells.
    cells = series.where(series.notna(), None)
    return from_objects([cell.ravel() if isinstance(cell, np.ndarray) else cell for cell in cells])


READERS = {
    ".csv": read_csv,
    ".tsv": read_csv,
    ".txt": read_csv,
    ".jsonl": read_json,
    ".ndjson": read_json,
    ".json": read_json,
    ".xlsx": read_excel,
    ".xlsm": read_excel,
    ".xls": read_excel,
    ".ods": read_excel,
    ".parquet": read_parquet,
    ".pq": read_parquet,
    ".npz": read_npz,
}
