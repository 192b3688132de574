"""What a table's rows and columns mean."""

import json

import numpy as np
import pandas as pd
import pytest

from lit_ope.core.episodes import Ending
from lit_ope.core.errors import InputError
from lit_ope.sources.loading import load_episodes

TERMINATED, TRUNCATED, UNFINISHED = Ending


def has_note(episodes, text):
    return any(text in note for note in episodes.notes)


def test_episode_and_reward_alone_are_whole_episodes(write):
    episodes = load_episodes(write("episode,reward\nb,1\na,2\nb,4\n"))
    assert episodes.rewards.tolist() == [2, 1, 4]
    assert episodes.endings.tolist() == [TERMINATED, TERMINATED]
    assert (episodes.observations, episodes.actions, episodes.log_probs) == (None, None, None)
    assert has_note(episodes, "counts as whole and terminated")


def test_rows_without_episodes_are_a_bandit_log(write):
    episodes = load_episodes(write("item,click,p\n2,TRUE,0.5\n0,no,0.25\n"), "reward=click,action=item,propensity=p")
    assert episodes.offsets.tolist() == [0, 1, 2]
    assert episodes.endings.tolist() == [TERMINATED, TERMINATED]
    assert (episodes.rewards.tolist(), episodes.actions.tolist(), episodes.action_count) == ([1, 0], [2, 0], 3)
    assert episodes.log_probs.tolist() == np.log([0.5, 0.25]).tolist()


def test_episodes_of_any_length_and_two_terminals_in_a_row():
    terminated = np.isin(np.arange(55), [0, 3, 4, 54])
    episodes = load_episodes(pd.DataFrame({"reward": np.ones(55), "terminated": terminated}))
    assert episodes.returns().tolist() == [1, 3, 1, 50]
    assert episodes.endings.tolist() == [TERMINATED] * 4


@pytest.mark.parametrize("columns", [None, "episode="])
def test_both_flags_are_terminal_a_timeout_is_not_and_no_flag_is_unfinished(write, columns):
    episodes = load_episodes(write("episode,reward,terminated,truncated\n0,1,1,1\n1,1,0,1\n2,1,0,0\n2,1,,\n"), columns)
    assert episodes.endings.tolist() == [TERMINATED, TRUNCATED, UNFINISHED]
    assert episodes.lengths.tolist() == [1, 1, 2]
    assert has_note(episodes, "unfinished: 1 of 3")


@pytest.mark.parametrize(("other", "endings"), [("truncated", [1, 0]), ("terminated", [0, 1]), ("extra", [0, 0])])
def test_done_is_the_ending_that_the_other_column_does_not_claim(write, other, endings):
    assert load_episodes(write(f"reward,done,{other}\n1,1,1\n1,1,0\n")).endings.tolist() == endings


def test_a_step_column_alone_splits_where_it_starts_again(write):
    assert load_episodes(write("step,reward\n0,1\n1,1\n0,1\n0,1\n1,1\n2,1\n")).lengths.tolist() == [2, 1, 3]


def test_ids_are_text_and_sort_by_their_last_number(write):
    episodes = load_episodes(write("episode,reward\n007,3\n7,1\n10,2\nrun10,5\nrun9,4\n"))
    assert episodes.returns().tolist() == [1, 2, 3, 4, 5]
    assert len(load_episodes(write(f"episode,reward\n{2**64},1\n{2**64 + 1},1\n"))) == 2


@pytest.mark.parametrize("times", [("2024-01-02 10:00:00", "2024-01-02T09:00:00"), (2**60 + 1, 2**60), (40, 10)])
def test_a_named_step_column_only_gives_the_order(write, times):
    path = write(f"episode,when,reward\na,{times[0]},2\na,{times[1]},1\n")
    assert load_episodes(path, {"step": "when"}).rewards.tolist() == [1, 2]


def test_numbered_features_sort_by_number_and_named_ones_keep_their_order(write):
    assert load_episodes(write("obs_10,obs_2,reward\n10,2,0\n")).observations.tolist() == [[2, 10]]
    path = write("obs_sin,obs_cos,reward\n1,2,0\n")
    assert load_episodes(path).observations.tolist() == [[1, 2]]
    assert load_episodes(path, "obs=obs_cos+obs_sin").observations.tolist() == [[2, 1]]


def test_categories_and_named_actions(write):
    path = write("obs_city,obs_new,obs_zip,action,reward\nRome,yes,20,stay,0\nNA,no,3,None,0\nRome,no,20,go,0\n")
    episodes = load_episodes(path, "categorical=obs_zip")
    assert episodes.observation_names == ("obs_city=NA", "obs_city=Rome", "obs_new", "obs_zip=3", "obs_zip=20")
    assert episodes.observations.tolist() == [[0, 1, 1, 0, 1], [1, 0, 0, 1, 0], [0, 1, 0, 0, 1]]
    assert (episodes.action_names, episodes.actions.tolist()) == (("None", "go", "stay"), [2, 0, 1])


def test_a_pandas_categorical_is_read_by_its_values():
    city = pd.Categorical(["b", "a"], categories=["z", "b", "a"])
    frame = pd.DataFrame({"obs": city, "reward": [1, 2], "episode": ["x", "x"]}).set_index("episode")
    episodes = load_episodes(frame)
    assert (episodes.observation_names, episodes.returns().tolist()) == (("obs=a", "obs=b"), [3])


@pytest.mark.parametrize(
    ("header", "cells", "columns", "actions", "count", "names"),
    [
        ("action", ["1.0", "3.0"], None, [1, 3], 4, ()),
        ("action", ["1", "-1"], None, [1, 0], 2, ("-1", "1")),
        ("action", [f"{2**60 + 1}", f"{2**60}"], None, [1, 0], 2, (f"{2**60}", f"{2**60 + 1}")),
        ("action", ["yes", "no"], None, [1, 0], 2, ()),
        ("action", ["1", "0.5"], None, [[1], [0.5]], None, ()),
        ("action", ["1", "3"], "continuous_action=action", [[1], [3]], None, ()),
        ("action_0", ["1", "3"], None, [[1], [3]], None, ()),
        ("action_1,action_0,action_cost", ["1,2,9", "3,4,9"], None, [[2, 1], [4, 3]], None, ()),
    ],
)
def test_kinds_of_action(write, header, cells, columns, actions, count, names):
    episodes = load_episodes(write(f"reward,{header}\n" + "".join(f"0,{cell}\n" for cell in cells)), columns)
    assert (episodes.actions.tolist(), episodes.action_count, episodes.action_names) == (actions, count, names)


def test_nested_fields_and_vectors(write):
    row = {"s": {"grid": [[1, 2], [3, 4.5]], "hp": 7}, "s2": {"grid": [[5, 6], [7, 8]], "hp": 6}, "m": {"r": 2}}
    episodes = load_episodes(write(json.dumps(row), "log.jsonl"), "obs=s,next_obs=s2,reward=m.r")
    assert episodes.observations.tolist() == [[1, 2, 3, 4.5, 7]]
    assert episodes.final_observations.tolist() == [[5, 6, 7, 8, 6]]
    assert episodes.observation_names == ("s.grid[0]", "s.grid[1]", "s.grid[2]", "s.grid[3]", "s.hp")


def test_vectors_as_pandas_writes_them_to_csv(write):
    episodes = load_episodes(write('obs,action,reward\n"[1.5, 2]",[ 0.5 -1. ],0\n"[3, 4e0]",[1. 2.],0\n'))
    assert (episodes.observations.tolist(), episodes.actions.tolist()) == ([[1.5, 2], [3, 4]], [[0.5, -1], [1, 2]])


def test_final_observations_pair_by_name_and_may_be_missing(write):
    path = write("episode,obs_x,obs_y,next_obs_y,next_obs_x,reward\n0,1,2,4,3,0\n0,3,4,6,5,0\n1,7,8,,9,0\n")
    np.testing.assert_array_equal(load_episodes(path).final_observations, [[5, 6], [np.nan, np.nan]])


def test_other_numeric_columns_follow_their_rows(write):
    episodes = load_episodes(write("episode,reward,New P,note,propensity\n1,0,0.25,hi,0.5\n0,0,NA,ho,1\n"))
    assert list(episodes.columns) == ["propensity", "New P"]
    np.testing.assert_array_equal(episodes.columns["New P"], [np.nan, 0.25])


def test_propensities_of_one_are_not_used_when_actions_vary(write):
    episodes = load_episodes(write("action,reward,propensity\n0,1,1.0\n1,1,1.0\n"))
    assert episodes.log_probs is None
    assert has_note(episodes, "Every propensity is 1.0 while actions vary")
    assert load_episodes(write("action,reward,propensity\n1,1,1.0\n1,0,1.0\n")).log_probs.tolist() == [0, 0]


def test_densities_above_one_are_fine(write):
    assert load_episodes(write("action,reward,propensity\n0.5,1,4\n")).log_probs.tolist() == [np.log(4)]


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("reward,propensity\n1,0.5\n1,-0.7\n", ["`propensity` is -0.7 in line 3", "--columns log_prob=propensity"]),
        ("reward,propensity\n1,0.5\n1,0\n", ["`propensity` is 0.0 in line 3", "probability 0"]),
        ("reward,action,propensity\n1,0,25\n", ["`propensity` is 25 in line 2", "at most 1"]),
        ("reward,action,log_prob\n1,0,0.5\n", ["`log_prob` is 0.5 in line 2", "--columns propensity=log_prob"]),
        ("reward,propensity,log_prob\n1,0.5,-3\n", ["`log_prob` is -3 in line 2", "not the log of `propensity`"]),
        ("episode,reward\na,1\nb,NaN\n", ["`reward` is 'NaN' in line 3, episode 'b'"]),
        ("episode,obs,reward\na,1,1\nb,1,1\nb,2,\n", ["`reward` is empty in line 4, episode 'b'"]),
        ("episode,reward\na,1\n,1\n", ["`episode` is empty in line 3"]),
        ("episode,reward\na,1\nTotal,1\n", ["line 3", "row of totals"]),
        ("episode,step,reward\na,0,1\na,0,1\n", ["`step` is 0 in line 3", "line 2"]),
        ("episode,step,reward\na,0,1\na,2,1\n", ["`step` is 2 in line 3", "before it is 0"]),
        ("episode,reward,terminated\na,1,1\na,1,1\n", ["line 2", "its episode goes on"]),
        ("reward,terminated\n1,2\n", ["`terminated` is 2 in line 2", "1 or 0"]),
        ("reward,terminated\n1,maybe\n", ["`terminated` is 'maybe' in line 2", "1 or 0"]),
        ("reward,obs\n1,0.5\n1,#DIV/0!\n", ["`obs` is '#DIV/0!' in line 3", "--columns categorical=obs"]),
        ("reward,obs\n1,$5\n1,$6\n", ["`obs` is '$5' in line 2", "no unit"]),
        ("reward,obs\n1,1e60\n", ["`obs`", "line 2", "finite"]),
        ('reward,obs\n1,"[1, 2]"\n1,[3]\n', ["`obs` is '[3]' in line 3", "same size"]),
        ("reward,obs\n1,{'a': 1}\n", ["line 2", "column of its own"]),
        ("reward,action\n1,Left\n1,left\n", ["`action` is 'left' in line 3", "'Left'"]),
        ("reward,obs_x,obs_y,next_obs_x\n1,1,1,1\n", ["1 next_obs columns", "2 obs columns"]),
        ("Reward,REWARD\n1,2\n", ["`Reward`, `REWARD` all fit `reward`"]),
        ("reward,x,x\n1,2,3\n", ["two columns are called `x`"]),
        ("episode;click\n1;2\n", ["no `reward` column among `episode`, `click`", "--columns reward=NAME"]),
    ],
)
def test_a_bad_table_is_refused_with_the_row_and_the_fix(write, refusal, text, parts):
    message = refusal(write(text))
    assert [part for part in parts if part not in message] == [], message


def test_bad_column_options(write, refusal):
    path = write("episode,reward,age\n0,1,2\n")
    assert "--columns action=item fits no column. The columns are `episode`" in refusal(path, "action=item")
    assert "it is no observation" in refusal(path, "categorical=age")
    with pytest.raises(InputError, match="no role `rewrd`"):
        load_episodes(path, "rewrd=click")
    with pytest.raises(InputError, match="`city` with no role"):
        load_episodes(path, "obs=age,city")


def test_a_bad_dataframe_is_named_by_row(refusal):
    message = refusal(pd.DataFrame({"reward": [1, "oops"]}))
    assert message.startswith("the DataFrame: `reward` is 'oops' in row 1 (counting from 0).")
    assert "lost digits" in refusal(pd.DataFrame({"episode": [2.0**60], "reward": [1]}))
