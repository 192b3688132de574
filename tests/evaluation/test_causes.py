"""A quick case of each thing that can make a verdict on an ordinary log wrong."""

import numpy as np
import pandas as pd
import torch
from scipy.signal import lfilter
from sklearn.neighbors import KNeighborsClassifier
from torch.distributions import Categorical

import lit_ope
from tests.evaluation.support import always, evaluate, holds, result, table


def test_an_effect_that_comes_two_steps_late(rng):
    actions = rng.integers(2, size=(300, 20))
    rewards = 3 * np.pad(actions, ((0, 0), (2, 0)))[:, :-2] - actions + rng.normal(size=actions.shape)
    results = evaluate(table(rewards, actions, propensity=0.5), always(1))
    assert results["closed_form"]["memory"] == ["the last 2 actions"]
    assert holds(found := results["policies"]["p"], 3 * 18 - 20)
    assert found["verdict"] == "better"
    assert holds(found["estimates"]["mis"], 34)


def test_an_effect_that_depends_on_the_step(rng):
    actions = rng.integers(2, size=(400, 16))
    rewards = actions * np.where(np.arange(16) < 4, 3, -0.5) + rng.normal(size=actions.shape)
    results = evaluate(table(rewards, actions, propensity=0.5), always(1), estimators="model")
    assert "the step number" in results["backtest"]["memory"]
    assert holds(results["policies"]["p"], 6)


def test_a_state_that_sticks_or_falls_to_zero(rng):
    actions, levels = rng.integers(2, size=(400, 15)), [rng.uniform(1, 2, 400)]
    for step in range(14):
        levels.append(np.where(rng.random(400) < 0.2 - 0.15 * actions[:, step], 0, levels[-1]))
    levels, options = np.array(levels).T, {"estimators": "mis,model,fqe", "model_steps": 600}
    results = evaluate(table(1.0 * (levels > 0), actions, levels, propensity=0.5), always(1), **options)
    assert "values that stick or recur exactly" in results["backtest"]["next_state"]
    for name in ("model", "mis", "fqe"):  # each episode's own level must not be taken for a state that recurs
        assert holds(results["policies"]["p"]["estimates"][name], (1 - 0.95**15) / 0.05), name


def test_many_useless_features_do_not_hide_a_plain_gain(rng):
    action = rng.integers(2, size=3000)
    log = (
        pd.DataFrame(rng.normal(size=(3000, 40)))
        .add_prefix("obs_")
        .assign(action=action, reward=action * 0.4 + rng.normal(size=3000))
    )
    found = result(log, always(1))
    assert (holds(found, 0.4), found["verdict"]) == (True, "better")
    assert np.ptp(found["interval"]) < 0.25


def test_a_deterministic_dose_is_valued_from_nearby_doses(rng):
    dose = rng.uniform(0, 4, 5000)
    log = pd.DataFrame({"obs": rng.random(5000), "action": dose, "reward": np.sin(dose) + rng.normal(0, 0.5, 5000)})
    assert holds(result(log, always(1.5), estimators="local"), np.sin(1.5))


def test_an_action_that_was_ruled_out_in_some_states(rng):
    score = rng.random(6000)
    chance = np.where(score > 0.95, 0, 0.5)
    action = (rng.random(6000) < chance) * 1
    log = pd.DataFrame({"obs": score, "action": action, "reward": action + rng.normal(size=6000)})
    for known in (log, log.assign(propensity=np.where(action, chance, 1 - chance))):
        found = result(known, always(1))
        assert (found["value"], found["verdict"]) == (None, "cannot_tell")
        assert found["to_try"][0]["where"] == "obs > 0.95"
        assert (found["to_try"][0]["action"], found["episodes_needed"]) == ("1", None)


def test_an_action_that_the_state_decides(rng):
    states = rng.normal(size=(200, 8))
    log = table(states + rng.normal(size=states.shape), 2 * states + rng.normal(0, 0.01, states.shape), states)
    assert result(log, lambda x: 2 * x + 0.5)["value"] is None


def test_a_candidate_that_was_fitted_to_this_log(rng):
    features, action, reward = rng.normal(size=(3000, 3)), rng.integers(2, size=3000), rng.normal(size=3000)
    log = pd.DataFrame(features).add_prefix("obs_").assign(action=action, reward=reward, propensity=0.5)
    found = result(log, KNeighborsClassifier(3).fit(features, np.where(reward > 0, action, 1 - action)))
    assert found["verdict"] == "cannot_tell"
    assert "fitted to this log" in found["reasons"][0]


def test_skill_is_not_taken_for_overfitting_where_the_log_has_no_observations(rng):
    context, action = rng.random(4000), rng.integers(2, size=4000)
    fit = np.where(action, context, 1 - context)
    log = pd.DataFrame({"action": action, "reward": fit + rng.normal(0, 0.3, 4000), "propensity": 0.5, "p": fit})
    found = result(log, "column:p")
    assert (found["verdict"], holds(found, 2 / 3)) == ("better", True)


def test_a_rollout_over_time_is_adjusted_for_and_an_unused_column_is_named(rng):
    later = np.linspace(0, 1, 6000)
    action = (rng.random(6000) < 0.15 + 0.7 * later) * 1
    log = pd.DataFrame(
        {"obs": rng.random(6000), "action": action, "reward": 3 * later - 0.3 * action + rng.normal(size=6000)}
    )
    assert "time=row" in result(log, always(1))["reasons"][0]
    assert holds(result(log, always(1), columns="time=row"), 1.2)
    assert holds(result(log.assign(day=later).sample(frac=1, random_state=0), always(1), columns="time=day"), 1.2)
    found = result(log.assign(severity=later).sample(frac=1, random_state=0), always(1))
    assert found["value"] is None
    assert "`severity` predicts both" in found["reasons"][0]


def test_a_hidden_trait_of_the_episode(rng):
    trait = rng.integers(2, size=(400, 1))
    actions = (rng.random((400, 15)) < 0.2 + 0.6 * trait) * 1
    found = result(table(2 * trait - 0.2 * actions + rng.normal(size=actions.shape), actions), always(1))
    assert found["value"] is None
    assert "later actions predict its earlier outcomes" in found["reasons"][0]


def test_rows_of_one_user_are_not_independent(rng):
    user, action = rng.integers(40, size=4000), rng.integers(2, size=4000)
    log = pd.DataFrame(
        {"user_id": user, "action": action, "reward": action * rng.normal(size=40)[user], "propensity": 0.5}
    )
    grouped, alone = (
        np.ptp(result(log, always(1), estimators="wis", columns=columns)["interval"]) for columns in (None, "group=")
    )
    assert grouped > 5 * alone


def test_censored_episodes(rng):
    lengths, followed = rng.geometric(0.2, 5000).clip(max=10), rng.integers(1, 16, 5000)
    log = table(np.ones((5000, 10)), rng.integers(2, size=(5000, 10)), propensity=0.5)
    log["terminated"] = log.step + 1 == lengths[log.episode]
    log = log[log.step < np.minimum(lengths, followed)[log.episode]]
    results = evaluate(log, lambda _: Categorical(torch.tensor([0.4, 0.6])), estimators="pdwis")
    assert holds(results["behavior"], 5 * (1 - 0.8**10))
    assert holds(results["policies"]["p"], 5 * (1 - 0.8**10))


def test_pairing_shows_a_gain_that_is_smaller_than_either_interval(rng):
    action = rng.integers(2, size=4000)
    log = pd.DataFrame({"action": action, "reward": action + rng.normal(0, 3, 4000), "propensity": 0.5})
    results = evaluate(log, lambda _: Categorical(torch.tensor([0.48, 0.52])), estimators="wis")
    found = results["policies"]["p"]
    assert found["interval"][0] < results["behavior"]["value"]
    assert (found["verdict"], holds(found["gain"], 0.02)) == ("better", True)


def test_estimates_that_contradict_each_other_give_no_verdict(rng):
    class Sure(lit_ope.Estimator):
        name, uses_propensities = "sure", True

        def estimate(self, study, candidate):
            return lit_ope.Estimate(0.2, 0.199, 0.201)

    action = rng.integers(2, size=1000)
    found = result(
        pd.DataFrame({"action": action, "reward": action, "propensity": 0.5}), always(1), estimators=["is", Sure()]
    )
    assert (found["verdict"], holds(found, 1), holds(found, 0.2)) == ("cannot_tell", True, True)


def test_a_skilled_rule_with_fine_detail_is_not_taken_for_overfitting(rng):
    def effect(x):
        return np.sin(3 * x[:, 0]) * x[:, 1] + np.tanh(x[:, 2:].sum(axis=1))

    features, action = rng.normal(size=(8000, 6)), rng.integers(2, size=8000)
    log = pd.DataFrame(features).add_prefix("obs_").assign(action=action, propensity=0.5)
    log["reward"] = action * effect(features) + rng.standard_t(3, 8000)
    found = result(log.sort_values("reward"), lambda x: effect(np.asarray(x)) > 0)
    assert (found["verdict"], holds(found, effect(rng.normal(size=(10**6, 6))).clip(min=0).mean())) == ("better", True)


def test_a_delayed_effect_is_not_taken_for_confounding(rng):
    states = rng.normal(size=(300, 20))
    doses = 0.5 * states + rng.normal(size=states.shape)
    felt = lfilter([0.4], [1, -0.6], doses)
    found = result(table(felt + states + rng.standard_t(3, states.shape), doses, states), lambda x: 0.5 * x + 0.3)
    assert (found["verdict"], holds(found, 0.3 * (1 - 0.6 ** np.arange(1, 21)).sum())) == ("better", True)
