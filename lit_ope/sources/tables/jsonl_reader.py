"""JSON Lines files: one object a line.

pyarrow's own reader refuses the NaN that Python writes, respells text that looks like a date, and names no line.
"""

import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa

from lit_ope.core.errors import InputError
from lit_ope.sources.tables.roles import Roles
from lit_ope.sources.tables.table import Table, from_objects, gather, skip_over
from lit_ope.sources.tables.text_files import check_line_count, open_bytes, sample_text

BLOCK_BYTES = 1 << 21


def read_jsonl(path: Path, named: Roles) -> Table:
    check_line_count(path, 1)
    blank_lines: list[int] = []
    columns = gather(_batches(path, blank_lines), named)
    return Table(columns, lambda row: f"line {skip_over(row + 1, blank_lines)}")


def _batches(path: Path, blank_lines: list[int]) -> Iterator[pa.Table]:
    first = 1
    with io.TextIOWrapper(open_bytes(path), sample_text(path)[1]) as file:
        while lines := file.readlines(BLOCK_BYTES):
            records = []
            for number, line in enumerate(lines, start=first):
                if line := line.lstrip("\ufeff").strip():
                    records.append(_parse(line, number))
                else:
                    blank_lines.append(number)
            first += len(lines)
            keys = dict.fromkeys(key for record in records for key in record)
            yield pa.table({key: from_objects([record.get(key) for record in records]) for key in keys})


def _parse(line: str, number: int) -> dict[str, Any]:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", "too large")
        raise InputError(
            f"line {number} is not JSON ({cause}): {line!r:.80}. Write one whole object a line."
        ) from error
    if not isinstance(record, dict) or not record:
        raise InputError(f"line {number} is not an object with fields: {line!r:.80}. Write one {{...}} object a line.")
    return record
