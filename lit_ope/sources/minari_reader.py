"""Minari datasets by id, by folder or as objects. Nothing that their metadata names is imported."""

import json
import os
import sys
from collections.abc import Iterable
from contextlib import redirect_stdout
from dataclasses import replace
from math import prod
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
from gymnasium import Space, spaces
from minari import MinariDataset, download_dataset
from minari.dataset.minari_storage import MinariStorage
from minari.serialization import deserialize_space
from minari.storage.datasets_root_dir import get_dataset_path

from lit_ope.core.episodes import Ending, Episodes
from lit_ope.core.errors import InputError
from lit_ope.core.names import listed
from lit_ope.core.schema import Schema
from lit_ope.sources.episode_list import Episode, join_episodes
from lit_ope.sources.limits import check_size
from lit_ope.sources.steps import as_vectors, endings_from_flags

HARMLESS_WRAPPERS = ("RecordEpisodeStatistics", "RecordVideo", "FlattenObservation")


def find_minari(dataset_id: str) -> Path | None:
    """The dataset's folder, downloaded if need be. Hosted ids all have a namespace, so others are only local."""
    folder = get_dataset_path(dataset_id)
    if folder.is_dir():
        return folder
    if "/" not in dataset_id:
        return None
    try:
        _download(dataset_id, folder)
    except Exception as error:  # each of Minari's hosts fails with its own library's errors
        raise InputError(
            f"there is no such file, and Minari could not download a dataset of that id ({error}). "
            "Check the id with `minari list remote`, or give the path of a dataset's folder."
        ) from error
    return folder


def _download(dataset_id: str, folder: Path) -> None:
    """Into a hidden folder first: Minari would take what an interrupted download leaves for the whole dataset."""
    with TemporaryDirectory(prefix=".partial-", dir=get_dataset_path()) as staging:
        with patch.dict(os.environ, MINARI_DATASETS_PATH=staging), redirect_stdout(sys.stderr):
            download_dataset(dataset_id)
        folder.parent.mkdir(parents=True, exist_ok=True)
        if not folder.exists():  # another rank may have been quicker
            Path(staging, dataset_id).rename(folder)


def read_minari(folder: Path) -> Episodes:
    data = folder / "data" if (folder / "data").is_dir() else folder
    if not (data / "metadata.json").is_file():
        raise InputError("this folder has no data/metadata.json. Give a Minari dataset's folder, or a data file.")
    metadata = MinariStorage.read_raw_metadata(data)
    for key in ("observation_space", "action_space"):
        # Without them Minari builds the environment, importing whichever module the metadata names.
        if not isinstance(metadata.get(key), str):
            raise InputError(f"metadata.json has no `{key}`. Save the dataset again with a current Minari.")
    storage = MinariStorage.read(data)
    return _read(storage, range(storage.total_episodes), storage.total_steps)


def from_minari(dataset: MinariDataset) -> Episodes:
    return _read(dataset.storage, dataset.episode_indices, dataset.total_steps)


def _read(storage: MinariStorage, indices: Iterable[int], steps: int) -> Episodes:
    actions = storage.action_space
    if not isinstance(actions, spaces.Box | spaces.Discrete):
        raise InputError(f"the action space is {actions}. Give a dataset with Box or Discrete actions.")
    metadata = MinariStorage.read_raw_metadata(storage.data_path)
    stored = metadata.get("observation_space")
    space = _in_stored_order(json.loads(stored)) if stored else storage.observation_space
    check_size(steps, steps * (_width(space) + prod(actions.shape or ())))
    first, count = (int(actions.start), int(actions.n)) if isinstance(actions, spaces.Discrete) else (0, None)
    episodes = join_episodes([_episode(each, space, first) for each in storage.get_episodes(indices)], count)
    spec = json.loads(metadata.get("env_spec") or "{}")
    wrappers = [str(wrapper["name"]) for wrapper in spec.get("additional_wrappers") or ()]
    # Without its wrappers the environment would be another task, and a file may not name code to import.
    wrapped = [name for name in wrappers if name not in HARMLESS_WRAPPERS]
    note = f"Its environment has the wrappers {listed(wrapped)}, so it is not used. Register it and give --data.env_id."
    return replace(
        episodes,
        env_id=str(spec["id"]) if spec and not wrapped else None,
        env_options={key: spec[key] for key in ("kwargs", "max_episode_steps") if spec.get(key)},
        notes=(*episodes.notes, *[note] * bool(wrapped)),
        schema=Schema(action_names=tuple(str(first + index) for index in range(count)) if first and count else ()),
    )


def _in_stored_order(description: dict[str, Any]) -> Space:
    """Minari's own loader ends up sorting a Dict's keys, while the environment flattens them in its own order."""
    if description["type"] == "Dict":
        return spaces.Dict([(key, _in_stored_order(part)) for key, part in description["subspaces"].items()])
    if description["type"] == "Tuple":
        return spaces.Tuple(map(_in_stored_order, description["subspaces"]))
    return deserialize_space(description)


def _episode(stored: dict[str, Any], space: Space, first_action: int) -> Episode:
    rewards = np.asarray(stored["rewards"])
    log_probs = (stored.get("infos") or {}).get("log_prob")
    if log_probs is not None and len(log_probs) == len(rewards) + 1:
        log_probs = log_probs[1:]  # the first info is the reset's
    terminated, truncated = (np.asarray(np.any(stored[key][-1:])) for key in ("terminations", "truncations"))
    ending = endings_from_flags(terminated, truncated)
    observations = _flatten(space, stored["observations"])
    return Episode(observations, np.asarray(stored["actions"]) - first_action, rewards, Ending(int(ending)), log_probs)


def _width(space: Space) -> int:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return sum(_width(space[key]) for key in _keys(space))
    if isinstance(space, spaces.Box | spaces.Discrete | spaces.MultiBinary | spaces.MultiDiscrete):
        return spaces.flatdim(space)
    raise InputError(f"the observations hold a {type(space).__name__} space. Give a dataset of numeric observations.")


def _keys(space: spaces.Dict | spaces.Tuple) -> Iterable[Any]:
    return space.keys() if isinstance(space, spaces.Dict) else range(len(space))


def _flatten(space: Space, values: Any) -> np.ndarray:
    """`gymnasium.spaces.flatten` for a whole episode at once, so that logs and rollouts give the same vectors."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return np.hstack([_flatten(space[key], values[key]) for key in _keys(space)])
    if isinstance(space, spaces.Discrete):
        return as_vectors(np.reshape(values, (-1, 1)) == space.start + np.arange(space.n))
    if isinstance(space, spaces.MultiDiscrete):
        return as_vectors(np.array([spaces.flatten(space, value) for value in values]))
    return as_vectors(np.asarray(values))
