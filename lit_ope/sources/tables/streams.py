"""Rows from environments that ran side by side, as a vector environment's loop writes them."""

from contextlib import suppress

import numpy as np
import pyarrow as pa

from lit_ope.core.budget import BUDGET
from lit_ope.core.errors import InputError, require
from lit_ope.sources.tables.column import Column
from lit_ope.sources.tables.roles import Roles, setting
from lit_ope.sources.tables.table import Table

MAX_STRIDE = 256


def find_streams(table: Table, roles: Roles, named: Roles) -> np.ndarray | None:
    """[rows]: the environment of each row, where there are several. It may take the role from the `env` column."""
    has_flags = any(roles[role] for role in ("terminated", "truncated", "done", "start"))
    if roles["env"] and "env" not in named and not _numbers_environments(table, roles, has_flags):
        roles["env"] = []
    if roles["env"]:
        return table[roles["env"][0]].labels()[0].astype(np.int64)
    count = int(setting(named, "envs") or 0)
    if not count and has_flags and not roles["episode"] and not roles["step"]:
        count = _stride(table, roles)
    return np.arange(len(table)) % count if count > 1 else None


def _numbers_environments(table: Table, roles: Roles, has_flags: bool) -> bool:
    """A column called `env` may as well describe a row, as in indoors and outdoors."""
    column = table[roles["env"][0]]
    if not pa.types.is_integer(column.cells.type) or column.cells.null_count:
        return False
    codes = column.distinct()[0]
    in_blocks = np.count_nonzero(np.diff(codes)) == codes.max()
    in_turn = (codes == np.arange(len(codes)) % (codes.max() + 1)).all()
    return bool(codes.max() and (in_blocks or in_turn) and (has_flags or table.is_grid))


def _stride(table: Table, roles: Roles) -> int:
    """How many rows on a step's successor is. `next_obs` shows that for sure, and smooth observations suggest it."""
    observations, following = (_first_rows(table, roles[role]) for role in ("obs", "next_obs"))
    strides = range(1, min(MAX_STRIDE, len(observations) // 10) + 1)
    if len(strides) < 2 or not observations.size:
        return 1
    if following.shape == observations.shape:
        shares = [(following[:-k] == observations[k:]).all(axis=1).mean() for k in strides]
        best = int(np.argmax(shares)) + 1
        if shares[best - 1] > 0.3 + shares[0]:
            table.notes.append(f"`next_obs` shows that the rows are those of {best} environments in turn.")
            return best
        if shares[0] > 0.5:
            return 1
    scaled = observations / (observations.std(axis=0) + 1e-12)
    changes = [np.abs(scaled[k:] - scaled[:-k]).mean() for k in strides]
    best = int(np.argmin(changes)) + 1
    require(
        not changes[best - 1] < 0.5 * changes[0],
        f"each row's observation follows on from the one {best} rows above it. If the rows are those of {best} "
        f"environments in turn, pass --columns envs={best}. If they are one run, pass --columns envs=1.",
    )
    return 1


def _first_rows(table: Table, names: list[str]) -> np.ndarray:
    """The numeric columns among these."""
    parts = [np.empty((min(len(table), BUDGET.sampled), 0))]
    for name in names[:8]:
        column = Column(name, table.columns[name][: BUDGET.sampled], table.where, table.decimal)
        with suppress(InputError):
            parts.append(column.vectors(gaps=True)[:, :8] if column.is_vector else column.numbers(gaps=True))
    return np.nan_to_num(np.column_stack(parts), posinf=0, neginf=0)
