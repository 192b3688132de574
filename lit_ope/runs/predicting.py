"""`predict`: a table in, and the same rows with their actions out."""

import logging
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch

from lit_ope.core.episodes import Episodes
from lit_ope.core.errors import InputError, require
from lit_ope.core.in_graph import open_actions
from lit_ope.core.names import indices_of, listed, printable
from lit_ope.core.policy import Policy
from lit_ope.core.schema import Schema
from lit_ope.core.seeding import seeded
from lit_ope.core.spaces import Spaces
from lit_ope.policies.acting import actions_for
from lit_ope.policies.checked import CheckedPolicy, reporting
from lit_ope.policies.loading import load_policy
from lit_ope.policies.matching import matched, own_spaces
from lit_ope.policies.on_tables import TablePolicy
from lit_ope.sources.loading import Source, load_episodes, naming
from lit_ope.sources.tables.features import feature_of
from lit_ope.sources.tables.new_rows import awaiting_episodes
from lit_ope.sources.tables.roles import Columns, Roles, match_roles, parse_columns
from lit_ope.sources.tables.table import Table
from lit_ope.sources.tables.table_formats import from_frame, read_table
from lit_ope.sources.tables.totals import refuse_totals
from lit_ope.sources.tables.writing import require_writable, write_table


def predict(
    policy: Any,
    table: str | Path | pd.DataFrame,
    columns: Columns = None,
    *,
    log: Source | None = None,
    out: str | Path | None = None,
    actions_as: str | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """The table's rows in their order, with a column `action`. One that was there is kept as `logged_action`.

    Args:
        policy: in any form but a column.
        table: a file or a DataFrame. It needs no action or reward column.
        columns: the roles of its columns, and of the `log`'s. A policy that lit_ope trained knows them.
        log: for any other policy, the log whose categories, fills and action labels it goes by.
        out: a .csv, .tsv, .parquet or .jsonl file that also gets the result.
        actions_as: as in `evaluate`.
        seed: seeds the draws of a stochastic policy.
    """
    is_file = isinstance(table, str | Path)
    require(is_file or isinstance(table, pd.DataFrame), "give the rows as a file or a pandas DataFrame.")
    require(seed >= 0, f"the seed is {seed}. Give a whole number from 0.")
    if out is not None:
        require_writable(out := Path(out).expanduser())
        is_input = is_file and out.resolve() == Path(table).expanduser().resolve()
        require(not is_input, f"{out}: that is the table itself. Give another --out.")
    named, loaded = parse_columns(columns), load_policy(policy)
    if loaded.unproven:
        logging.getLogger(__name__).warning("This policy is unproven. %s", printable(loaded.unproven))
    spaces = own_spaces(loaded) if log is None else Spaces.of(load_episodes(log, columns).with_dense_ids())
    with naming(str(table) if is_file else "the DataFrame"):
        cells = _read(table, named, Schema() if spaces is None else spaces.schema)
        schema = spaces.schema if spaces and spaces.schema.features else _schema(cells, named, loaded, spaces)
        rows = awaiting_episodes(cells, schema, named, has_memory=not loaded.markov)
    with seeded(seed):
        actions = _actions(loaded, rows, spaces, actions_as)[np.argsort(np.asarray(rows.file_rows))]

    result = pa.table({name: _plain(column) for name, column in cells.columns.items()})
    frame = table if isinstance(table, pd.DataFrame) else result.to_pandas(integer_object_nulls=True)
    kept = "logged_action"
    while kept in cells.columns:
        kept += "_"
    column = pa.array(actions if actions.ndim == 1 else list(actions))
    frame = frame.rename(columns={"action": kept}).assign(action=column.to_numpy(zero_copy_only=False))
    if out is not None:
        names = [kept if name == "action" else name for name in result.column_names]
        write_table(frame, result.rename_columns(names).append_column("action", column), out)
    return frame


def _read(table: str | Path | pd.DataFrame, named: Roles, schema: Schema) -> Table:
    hints = {"obs": [feature.column for feature in schema.features]} if schema.features else {}
    if isinstance(table, pd.DataFrame):
        return from_frame(table, hints | named)
    require(Path(table).expanduser().exists(), "there is no such file.")
    cells = read_table(Path(table).expanduser(), hints | named)
    refuse_totals(cells, None)
    return cells


def _schema(table: Table, named: Roles, policy: Policy, spaces: Spaces | None) -> Schema:
    """For a policy that does not know its columns, that of the table itself."""
    names, roles = list(table.columns), match_roles(list(table.columns), named)
    require(not roles["eligible"], "--columns eligible= needs the actions' labels. Give the log with --log.")
    wanted, features = roles["obs"], []
    takes_frame = isinstance(policy, TablePolicy) and policy.takes_frame
    if isinstance(policy, TablePolicy) and takes_frame and "obs" not in named:
        wanted = [names[index] for index in indices_of(policy.columns or names, names) if index is not None]
    require(bool(wanted), f"no column is an observation. Name them with --columns obs=. There are {listed(names)}.")
    for name in wanted:
        with suppress(*[InputError] if takes_frame and len(wanted) == len(names) else []):  # such as an id
            features.append(feature_of(table[name], name in roles["categorical"]))
    unsettled = [each.column for each in features if each.kind == "category" or table[each.column].cells.null_count]
    require(
        takes_frame or not unsettled,
        f"how the categories or blanks of {listed(unsettled)} become numbers depends on the log. Give it with --log.",
    )
    schema = Schema() if spaces is None else spaces.schema
    return replace(schema, features=tuple(features), roles={"dates": named.get("dates", [])})


def _actions(policy: Policy, rows: Episodes, spaces: Spaces | None, actions_as: str | None) -> np.ndarray:
    """In the log's labels, where those are known."""
    if spaces is None:
        with reporting("the policy"):
            if isinstance(policy, TablePolicy):
                policy = policy.for_log(Spaces(rows.observation_dim, schema=rows.schema), rows)
            actions = actions_for(policy, rows, None)
    else:
        spaces = replace(spaces, observation_dim=rows.observation_dim, schema=rows.schema)
        actions = actions_for(CheckedPolicy("policy", matched(policy, spaces, rows, actions_as), spaces), rows, spaces)
    if spaces is not None and (is_open := open_actions(torch.from_numpy(rows.features), spaces)) is not None:
        closed = ~np.pad(is_open.numpy(), ((0, 0), (0, 1)))[
            np.arange(len(actions)), actions.clip(max=spaces.action_features)
        ]
        if closed.any():
            row = int(np.asarray(rows.file_rows)[closed].min())
            raise InputError(
                f"the policy's action is not eligible on {closed.sum():,} row(s), first in {rows.table.where(row)}."
            )
    if spaces is None or not spaces.action_names:
        return actions[:, 0] if actions.shape[1:] == (1,) else actions
    require(actions.max() < len(spaces.action_names), "the policy chose an action that is not among the log's.")
    are_numbers = all(re.fullmatch(r"0|-?[1-9]\d{0,17}", name) for name in spaces.action_names)
    return np.array([int(name) if are_numbers else name for name in spaces.action_names])[actions]


def _plain(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Without the compact types that the reader chose."""
    if pa.types.is_dictionary(cells.type):
        return cells.cast(pa.string())
    return cells.cast(pa.int64()) if pa.types.is_signed_integer(cells.type) else cells
