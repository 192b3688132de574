"""What the evaluation takes for a fact comes from the data or the user, and never from a guess."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import norm
from torch.distributions import Categorical

import lit_ope
from tests import tabular
from tests.evaluation.support import always, evaluate, holds, result, table


def test_a_file_that_is_sorted_by_site_and_reward(rng):
    action = rng.integers(2, size=4000)
    log = pd.DataFrame({"obs": rng.random(4000), "site": rng.integers(4, size=4000), "action": action})
    log["reward"] = action + rng.normal(size=4000)
    found = result(log.sort_values(["site", "reward"]), always(1))
    assert (holds(found, 1), found["verdict"]) == (True, "better")
    assert found == result(log, always(1))


def test_a_trial_that_lists_its_treated_rows_first(rng):
    treated = np.arange(450) < 185
    log = pd.DataFrame({"obs": rng.random(450), "action": treated * 1, "reward": treated + rng.exponential(2, 450)})
    found = result(log, always(1))
    assert holds(found, 3)
    assert found == result(log.sample(frac=1, random_state=0), always(1))


def test_logged_densities_protect_a_deterministic_dose_from_what_the_logger_saw(rng):
    hidden = rng.normal(size=30_000)
    dose = 0.6 * hidden + rng.normal(size=30_000)
    log = pd.DataFrame({"obs": rng.random(30_000), "action": dose, "reward": 2 * hidden - 0.4 * dose})
    found = result(log.assign(propensity=norm.pdf(dose - 0.6 * hidden)), always(0.5))
    assert (found["estimator"], found["verdict"], holds(found, -0.2)) == ("local", "worse", True)
    assert not found["assumes_no_confounding"]
    assert result(log, always(0.5))["assumes_no_confounding"]


@pytest.mark.parametrize("estimators", [None, "wdr,dpe,mis"])
def test_exact_propensities_and_an_incomplete_context(rng, estimators):
    hidden = rng.integers(2, size=8000)
    chance = 0.2 + 0.6 * hidden
    action = (rng.random(8000) < chance) * 1
    log = pd.DataFrame({"obs": rng.random(8000), "action": action, "propensity": np.where(action, chance, 1 - chance)})
    found = result(log.assign(reward=2 * hidden - 0.5 * action), always(1), estimators=estimators)
    assert (found["estimator"], found["verdict"], holds(found, 0.5)) == ("wdr", "worse", True)


def test_a_trial_with_even_propensities_needs_no_assumption_about_confounding(rng):
    actions = rng.integers(2, size=(300, 4))
    found = result(table(actions * 1.0, actions, propensity=0.5), always(1), estimators="mis")
    assert (found["verdict"], found["assumes_no_confounding"], found["sensitivity"]) == ("better", False, None)


def test_the_horizon_is_the_one_asked_for():
    held = []
    for seed in range(20):
        lengths = np.random.default_rng(seed).geometric(0.1, 100)
        rng, steps = np.random.default_rng(seed), lengths.sum()
        ends = np.full(100, lit_ope.Ending.TERMINATED)
        log = lit_ope.Episodes(
            np.ones(steps), np.r_[0, lengths.cumsum()], ends, rng.random((steps, 1)), rng.integers(2, size=steps)
        )
        coin = lambda x: Categorical(torch.full((len(x), 2), 0.5))  # noqa: E731
        found = result(replace(log, action_count=2), coin, horizon=50, estimators="mis")
        held.append(holds(found, 10 * (1 - 0.9**50)))
    assert sum(held) >= 17


def test_a_small_pool_of_starts_has_a_sampling_error_of_its_own(rng):
    levels = np.repeat(rng.normal(size=(2000, 1)), 3, axis=1)
    log = table(levels + 0.01 * rng.normal(size=levels.shape), rng.integers(2, size=levels.shape), levels)
    starts = rng.normal(size=(100, 1))
    found = result(log, always(1), estimators="model", starts=starts)
    assert np.ptp(found["interval"]) == pytest.approx(3.92 * 3 * starts.std() / 10, rel=0.3)


def test_the_noise_of_the_rollouts_counts_in_a_gain(rng):
    log = table(rng.normal(size=(300, 5)), rng.integers(2, size=(300, 5)), propensity=0.5)
    rules = {str(cut): lambda x, cut=cut: x[:, 0] > cut for cut in np.linspace(0.1, 0.9, 8)}
    results = lit_ope.evaluate(log, rules, gamma=1, estimators="model", model_steps=300, progress=False).results
    assert {each["verdict"] for each in [*results["policies"].values(), *results["comparisons"]]} == {"cannot_tell"}
    assert sum(holds(each["gain"], 0) for each in results["policies"].values()) >= 7


def test_no_event_in_the_whole_log(rng):
    log = pd.DataFrame({"action": rng.integers(2, size=1000), "reward": 0, "propensity": 0.5})
    results = evaluate(log, always(1))
    assert results["behavior"]["interval"] == pytest.approx([0, 1 - 0.025 ** (1 / 1000)], rel=0.01)
    assert results["policies"]["p"]["interval"] == pytest.approx([0, 1 - 0.025 ** (1 / 500)], rel=0.1)


def test_a_survival_rate_is_at_most_one(rng):
    rewards = np.pad(rng.random((40, 1)) < 0.9, ((0, 0), (3, 0))) * 1.0
    log = table(rewards, rng.integers(2, size=(40, 4)), propensity=0.5).rename(columns={"truncated": "terminated"})
    assert result(log, always(1))["interval"][1] == 1


def test_the_logging_policy_itself_gains_exactly_nothing(rng):
    log = table(rng.normal(size=(150, 20)), rng.integers(2, size=(150, 20)), propensity=0.5)
    log = log[log.step < rng.integers(5, 60, 150)[log.episode]]
    found = result(log, lambda x: Categorical(torch.full((len(x), 2), 0.5)), estimators="mis")
    assert [found["gain"]["value"], *found["gain"]["interval"]] == pytest.approx([0, 0, 0], abs=1e-9)


@pytest.mark.parametrize("steps", [1, 3])
def test_a_log_of_one_action(rng, steps):
    log = table(1 + rng.normal(size=(200, steps)), np.ones((200, steps), int))
    assert holds(result(log, always(1)), steps)
    assert result(log, always(0))["value"] is None


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_nanoseconds_as_a_feature(rng):
    actions = rng.integers(2, size=(200, 3))
    log = table(actions + rng.normal(size=actions.shape), actions, rng.uniform(1e18, 2e18, actions.shape))
    assert holds(result(log, always(1)), 3)


def test_a_column_within_which_the_action_never_varies_is_a_cluster():
    verdicts = []
    for seed in range(12):
        rng, school = np.random.default_rng(seed), np.repeat(np.arange(40), 50)
        log = pd.DataFrame({"school": school, "action": (rng.permutation(40) % 2)[school], "propensity": 0.5})
        results = evaluate(log.assign(reward=rng.normal(size=40)[school] + rng.normal(size=2000)), always(1))
        assert any("`school`" in note and "40 values" in note for note in results["data"]["notes"])
        verdicts.append(results["policies"]["p"]["verdict"])
    assert verdicts.count("cannot_tell") >= 11


def test_withheld_values_are_not_ranked(rng):
    action = rng.integers(2, size=1000)
    log = pd.DataFrame({"action": action, "reward": action + rng.normal(size=1000), "propensity": 0.5})
    policies = {"unlogged": always(2), "zero": always(0), "one": always(1)}
    report = lit_ope.evaluate(log, policies, gamma=1, progress=False)
    assert report.results["ranking"] == ["one", "zero"]
    assert report.to_frame().policy.tolist() == ["one", "zero", "unlogged"]


class Sure(lit_ope.Estimator):
    name = "sure"

    def estimate(self, study, candidate):
        return lit_ope.Estimate(0.9, 0.89, 0.91)


def test_an_estimator_of_the_users_own_gets_the_shared_checks(rng):
    log = pd.DataFrame({"action": (action := rng.integers(2, size=1000)), "reward": action, "propensity": 0.5})
    assert result(log, always(1), estimators=[Sure()])["value"] == 0.9
    found = result(log, always(2), estimators=[Sure()])
    assert found["value"] is None
    assert "never logged" in found["reasons"][0]


@pytest.mark.parametrize("figures", [{}, {"share": np.nan}])
def test_a_check_fails_on_a_missing_figure(figures):
    class Forgetful(lit_ope.Estimator):
        name, checks = "forgetful", (lit_ope.Check("share", 0.5, "{share:.0%} is too much."),)

        def estimate(self, study, candidate):
            return lit_ope.Estimate(2, 1, 3).noting(**figures)

    assert result(tabular.sample_log(200, 0), always(1), estimators=[Forgetful()])["value"] is None


def test_to_try_names_the_real_gap_and_each_bound_once(rng):
    x = rng.uniform(0, 4, 6000)
    chance = np.select([x > 3.5, x > 2], [0, 0.1], 0.5)
    action = (rng.random(6000) < chance) * 1
    log = pd.DataFrame({"obs": x, "action": action, "reward": action + rng.normal(size=6000)})
    found = result(log.assign(propensity=np.where(action, chance, 1 - chance)), always(1))
    assert float(found["to_try"][0]["where"].removeprefix("obs > ")) == pytest.approx(3.5, abs=0.02)
    assert all(rule["where"].count(">") <= 1 for rule in found["rules"])


@pytest.mark.parametrize("logged", [True, False])
def test_partial_overlap(rng, logged):
    score = rng.random(8000)
    chance = np.where(score > 0.8, 0, 0.5)
    action = (rng.random(8000) < chance) * 1
    log = pd.DataFrame({"obs": score, "action": action, "reward": action + rng.normal(size=8000)})
    log = log.assign(propensity=np.where(action, chance, 1 - chance)) if logged else log
    report = lit_ope.evaluate(log, {"p": always(1)}, gamma=1, progress=False)
    found = report.results["policies"]["p"]
    partial = found["partial_overlap"]
    assert (found["value"], found["verdict"], partial["verdict"]) == (None, "cannot_tell", "better")
    assert holds(partial["gain"], 0.4)
    assert partial["share_left_out"] == pytest.approx(0.2, abs=0.02)
    assert partial["to_overturn"] == pytest.approx(-0.4 / 0.2, rel=0.15)
    assert "would cancel it" in report.to_html()
