"""A policy's columns and actions are matched by name, and its output is never taken for another action."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.tree import DecisionTreeClassifier
from torch.distributions import Categorical, Normal, TanhTransform, TransformedDistribution

import lit_ope
from lit_ope import InputError
from lit_ope.policies.matching import matched_to_log, unseen_episodes
from tests.support import TINY_MODEL, run_here


def bandit(actions, count=600):
    """The reward is the action's place in `actions`."""
    rng, place = np.random.default_rng(0), np.arange(count) % len(actions)
    features = {"obs_age": rng.normal(size=count), "obs_ward": rng.choice(["a", "b", "c"], count)}
    return pd.DataFrame(
        {**features, "action": np.array(actions)[place], "reward": place, "propensity": 1 / len(actions)}
    )


def value(log, policy, **options):
    found = lit_ope.evaluate(log, {"p": policy}, gamma=1, estimators="wis", progress=False, **options)
    return found.results["policies"]["p"]["value"]


def always(action):
    return lambda observations: np.full(len(observations), action)


def test_a_number_that_could_be_a_label_or_an_index():
    log = bandit([-1, 0, 1])
    with pytest.raises(InputError, match="--actions_as labels"):
        value(log, always(1))
    assert [value(log, always(1), actions_as=way) for way in ("labels", "indices")] == pytest.approx([2, 1])
    assert [value(log, always(action)) for action in (-1, 2)] == pytest.approx([0, 2])


def test_a_function_may_return_names():
    assert value(bandit(["sku2", "sku10"]), always("sku10")) == pytest.approx(1)
    assert value(bandit(["sku2", "sku10"]), always("sku3")) is None


def test_ids_cost_their_count_and_stay_the_documented_indices():
    log = bandit([10234, 20511, 98765])
    assert value(log, always(98765)) == pytest.approx(2)
    assert value(log, always(2)) is None
    wide = torch.zeros(98766).index_fill(0, torch.tensor([10234, 98765]), 0.5)
    assert value(log, lambda _: Categorical(wide)) == pytest.approx(1)
    assert lit_ope.TrajectoryDataModule(log).spaces.action_count == 3


def test_a_function_that_asks_for_a_frame_sees_text_and_blanks():
    log, seen = bandit(["go", "stay"]), []
    log.loc[::3, "obs_age"] = np.nan

    def annotated(frame: pd.DataFrame):
        seen.append(frame)
        return np.where(frame.obs_age.isna() | (frame.obs_ward == "a"), "stay", "go")

    stays, same = log.obs_age.isna() | (log.obs_ward == "a"), log.action == annotated(log)
    assert value(log, annotated) == pytest.approx(stays[same].mean())
    assert list(seen[-1].columns) == ["obs_age", "obs_ward"]
    by_chances = lit_ope.on_columns("ward")(lambda frame: pd.DataFrame({"stay": 0.75, "go": 0.25}, frame.ward.index))
    assert value(log, by_chances) == pytest.approx(0.75)
    with pytest.raises(InputError, match="`height`, which is not among"):
        value(log, lit_ope.on_columns("height")(annotated))


def test_scikit_learns_classes_are_matched_by_name():
    log = bandit(["sku2", "sku10"])
    log.loc[::5, "obs_age"] = np.nan
    encode = make_column_transformer((OneHotEncoder(), ["obs_ward"]), (SimpleImputer(), ["obs_age"]))
    rows = log[["obs_ward", "obs_age"]]
    model = make_pipeline(encode, LogisticRegression()).fit(rows, np.where(log.obs_ward == "a", "sku2", "sku10"))
    chances = model.predict_proba(rows)[np.arange(len(log)), (log.action == "sku2") * 1]  # it sorts sku10 first
    assert value(log, model.predict_proba) == pytest.approx(np.average(log.reward, weights=chances), rel=1e-5)
    for policy in (model, model.predict):
        assert value(log, policy) == pytest.approx(log.reward[model.predict(rows) == log.action].mean())
    with pytest.raises(InputError, match="sort in more than one way"):
        value(log, DecisionTreeClassifier().fit(log[["obs_age"]], log.reward))
    with pytest.raises(InputError, match="has not been fitted"):
        value(log, DecisionTreeClassifier())


def test_a_regressor_on_plain_arrays_gives_continuous_actions():
    log = lit_ope.load_episodes(pd.DataFrame({"obs": [0.0, 1, np.nan, 2], "action": 0.5, "reward": 0}))
    policy = lit_ope.load_policy(LinearRegression().fit([[0], [1]], [1, 3]))
    actions = matched_to_log("p", policy, log)(lit_ope.History.start(torch.from_numpy(log.observations)))
    assert actions == pytest.approx([1, 3, 3, 5])


def test_a_tanh_normal_on_an_action_at_its_bound():
    actions = np.r_[1.0, np.random.default_rng(0).uniform(-1, 1, 2999)]
    log = pd.DataFrame({"obs": 0.0, "action": actions, "reward": actions, "propensity": 0.5})
    policy = lambda x: TransformedDistribution(Normal(x, 0.5), TanhTransform())  # noqa: E731
    assert value(log, policy) == pytest.approx(0, abs=0.03)


@pytest.mark.parametrize(("actions", "conditioned"), [(["x", "y", "z"], False), ([70, 500, 9000], True)])
def test_a_run_and_its_export_act_alike_on_any_arrangement_of_the_columns(tmp_path, actions, conditioned):
    log = bandit(actions).assign(episode=np.arange(600) // 3).drop(columns="propensity")
    log["action"] = np.where(log.obs_age > 0, actions[0], np.where(log.obs_ward == "c", actions[1], actions[2]))
    log.loc[::7, "obs_age"] = np.nan
    log.to_csv(tmp_path / "log.csv", index=False)
    model = lit_ope.DPEDecisionTransformer(**TINY_MODEL | {"context": 1}, learning_rate=1e-2, conditioned=conditioned)
    options = {
        "trainer": {"max_steps": 120, "enable_progress_bar": False},
        "wandb": lit_ope.WandbOptions(mode="disabled"),
    }
    run = lit_ope.fit(model, lit_ope.TrajectoryDataModule(tmp_path / "log.csv"), tmp_path / "run", **options)
    assert run_here("export", "--run_dir", run, "--out", tmp_path / "policy.onnx") == 0

    def acts(source, frame):
        other, policy = lit_ope.load_episodes(frame).with_dense_ids(), lit_ope.load_policy(source)
        matched = matched_to_log("p", policy, other)
        decision = matched(lit_ope.History.start(torch.from_numpy(other.observations)))
        chosen = decision if conditioned else decision.mode
        labels = [(*other.action_names, str(actions[1]))[index] for index in chosen]
        return labels, int(unseen_episodes(policy, other).sum())

    expected, unseen = acts(run, log)
    assert unseen == 20
    assert np.mean(np.array(expected) == log.action.astype(str)) > 0.85
    subset = log[(log.obs_ward != "c") & log.obs_age.notna()]  # it lacks a category, an action and the blanks
    for source in (run, tmp_path / "policy.onnx"):
        assert acts(source, log.iloc[:, ::-1]) == (expected, 20)
        assert acts(source, subset)[0] == [expected[row] for row in subset.index]
        if conditioned:
            first = [lit_ope.Agent(lit_ope.load_policy(source)).act(row) for row in log[:20].to_dict("records")]
            assert list(map(str, first)) == expected[:20]
    with pytest.raises(InputError, match="trained on `obs_age`"):
        acts(run, log.drop(columns="obs_age"))

    log.iloc[:, ::-1].to_csv(tmp_path / "reversed.csv", index=False)
    own, other = (
        lit_ope.test(run, data={"source": tmp_path / name}, estimate=False).metrics
        for name in ("log.csv", "reversed.csv")
    )
    assert own["test/action_mse"] == pytest.approx(other["test/action_mse"], abs=0 if conditioned else 0.2)
    assert lit_ope.load_policy(f"{run}@7.5").spaces.observation_names[-1] == "obs_age is blank"
