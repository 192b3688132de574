"""Start observations for `evaluate --starts`, encoded as the log's own observations are."""

from pathlib import Path

import numpy as np

from lit_ope.core.episodes import Episodes
from lit_ope.core.errors import InputError
from lit_ope.core.names import listed
from lit_ope.core.schema import Schema
from lit_ope.sources.limits import check_shapes
from lit_ope.sources.loading import naming
from lit_ope.sources.tables.features import columns_for, encode, feature_of
from lit_ope.sources.tables.roles import match_roles
from lit_ope.sources.tables.table_formats import read_table


def load_starts(path: str | Path, episodes: Episodes) -> np.ndarray:
    """float32 [M, observation_dim], from a .npy file or from a table with the log's observation columns."""
    path, size = Path(path).expanduser(), episodes.observation_dim
    with naming(str(path)):
        if not path.is_file():
            raise InputError("there is no such file. Give a .npy file or a table of start observations.")
        if size == 0:
            raise InputError("the log has no observations, so starts cannot be used. Add `obs_*` columns to the log.")
        starts = _read_npy(path, size) if path.suffix.lower() == ".npy" else _read_table(path, episodes)
        if starts.ndim != 2 or starts.shape[1] != size or len(starts) == 0:
            raise InputError(f"the starts have the shape {starts.shape}. Give rows of size {size}, as in the log.")
        if (bad := np.flatnonzero(~np.isfinite(starts).all(axis=1))).size:
            raise InputError(f"row {bad[0]} (counting from 0) has NaN or infinity. Mend or remove it.")
    return starts


def _read_npy(path: Path, size: int) -> np.ndarray:
    array = np.lib.format.open_memmap(path, mode="r")  # refuses pickles, and reads nothing yet
    check_shapes([array.shape])
    starts = np.array(array, np.float32)
    return starts.reshape(-1, size) if starts.ndim == 1 and size in (1, len(starts)) else starts


def _read_table(path: Path, episodes: Episodes) -> np.ndarray:
    schema = episodes.schema
    table = read_table(path, {"obs": [feature.column for feature in schema.features]} if schema.features else {})
    if not schema.features:  # the log does not name its features
        if not (found := match_roles(names := list(table.columns), {})["obs"]):
            raise InputError(f"there is no `obs_*` column among {listed(names)}. Call them obs_0, obs_1 and so on.")
        schema = Schema(tuple(feature_of(table[name]) for name in found))
    raw = encode(schema, columns_for(schema, table), np.arange(len(table)))
    return schema.filled(raw) if schema.gaps else raw
