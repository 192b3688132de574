"""Writing episodes as a Minari dataset folder."""

import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

import minari
import numpy as np
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

from lit_ope.core.episodes import Ending, Episodes
from lit_ope.core.errors import InputError
from lit_ope.envs.tasks import make_env


def write_minari(episodes: Episodes, path: str | Path, env_id: str) -> None:
    """Write a new dataset folder at `path`, which appears only once it is whole."""
    path = Path(path).absolute()  # Minari would join a relative one to itself
    if path.exists() or path.is_symlink():
        raise InputError(f"{path} already exists. Give a new path, or remove it first.")
    with make_env(env_id) as env:
        observation_space, action_space, env_spec = env.observation_space, env.action_space, env.spec
    if observation_space.shape != (episodes.observation_dim,):  # episodes hold flattened observations
        observation_space = spaces.Box(-np.inf, np.inf, (episodes.observation_dim,), np.float32)
    name = re.sub(r"[^-\w]", "_", path.name)
    dataset_id = name if re.fullmatch(r".+-v\d+", name) else f"{name}-v0"
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # A sibling, because a rename is atomic only within one file system.
        with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as scratch:
            partial = Path(scratch) / "dataset"
            partial.mkdir()
            storage = MinariStorage.new(partial / "data", observation_space, action_space, env_spec)
            storage.update_metadata({"dataset_id": dataset_id, "minari_version": minari.__version__})
            storage.update_episodes(_buffers(episodes, observation_space.dtype))
            partial.rename(path)
    except OSError as error:
        raise InputError(f"{path} cannot be written ({error}). Give another path.") from error


def _buffers(episodes: Episodes, dtype: np.dtype | None) -> Iterator[EpisodeBuffer]:
    assert episodes.observations is not None
    assert episodes.actions is not None
    for index, ending in enumerate(episodes.endings):
        rows = slice(episodes.offsets[index], episodes.offsets[index + 1])
        observations = episodes.observations[rows]
        if episodes.final_observations is not None and not np.isnan(episodes.final_observations[index]).any():
            observations = np.vstack([observations, episodes.final_observations[index]])
        is_last = np.arange(episodes.lengths[index]) == episodes.lengths[index] - 1
        arrays = {
            "observations": observations.astype(dtype),
            "actions": episodes.actions[rows],
            "rewards": episodes.rewards[rows],
            "terminations": is_last & (ending == Ending.TERMINATED),
            "truncations": is_last & (ending == Ending.TRUNCATED),
            # Minari's first info is the reset's, which follows no action.
            "infos": {} if episodes.log_probs is None else {"log_prob": np.append(np.nan, episodes.log_probs[rows])},
        }
        yield EpisodeBuffer(**arrays)
