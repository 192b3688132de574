"""The files of two libraries for imitation learning: robomimic and imitation."""

import json
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lit_ope.core.episodes import Ending, Episodes
from lit_ope.core.errors import require
from lit_ope.core.names import listed
from lit_ope.core.schema import Feature, Schema
from lit_ope.sources.episode_list import Episode, join_episodes
from lit_ope.sources.limits import check_shapes
from lit_ope.sources.steps import as_vectors, count_actions

if TYPE_CHECKING:
    import h5py

NO_REWARDS = "its demonstrations have no rewards, so nothing can be valued. Save them with their rewards."


def is_robomimic(file: "h5py.File") -> bool:
    return hasattr(file.get("data"), "keys") and any(name.startswith("demo_") for name in file["data"])


def read_robomimic(file: "h5py.File") -> Episodes:
    """A group `data/demo_N` for each episode. Its observations are the vectors under `obs`, by name, or `states`."""
    demos = [file["data"][name] for name in sorted(file["data"], key=lambda name: (len(name), name))]
    require(all("rewards" in demo for demo in demos), NO_REWARDS)
    parts = {f"obs/{key}": part for key, part in demos[0].get("obs", {}).items()}
    keys = sorted(key for key, part in parts.items() if part.ndim <= 2) or ["states"]
    check_shapes((sum(len(demo[key]) for demo in demos), *demos[0][key].shape[1:]) for key in keys)
    episodes = []
    for demo in demos:
        observations = np.hstack([as_vectors(demo[key][()]) for key in keys])
        if all(f"next_{key}" in demo for key in keys):
            observations = np.vstack([observations, np.hstack([as_vectors(demo[f"next_{key}"][-1:]) for key in keys])])
        # `dones` also marks every step at the goal, so only the last one tells how the episode ended.
        ending = Ending.TRUNCATED if "dones" in demo and not demo["dones"][-1] else Ending.TERMINATED
        episodes.append(Episode(observations, demo["actions"][()], demo["rewards"][()], ending))
    sizes = {key.removeprefix("obs/"): as_vectors(demos[0][key][:1]).shape[1] for key in keys}
    schema = Schema(tuple(Feature(name, "vector", size=size) for name, size in sizes.items()))
    images = sorted(parts.keys() - set(keys))
    notes = (f"Not read, as they are images: {listed(images)}.",) if images else ()
    return replace(_joined(episodes), schema=schema, notes=notes)


def is_imitation(path: Path) -> bool:
    if path.is_dir():
        return (path / "state.json").is_file() and (path / "dataset_info.json").is_file()
    if path.suffix.lower() != ".npz" or not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return {"obs.npy", "acts.npy", "indices.npy", "terminal.npy"} <= set(archive.namelist())


def read_imitation(path: Path) -> Episodes:
    """Each trajectory has one more observation than actions. Its `infos` may be pickles, and are not opened."""
    columns = _imitation_folder(path) if path.is_dir() else _imitation_npz(path)
    episodes = [
        Episode(as_vectors(observations), actions, rewards, Ending.TERMINATED if terminal else Ending.TRUNCATED)
        for observations, actions, rewards, terminal in zip(*columns, strict=True)
    ]
    return _joined(episodes)


def _imitation_npz(path: Path) -> list[list[np.ndarray]]:
    from lit_ope.sources.tables.npz_reader import npz_headers

    headers = npz_headers(path)
    require("rews" in headers, NO_REWARDS)
    check_shapes(shape for shape, _ in headers.values())
    with np.load(path, allow_pickle=False) as arrays:
        cuts = arrays["indices"].astype(int)
        observations = np.split(arrays["obs"], cuts + 1 + np.arange(len(cuts)))
        return [observations, np.split(arrays["acts"], cuts), np.split(arrays["rews"], cuts), list(arrays["terminal"])]


def _imitation_folder(folder: Path) -> list[list[np.ndarray]]:
    """As Hugging Face's `datasets` saves one: Arrow streams, with a row for each trajectory."""
    import pyarrow as pa

    names = [Path(part["filename"]).name for part in json.loads((folder / "state.json").read_bytes())["_data_files"]]
    table = pa.concat_tables(pa.ipc.open_stream(pa.memory_map(str(folder / name))).read_all() for name in names)
    require({"obs", "acts", "terminal"} <= set(table.column_names), "it is not imitation's. Save it as Parquet.")
    require("rews" in table.column_names, NO_REWARDS)
    return [[np.array(cell.as_py()) for cell in table[key]] for key in ("obs", "acts", "rews", "terminal")]


def _joined(episodes: list[Episode]) -> Episodes:
    actions = np.concatenate([episode.actions for episode in episodes])
    return join_episodes(episodes, count_actions(actions) if actions.dtype.kind in "iu" else None)
