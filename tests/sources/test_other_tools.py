"""Logs as other libraries, and loops over their environments, write them."""

from pathlib import Path

import gymnasium
import h5py
import numpy as np
import pandas as pd
import pytest
import stable_baselines3 as sb3
from stable_baselines3.common.env_util import make_vec_env

from lit_ope import Ending, load_episodes

WRITTEN = Path(__file__).parent / "written_by"


def test_rllibs_folder_of_parquet_files(refusal, tmp_path):
    log = load_episodes(WRITTEN / "rllib")
    assert sorted(log.returns()) == [12, 13]
    assert (log.endings == Ending.TERMINATED).all()
    assert (log.observation_dim, log.action_count) == (4, 2)
    assert np.isfinite(log.final_observations).all()
    assert (log.log_probs < 0).all()
    inner = log.timesteps[1:] > 0  # CartPole moves by its velocity, so the rows are in order
    np.testing.assert_allclose(np.diff(log.features[:, 0])[inner], 0.02 * log.features[:-1, 1][inner], atol=1e-6)
    assert "output_compress_columns=[]" in refusal(WRITTEN / "rllib_compressed.parquet")


def test_a_folder_of_partitions(tmp_path):
    frame = pd.DataFrame({"site": [1, 1, 2], "reward": [1.0, 2, 4]})
    frame.to_parquet(tmp_path / "log", partition_cols="site")
    log = load_episodes(tmp_path / "log", "obs=site")
    assert (log.features[:, 0].tolist(), log.rewards.tolist()) == ([1, 1, 2], [1, 2, 4])


@pytest.mark.parametrize("name", ["imitation.npz", "imitation"])
def test_imitations_trajectories(name):
    log = load_episodes(WRITTEN / name)
    assert log.returns().tolist() == [3, 6, 10]
    assert log.endings.tolist() == [Ending.TERMINATED, Ending.TRUNCATED, Ending.TERMINATED]
    assert log.features[log.offsets[:-1], 0].tolist() == [20, 30, 40]
    assert log.final_observations[:, 0].tolist() == [24, 36, 48]


def test_robomimics_demonstrations():
    log = load_episodes(WRITTEN / "robomimic.hdf5")
    assert log.returns().tolist() == [1, 2, 3]
    assert log.observation_names == ("object[0]", "object[1]", "robot0_eef_pos[0]")
    assert log.final_observations.tolist() == [[2, 2, 4], [3, 3, 6], [4, 4, 8]]
    assert "agentview_image" in log.notes[0]


@pytest.mark.parametrize("envs", [1, 3])
def test_a_rollout_buffer_with_episode_starts(tmp_path, envs):
    model = sb3.PPO("MlpPolicy", make_vec_env("CartPole-v1", envs, seed=0), n_steps=150, batch_size=50, seed=0)
    model.collect_rollouts(model.env, model._setup_learn(1)[1], model.rollout_buffer, 150)
    names = ("observations", "actions", "rewards", "episode_starts", "log_probs")
    arrays = {name: getattr(model.rollout_buffer, name) for name in names}
    np.savez(tmp_path / "log.npz", **arrays)
    log = load_episodes(tmp_path / "log.npz")
    lengths = [np.diff(np.flatnonzero(starts)) for starts in arrays["episode_starts"].T]
    assert log.finished().returns().tolist() == np.concatenate(lengths).tolist()
    assert set(log.finished().returns()) <= {info["r"] for info in model.ep_info_buffer}

    np.savez(tmp_path / "late.npz", **{name: array[3:] for name, array in arrays.items()})
    whole = np.concatenate([own[1:] for own in lengths])  # each first episode now lacks its beginning
    assert load_episodes(tmp_path / "late.npz").finished().returns().tolist() == whole.tolist()


def test_a_replay_buffer_of_several_environments(tmp_path):
    model = sb3.DQN("MlpPolicy", make_vec_env("CartPole-v1", 2, seed=0), buffer_size=400, learning_starts=999, seed=0)
    buffer = model.learn(400).replay_buffer
    names = ("observations", "next_observations", "actions", "rewards", "dones", "timeouts")
    np.savez(tmp_path / "log.npz", **{name: getattr(buffer, name) for name in names})
    returns = load_episodes(tmp_path / "log.npz").finished().returns()
    assert sorted(returns) == sorted(info["r"] for info in model.ep_info_buffer)


def vector_loop(envs, env_id="CartPole-v1", steps=120, **options):
    """Arrays [steps, envs, ...], and the returns that Gymnasium itself counted."""
    env = gymnasium.make_vec(env_id, envs, "sync", wrappers=[gymnasium.wrappers.RecordEpisodeStatistics], **options)
    env.action_space.seed(0)
    observations, rows = env.reset(seed=0)[0], []
    for _ in range(steps):
        actions = env.action_space.sample()
        following, rewards, terminated, truncated, _ = env.step(actions)
        rows.append((observations, actions, rewards, following, terminated, truncated))
        observations = following
    names = ("obs", "action", "reward", "next_obs", "terminated", "truncated")
    arrays = {name: np.array(column) for name, column in zip(names, zip(*rows, strict=True), strict=True)}
    return arrays, [length for each in env.envs for length in each.length_queue]


def flat(arrays):
    return pd.DataFrame({name: list(array.reshape(-1, *array.shape[2:])) for name, array in arrays.items()})


@pytest.mark.parametrize("layout", ["grid", "transposed", "hdf5", "flat", "env column", "no next_obs"])
def test_a_vector_loop_loses_its_filler_rows(tmp_path, layout):
    arrays, lengths = vector_loop(3)
    source, columns = tmp_path / "log.npz", None
    if layout == "hdf5":
        with h5py.File(source := tmp_path / "log.h5", "w") as file:
            file.update({name.replace("reward", "rewards"): array for name, array in arrays.items()})
    elif layout in ("grid", "transposed"):
        np.savez(source, **{name: array.swapaxes(0, int(layout != "grid")) for name, array in arrays.items()})
    else:
        source = flat(arrays)
    if layout == "env column":
        source = source.drop(columns="next_obs").assign(env_id=np.arange(len(source)) % 3)
    if layout == "no next_obs":
        source, columns = source.drop(columns="next_obs"), "envs=3"
    log = load_episodes(source, columns).finished()
    assert log.lengths.tolist() == lengths
    assert log.rewards.all()
    assert "fillers=keep" in log.notes[-1]


def test_fillers_are_found_where_most_rewards_are_zero_and_real_first_steps_stay():
    arrays, lengths = vector_loop(1, steps=400)
    sparse = flat(arrays | {"reward": arrays["terminated"] * 1.0}).drop(columns="next_obs")
    assert load_episodes(sparse).finished().lengths.tolist() == lengths
    assert load_episodes(sparse, "fillers=keep").steps == 400
    clean = sparse[~sparse.terminated.shift(fill_value=False)]
    assert load_episodes(clean).steps == len(clean)


def test_interleaved_rows_that_nothing_tells_apart_bring_a_question(refusal):
    assert "envs=4" in refusal(flat(vector_loop(4, "Pendulum-v1")[0]).drop(columns="next_obs"))


def test_a_grid_of_noise_needs_its_time_axis(tmp_path, refusal):
    rng = np.random.default_rng(0)
    rewards = rng.normal(size=(30, 20))
    np.savez(tmp_path / "log.npz", obs=rng.normal(size=(30, 20, 2)), reward=rewards)
    assert "time_axis=" in refusal(tmp_path / "log.npz")
    for axis in (0, 1):
        assert load_episodes(tmp_path / "log.npz", f"time_axis={axis}").returns() == pytest.approx(rewards.sum(axis))
