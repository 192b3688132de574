"""A user's own reward function, simulator and learners, and our simulator in a user's hands."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression

import lit_ope
from tests.evaluation.support import always, evaluate, holds, result, table
from tests.support import run_here

STEPS = 6
TRUTH = sum(2 * (1 - 0.5**step) - 0.3 for step in range(STEPS))  # of always pushing


class Tank(lit_ope.Simulator):
    """Half of the level drains at each step, and a push adds to it."""

    def __init__(self, push=1.0):
        self.push = push

    def step(self, states, actions):
        following = 0.5 * states + self.push * actions[:, None] + 0.3 * torch.randn_like(states)
        return following, reward(states, actions, following), torch.zeros(len(states))


def reward(observations, actions, next_observations):
    return observations[:, 0] - 0.3 * actions


@pytest.fixture(scope="module")
def log():
    rng = np.random.default_rng(0)
    actions, levels = rng.integers(2, size=(500, STEPS)), [rng.normal(size=500)]
    for step in range(STEPS - 1):
        levels.append(0.5 * levels[-1] + actions[:, step] + 0.3 * rng.normal(size=500))
    levels = np.array(levels).T
    return table(levels - 0.3 * actions + 0.5 * rng.normal(size=actions.shape), actions, levels, propensity=0.5)


def test_a_right_simulator_needs_no_correction(log):
    found = result(log, always(1), simulator=Tank(), estimators="model")
    estimate = found["estimates"]["model"]
    assert (holds(found, TRUTH), found["verdict"]) == (True, "better")
    assert abs(estimate["backtest_error"]) < 3 * estimate["backtest_noise"]
    assert "model" in result(log, always(1), simulator=Tank())["estimates"]


def test_the_backtest_corrects_a_wrong_simulator(log):
    found = result(log, always(1), simulator=Tank(push=1.3), estimators="model")
    assert found["estimates"]["model"]["backtest_error"] == pytest.approx(-0.3 * (TRUTH + 0.3 * STEPS), rel=0.25)
    assert holds(found, TRUTH)


def test_a_known_reward_replaces_the_learned_one(log):
    simulator = lit_ope.fit_simulator(log, reward_function=reward, model_steps=300, progress=False)
    levels, actions = torch.linspace(-1, 1, 5)[:, None], torch.tensor([0, 1, 0, 1, 1])
    rewards = simulator.step(simulator.start(levels), actions)[1]
    torch.testing.assert_close(rewards, reward(levels, actions, None))
    assert holds(result(log, always(1), reward_function=reward, estimators="model"), TRUTH)


def test_our_simulator_can_be_handed_back(log):
    simulator = lit_ope.fit_simulator(log, model_steps=300, progress=False)
    own, given = (result(log, always(1), estimators="model", simulator=each) for each in (None, simulator))
    assert given == own


def test_the_simulator_as_an_environment(log):
    env = lit_ope.fit_simulator(log, model_steps=300, progress=False).as_env()
    check_env(env, skip_render_check=True)
    returns = []
    for seed in range(100):
        env.reset(seed=seed)
        steps = [env.step(1) for _ in range(STEPS)]
        assert [step[3] for step in steps] == [False] * (STEPS - 1) + [True]
        returns.append(sum(step[1] for step in steps))
    assert np.mean(returns) == pytest.approx(TRUTH, abs=0.8)


def test_the_command_takes_them_from_a_file(log, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log.to_csv("log.csv", index=False)
    (tmp_path / "mine.py").write_text(
        "from tests.evaluation.test_open_parts import Tank, reward\n\npush = lambda x: x[:, 0] * 0 + 1\n"
    )
    parts = ["--simulator", "mine.py:Tank", "--reward_function", "mine.py:reward", "--policy", "p=mine.py:push"]
    assert run_here("evaluate", "--data", "log.csv", "--gamma", 1, "--estimators", "model", "--out", "o", *parts) == 0
    assert holds(json.loads((tmp_path / "o/results.json").read_text())["policies"]["p"], TRUTH)


@pytest.fixture
def confounded(rng):
    x = rng.normal(size=4000)
    action = (rng.random(4000) < 1 / (1 + np.exp(-x))) * 1
    return pd.DataFrame({"obs": x, "action": action, "reward": 2 * x + action + rng.normal(size=4000)})


def test_the_users_learners_are_the_ones_that_are_fitted(confounded):
    right = {"propensity": LogisticRegression(), "outcome": LinearRegression()}
    assert holds(result(confounded, always(1), learners=right), 1)
    assert not hasattr(right["propensity"], "coef_")  # copies were fitted
    blind = result(confounded, always(1), learners={"propensity": DummyClassifier()}, estimators="wis")
    assert blind["estimates"]["wis"]["value"] == pytest.approx(
        confounded.reward[confounded.action == 1].mean(), abs=0.02
    )
    assert holds(result(confounded, always(1), learners={"outcome": DummyRegressor()}), 1)


class Broken(lit_ope.Simulator):
    def __init__(self, step):
        self.given = step

    def step(self, states, actions):
        return self.given(states)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"reward_function": 3}, "not a function"),
        ({"reward_function": "reward"}, "file.py:name"),
        ({"reward_function": lambda x: x}, "reward function failed: it raised TypeError"),
        ({"reward_function": lambda x, a, y: x.sum()}, "returned the shape"),
        ({"reward_function": lambda x, a, y: -x}, "does not describe the logged rewards"),
        ({"simulator": object()}, "has no method"),
        ({"simulator": Broken(lambda states: states)}, "`step` failed"),
        ({"simulator": Broken(lambda states: (states * np.nan, states, 0))}, "NaN"),
        ({"learners": {"reward": LinearRegression()}}, "no role 'reward'"),
        ({"learners": {"propensity": LinearRegression()}}, "predict_proba"),
        ({"columns": "exogenous=weather"}, "weather"),
        ({"columns": "time=day"}, "day"),
    ],
)
def test_bad_parts_are_refused_before_any_training(log, options, message, monkeypatch):
    monkeypatch.setattr("lightning.Trainer.fit", lambda *_, **__: pytest.fail("training began"))
    with pytest.raises(lit_ope.InputError, match=message):
        evaluate(log, always(1), **options)


@pytest.mark.parametrize("estimator", ["mis", "model"])
def test_weather_cancels_in_a_gain(rng, estimator):
    actions, weather = rng.integers(2, size=(300, 12)), rng.normal(size=(300, 12)).cumsum(axis=1)
    log = table(weather + 0.05 * actions + 0.1 * rng.normal(size=actions.shape), actions, weather, propensity=0.5)
    plain, replayed = (
        result(log, always(1), estimators=estimator, columns=columns, model_steps=600)
        for columns in (None, "exogenous=obs")
    )
    assert (holds(replayed["gain"], 0.3), replayed["verdict"]) == (True, "better")
    assert np.ptp(replayed["gain"]["interval"]) < 0.5 * np.ptp(plain["gain"]["interval"])
