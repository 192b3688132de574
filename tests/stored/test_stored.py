"""Files that released versions wrote. `expected.json` holds what they gave then. Add samples; never rewrite one."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import lit_ope
from lit_ope.report.results import Report
from tests.support import run_here

RUNS = ["transformer", "gaussian", "categorical", "diffusion"]


@pytest.fixture
def expected(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "format_1", tmp_path / "stored"))
    return json.loads(Path("expected.json").read_text())


def outputs(run):
    model = lit_ope.load_model(f"{run}/checkpoints/last.ckpt")
    if run == "diffusion":
        noisy, a, s = torch.linspace(-1, 1, 8).view(1, 1, 8), torch.tensor([0.6]), torch.tensor([0.8])
        return model.coders[0].decode(model.averaged.module[0](noisy, a, s)).rewards.tolist()
    observations = torch.linspace(-1, 1, 2 * model.spaces.observation_dim).view(2, -1)
    decision = model.policy()(lit_ope.History.start(observations))
    if run == "transformer":
        return decision.flatten().tolist()
    return decision.log_prob(torch.ones(decision.batch_shape)).flatten().tolist()


@pytest.mark.parametrize("run", RUNS)
def test_a_checkpoint_gives_the_same_outputs(expected, run):
    assert outputs(run) == pytest.approx(expected[run], rel=1e-4, abs=1e-5)


@pytest.mark.parametrize("run", RUNS)
def test_a_run_folder_is_recognised_and_tested(expected, run):
    assert run_here("test", "--run_dir", run, "--estimate=false", "--rollouts.episodes=0") == 0
    assert json.loads(Path(run, "metrics.json").read_text())["data/mean_return"] == pytest.approx(
        expected["cartpole-v0" if run == "categorical" else "pendulum-v0"]
    )


def test_results_still_draw_their_page(expected):
    page = Report(json.loads(Path("results.json").read_text())).to_html()
    assert "“targeted” is the top candidate" in page
    assert "41.64 to 43.14" in page


def test_a_newer_format_is_refused(expected):
    checkpoint = torch.load("gaussian/checkpoints/last.ckpt")
    checkpoint["lit_ope"]["format"] = 1000
    torch.save(checkpoint, "newer.ckpt")
    with pytest.raises(lit_ope.InputError, match="Upgrade lit_ope"):
        lit_ope.load_model("newer.ckpt")


@pytest.mark.parametrize("run", RUNS)
def test_an_unfinished_run_resumes(expected, run):
    record, config = json.loads(Path(run, "run.json").read_text()), Path(run, "config.yaml")
    steps = record["config"]["trainer"]["max_steps"] = record["config"]["trainer"]["max_steps"] + 3
    record["config"]["data"]["source"] = str(Path(record["config"]["data"]["source"]).resolve())
    Path(run, "run.json").write_text(json.dumps(record | {"finished_at": None}))
    before = lit_ope.load_model(f"{run}/checkpoints/last.ckpt")
    assert run_here("fit", "--config", config, "--trainer.max_steps", steps, "--run_dir", run) == 0
    after = lit_ope.load_model(f"{run}/checkpoints/last.ckpt")
    assert (before.updates, after.updates) == (steps - 3, steps)
    assert before.trained_on == after.trained_on == record["data_fingerprint"]
    assert torch.load(f"{run}/checkpoints/last.ckpt")["TrajectoryDataModule"]["split_by"] == "position"
