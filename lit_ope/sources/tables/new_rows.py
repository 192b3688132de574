"""Rows that await their actions, encoded as those of the log that a policy knows."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from lit_ope.core.episodes import Episodes
from lit_ope.core.errors import require
from lit_ope.core.names import indices_of, listed
from lit_ope.core.schema import Schema
from lit_ope.sources.tables.eligibility import require_open
from lit_ope.sources.tables.features import columns_for, encode
from lit_ope.sources.tables.grouping import SEQUENTIAL, Grouping, group_rows
from lit_ope.sources.tables.roles import Roles, match_roles
from lit_ope.sources.tables.table import Table, from_objects, gather

log = logging.getLogger(__name__)


def table_of_row(row: Mapping[str, Any], schema: Schema) -> Table:
    """Of the row's cells, those that the schema may read."""
    cells, names = [cell for _, cell in row.items()], [str(key) for key, _ in row.items()]
    stems = [feature.column.partition(".")[0] for feature in schema.features]  # a nested field's parent
    wanted = {*indices_of([feature.column for feature in schema.features], names), *indices_of(stems, names)}
    kept = [index for index in wanted if index is not None] or range(len(names))
    arrays = {
        names[i]: from_objects([cells[i].ravel() if isinstance(cells[i], np.ndarray) else cells[i]]) for i in kept
    }
    return Table(gather([pa.table(arrays)], {}), lambda _: "the row")


def raw_observations(table: Table, schema: Schema, rows: np.ndarray) -> np.ndarray:
    """[rows, raw places], with NaN for a blank. A category that the log never held is none of the known ones."""
    columns = columns_for(schema, table)
    if schema.eligible:
        require_open(columns[-1], schema.eligible, rows)
    raw = encode(schema, columns, rows, strict=False)
    for (feature, own), column in zip(schema.places.items(), columns, strict=True):
        if feature.kind == "category" and (new := np.isnan(raw[:, own.start])).any():
            raw[new, own] = 0
            example = listed([str(column.cells[int(rows[new.argmax()])])])
            log.warning("%s has a new category, such as %s, on %d row(s).", listed([column.name]), example, new.sum())
    return raw


def awaiting_episodes(table: Table, schema: Schema, named: Roles, has_memory: bool) -> Episodes:
    """The rows as episodes without actions. A reward that the table does not give is 0."""
    names = list(table.columns)
    known = {role: list(own) for role, own in schema.roles.items() if role == "dates" or set(own) <= set(names)}
    roles = match_roles(names, known | named)
    grouping = Grouping(np.arange(len(table)), np.arange(len(table) + 1), np.zeros(len(table)))
    rewards = np.zeros(len(table))
    if has_memory:
        require(
            "episode" in named or any(roles[role] for role in SEQUENTIAL),
            "the policy has memory, and no column says which rows are one episode. Name it with --columns "
            "episode=NAME. If each row starts an episode, pass --columns episode=.",
        )
        grouping = group_rows(table, roles, known | named)
        if roles["reward"]:
            rewards = np.nan_to_num(replace(table[roles["reward"][0]], letters=True).numbers(gaps=True))
    return Episodes(
        rewards[grouping.order],
        grouping.offsets,
        grouping.endings,
        schema.filled(raw_observations(table, schema, grouping.order)),
        schema=replace(schema, roles={**schema.roles, "action": roles["continuous_action"] or roles["action"]}),
        table=table,
        file_rows=grouping.order,
    )
