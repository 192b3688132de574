import json
import sys

import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

from lit_ope.core.episodes import Ending, Episodes
from lit_ope.core.errors import InputError
from lit_ope.sources import minari_reader, minari_writer
from lit_ope.sources.loading import load_episodes
from lit_ope.sources.minari_writer import write_minari

LOG = Episodes(
    rewards=np.array([1.0, 2.0, 4.0]),
    offsets=np.array([0, 2, 3]),
    endings=np.array([Ending.TRUNCATED, Ending.TERMINATED]),
    observations=np.arange(9).reshape(3, 3),
    actions=np.array([0.5, -1, 2]),
    final_observations=np.array([[7, 7, 7], [np.nan] * 3]),
    log_probs=np.array([-1.0, -2.0, 3.0]),
)


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    """An empty Minari root, with no way out to Minari's host."""

    def offline(dataset_id):
        raise ConnectionError("offline")

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    monkeypatch.setattr(minari_reader, "download_dataset", offline)
    return tmp_path / "minari"


def test_minari_and_we_read_what_we_write(root, assert_same):
    write_minari(LOG, root / "mine/log-v0", "Pendulum-v1")
    dataset = minari.load_dataset("mine/log-v0")
    assert (dataset.total_steps, dataset.spec.env_spec.id, dataset[0].rewards.tolist()) == (3, "Pendulum-v1", [1, 2])
    np.testing.assert_array_equal(dataset[0].infos["log_prob"], [np.nan, -1, -2])
    for source in (root / "mine/log-v0", root / "mine/log-v0/data", "mine/log-v0", dataset):
        assert_same(load_episodes(source), LOG)
        assert load_episodes(source).env_id == "Pendulum-v1"
    assert load_episodes(dataset.filter_episodes(lambda episode: episode.id == 1)).rewards.tolist() == [4]


def test_writing_never_replaces_a_path_or_leaves_half_a_dataset(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="already exists"):
        write_minari(LOG, tmp_path, "Pendulum-v1")

    def interrupted(*args):
        raise KeyboardInterrupt

    monkeypatch.setattr(minari_writer, "_buffers", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write_minari(LOG, tmp_path / "out/log", "Pendulum-v1")
    assert list((tmp_path / "out").iterdir()) == []


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_dict_observations_flatten_as_gymnasium_does(tmp_path, data_format):
    space = spaces.Dict(
        [
            ("z", spaces.Box(-1, 1, (2, 2))),
            ("a", spaces.Tuple([spaces.Discrete(3, start=1), spaces.MultiDiscrete([2, 2])])),
        ],
        seed=0,
    )
    seen = [space.sample() for _ in range(3)]
    observations = {
        "z": np.array([each["z"] for each in seen]),
        "a": tuple(np.array([each["a"][part] for each in seen]) for part in range(2)),
    }
    storage = MinariStorage.new(tmp_path / "data", space, spaces.Discrete(4, start=-1), data_format=data_format)
    steps = {"rewards": [1.0, 2.0], "terminations": [False, True], "truncations": [False, True]}
    infos = {"log_prob": [0.0, -0.5, -1.5]}
    storage.update_episodes([EpisodeBuffer(observations=observations, actions=[-1, 1], infos=infos, **steps)])
    episodes = load_episodes(tmp_path)
    flat = [spaces.flatten(space, each).tolist() for each in seen]
    assert (episodes.observations.tolist(), episodes.final_observations.tolist()) == (flat[:2], flat[2:])
    assert (episodes.actions.tolist(), episodes.action_names) == ([0, 2], ("-1", "0", "1", "2"))
    assert (episodes.log_probs.tolist(), episodes.endings.tolist()) == ([-0.5, -1.5], [Ending.TERMINATED])


def test_nothing_that_the_metadata_names_is_imported(tmp_path, write, refusal, monkeypatch):
    write("", "named_module.py")
    monkeypatch.syspath_prepend(tmp_path)
    write_minari(LOG, tmp_path / "log", "Pendulum-v1")
    path = tmp_path / "log/data/metadata.json"
    metadata = json.loads(path.read_text())
    metadata["env_spec"] = json.dumps(json.loads(metadata["env_spec"]) | {"entry_point": "named_module:Env"})
    path.write_text(json.dumps(metadata))
    assert load_episodes(tmp_path / "log").steps == 3
    del metadata["action_space"]
    path.write_text(json.dumps(metadata))
    assert "has no `action_space`" in refusal(tmp_path / "log")
    assert "named_module" not in sys.modules


def test_unknown_sources(tmp_path, refusal):
    assert "Minari could not download a dataset of that id (offline)" in refusal("mujoco/hopper/medium-v0")
    assert "{medium,medium-replay,medium-expert}-v2" in refusal("hopper-medum-v2")
    assert "no such file" in refusal(tmp_path / "missing.csv")
    assert "no data/metadata.json" in refusal(tmp_path)
    assert refusal([1, 2]).startswith("the list: this is not a source")


def test_an_interrupted_download_is_tried_again_and_prints_nothing(root, monkeypatch, refusal, capsys):
    def interrupted(name):
        (minari_reader.get_dataset_path(name) / "data").mkdir(parents=True)
        raise ConnectionError("cut off")

    def whole(name):
        print("Downloading")
        write_minari(LOG, minari_reader.get_dataset_path(name), "Pendulum-v1")

    monkeypatch.setattr(minari_reader, "download_dataset", interrupted)
    assert "cut off" in refusal("far/log-v0")
    monkeypatch.setattr(minari_reader, "download_dataset", whole)
    assert load_episodes("far/log-v0").rewards.tolist() == LOG.rewards.tolist()
    assert capsys.readouterr().out == ""
    assert [path.name for path in root.iterdir()] == ["far"]
