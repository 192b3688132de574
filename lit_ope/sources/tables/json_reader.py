"""JSON: one object a line, an array of objects, an object of columns, or RLlib's batches of steps.

pyarrow's own reader refuses the NaN that Python writes, respells text that looks like a date, and names no line.
"""

import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from lit_ope.core.errors import InputError
from lit_ope.sources.tables.features import RLLIB_PICKLES
from lit_ope.sources.tables.roles import Roles, match_roles
from lit_ope.sources.tables.table import Table, from_objects, gather, skip_over
from lit_ope.sources.tables.text_files import check_line_count, open_bytes, sample_text

BLOCK_BYTES = 1 << 21
# RLlib's names for ours. Its other fields, such as advantages, were computed from the outcome.
RLLIB = {
    "eps_id": "episode",
    "t": "step",
    "new_obs": "next_obs",
    "terminateds": "terminated",
    "truncateds": "truncated",
}
RLLIB |= {name: name for name in ("obs", "actions", "rewards", "dones", "action_prob", "action_logp")}


def read_json(path: Path, named: Roles) -> Table:
    check_line_count(path, 1)
    sample, encoding = sample_text(path)
    start = sample.lstrip("\ufeff \t\r\n")
    is_one_line = path.suffix.lower() == ".json" and "\n" not in start.strip() and path.stat().st_size < len(sample) + 4
    if (
        is_one_line or start.startswith("[") or re.match(r"\{\s*\n", start)
    ):  # one document, where a line is not a record
        with io.TextIOWrapper(open_bytes(path), encoding) as file:
            return Table(gather([_document(file.read().lstrip("\ufeff"), named)], named))
    blank_lines: list[int] = []
    batched = "\n" not in start  # a first line too long for the sample holds many steps
    with suppress(json.JSONDecodeError, AttributeError, RecursionError):
        batched = _steps_in(json.loads(start.partition("\n")[0]), named) is not None
    columns = gather(_batches(path, encoding, named if batched else None, blank_lines), named)
    return Table(columns) if batched else Table(columns, lambda row: f"line {skip_over(row + 1, blank_lines)}")


def _document(text: str, named: Roles) -> pa.Table:
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"it is not one JSON document ({error}). Give one array of objects, or one object a line."
        ) from error
    records = content if isinstance(content, list) else [content]
    if (bad := next((i for i, record in enumerate(records) if not isinstance(record, dict)), None)) is not None:
        raise InputError(f"item {bad} (counting from 0) is not an object with fields. Give one {{...}} object a step.")
    if isinstance(content, dict) and content and all(isinstance(part, list) for part in content.values()):
        lengths = {len(part) for part in content.values()}
        if len(lengths) == 1 and _steps_in(content, named) is None:  # columns, none of which is a reward
            return pa.table({key: from_objects(part) for key, part in content.items()})
    return _table(records, named if records and _steps_in(records[0], named) is not None else None)


def _steps_in(record: dict[str, Any], named: Roles) -> list[dict[str, Any]] | None:
    """The steps of a record that holds several: as a list for each field, or as its one list of objects."""
    if record.get("type") == "MultiAgentBatch":
        if len(batches := record["policy_batches"]) != 1:
            raise InputError(f"it holds the steps of {len(batches)} policies. Give the log of one.")
        record = {**next(iter(batches.values())), "type": "SampleBatch"}
    if record.get("type") == "SampleBatch":
        if isinstance(record.get("obs"), str):
            raise InputError(RLLIB_PICKLES)
        record = {RLLIB[key]: values for key, values in record.items() if key in RLLIB}
    if not (reward := match_roles(list(record), named)["reward"] or _first_of_columns(record)):
        inner = [part for part in record.values() if isinstance(part, list) and part and isinstance(part[0], dict)]
        return inner[0] if len(inner) == 1 else None
    if isinstance(rewards := record[reward[0]], dict) and all(isinstance(part, dict) for part in record.values()):
        return [{key: part.get(row) for key, part in record.items()} for row in rewards]  # pandas' default layout
    if not isinstance(rewards, list):
        return None
    lists = {key: part for key, part in record.items() if isinstance(part, list)}
    if uneven := [key for key, part in lists.items() if len(part) != len(rewards)]:
        raise InputError(
            f"`{uneven[0]}` has {len(lists[uneven[0]])} values for {len(rewards)} rewards. Give one a step."
        )
    return [record | {key: part[row] for key, part in lists.items()} for row in range(len(rewards))]


def _first_of_columns(record: dict[str, Any]) -> list[str]:
    """Without a reward to go by: the first key, if the record is in pandas' default layout of numbered rows."""
    is_column = (isinstance(part, dict) and part and all(map(str.isdecimal, part)) for part in record.values())
    return list(record)[:1] if all(is_column) else []


def _table(records: list[dict[str, Any]], batched: Roles | None) -> pa.Table:
    if batched is not None:
        records = [step for record in records for step in _steps_in(record, batched) or [record]]
    keys = dict.fromkeys(key for record in records for key in record)
    return pa.table({key: from_objects([record.get(key) for record in records]) for key in keys})


def _batches(path: Path, encoding: str, batched: Roles | None, blank_lines: list[int]) -> Iterator[pa.Table]:
    first = 1
    with io.TextIOWrapper(open_bytes(path), encoding) as file:
        while lines := file.readlines(BLOCK_BYTES):
            records = []
            for number, line in enumerate(lines, start=first):
                if line := line.lstrip("\ufeff").strip():
                    records.append(_parse(line, number))
                else:
                    blank_lines.append(number)
            first += len(lines)
            yield _table(records, batched)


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
