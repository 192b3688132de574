"""Named arrays as a table: one row a step, or a grid of steps by environments or episodes."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from lit_ope.core.errors import InputError
from lit_ope.core.names import listed
from lit_ope.sources.limits import check_shapes
from lit_ope.sources.tables.roles import Roles, match_roles, setting
from lit_ope.sources.tables.table import Table, gather

Headers = Mapping[str, tuple[tuple[int, ...], np.dtype]]


def read_npz(path: Path, named: Roles) -> Table:
    with np.load(path, allow_pickle=False) as arrays:
        return from_arrays(npz_headers(path), arrays, named)


def npz_headers(path: Path) -> Headers:
    """Each array's shape and type, with nothing allocated."""
    with zipfile.ZipFile(path) as archive:
        headers = {}
        for member in archive.namelist():
            with archive.open(member) as file:
                headers[member.removesuffix(".npy")] = _npy_header(file)
    return headers


def from_arrays(headers: Headers, arrays: Mapping[str, Any], named: Roles) -> Table:
    """Each array is a column. Those that have no role and no row for each step are left out."""
    roles = match_roles(list(headers), named)
    lead = headers[next(iter(roles["reward"] or roles["obs"] or headers))][0]
    is_grid = bool(roles["reward"]) and len(lead) > 1 and lead[1] > 1
    rows = lead[: 2 if is_grid else 1]
    fitting = [
        key for key, (shape, kind) in headers.items() if shape and shape[: len(rows)] == rows and not kind.hasobject
    ]
    for key in (key for found in roles.values() for key in found if key not in fitting):
        shape, dtype = headers[key]
        if dtype.hasobject:
            raise InputError(f"`{key}` is pickled, and opening it could run code. Save arrays of numbers or of text.")
        raise InputError(f"`{key}` has the shape {shape} and the rewards {rows}. Give every array one row a step.")
    check_shapes(headers[key][0] for key in fitting)
    columns = {key: np.asarray(arrays[key]) for key in fitting}
    notes = []
    if is_grid:
        axis = int(setting(named, "time_axis") or _time_axis(columns, roles, rows))
        columns = {key: np.moveaxis(grid, axis, 1).reshape(-1, *grid.shape[2:]) for key, grid in columns.items()}
        columns.setdefault("env", np.repeat(np.arange(rows[1 - axis]), rows[axis]))
        notes.append(f"The arrays hold {rows[axis]:,} steps of each of {rows[1 - axis]:,} environments or episodes.")
    if others := [key for key in headers if key not in fitting]:
        notes.append(f"Not read, as they are no plain column: {listed(others)}.")
    vectors = {key for role in ("obs", "next_obs", "action", "continuous_action") for key in roles[role]}
    table = pa.table({key: _from_numpy(column, key in vectors) for key, column in columns.items()})
    return Table(gather([table], named), notes=notes, is_grid=is_grid)


def _time_axis(grids: Mapping[str, np.ndarray], roles: Roles, shape: tuple[int, ...]) -> int:
    """The axis at whose end all episodes stop, or along which observations change little."""
    for key in roles["terminated"] + roles["truncated"] + roles["done"] + roles["start"]:
        edge = 0 if key in roles["start"] else -1
        full = [axis for axis in (0, 1) if grids[key].take(edge, axis).all() and not grids[key].all()]
        if len(full) == 1:
            return full[0]
    for key in roles["obs"]:
        if grids[key].dtype.kind in "fiub":
            grid = grids[key][:200, :200].astype(float)
            changes = [np.abs(np.diff(grid, axis=axis)).mean() for axis in (0, 1)]
            if min(changes) < 0.8 * max(changes):
                return int(np.argmin(changes))
    raise InputError(
        f"the rewards have the shape {shape}, and either axis could be time. Pass --columns time_axis=0 for "
        "[steps, environments], or time_axis=1 for [episodes, steps]."
    )


def _npy_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    is_short = np.lib.format.read_magic(file) == (1, 0)
    shape, _, dtype = (np.lib.format.read_array_header_1_0 if is_short else np.lib.format.read_array_header_2_0)(file)
    return shape, dtype


def _from_numpy(array: np.ndarray, is_vector: bool) -> pa.Array:
    """Rewards and flags are often saved as [N, 1], which is a vector only for observations and actions."""
    array = array.astype(str if array.dtype.kind == "S" else array.dtype.newbyteorder("="), copy=False)
    size = int(np.prod(array.shape[1:]))
    cells = pa.array(array.reshape(-1))
    return cells if array.ndim == 1 or (size == 1 and not is_vector) else pa.FixedSizeListArray.from_arrays(cells, size)
