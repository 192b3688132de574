"""What a report says beside the mean."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit
from scipy.stats import norm

import lit_ope
from scripts.benchmarks.details import make_log, policy, rates
from tests.support import ROOT

POLICIES = {name: policy(name) for name in ("targeted", "eager", "shy")}


def evaluate(log, policies=POLICIES, **options):
    return lit_ope.evaluate(log, policies, **{"gamma": 1, "progress": False, "estimators": "pdwis"} | options)


def test_the_intervals_hold_and_false_verdicts_are_rare(monkeypatch):
    monkeypatch.setattr("lightning.Trainer.fit", lambda *_, **__: pytest.fail("these figures need no model"))
    for kind, rate in rates(logs=100, episodes=600, steps=2).items():
        assert rate <= 0.1 if kind.startswith("false") else rate >= 0.9, kind


def test_a_harmed_group_is_in_the_opening_decision():
    report = evaluate(make_log(3000, 1, 0), by="ward")
    groups = report.to_frame("groups").set_index(["policy", "level"]).verdict
    assert groups["eager"].to_dict() == {"a": "better", "b": "worse", "c": "cannot_tell"}
    assert "“eager” is shown to do harm where ward is b" in report.to_html().partition("<h2>")[0]
    assert "(s)" not in report.to_html()


def test_numbers_split_into_quartiles_and_blanks():
    log = make_log(1000, 1, 0).assign(age=np.r_[np.arange(1, 801), [np.nan] * 200], site=["x", "y"] * 500)
    groups = evaluate(log, by=["age", "site"]).results["policies"]["shy"]["groups"]
    assert {level: group["episodes"] for level, group in groups["age"].items()} == dict.fromkeys(
        ("1 to 200", "201 to 400", "401 to 600", "601 to 800", "(blank)"), 200
    )
    assert list(groups["site"]) == ["x", "y"]


def test_a_candidate_as_the_baseline():
    results = evaluate(make_log(3000, 1, 0), baseline="targeted").results
    pair = next(pair for pair in results["comparisons"] if (pair["a"], pair["b"]) == ("targeted", "shy"))
    assert results["policies"]["shy"]["gain"]["value"] == pytest.approx(-pair["value"])
    assert [results["policies"][name]["verdict"] for name in POLICIES] == ["cannot_tell", "worse", "worse"]
    assert "Keep “targeted”" in lit_ope.Report(results).to_html()


@pytest.mark.parametrize(
    ("options", "message"),
    [({"by": "height"}, "no such"), ({"by": "note"}, "too many levels"), ({"baseline": "old"}, "no candidate")],
)
def test_bad_options_are_refused_before_any_training(options, message, monkeypatch):
    monkeypatch.setattr("lightning.Trainer.fit", lambda *_, **__: pytest.fail("training began"))
    with pytest.raises(lit_ope.InputError, match=message):
        evaluate(make_log(100, 2, 0).assign(note=[f"n{i}" for i in range(200)]), estimators=None, **options)


def test_what_it_does_differently():
    log = make_log(4000, 1, 0)
    log["action"] = np.where(np.random.default_rng(1).random(4000) < 0.9, "wait", "treat")
    found = evaluate(
        log.assign(propensity=np.where(log.action == "wait", 0.9, 0.1)),
        {"p": lambda x: np.where(x[:, 0] > 0, "treat", "wait")},
    ).results["policies"]["p"]
    assert found["agreement"] == pytest.approx(np.mean((log.action == "treat") == (log.obs_ward == "a")))
    assert [(row["action"], row["proposed"]) for row in found["actions"]] == [
        ("treat", pytest.approx(np.mean(log.obs_ward == "a"))),
        ("wait", pytest.approx(np.mean(log.obs_ward != "a"))),
    ]
    assert [(rule["where"], rule["action"], rule["proposed"]) for rule in found["rules"]] == [
        ("obs_ward is a", "treat", 1)
    ]


def test_episodes_needed_is_about_what_it_takes():
    def found(count, seed):
        rng = np.random.default_rng(seed)
        action = rng.integers(2, size=count)
        log = pd.DataFrame({"action": action, "reward": 0.1 * action + rng.normal(size=count), "propensity": 0.5})
        return evaluate(log, {"p": lambda x: torch.ones(len(x))}).results["policies"]["p"]

    needed = np.median([found(1000, seed)["episodes_needed"] or 1000 for seed in range(40)])
    settled = [np.mean([found(int(needed * x), seed)["verdict"] == "better" for seed in range(40)]) for x in (0.5, 2)]
    assert settled[0] < 2 / 3 < settled[1]


@pytest.mark.parametrize(("effect", "fragile"), [(0, True), (3, False)])
def test_sensitivity_flags_a_planted_confounder(effect, fragile):
    rng = np.random.default_rng(0)
    hidden = rng.choice([-1, 1], 4000)
    action = (rng.random(4000) < expit(np.log(2) * hidden)) * 1  # it doubles or halves the odds
    log = pd.DataFrame(
        {"obs": rng.random(4000), "action": action, "reward": effect * action + hidden + rng.normal(0, 0.2, 4000)}
    )
    found = evaluate(log, {"p": lambda x: torch.ones(len(x))}, estimators="wdr").results["policies"]["p"]
    assert found["verdict"] == "better"
    assert 1.6 < found["sensitivity"] <= 2 if fragile else found["sensitivity"] > 10


def test_bad_cases_and_groups_from_the_simulators():
    log = make_log(900, 12, 0)
    found = evaluate(log, {"p": lambda x: torch.ones(len(x))}, estimators="model", model_steps=300, by="ward").results[
        "policies"
    ]["p"]
    quantile, (lower, upper) = -12 + 12**0.5 * norm.ppf(0.3), found["risk"]["quantile_10"]["interval"]
    assert found["risk"]["source"] == "simulator"
    assert lower < quantile < upper < lower + 8
    assert [group["value"] for group in found["groups"]["ward"].values()] == pytest.approx([12, -12, 0], abs=1)


def test_the_checks_that_withhold_a_mean_withhold_the_rest():
    found = evaluate(make_log(200, 12, 0), {"p": lambda x: torch.ones(len(x))}, by="ward").results["policies"]["p"]
    for figure in (found["gain"], found["risk"]["cvar_10"], *found["groups"]["ward"].values()):
        assert figure["value"] is None
    assert found["risk"]["cvar_10"]["reasons"] == found["groups"]["ward"]["a"]["reasons"] == found["reasons"][:1]


@pytest.mark.parametrize(
    "path", sorted((ROOT / "tests/stored").rglob("results.json")), ids=lambda path: path.parent.name
)
def test_stored_results_still_give_their_page_and_tables(path):
    report = lit_ope.Report.load(path.parent)
    assert report.to_frame().policy.tolist() == json.loads(path.read_text())["ranking"]
    assert report._repr_html_().startswith("<iframe")
