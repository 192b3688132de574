"""CSV and TSV files, as programs and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from lit_ope.core.errors import InputError
from lit_ope.sources.tables.roles import Roles, header_fit, match_roles, setting
from lit_ope.sources.tables.table import Table, gather, skip_over
from lit_ope.sources.tables.text_files import check_line_count, open_bytes, sample_text

DELIMITERS = ",;\t|"
HEADER_WITHIN = 30  # lines
BLOCK_BYTES = 1 << 20


@dataclass(frozen=True)
class Layout:
    encoding: str
    delimiter: str
    decimal: str
    header_line: int  # counting from 1
    names: list[str]


def read_csv(path: Path, named: Roles) -> Table:
    layout = _find_layout(path, named)
    check_line_count(path, len(layout.names))
    reader = _Reader(path, layout, ids=match_roles(layout.names, named)["episode"])
    columns = gather(reader.batches(), named)
    notes = []
    if layout.header_line > 1:
        notes.append(f"The header is on line {layout.header_line}, and the lines above it are skipped.")
    if len(layout.names) == 1 and reader.empty_rows:  # with one column, an empty row may be a missing value
        notes.append(f"Empty rows are skipped: {len(reader.empty_rows):,}.")
    return Table(columns, reader.where, layout.decimal, notes)


def _find_layout(path: Path, named: Roles) -> Layout:
    """The header is the line that names the most columns that we know, so a title above it does no harm."""
    sample, encoding = sample_text(path)
    lines = list(islice(io.StringIO(sample, newline=None), 2000))
    candidates = [
        (number, delimiter, [name.strip() for name in next(csv.reader([line], delimiter=delimiter))])
        for number, line in enumerate(lines[:HEADER_WITHIN], start=1)
        for delimiter in DELIMITERS
        if line.strip()
    ]
    if not candidates:
        raise InputError("the file is empty. Give a header and one row a step.")

    number, delimiter, names = max(candidates, key=lambda candidate: header_fit(candidate[2], named))
    cells = [cell.strip() for line in lines[number:] for cell in next(csv.reader([line], delimiter=delimiter))]
    if delimiter == ";" and not _decimals(cells, ".") and not _decimals(cells, ",") and not setting(named, "decimal"):
        _refuse_thousands(lines, number)
    names = [name or f"unnamed {index}" for index, name in enumerate(names, start=1)]
    return Layout(encoding, delimiter, max(".,", key=lambda mark: _decimals(cells, mark)), number, names)


def _refuse_thousands(lines: list[str], header_line: int) -> None:
    """Where semicolons separate the fields, a point usually separates thousands."""
    for number, line in enumerate(lines[header_line:], start=header_line + 1):
        if found := re.search(r"(?:^|;)[ \"]*(-?[1-9]\d{0,2}\.\d{3})[ \"]*(?:;|$)", line):
            raise InputError(
                f"line {number} has {found[1]}, whose point may be a decimal mark or a thousands separator. Save the "
                "numbers without separators, or pass --columns decimal=point."
            )


def _decimals(cells: list[str], mark: str) -> int:
    """How many cells have `mark` where it can only be a decimal mark. In 1,234 it could separate thousands."""
    decimal = re.compile(rf"[-+]?(?![1-9]\d{{0,2}}[{mark}]\d{{3}}$)\d*[{mark}]\d+([eE][-+]?\d+)?")
    return sum(bool(decimal.fullmatch(cell)) for cell in cells)


class _Reader:
    """Streams the rows below the header, and remembers the empty ones so that messages name the right row."""

    def __init__(self, path: Path, layout: Layout, ids: list[str]) -> None:
        self.path, self.layout, self.ids = path, layout, ids
        self.empty_rows: list[int] = []  # among the rows that the parser gave
        self.blank_lines: list[int] = []  # that the parser passed over, by their number in the file
        self.ragged: pyarrow.csv.InvalidRow | None = None

    def where(self, row: int) -> str:
        return f"line {skip_over(self.layout.header_line + 1 + skip_over(row, self.empty_rows), self.blank_lines)}"

    def batches(self) -> Iterator[pa.Table]:
        names, rows = self.layout.names, 0
        for batch in self._text_batches():
            texts = [pc.utf8_trim_whitespace(cells) for cells in batch.columns]
            gaps = [pc.equal(text, "") for text in texts]
            texts = [
                pc.if_else(gap, None, text) if gap.true_count else text for gap, text in zip(gaps, texts, strict=True)
            ]
            # Ids stay text: as numbers, 007 and 7 would be one episode.
            typed = [text if name in self.ids else self._typed(text) for name, text in zip(names, texts, strict=True)]
            table, empty = pa.table(typed, names), reduce(pc.and_, gaps)
            self.empty_rows += (rows + np.flatnonzero(empty)).tolist()
            rows += len(batch)
            yield table.filter(pc.invert(empty)) if empty.true_count else table

    def _text_batches(self) -> Iterator[pa.RecordBatch]:
        layout = self.layout
        reading = pyarrow.csv.ReadOptions(
            use_threads=False,  # threads do not know a bad row's number
            block_size=BLOCK_BYTES,
            skip_rows=layout.header_line,
            column_names=layout.names,
            encoding=layout.encoding,
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=layout.delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=self._on_ragged,
        )
        as_text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(layout.names, pa.string()))
        try:
            with open_bytes(self.path) as file:
                yield from pyarrow.csv.open_csv(file, reading, parsing, as_text)
        except pa.ArrowInvalid as error:
            if row := self.ragged:
                raise InputError(
                    f"line {row.number} has {row.actual_columns} fields and the header has {row.expected_columns}: "
                    f"{row.text!r:.80}. Mend or remove it, and quote any field that holds {layout.delimiter!r}."
                ) from error
            if "Empty CSV" in str(error) or "Could not skip" in str(error):
                return  # a header alone
            raise InputError(f"it cannot be parsed ({error}). Save it again as CSV in UTF-8.") from error

    def _on_ragged(self, row: "pyarrow.csv.InvalidRow") -> str:
        if row.text.replace(self.layout.delimiter, "").strip():
            self.ragged = row
            return "error"
        self.blank_lines.append(row.number)
        return "skip"

    def _typed(self, text: pa.Array) -> pa.Array:
        """Numbers where every cell is one, which take far less room. `Column` reads whatever stays text."""
        plain = text
        if self.layout.decimal == ",":
            if pc.match_substring(text, ".").true_count:
                return text
            plain = pc.replace_substring(text, ",", ".")
        for kind in (pa.int64(), pa.float64()):
            try:
                plain[:16].cast(kind)  # failing on a whole batch is slow
                return plain.cast(kind)
            except pa.ArrowInvalid:
                continue
        return text
