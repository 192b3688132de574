"""Start observations for `evaluate --starts`, encoded as the log's own observations are."""

import re
from pathlib import Path

import numpy as np

from lit_ope.core.episodes import Episodes
from lit_ope.core.errors import InputError
from lit_ope.core.names import listed, plain
from lit_ope.core.spaces import Spaces
from lit_ope.sources.limits import check_shapes
from lit_ope.sources.loading import naming
from lit_ope.sources.tables.blanks import fill_and_flag
from lit_ope.sources.tables.features import Feature, encode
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
    spaces = Spaces(episodes.observation_dim).named_as(episodes)
    features = _features(episodes.observation_names[: spaces.raw_dim])
    table = read_table(path, {"obs": [feature.column for feature in features]} if features else {})
    names = list(table.columns)
    if not features:  # the log does not name its features
        if not (found := match_roles(names, {})["obs"]):
            raise InputError(f"there is no `obs_*` column among {listed(names)}. Call them obs_0, obs_1 and so on.")
        features = [Feature.of(table[name]) for name in found]
    by_name = {plain(name): name for name in names}
    if missing := [feature.column for feature in features if plain(feature.column) not in by_name]:
        raise InputError(f"there is no column for {listed(missing)}. Give the log's observation columns.")
    raw = encode(features, [table[by_name[plain(feature.column)]] for feature in features], np.arange(len(table)))
    return fill_and_flag(raw, spaces.fills, spaces.gap_columns) if spaces.gap_columns else raw


def _features(names: tuple[str, ...]) -> list[Feature]:
    """The inverse of `Feature.names`."""
    features: dict[str, Feature] = {}
    for name in names:
        column, is_category, category = name.partition("=")
        if is_category:
            features[column] = Feature(column, (*features.get(column, Feature(column)).categories, category))
        elif element := re.fullmatch(r"(.*)\[(\d+)\]", name):
            features[element[1]] = Feature(element[1], size=int(element[2]) + 1)
        else:
            features[name] = Feature(name)
    return list(features.values())
