"""A change to the question changes only what it should in the answer."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lit_ope

problems = st.tuples(st.integers(0, 10**6), st.sampled_from([1, 4]), st.booleans())
quick = settings(max_examples=6, deadline=None, derandomize=True, database=None)


def random_log(seed, steps, propensities):
    rng, count = np.random.default_rng(seed), 1200 // steps
    episode, step = np.indices((count, steps)).reshape(2, -1)
    x, y = rng.normal(size=(2, len(step)))
    chance = 1 / (1 + np.exp(-0.5 * x))
    treated = rng.random(len(step)) < chance
    log = pd.DataFrame({"episode": episode, "step": step, "obs_x": x, "obs_y": y, "truncated": step == steps - 1})
    log["action"] = np.where(treated, "treat", "wait")
    log["reward"] = treated * (rng.normal() + y) + np.sin(x) + rng.normal(size=len(step))
    return log.assign(propensity=np.where(treated, chance, 1 - chance)) if propensities else log


def rule(treat="treat", wait="wait", column="obs_y", above=0.0):
    def choose(rows: pd.DataFrame):
        return np.where(rows[column] > above, treat, wait)

    return choose


def answer(log, policies=None, **options):
    options = {"estimators": "wdr,pdwis,mis", "gamma": 0.9, "progress": False} | options
    return lit_ope.evaluate(log, policies or {"p": rule()}, **options).results["policies"]["p"]


def figures(found):
    """Every value and interval, with NaN for those that are withheld."""
    parts = [found, found["gain"], *found["estimates"].values()]
    return np.array([[part["value"], *part["interval"]] for part in parts], float)


def assert_same(first, second):
    assert first["value"] is not None
    assert (first["estimator"], first["verdict"]) == (second["estimator"], second["verdict"])
    np.testing.assert_allclose(figures(first), figures(second), rtol=1e-4, atol=1e-4)


@quick
@given(problems, st.sampled_from(["reward", "action", "obs_x"]))
def test_the_order_of_the_rows(problem, key):
    log = random_log(*problem)
    assert_same(answer(log), answer(log.sort_values(key)))


@quick
@given(problems)
def test_the_order_of_the_columns(problem):
    log = random_log(*problem)
    assert_same(answer(log), answer(log[log.columns[::-1]]))


@quick
@given(problems)
def test_labels(problem):
    log = random_log(*problem)
    renamed = log.assign(action=log.action.map({"treat": "z", "wait": "a"}), episode="e" + (-log.episode).astype(str))
    renamed = renamed.rename(columns={"obs_y": "obs_a"})
    assert_same(answer(log), answer(renamed, {"p": rule("z", "a", "obs_a")}))


@quick
@given(problems, st.sampled_from([1e-4, 1, 1e6]), st.sampled_from([-50, 1e5]))
def test_the_scale_and_shift_of_the_rewards(problem, scale, shift):
    log = random_log(*problem)
    plain, moved = answer(log), answer(log.assign(reward=scale * (log.reward + shift)))
    expected = figures(plain) + shift * sum(0.9**step for step in range(problem[1]))
    expected[1] = figures(plain)[1]  # the gain
    assert moved["verdict"] == plain["verdict"]
    np.testing.assert_allclose(figures(moved) / scale, expected, rtol=0, atol=0.02 * np.ptp(plain["interval"]))


@quick
@given(problems, st.sampled_from(["is", "dr", "dpe"]))
def test_one_more_estimator(problem, extra):
    log = random_log(*problem)
    few, more = answer(log)["estimates"], answer(log, estimators=f"{extra},wdr,pdwis,mis")["estimates"]
    assert {name: more[name] for name in few} == few
    assert answer(log, estimators="mis")["estimates"]["mis"] == few["mis"]


@quick
@given(problems)
def test_one_more_candidate(problem):
    log = random_log(*problem)
    alone = answer(log, estimators=None)
    second = answer(log, {"other": rule(above=1), "p": rule()}, estimators=None)
    assert [second[key] for key in ("estimates", "interval", "gain")] == [
        alone[key] for key in ("estimates", "interval", "gain")
    ]
    assert second["verdict"] in (alone["verdict"], "cannot_tell")  # the two share the risk of a wrong verdict


@pytest.mark.parametrize("estimator", ["model", "fqe"])
def test_the_networks_do_not_depend_on_the_order_of_the_rows(estimator):
    log, options = random_log(0, 4, True), {"estimators": estimator, "model_steps": 50, "fqe_steps": 50, "cache": False}
    assert answer(log, **options) == answer(log.sort_values("reward"), **options)
