"""Writing a table, in the format that its name says."""

from pathlib import Path
from typing import IO, TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from lit_ope.core.errors import require
from lit_ope.core.files import atomic_write
from lit_ope.sources.tables.column import NUMBER, is_list

if TYPE_CHECKING:
    import pandas

SUFFIXES = (".csv", ".tsv", ".parquet", ".jsonl")
FORMULA = r"^\s*[-+=@\x{FF0D}\x{FF0B}\x{FF1D}\x{FF20}]|^[\t\r]"  # what spreadsheets take for the start of one


def require_writable(path: Path) -> None:
    is_known = path.suffix.lower() in SUFFIXES and not path.is_dir()
    require(is_known, f"{path}: --out must name a file that ends in {', '.join(SUFFIXES)}.")


def write_table(frame: "pandas.DataFrame", table: pa.Table, path: Path) -> None:
    """`frame` and `table` hold the same rows. The file is replaced only once the new one is whole."""
    suffix = path.suffix.lower()
    with atomic_write(path) as file:
        if suffix == ".parquet":
            pyarrow.parquet.write_table(table, file)
        elif suffix == ".jsonl":
            frame.to_json(file, orient="records", lines=True, date_format="iso", double_precision=15)
        else:
            _write_text(table, file, "\t" if suffix == ".tsv" else ",")


def _write_text(table: pa.Table, file: IO[bytes], delimiter: str) -> None:
    names = _as_text(pa.array(table.column_names)).to_pylist()
    columns = []
    for cells in table.columns:
        if is_list(cells.type) or pa.types.is_duration(cells.type) or pa.types.is_binary(cells.type):
            cells = pa.array([None if cell is None else str(cell) for cell in cells.to_pylist()], pa.string())
        columns.append(_as_text(cells) if cells.type == pa.string() else cells)
    pyarrow.csv.write_csv(pa.table(columns, names), file, pyarrow.csv.WriteOptions(delimiter=delimiter))


def _as_text(cells: pa.Array) -> pa.Array:
    """A leading apostrophe keeps a spreadsheet from running a cell. A negative number needs none."""
    is_number = pc.match_substring_regex(cells, NUMBER.format(point="[.,]"), ignore_case=True)
    is_formula = pc.and_not(pc.match_substring_regex(cells, FORMULA), is_number)
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", cells, ""), cells)
