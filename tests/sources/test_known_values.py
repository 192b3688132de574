"""Published data sets give their known figures."""

import numpy as np
import pytest
import torch
from torch.distributions import Categorical

from lit_ope import evaluate
from lit_ope.cli.inspect import summarize
from lit_ope.evaluation.study import Study
from lit_ope.sources.loading import load_episodes


@pytest.mark.parametrize(
    ("name", "episodes", "steps", "mean_return", "terminated"),
    [("pendulum", 498, 99_502, -183.337, 0), ("cartpole", 1240, 98_760, 79.645, 1045)],
)
def test_d3rlpy_replay_sets(public_data, name, episodes, steps, mean_return, terminated):
    summary = summarize(Study.of(load_episodes(public_data / f"d3rlpy/{name}_replay.h5"), 1, None))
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
    uniform = {"uniform": lambda observations: Categorical(torch.ones(len(observations), 34))}
    found = evaluate(episodes, uniform, gamma=1, estimators="is,wis").results["policies"]["uniform"]["estimates"]
    assert [round(found[name]["value"], 7) for name in ("is", "wis")] == [0.0030086, 0.0031894]
    assert found["wis"]["interval"][0] < 0.0046 < found["wis"]["interval"][1]  # what that policy earned when it was run
    assert load_episodes(public_data / "obd/random_men.csv", columns).rewards.sum() == 46
