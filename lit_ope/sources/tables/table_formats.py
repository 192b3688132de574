"""A `Table` from a file or a DataFrame. The typed formats are short enough to live here."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from lit_ope.core.errors import InputError
from lit_ope.sources.limits import check_size
from lit_ope.sources.tables.csv_reader import read_csv
from lit_ope.sources.tables.excel_reader import read_excel
from lit_ope.sources.tables.json_reader import read_json
from lit_ope.sources.tables.npz_reader import read_npz
from lit_ope.sources.tables.roles import Roles
from lit_ope.sources.tables.table import Table, from_objects, gather
from lit_ope.sources.tables.text_files import open_bytes

if TYPE_CHECKING:
    import pandas


def read_table(path: Path, named: Roles) -> Table:
    if path.is_dir():
        return read_parquet_folder(path, named)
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


def parquet_parts(folder: Path) -> list[Path]:
    """Writers keep their own records, and unfinished parts, under names that start with a dot or an underscore."""
    parts = sorted(folder.rglob("*.parquet"), key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), str(path)))
    return [
        part for part in parts if part.is_file() and all(name[0] not in "._" for name in part.relative_to(folder).parts)
    ]


def read_parquet_folder(folder: Path, named: Roles) -> Table:
    """One table in many files, as RLlib and Spark write it. A folder called `site=3` gives its rows that column."""
    import pyarrow.dataset

    parts = list(map(str, parquet_parts(folder)))
    dataset = pyarrow.dataset.dataset(parts, partitioning="hive", partition_base_dir=str(folder))
    check_size(dataset.count_rows())
    return Table(gather([dataset.to_table(use_threads=False)], named))


def from_frame(frame: "pandas.DataFrame", named: Roles) -> Table:
    check_size(len(frame), frame.size)
    if levels := [name for name in frame.index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(levels)
    names = [".".join(map(str, name)) if isinstance(name, tuple) else str(name) for name in frame.columns]
    return Table(gather([pa.table([_from_series(series) for _, series in frame.items()], names)], named))


def _from_series(series: "pandas.Series") -> pa.Array:
    if str(getattr(series.dtype, "categories", series).dtype).startswith(("interval", "period")):  # as from pandas.cut
        named = series.astype("category").cat.rename_categories(str)
        return pa.array(named.to_numpy(object), pa.string(), from_pandas=True)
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
