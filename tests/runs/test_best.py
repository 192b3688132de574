"""RUN@best, on a task where the return is the sum of the actions, so that a higher target is better."""

import json

import numpy as np
import pandas as pd
import pytest

import lit_ope
from lit_ope.runs import choosing
from lit_ope.training.run_folder import RunFolder
from tests.support import TINY_MODEL, run_here

STEPS = 5


@pytest.fixture(scope="module")
def command(tmp_path_factory):
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("best") / "log.csv"
    actions = rng.uniform(-1, 1, (400, 1)) + rng.uniform(-0.7, 0.7, (400, STEPS))
    columns = {"obs": rng.random(actions.size), "action": actions.ravel(), "reward": actions.ravel()}
    pd.DataFrame({"episode": np.arange(400).repeat(STEPS), **columns}).to_csv(path, index=False)
    model = TINY_MODEL | {"target_return": -3, "learning_rate": 0.01, "dropout": 0}
    options = [f"--model.{name}={value}" for name, value in model.items()]
    options += [f"--data.source={path}", "--data.held_out=0.25", "--trainer.max_steps=200", "--wandb.mode=disabled"]
    return ["fit", "--model=lit_ope.DPEDecisionTransformer", *options]


@pytest.fixture(scope="module")
def run(command, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    assert run_here(*command, "--best=true", "--run_dir", folder) == 0
    return folder


def played(source):
    agent, rng, actions = lit_ope.Agent(lit_ope.load_policy(source)), np.random.default_rng(0), [0.0]
    for _ in range(STEPS):
        actions.append(float(agent.act(rng.random(1), actions[-1])[0]))
    return sum(actions)


def test_it_chooses_a_better_target_and_test_reports_both(run, capsys):
    best, last = played(f"{run}@best"), played(run)
    assert last < -2 < 3 < best
    assert not RunFolder(run).snapshots().exists()
    assert run_here("test", "--run_dir", run) == 0
    assert f"{run}@best is the checkpoint after" in capsys.readouterr().out
    metrics = json.loads((run / "metrics.json").read_text())
    assert metrics["ope/value"] == pytest.approx(last, abs=0.5)
    assert metrics["best/ope/value"] == pytest.approx(best, abs=0.5)


def test_only_held_out_episodes_test_it_also_as_onnx(run, tmp_path):
    assert run_here("export", f"--run_dir={run}@best", "--out", tmp_path / "best.onnx") == 0
    assert played(tmp_path / "best.onnx") == pytest.approx(played(f"{run}@best"), abs=1e-3)
    assert [lit_ope.load_policy(each).selected for each in (run, f"{run}@best", tmp_path / "best.onnx")] == [0, 1, 1]


def test_the_choice_sees_no_held_out_episode_and_survives_a_stop(command, run, here, monkeypatch):
    def stop(snapshots, targets, evaluator):
        assert len(snapshots) == 5
        assert len(evaluator.study.source) == 300
        raise SystemExit(143)

    with monkeypatch.context() as patch:
        patch.setattr(choosing, "choose", stop)
        assert run_here(*command, "--best=true", "--run_dir=run") == 143
    assert run_here(*command, "--best=true", "--run_dir=run") == 0
    assert RunFolder(here / "run").record["best"] == RunFolder(run).record["best"]


def test_a_run_without_one_says_how_to_get_it(command, here):
    assert run_here(*command, "--trainer.max_steps=2", "--run_dir=run") == 0
    with pytest.raises(lit_ope.InputError, match="--best true"):
        lit_ope.load_policy("run@best")
