"""The improvement stage, on a task where spending 1 now pays 3 at the next step."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import lit_ope
from lit_ope.functional import clipped_gradient
from lit_ope.improvement.actor_critic import ActorCritic
from lit_ope.improvement.gate import Verdict
from lit_ope.training.run_folder import RunFolder
from tests.runs.logs import SMALL, STEPS, write_log, write_steering
from tests.support import TINY_MODEL, run, run_here


def pushes_of(source):
    return lit_ope.predict(source, pd.DataFrame({"episode": [0, 1], "obs": [-1.0, 1.0]}))["action"].tolist()


def actions_of(source):
    agent = lit_ope.Agent(lit_ope.load_policy(source))
    return np.array([agent.act(np.array([0.5])) for _ in range(STEPS)])


def weights(folder):
    return lit_ope.load_model(folder / "checkpoints/last.ckpt").state_dict()


@pytest.fixture(scope="module")
def improved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("improved")
    assert run_here("fit", *SMALL, write_log(folder / "log.csv"), "--run_dir", folder / "run") == 0
    return folder


@pytest.fixture(scope="module")
def steered(tmp_path_factory):
    folder = tmp_path_factory.mktemp("steered")
    options = [write_steering(folder / "log.csv"), "--improve.policy=transformer", "--run_dir", folder / "run"]
    assert run_here("fit", *SMALL, *options) == 0
    return folder


def test_it_beats_the_log_and_says_so(improved, capsys):
    actions = actions_of(improved / "run")
    assert actions[:-1].all()
    found = lit_ope.Report.load(improved / "run/evaluation").results["policies"]["policy"]
    assert found["verdict"] == "better"
    assert found["interval"][0] <= 3 * (STEPS - 1) - actions.sum() <= found["interval"][1]
    assert found["cross_fitted"]
    assert run_here("test", "--run_dir", improved / "run") == 0
    printed = capsys.readouterr().out
    assert "Verdict: better than the logs" in printed
    assert "kept the improved policy, a small network" in printed
    assert json.loads((improved / "run/metrics.json").read_text())["ope/value"] == found["value"]


def test_evaluate_repeats_the_gate_for_the_run_and_its_stateless_export(improved):
    assert run_here("export", "--run_dir", improved / "run", "--out", improved / "policy.onnx") == 0
    assert lit_ope.load_policy(improved / "policy.onnx").markov
    gate = lit_ope.Report.load(improved / "run/evaluation").results["policies"]["policy"]
    for source in ("run", "policy.onnx"):
        report = lit_ope.evaluate(improved / "log.csv", {"it": improved / source}, gamma=1, progress=False)
        assert report.results["policies"]["it"]["interval"] == pytest.approx(gate["interval"], rel=1e-4)


def test_an_actor_is_tested_only_on_episodes_that_it_never_saw(steered):
    left, right = pushes_of(steered / "run")
    assert left > 0.3 > -0.3 > right
    assert "improve/value" in (steered / "run/metrics.csv").read_text()
    stage = lit_ope.Report.load(steered / "run/evaluation").results["improvement"]
    assert (stage["kept"], stage["trained_episodes"], stage["tested_episodes"]) == (True, 100, 100)
    report = lit_ope.evaluate(steered / "log.csv", {"it": steered / "run"}, gamma=1, model_steps=50, progress=False)
    assert [each["test_episodes"] for each in report.results["policies"].values()] == [100]


def test_a_cautious_actor_stands_in_for_one_that_fails_the_gate(tmp_path, monkeypatch, capsys):
    judge, attempts = Verdict.of, []

    def failing_at_first(*args, attempt=1):
        attempts.append(attempt)
        verdict = judge(*args, attempt=attempt)
        return replace(verdict, doubt="It is in doubt.") if attempt == 1 else verdict

    monkeypatch.setattr(Verdict, "of", failing_at_first)
    folder, log = tmp_path / "run", write_steering(tmp_path / "log.csv")
    assert run_here("fit", *SMALL, log, "--improve.steps=120", "--run_dir", folder) == 0
    assert attempts == [1, 2]
    assert "A bolder policy is unproven" in capsys.readouterr().out
    assert lit_ope.Report.load(folder / "improvement").results["policies"]["policy"]["verdict"] == "better"
    left, right = pushes_of(folder)
    assert left > 0.3 > -0.3 > right
    assert pushes_of(f"{folder}@candidate") != [left, right]
    assert lit_ope.load_model(folder / "checkpoints/candidate.ckpt").unproven == "It is in doubt."


def test_a_run_that_dies_in_each_stage_resumes_bit_for_bit(steered, monkeypatch, tmp_path):
    command = [
        "fit",
        *SMALL,
        f"--data.source={steered / 'log.csv'}",
        "--improve.policy=transformer",
        "--run_dir",
        tmp_path / "run",
        "--checkpoint_every=40",
    ]
    for kind, saved in ((ActorCritic, "actor"), (lit_ope.DPEDecisionTransformer, "taught")):

        def dying(self, *args, step=kind.training_step):
            if self.global_step == 55:
                raise KeyboardInterrupt
            return step(self, *args)

        with monkeypatch.context() as patch:
            patch.setattr(kind, "training_step", dying)
            assert run_here(*command) != 0
        assert torch.load(tmp_path / f"run/checkpoints/{saved}.ckpt")["global_step"] == 40
    assert run_here(*command) == 0
    torch.testing.assert_close(weights(tmp_path / "run"), weights(steered / "run"), rtol=0, atol=0)


def test_giving_options_in_python_asks_for_the_stage(improved, tmp_path):
    log = lit_ope.load_episodes(improved / "log.csv").select(np.arange(10))
    model, data = lit_ope.DPEDecisionTransformer(**TINY_MODEL), lit_ope.TrajectoryDataModule(log)
    options = {"trainer": {"max_steps": 2}, "wandb": lit_ope.WandbOptions(mode="disabled")}
    run = lit_ope.fit(model, data, tmp_path / "run", improve=lit_ope.ImproveOptions(model_steps=5), **options)
    assert "too few independent episodes" in RunFolder(run).record["improvement"]["reason"]


@pytest.mark.parametrize("write", [write_log, write_steering])
def test_two_ranks(write, tmp_path):
    options = [write(tmp_path / "log.csv"), "--trainer.strategy=ddp", "--trainer.devices=2", "--run_dir=run"]
    assert run("fit", *SMALL, *options, cwd=tmp_path).count("kept the improved policy") == 1
    assert pushes_of(tmp_path / "run")[0] > 0.3


def test_an_actor_keeps_to_a_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("lit_ope.improvement.procedure.Procedure._needs_simulators", lambda _: True)
    source = write_steering(tmp_path / "log.csv", 600)
    pd.read_csv(tmp_path / "log.csv").eval("effort = action**2").to_csv(tmp_path / "log.csv", index=False)
    options = ["--data.columns=minimize=effort", "--improve.limits={effort: 1}", "--improve.steps=320"]
    assert run_here("fit", *SMALL, source, *options, "--run_dir", tmp_path / "run") == 0
    policy, position, efforts = lit_ope.load_policy(f"{tmp_path}/run@candidate"), torch.randn(2000, 1), []
    for _ in range(STEPS):
        push = policy(lit_ope.History.start(position))
        position = 0.9 * position + 0.5 * push
        efforts.append(push.square().mean().item())
    assert 0.3 < sum(efforts) < 1.05  # it would be over 2 without the limit


class Always(lit_ope.Improver):
    def __init__(self, action, folds):
        self.action, self.folds, self.seen = action, folds, []

    def propose(self, log):
        self.seen.append(len(log))
        return lambda observations: torch.full((len(observations),), self.action)


def fit_behind_the_gate(improved, folder, improver):
    data, options = lit_ope.TrajectoryDataModule(improved / "log.csv"), lit_ope.WandbOptions(mode="disabled")
    improve = lit_ope.ImproveOptions(policy="network", improver=improver)
    return lit_ope.fit(lit_ope.DPEDecisionTransformer(**TINY_MODEL), data, folder, improve=improve, wandb=options)


@pytest.mark.parametrize(("folds", "seen"), [(0, [210]), (3, [300, 200, 200, 200])])
def test_a_users_learner_never_sees_the_episodes_that_test_it(improved, tmp_path, folds, seen):
    folder = fit_behind_the_gate(improved, tmp_path / "run", improver := Always(1, folds))
    assert improver.seen == pytest.approx(seen, abs=25)
    assert RunFolder(folder).record["improvement"]["improved"]
    assert actions_of(folder).all()


def test_a_policy_that_fails_the_gate_is_kept_apart_and_labelled(improved, tmp_path, caplog):
    folder = fit_behind_the_gate(improved, tmp_path / "run", Always(0, 0))
    assert "It is worse" in RunFolder(folder).record["improvement"]["reason"]
    assert not actions_of(f"{folder}@candidate").any()
    assert lit_ope.load_policy(folder).unproven is None
    assert run_here("export", "--run_dir", f"{folder}@candidate", "--out", tmp_path / "candidate.onnx") == 0
    report = lit_ope.evaluate(improved / "log.csv", {"it": tmp_path / "candidate.onnx"}, gamma=1, progress=False)
    assert "is unproven" in report.to_html()
    lit_ope.test(folder, estimate=False)
    assert "is unproven" in (folder / "improvement/report.html").read_text()


def test_one_long_log_with_weather_is_improved_on(tmp_path):
    rng, hours = np.random.default_rng(0), np.arange(8760)
    outside = 10 - 10 * np.cos(2 * np.pi * hours / 8760) + 4 * np.sin(2 * np.pi * hours / 24) + rng.normal(size=8760)
    heating, inside = rng.integers(2, size=8760), [20.0]
    for weather, heat in zip(outside[:-1], heating, strict=False):
        inside.append(inside[-1] + 0.2 * (weather - inside[-1]) + 4 * heat + rng.normal(0, 0.3))
    log = pd.DataFrame({"time": hours, "obs_inside": inside, "obs_outside": outside, "action": heating})
    log.assign(reward=-np.abs(log.obs_inside - 20) - 0.2 * heating).to_csv(tmp_path / "log.csv", index=False)
    source = ["--data.source", tmp_path / "log.csv", "--data.columns=step=time,exogenous=obs_outside"]
    assert run_here("fit", *SMALL, *source, "--improve.policy=tree", "--run_dir", tmp_path / "run") == 0
    assert RunFolder(tmp_path / "run").record["improvement"]["improved"]
    rooms = pd.DataFrame({"obs_inside": [16, 25], "obs_outside": [5, 15]})
    assert lit_ope.predict(tmp_path / "run", rooms)["action"].tolist() == [1, 0]


@pytest.mark.parametrize(
    ("log", "reason"),
    [
        ({"episodes": 10}, "too few"),
        ({"chance": 1}, "Every logged action is the same"),
        ({"payback": 0}, "not shown to be better"),
    ],
)
def test_with_no_gain_to_show_it_keeps_the_imitating_policy(tmp_path, capsys, log, reason):
    assert run_here("fit", *SMALL, write_log(tmp_path / "log.csv", **log), "--run_dir", tmp_path / "run") == 0
    assert reason in capsys.readouterr().out.partition("The run kept the imitating policy.")[2]
    assert json.loads((tmp_path / "run/run.json").read_text())["improvement"]["improved"] is False
    decision = lit_ope.load_policy(tmp_path / "run")(lit_ope.History.start(torch.rand(200, 1)))
    assert decision.probs[:, 1].mean() == pytest.approx(log.get("chance", 0.5), abs=0.2)


def test_one_continuous_decision(tmp_path):
    rng = np.random.default_rng(0)
    weight, dose = rng.uniform(1, 3, 3000), rng.uniform(0, 4, 3000)
    log = pd.DataFrame({"obs": weight, "action": dose, "reward": rng.normal(0, 0.3, 3000) - (dose - weight) ** 2})
    log.to_csv(tmp_path / "log.csv", index=False)
    assert run_here("fit", *SMALL, "--data.source", tmp_path / "log.csv", "--run_dir", tmp_path / "run") == 0
    doses = lit_ope.load_policy(tmp_path / "run")(lit_ope.History.start(torch.tensor([[1.5], [2.5]])))
    assert doses.ravel().tolist() == pytest.approx([1.5, 2.5], abs=0.3)


def test_advantages_with_a_full_trace_are_returns_less_the_baseline():
    rewards, values = torch.tensor([[1.0], [2], [4]]), torch.tensor([[5.0], [6], [7], [8]])
    found = clipped_gradient.advantages(rewards, values, torch.tensor([[0.5], [0], [0.5]]), trace=1)
    assert found.ravel().tolist() == [1 + 1 - 5, 2 - 6, 4 + 4 - 7]


def test_the_refitted_behaviour_policy_has_the_moments_of_its_draws():
    sampler, actions = torch.distributions.Normal(torch.zeros(3, 1), 2.0), torch.tensor([[1.0], [2], [6]])
    fitted = clipped_gradient.refitted(sampler, actions)
    assert (fitted.loc[0].item(), fitted.scale[0].item()) == pytest.approx((3, 7**0.5))
