"""D4RL's layout, and d3rlpy's files and objects."""

import h5py
import numpy as np
import pytest

from lit_ope.core.episodes import Ending
from lit_ope.sources.loading import load_episodes

TERMINATED, TRUNCATED, UNFINISHED = Ending
ROWS = np.arange(6.0)
D4RL = {
    "observations": ROWS[:, None],
    "next_observations": ROWS[:, None] + 10,
    "actions": ROWS[:, None] / 10,
    "rewards": ROWS,
    "terminals": [0, 1, 0, 0, 0, 0],
    "timeouts": [0, 1, 0, 1, 0, 0],
}
D3RLPY = {
    "observations": ROWS[:, None],
    "actions": [0, 1, 2, 0, 1, 0],
    "rewards": ROWS,
    "terminals": [0, 0, 1, 0, 0, 0],
    "episode_terminals": [0, 0, 1, 1, 0, 1],
    "discrete_action": True,
}


@pytest.fixture
def hdf5(tmp_path):
    def hdf5(arrays):
        with h5py.File(tmp_path / "log.h5", "w") as file:
            file.update(arrays)
        return tmp_path / "log.h5"

    return hdf5


def test_d4rl(hdf5):
    episodes = load_episodes(hdf5(D4RL | {"infos/action_log_probs": -ROWS[:, None]}))
    assert episodes.returns().tolist() == [1, 5, 9]
    assert episodes.endings.tolist() == [TERMINATED, TRUNCATED, UNFINISHED]
    assert episodes.final_observations.tolist() == [[11], [13], [15]]
    assert episodes.log_probs.tolist() == [0, -1, -2, -3, -4, -5]
    assert (episodes.env_id, episodes.action_count) == (None, None)


@pytest.mark.parametrize("log_probs", [np.zeros(6), np.full(6, np.nan), np.ones((6, 2))])
def test_d4rl_log_probs_that_cannot_be_real_are_not_used(hdf5, log_probs):
    episodes = load_episodes(hdf5(D4RL | {"infos/action_log_probs": log_probs}))
    assert episodes.log_probs is None
    assert "not used" in episodes.notes[0]


@pytest.mark.parametrize(
    ("arrays", "part"),
    [
        ({"weights": ROWS}, "has no array `observations`"),
        (D4RL | {"rewards": [0, 0, 0, np.nan, 0, 0]}, "rewards: NaN or infinity in row 3 (episode 1, step 1"),
        (D4RL | {"actions": np.zeros((5, 1))}, "5 rows of actions and 6 rewards"),
        (D4RL | {"terminals": [0, 1]}, "`terminals` has the shape (2,)"),
        (D4RL | {"timeouts": ROWS}, "`timeouts` is 2.0 in row 2"),
        (D3RLPY | {"version": "2.0"}, "version '2.0' is unknown"),
        ({"version": "2.1", "num_episodes": 1}, "observations_0"),
    ],
)
def test_a_bad_file_is_refused(hdf5, refusal, arrays, part):
    assert part in refusal(hdf5(arrays))


def test_columns_are_not_silently_ignored(hdf5, refusal):
    assert "--columns is for tables" in refusal(hdf5(D4RL), "reward=click")


def test_a_cut_off_file_is_refused(hdf5, write, refusal):
    assert "truncated file" in refusal(write(hdf5(D4RL).read_bytes()[:-9], "cut.hdf5"))


def test_a_file_that_declares_too_much_is_refused_unread(hdf5, refusal):
    path = hdf5({key: values for key, values in D4RL.items() if key != "observations"})
    with h5py.File(path, "a") as file:
        file.create_dataset("observations", (6, 10**12), np.float32, chunks=True)
    assert "the limit is 2,000,000,000" in refusal(path)


def test_d3rlpy_without_a_version_has_rewards_one_row_late(hdf5):
    episodes = load_episodes(hdf5(D3RLPY))
    assert (episodes.offsets.tolist(), episodes.rewards.tolist()) == ([0, 2, 3], [1, 2, 5])
    assert (episodes.observations.tolist(), episodes.actions.tolist()) == ([[0], [1], [4]], [0, 1, 1])
    assert episodes.final_observations.tolist() == [[2], [5]]
    assert episodes.endings.tolist() == [TERMINATED, TRUNCATED]
    assert episodes.notes[1] == "Episodes of one row hold no step and are left out: 1."


def test_d3rlpy_version_1(hdf5):
    episodes = load_episodes(hdf5(D3RLPY | {"version": "1.0"}))
    assert (episodes.returns().tolist(), episodes.action_count) == ([3, 3, 9], 3)
    assert episodes.endings.tolist() == [TERMINATED, TRUNCATED, TRUNCATED]


@pytest.mark.parametrize(("actions", "count"), [(np.array([0, 1, 2, 0, 1, 0]), 3), (ROWS[:, None] / 4, None)])
def test_d3rlpy_objects_and_the_files_that_they_dump(tmp_path, assert_same, actions, count):
    from d3rlpy.dataset import MDPDataset

    observations = [ROWS[:, None], np.stack([ROWS + 10, ROWS + 20], axis=1)]
    dataset = MDPDataset(observations, actions, ROWS, terminals=ROWS == 1, timeouts=ROWS == 5)
    with (tmp_path / "log.h5").open("w+b") as file:
        dataset.dump(file)
    episodes = load_episodes(dataset)
    assert_same(load_episodes(tmp_path / "log.h5"), episodes)
    assert (episodes.returns().tolist(), episodes.endings.tolist()) == ([1, 14], [TERMINATED, TRUNCATED])
    assert (episodes.observations[5].tolist(), episodes.action_count) == ([5, 15, 25], count)
    assert episodes.actions.tolist() == actions.tolist()


def test_t_observations_beside_t_plus_one(hdf5, refusal):
    arrays = {"version": "2.1", "num_episodes": 2}
    for index in range(2):
        arrays |= {f"observations_{index}": ROWS[: 2 + index], f"terminated_{index}": True}
        arrays |= {f"actions_{index}": [0, 1], f"rewards_{index}": [1, 1]}
    np.testing.assert_array_equal(load_episodes(hdf5(arrays)).final_observations, [[np.nan], [2]])
    assert "episode 1 has 6 observations, 2 actions and 2 rewards" in refusal(hdf5(arrays | {"observations_1": ROWS}))
