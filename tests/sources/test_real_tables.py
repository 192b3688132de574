"""Tables as analysts really hold them: each gives the clean file's result, or a message that names the option."""

import json

import gymnasium
import h5py
import numpy as np
import pandas as pd
import pytest

import lit_ope
from lit_ope import Ending, InputError, load_episodes
from lit_ope.cli.inspect import summarize
from lit_ope.data.windows import Windows
from lit_ope.envs.pendulum import pendulum_episodes
from lit_ope.envs.tasks import make_env
from lit_ope.evaluation.study import Study
from lit_ope.sources.minari_writer import write_minari


def logger_value(log, **options):
    return lit_ope.evaluate(log, gamma=1, estimators="mc", progress=False, **options).results["behavior"]


def interleaved(name):
    return pd.DataFrame({name: np.tile(np.arange(20), 5), "step": np.repeat(np.arange(5), 20), "reward": 10.0})


def test_rows_in_time_order_are_told_apart_by_a_usual_id(refusal):
    assert load_episodes(interleaved("user_id")).returns().tolist() == [50] * 20
    assert "--columns episode=acct" in refusal(interleaved("acct"))


@pytest.mark.parametrize("name", ["actions", "action_id"])
def test_action_prob_is_the_propensity(write, name):
    log = load_episodes(write(f"{name},action_prob,reward\n1,0.25,0\n0,0.5,1\n"))
    assert (log.actions.tolist(), np.exp(log.log_probs).tolist()) == ([1, 0], [0.25, 0.5])


@pytest.mark.parametrize("header", ["state,state_next", "obs_0,obs_next_0", "obs_x,obs_x_next"])
def test_a_successor_is_no_second_feature(write, header):
    log = load_episodes(write(f"{header},reward\n1,2,0\n"))
    assert (log.observations.tolist(), log.final_observations.tolist()) == ([[1]], [[2]])


def subscribers():
    """One in ten leaves each month, and the log stops in month 11 with the others still there."""
    rng = np.random.default_rng(0)
    joined, stays = rng.integers(12, size=4000), rng.geometric(0.1, 4000)
    rows = [(i, f"2024-{m + 1:02}", 10) for i in range(4000) for m in range(joined[i], min(joined[i] + stays[i], 12))]
    return pd.DataFrame(rows, columns=["episode", "step", "reward"])


def test_ragged_episodes_with_no_flags_bring_a_question():
    log = subscribers()
    with pytest.raises(InputError, match="ends=whole"):
        logger_value(log)
    assert logger_value(log, columns="ends=whole")["value"] == pytest.approx(log.reward.sum() / 4000)
    assert logger_value(log, columns="ends=latest")["value"] == pytest.approx(100 * (1 - 0.9**11), rel=0.03)
    assert logger_value(log, horizon=1)["value"] == 10


def test_a_bandit_log_has_no_horizon():
    with pytest.raises(InputError, match="no horizon of 50"):
        logger_value(pd.DataFrame({"reward": np.ones(500)}), horizon=50)


def drifting_process(seed):
    from scipy.signal import lfilter

    level = lfilter([1], [1, -0.99], np.random.default_rng(seed).normal(size=20_000))
    return pd.DataFrame({"time": np.arange(20_000) * 60, "obs": level, "action": 0.5, "reward": 1 + level})


def test_a_continuing_process_is_cut_into_windows_whose_intervals_hold():
    intervals = [
        logger_value(drifting_process(seed), columns="step=time", horizon=50)["interval"] for seed in range(60)
    ]
    assert np.mean([low <= 50 <= high for low, high in intervals]) >= 0.9
    data = lit_ope.TrajectoryDataModule(drifting_process(0), "step=time")
    assert data.log.lengths.tolist() == [200] * 100


def d4rl(path, rewards, terminals, timeouts):
    zeros = np.zeros((len(rewards), 1))
    with h5py.File(path, "w") as file:
        file.update(observations=zeros, actions=zeros + 0.5, rewards=rewards, terminals=terminals, timeouts=timeouts)
    return path


def test_a_file_with_no_end_flag_has_no_value(tmp_path):
    path = d4rl(tmp_path / "log.hdf5", np.ones(1000), np.zeros(1000), np.zeros(1000))
    with pytest.raises(InputError, match="--horizon N"):
        logger_value(path)
    assert logger_value(path, horizon=10)["value"] == 10


def test_terminals_that_stay_set_at_the_goal(tmp_path, refusal):
    step, episode = np.arange(5000) % 50, np.arange(5000) // 50
    at_goal = (episode % 4 == 0) & (step >= 30)
    log = load_episodes(d4rl(tmp_path / "log.hdf5", at_goal * 1.0, at_goal, step == 49))
    assert (len(log), log.returns().mean()) == (100, 0.25)
    assert "stays set" in refusal(d4rl(tmp_path / "log.hdf5", at_goal * 1.0, at_goal, step < 0))
    assert "stays set" in refusal(pd.DataFrame({"reward": at_goal, "terminated": at_goal, "truncated": step == 49}))


def test_replay_fragments_get_no_false_return():
    lengths = np.where(np.arange(100) % 10 < 3, 5, 50)
    log = lit_ope.Episodes(np.ones(lengths.sum()), np.r_[0, lengths.cumsum()], np.full(100, Ending.TRUNCATED))
    assert log.completed_returns == pytest.approx(np.full(100, 50))
    assert Windows(log, 1)[0].returns_to_go.item() == 50
    assert logger_value(log)["value"] == pytest.approx(50)


def test_minari_rollouts_use_the_stored_environment(tmp_path):
    write_minari(pendulum_episodes(2).head(5), tmp_path / "set-v0", "Pendulum-v1")
    assert lit_ope.TrajectoryDataModule(tmp_path / "set-v0").env_id == "Pendulum-v1"
    (file,) = tmp_path.rglob("metadata.json")
    spec = gymnasium.make("Pendulum-v1", g=3.0, max_episode_steps=7).spec.to_json()
    file.write_text(json.dumps(json.loads(file.read_text()) | {"env_spec": spec}))
    env = make_env(lit_ope.TrajectoryDataModule(tmp_path / "set-v0").env_id)
    assert (env.unwrapped.g, env.spec.max_episode_steps) == (3, 7)


def test_what_a_spreadsheet_has_made_ambiguous(write, refusal):
    path = write("episode;reward\n1;1.234\n2;999\n3;12.500\n")
    assert "'1.234' in line 2" in refusal(path)
    assert load_episodes(path, "decimal=point").rewards.tolist() == [1.234, 999, 12.5]
    assert "rounded this id" in refusal(write("episode,reward\n1.23457E+15,1\n1.23457E+15,2\n"))


def test_blank_features_are_filled_flagged_and_counted(write):
    log = load_episodes(write("obs_a,obs_ward,obs_b,reward\n1,x,5,0\n,,5,0\n4,y,5,0\n"))
    assert log.observation_names == ("obs_a", "obs_ward=x", "obs_ward=y", "obs_b", "obs_a is blank")
    assert log.observations.tolist() == [[1, 1, 0, 5, 0], [2.5, 0, 0, 5, 1], [4, 0, 1, 5, 0]]
    assert summarize(Study.of(log, 1, None))["blanks"] == {"obs_a": 1}


def test_blank_rewards_are_zero_only_where_that_is_plain(write, refusal):
    log = load_episodes(write("episode,reward\na,\na,1\nb,\nb,0\nc,\nc,\n"))
    assert (log.returns().tolist(), log.endings.tolist()) == ([1, 0, 0], [0, 0, Ending.UNFINISHED])
    dense = write("episode,reward\na,3\na,\na,0\nb,2\nb,1\n")
    assert "line 3" in refusal(dense)
    assert load_episodes(dense, "blank_reward=zero").returns().tolist() == [3, 3]
    assert "line 5" in refusal(write("episode,reward,terminated\na,,0\na,0,1\nb,,0\nb,,1\n"))


@pytest.mark.parametrize(("yes", "no"), [("Y", "N"), ("t", "f")])
def test_letters_are_flags_but_not_features(write, yes, no):
    log = load_episodes(write(f"obs,reward,terminated\n{no},{no},{no}\n{yes},{yes},{yes}\n"))
    assert (log.returns().tolist(), log.observation_dim) == ([1], 2)


@pytest.mark.parametrize(
    "dates",
    [
        ("2023-12", "2024-02", "2024-10"),
        ("12/31/2023", "1/2/2024", "2/1/2024"),
        ("31/12/2023", "2/1/2024", "1/2/2024"),
        ("02.01.24", "01.02.24", "01.02.24 13:00"),
        ("1/13/2024 11:00 AM", "1/13/2024 1:00 PM", "1/14/2024 12:30 AM"),
        ("5 Jan 2024", "1 Feb 2024", "2 Apr 2024"),
    ],
)
def test_dates_order_the_steps(dates):
    frame = pd.DataFrame({"episode": 0, "step": dates, "reward": [1, 2, 3]})[::-1]
    assert load_episodes(frame).rewards.tolist() == [1, 2, 3]


def test_an_ambiguous_date_brings_a_question(refusal):
    frame = pd.DataFrame({"episode": 0, "step": ["01/02/2024", "02/01/2024"], "reward": [1, 2]})
    assert "dates=day_first" in refusal(frame)
    assert load_episodes(frame, "dates=day_first").rewards.tolist() == [2, 1]
    assert load_episodes(frame, "dates=month_first").rewards.tolist() == [1, 2]


def test_rllibs_batches(write, refusal):
    def batch(ids, steps, done):
        own = {"obs": [[step, 0.5] for step in steps], "new_obs": [[step + 1, 0.5] for step in steps], "t": steps}
        same = {"actions": 1, "rewards": 1.0, "action_prob": 0.5, "advantages": 3.0, "prev_actions": 0, "infos": {}}
        return {"type": "SampleBatch", "eps_id": ids, "dones": done, **own, **{key: [x] * 2 for key, x in same.items()}}

    lines = [batch([7, 7], [0, 1], [False, False]), batch([7, 9], [2, 0], [True, True])]
    log = load_episodes(write("\n".join(map(json.dumps, lines)), "output.json"))
    assert (log.returns().tolist(), log.final_observations.tolist(), log.spare) == ([3, 1], [[3, 0.5], [1, 0.5]], {})
    assert "output_compress_columns" in refusal(write(json.dumps(lines[0] | {"obs": "BCJNGGhA"}), "output.json"))


def test_a_workbook_with_a_title_and_several_sheets(tmp_path, refusal):
    frame, path = pd.DataFrame({"episode": [1, 1, 2], "reward": [1.5, 2, "oops"]}), tmp_path / "log.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"About this export": ["made up"]}).to_excel(book, sheet_name="notes")
        frame[:2].to_excel(book, sheet_name="good", startrow=2, index=False)
        frame.to_excel(book, sheet_name="bad", index=False)
    assert "--columns sheet=NAME" in refusal(path)
    assert load_episodes(path, "sheet=good").returns().tolist() == [3.5]
    assert "'oops' in row 4" in refusal(path, "sheet=bad")
    path.write_bytes(path.read_bytes()[:300])
    assert "cannot be read as a spreadsheet" in refusal(path)


def test_whole_numbers_in_a_d3rlpy_dataset_can_be_amounts():
    from d3rlpy.dataset import MDPDataset

    dataset = MDPDataset(np.zeros((3, 1)), np.array([[1.0], [3.0], [2.0]]), np.ones(3), np.array([0, 0, 1]))
    log = load_episodes(dataset, "continuous_action=actions")
    assert (log.actions.tolist(), log.action_count) == ([[1], [3], [2]], None)
