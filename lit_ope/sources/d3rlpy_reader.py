"""d3rlpy's three file formats and its dataset objects, read without importing d3rlpy."""

from collections.abc import Sequence
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np

from lit_ope.core.episodes import Ending, Episodes
from lit_ope.core.errors import InputError
from lit_ope.sources.episode_list import Episode, join_episodes
from lit_ope.sources.limits import check_shapes, check_size
from lit_ope.sources.steps import as_flags, as_vectors, count_actions, endings_from_flags, offsets_from_ends

if TYPE_CHECKING:
    import h5py


def is_d3rlpy(file: "h5py.File") -> bool:
    return any(key in file for key in ("num_episodes", "discrete_action", "episode_terminals"))


def read_d3rlpy(file: "h5py.File") -> Episodes:
    version = file["version"].asstr()[()] if "version" in file else None
    if version in (None, "1.0"):
        return _read_flat(file, rewards_lag=version is None)
    if version == "2.1":
        return _read_per_episode(file)
    raise InputError(f"d3rlpy's file version {version!r} is unknown. Load it in d3rlpy 2 and dump it again.")


def from_d3rlpy(dataset: Any) -> Episodes:
    """Read a `ReplayBuffer` or an `MDPDataset`."""
    info = dataset.dataset_info
    episodes = [_episode(each.observations, each.actions, each.rewards, each.terminated) for each in dataset.episodes]
    return join_episodes(episodes, action_count=info.action_size if info.action_space.name == "DISCRETE" else None)


def _read_flat(file: "h5py.File", rewards_lag: bool) -> Episodes:
    keys = ("observations", "actions", "rewards", "terminals")
    check_shapes(file[key].shape for key in (*keys, "episode_terminals") if key in file)
    observations, actions, rewards, terminals = (file[key][()] for key in keys)
    if not len(observations) == len(actions) == len(rewards):
        raise InputError("`observations`, `actions` and `rewards` differ in length. Give one of each a step.")
    observations = as_vectors(observations)
    ends = terminated = as_flags(terminals, "terminals", len(rewards))
    if "episode_terminals" in file:
        ends = terminated | as_flags(file["episode_terminals"][()], "episode_terminals", len(rewards))
    offsets = offsets_from_ends(ends)
    last = offsets[1:] - 1
    endings = endings_from_flags(terminated[last], ends[last])
    discrete = bool(file["discrete_action"][()]) if "discrete_action" in file else True
    action_count = count_actions(actions) if discrete else None
    if not rewards_lag:
        return Episodes(rewards, offsets, endings, observations, actions, action_count=action_count)

    notes = ["In this early d3rlpy format, an episode's last row gives only its last reward and final observation."]
    has_steps = np.diff(offsets) > 1
    if not has_steps.all():
        notes.append(f"Episodes of one row hold no step and are left out: {np.count_nonzero(~has_steps):,}.")
    return Episodes(
        rewards=np.delete(rewards, offsets[:-1], axis=0),
        offsets=np.unique(offsets - np.arange(len(offsets))),
        endings=endings[has_steps],
        observations=np.delete(observations, last, axis=0),
        actions=np.delete(actions, last, axis=0),
        final_observations=observations[last[has_steps]],
        action_count=action_count,
        notes=tuple(notes),
    )


def _read_per_episode(file: "h5py.File") -> Episodes:
    episodes, steps, values = [], 0, 0
    for index in range(int(file["num_episodes"][()])):
        parts = _observation_parts(file, f"observations_{index}")
        actions, rewards = file[f"actions_{index}"], file[f"rewards_{index}"]
        steps, values = steps + len(rewards), values + sum(prod(each.shape) for each in (*parts, actions, rewards))
        check_size(steps, values)
        terminated = bool(file[f"terminated_{index}"][()])
        episodes.append(_episode([part[()] for part in parts], actions[()], rewards[()], terminated))
    # The file does not say whether actions are discrete. Like d3rlpy, take whole numbers to be.
    counts = [count_actions(episode.actions) for episode in episodes]
    return join_episodes(episodes, action_count=max(filter(None, counts), default=None) if all(counts) else None)


def _observation_parts(file: "h5py.File", key: str) -> list["h5py.Dataset"]:
    """A tuple observation is stored as KEY_0, KEY_1 and so on."""
    parts: list[h5py.Dataset] = []
    while f"{key}_{len(parts)}" in file:
        parts.append(file[f"{key}_{len(parts)}"])
    return parts or [file[key]]


def _episode(
    observations: np.ndarray | Sequence[np.ndarray], actions: np.ndarray, rewards: np.ndarray, terminated: bool
) -> Episode:
    parts = [observations] if isinstance(observations, np.ndarray) else observations
    ending = Ending.TERMINATED if terminated else Ending.TRUNCATED
    return Episode(np.hstack([as_vectors(part) for part in parts]), actions, rewards, ending)
