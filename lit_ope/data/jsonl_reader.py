"""JSON Lines files: one object a line."""

import io
import re
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.json

from lit_ope.core.errors import InputError
from lit_ope.data.roles import Roles
from lit_ope.data.table import Table, gather, skip_over
from lit_ope.data.text_files import check_line_count, open_bytes, sample_text

BLOCK_BYTES = 1 << 22


def read_jsonl(path: Path, named: Roles) -> Table:
    check_line_count(path, 1)
    blank_lines: list[int] = []
    columns = gather(_batches(path, blank_lines), named)
    return Table(columns, lambda row: f"line {skip_over(row + 1, blank_lines)}")


def _batches(path: Path, blank_lines: list[int]) -> Iterator[pa.Table]:
    """Blocks of whole lines, because pyarrow's own streaming fixes every type from the first block."""
    first = 1
    with io.TextIOWrapper(open_bytes(path), sample_text(path)[1]) as file:
        while lines := file.readlines(BLOCK_BYTES):
            objects = {}
            for number, line in enumerate(lines, start=first):
                if (line := line.lstrip("\ufeff").strip()).startswith("{"):
                    objects[number] = line
                elif line:
                    raise InputError(f"line {number} is no JSON object: {line!r:.80}. Write one {{...}} object a line.")
                else:
                    blank_lines.append(number)
            first += len(lines)
            if objects:
                yield _parse(objects)


def _parse(objects: dict[int, str]) -> pa.Table:
    data = "\n".join(objects.values()).encode()
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(data) + 1)
    try:
        table = pyarrow.json.read_json(pa.BufferReader(data), reading)
    except pa.ArrowInvalid as error:
        cause, row = re.fullmatch(r"(?s)(.*?)\.?(?: in row (\d+))?", str(error)).groups()  # type: ignore[union-attr]
        place = f"line {list(objects)[min(int(row), len(objects) - 1)]}" if row else "a line"
        raise InputError(
            f"{place} cannot be read ({cause}). Write one whole object a line, with one type of value for each key."
        ) from error
    # pyarrow takes text that looks like a date to be one, which would respell ids and categories.
    if not (dates := [field.name for field in table.schema if pa.types.is_timestamp(field.type)]):
        return table
    parsing = pyarrow.json.ParseOptions(explicit_schema=pa.schema(dict.fromkeys(dates, pa.string())))
    return pyarrow.json.read_json(pa.BufferReader(data), reading, parsing).select(table.column_names)
