"""Every estimator against exact values."""

import itertools
import runpy

import lightning
import numpy as np
import pytest
import torch

import lit_ope
from lit_ope.evaluation.estimators import ESTIMATORS
from lit_ope.evaluation.needs import ON_POLICY
from tests.support import ROOT
from tests.tabular import BAD, FIRST, GAMMA, GOOD, LOGGER, STATES, as_policy, exact_value, sample_log

OFF_POLICY = [estimator.name for estimator in ESTIMATORS if ON_POLICY not in estimator.needs]
OFF_POLICY.remove("local")  # it is for continuous actions
CANDIDATES = {"good": as_policy(GOOD), "bad": as_policy(BAD)}
EVERY = {"estimators": OFF_POLICY, "model_steps": 500, "fqe_steps": 400}


def evaluate(log, policies, **options):
    return lit_ope.evaluate(log, policies, gamma=GAMMA, progress=False, **options).to_dict()


@pytest.fixture(scope="module")
def results():
    return evaluate(sample_log(8000, seed=0), CANDIDATES, **EVERY)


@pytest.mark.parametrize("estimator", OFF_POLICY)
@pytest.mark.parametrize(("name", "table"), [("good", GOOD), ("bad", BAD)])
def test_converges_to_the_exact_value(results, estimator, name, table):
    found, truth = results["policies"][name]["estimates"][estimator], exact_value(table)
    assert found["supported"], found["reasons"]
    assert found["value"] == pytest.approx(truth, rel=0.04)
    assert np.ptp(found["interval"]) < 0.25 * exact_value(LOGGER)


def test_the_intervals_hold_the_exact_value(results):
    """They are 95% intervals, so one of these may miss. No more may."""
    missed = [
        (name, estimator)
        for name, table in [("good", GOOD), ("bad", BAD)]
        for estimator, found in results["policies"][name]["estimates"].items()
        if not found["interval"][0] <= exact_value(table) <= found["interval"][1]
    ]
    assert len(missed) <= 1, missed


def test_ranking_and_verdicts(monkeypatch):
    monkeypatch.setattr("lightning.Trainer.fit", lambda *_, **__: pytest.fail("the ladder need not climb to a network"))
    results = evaluate(sample_log(8000, seed=0), {**CANDIDATES, "same": as_policy(LOGGER)})
    assert results["ranking"] == ["good", "same", "bad"]
    assert [results["policies"][name]["verdict"] for name in results["ranking"]] == ["better", "cannot_tell", "worse"]
    assert results["policies"]["good"]["estimator"] == "wdr"
    assert results["behavior"]["value"] == pytest.approx(exact_value(LOGGER), rel=0.02)


def test_the_q_values_cut_the_variance(results):
    estimates = results["policies"]["good"]["estimates"]
    assert np.ptp(estimates["dr"]["interval"]) < 0.7 * np.ptp(estimates["pdis"]["interval"])


def test_on_policy_estimators_converge():
    starts = np.eye(STATES)[np.random.default_rng(0).choice(STATES, 2000, p=FIRST)]
    options = {"on_policy": True, "starts": starts, "estimators": "mc,ddpm,assisted,is", "model_steps": 200}
    found = evaluate(sample_log(3000, seed=1), {"logger": as_policy(LOGGER)}, **options)["policies"]["logger"]
    assert found["verdict"] == "cannot_tell"
    assert np.ptp(found["interval"]) <= 1.1 * min(np.ptp(each["interval"]) for each in found["estimates"].values())
    for estimate in found["estimates"].values():
        assert estimate["value"] == pytest.approx(exact_value(LOGGER), rel=0.03)
    assert found["estimates"]["is"]["value"] == pytest.approx(found["estimates"]["mc"]["value"], rel=1e-12)


@pytest.mark.parametrize("episodes", [100, 400])
def test_supported_intervals_cover_in_200_repeats(episodes):
    names, held = ["is", "pdis", "wis", "pdwis"], {}
    for seed in range(200):
        found = evaluate(sample_log(episodes, seed), {"good": CANDIDATES["good"]}, estimators=names, seed=seed)
        cases = [(name, e, GOOD) for name, e in found["policies"]["good"]["estimates"].items()]
        for name, estimate, table in [*cases, ("mc", found["behavior"]["estimates"]["mc"], LOGGER)]:
            if estimate["supported"]:
                held.setdefault(name, []).append(
                    estimate["interval"][0] <= exact_value(table) <= estimate["interval"][1]
                )
    for name in [*names, "mc"]:
        assert len(held[name]) >= 150
        assert np.mean(held[name]) >= 0.9, name


def test_a_shorter_horizon():
    options = {"estimators": "pdwis,wdr,fqe,model", "horizon": 3, "model_steps": 500, "fqe_steps": 400}
    found = evaluate(sample_log(8000, seed=0), {"good": CANDIDATES["good"]}, **options)
    for estimate in found["policies"]["good"]["estimates"].values():
        assert estimate["value"] == pytest.approx(exact_value(GOOD, 3), rel=0.03)


def test_cached_models_give_the_same_figures_with_no_training(results, monkeypatch):
    monkeypatch.setattr("lightning.Trainer.fit", lambda *_, **__: pytest.fail("a model was trained again"))
    again = evaluate(sample_log(8000, seed=0), {"bad": CANDIDATES["bad"]}, **EVERY)
    assert again["policies"]["bad"]["estimates"] == results["policies"]["bad"]["estimates"]


def test_synthetic_transitions_never_narrow_the_interval(monkeypatch):
    monkeypatch.setattr("lit_ope.evaluation.nuisances.DDPM_STEPS", 300)
    log, options = sample_log(1000, seed=2), {"estimators": "fqe", "fqe_steps": 300}
    real, mixed = (
        evaluate(log, {"good": CANDIDATES["good"]}, fqe_synthetic=count, **options)["policies"]["good"]
        for count in (0, 500)
    )
    assert mixed["value"] != real["value"]
    assert mixed["value"] == pytest.approx(exact_value(GOOD), rel=0.15)
    assert mixed["interval"][0] <= real["interval"][0] < real["interval"][1] <= mixed["interval"][1]


def test_an_estimator_of_the_users_own():
    own = runpy.run_path(str(ROOT / "examples/own_estimator.py"))["Clipped"]()
    policies = {"good": CANDIDATES["good"], "greedy": as_policy(GOOD.round())}
    report = lit_ope.evaluate(sample_log(4000, seed=0), policies, gamma=GAMMA, estimators=[own], progress=False)
    good, greedy = (report.results["policies"][name] for name in policies)
    assert (good["estimator"], good["verdict"]) == ("clipped", "better")
    assert good["interval"][0] <= exact_value(GOOD) <= good["interval"][1]
    assert "of the weights were clipped" in greedy["reasons"][0]
    assert "clipped importance sampling" in report.to_html()


def test_a_torch_module_is_the_same_as_a_function_round_it():
    class Greedy(torch.nn.Module):
        def forward(self, observations):
            return observations[:, 0].long()

    module, log = Greedy(), sample_log(200, seed=0)
    options = {"estimators": "dr,wdr,mis,model,fqe", "model_steps": 20, "fqe_steps": 20}
    found = evaluate(log, {"module": module, "function": lambda x: module(x)}, **options)["policies"]
    assert found["module"] == found["function"]


def test_the_trainers_options_reach_the_models_and_their_cache(monkeypatch):
    precisions, fit = [], lightning.Trainer.fit
    monkeypatch.setattr("lightning.Trainer.fit", lambda t, *a, **k: precisions.append(t.precision) or fit(t, *a, **k))
    for precision in (32, "bf16-mixed", "32-true"):
        options = {"estimators": "model", "model_steps": 5, "trainer": {"accelerator": "cpu", "precision": precision}}
        evaluate(sample_log(20, seed=5), {"good": CANDIDATES["good"]}, **options)
    assert [name for name, _ in itertools.groupby(precisions)] == ["32-true", "bf16-mixed"]
