"""Published data sets give their known figures."""

import numpy as np
import pytest

from lit_ope.cli.inspect import summarize
from lit_ope.data.sources import load_episodes


@pytest.mark.parametrize(
    ("name", "episodes", "steps", "mean_return", "terminated"),
    [("pendulum", 498, 99_502, -183.337, 0), ("cartpole", 1240, 98_760, 79.645, 1045)],
)
def test_d3rlpy_replay_sets(public_data, name, episodes, steps, mean_return, terminated):
    summary = summarize(load_episodes(public_data / f"d3rlpy/{name}_replay.h5"))
    assert (summary["episodes"], summary["steps"], summary["terminated"]) == (episodes, steps, terminated)
    assert round(summary["mean_return"], 3) == mean_return


@pytest.mark.parametrize("columns", [None, "episode=mdp_id,step=sequence_number,obs=state_features"])
def test_reagent_shuffled_json_lines(public_data, columns):
    episodes = load_episodes(public_data / "reagent/cartpole_training.json.bz2", columns)
    assert (len(episodes), episodes.steps, episodes.observation_dim, episodes.action_count) == (29, 3470, 4, 2)
    # CartPole moves by its velocity for 0.02 s a step, which holds only if the rows are in order.
    position, velocity = episodes.observations[:, 0], episodes.observations[:, 1]
    np.testing.assert_allclose(episodes.next_observations()[:, 0], position + 0.02 * velocity, atol=1e-6)


def test_open_bandit_dataset(public_data):
    columns = "reward=click,action=item_id,propensity=propensity_score,obs=user_feature"
    episodes = load_episodes(public_data / "obd/bts_men.csv", columns)
    assert (len(episodes), episodes.steps, episodes.action_count) == (10_000, 10_000, 34)
    assert episodes.rewards.sum() == 69
    weights = np.exp(-episodes.log_probs) / 34
    assert round(np.mean(weights * episodes.rewards), 7) == 0.0030086
    assert round(np.average(episodes.rewards, weights=weights), 7) == 0.0031894
    assert load_episodes(public_data / "obd/random_men.csv", columns).rewards.sum() == 46
