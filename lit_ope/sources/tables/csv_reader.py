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
GROUPED = r"^[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$"  # in 1,234 the mark could separate thousands
FRACTION = r"^[-+]?\d*[{mark}]\d+([eE][-+]?\d+)?$"


@dataclass(frozen=True)
class Layout:
    encoding: str
    delimiter: str
    decimal: str | None  # None where the first lines do not show it
    header_line: int  # counting from 1
    names: list[str]


def read_csv(path: Path, named: Roles) -> Table:
    layout = _find_layout(path, named)
    check_line_count(path, len(layout.names))
    reader = _Reader(path, layout, ids=match_roles(layout.names, named)["episode"])
    columns = gather(reader.batches(), named, layout.decimal or ".")
    notes = []
    if layout.header_line > 1:
        notes.append(f"The header is on line {layout.header_line}, and the lines above it are skipped.")
    if len(layout.names) == 1 and reader.empty_rows:  # with one column, an empty row may be a missing value
        notes.append(f"Empty rows are skipped: {len(reader.empty_rows):,}.")
    table = Table(columns, reader.where, notes=notes)
    table.decimal = layout.decimal or _late_decimal(table, layout.delimiter)
    return table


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
    decimal = "." if setting(named, "decimal") else _decimal_mark(pa.array(cells, pa.string()))
    names = [name or f"unnamed {index}" for index, name in enumerate(names, start=1)]
    return Layout(encoding, delimiter, decimal, number, names)


def _decimal_mark(cells: pa.Array | pa.ChunkedArray) -> str | None:
    """The mark that most cells have where it can only be a decimal mark, if any does."""
    counts = {}
    for mark in ".,":
        fractions = cells.filter(pc.match_substring_regex(cells, FRACTION.format(mark=mark)))
        counts[mark] = len(fractions.filter(pc.invert(pc.match_substring_regex(fractions, GROUPED.format(mark=mark)))))
    return max(counts, key=counts.__getitem__) if any(counts.values()) else None


def _late_decimal(table: Table, delimiter: str) -> str:
    """From the whole file, whose fractions are then still text."""
    texts = [column for column in map(table.__getitem__, table.columns) if column.is_text]
    if mark := _decimal_mark(pa.chunked_array([column.distinct()[1] for column in texts], pa.string())):
        return mark
    for column in texts if delimiter == ";" else ():  # where semicolons separate fields, a point separates thousands
        codes, words = column.distinct()
        grouped = pc.match_substring_regex(words, GROUPED.format(mark=".")).to_numpy(zero_copy_only=False)
        column.require(
            ~np.append(grouped, False)[codes],
            "Its point may be a decimal mark or a thousands separator. Save the numbers without separators, or pass "
            "--columns decimal=point.",
        )
    return "."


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
        if (whole := _cast(text, pa.int64())) is not None:
            padded = pc.and_(pc.starts_with(text, "0"), pc.greater(pc.binary_length(text), 1))
            return text if padded.true_count else whole  # 02139 may be a code
        if self.layout.decimal is None or (self.layout.decimal == "," and pc.match_substring(text, ".").true_count):
            return text
        if all(re.fullmatch(r"\d{16,}", cell or "") for cell in text.drop_null()[:4].to_pylist()):  # long ids
            return text
        numbers = _cast(pc.replace_substring(text, ",", ".") if self.layout.decimal == "," else text, pa.float64())
        return text if numbers is None else numbers


def _cast(text: pa.Array, kind: pa.DataType) -> pa.Array | None:
    try:
        text[:16].cast(kind)  # failing on a whole batch is slow
        return text.cast(kind)
    except pa.ArrowInvalid:
        return None
