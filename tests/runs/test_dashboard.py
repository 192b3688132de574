"""The W&B workspace and the sweep name only what runs really log."""

import runpy

import pytest
import yaml

from lit_ope.cli.fit import FitCLI
from tests.support import ROOT, TINY_FIT, run_here, wandb_history, wandb_records


@pytest.fixture(scope="module")
def logged(tmp_path_factory, small_log):
    folder = tmp_path_factory.mktemp("dashboard")
    shared = ["--data.source", small_log, "--trainer.max_steps=50"]
    validating = ["--trainer.limit_val_batches=1.0", "--trainer.val_check_interval=50"]
    fits = {
        "dpe": [*TINY_FIT, *validating, "--model.behavior_steps=50", "--rollouts.validation_episodes=3"],
        "improve": [*TINY_FIT, "--config=improve", "--improve.steps=40", "--improve.model_steps=10"],
        "ddpm": ["fit", "--config=ddpm_pendulum", "--model.samples=10"],
    }
    for name, fit in fits.items():
        with pytest.MonkeyPatch.context() as patch:  # so small a log supports no estimate, and nulls are not logged
            patch.setattr("lit_ope.core.estimate.Estimate.objecting", lambda estimate, *_: estimate)
            patch.setattr("lit_ope.improvement.stage.require_room", lambda _: None)
            patch.setattr("lit_ope.improvement.procedure.Procedure._needs_simulators", lambda _: True)
            assert run_here(*fit, *shared, "--run_dir", folder / name) == 0
            assert run_here("test", "--run_dir", folder / name) == 0
    return {key.split(".")[0] for file in folder.glob("*/wandb/offline-run-*/*.wandb") for key in wandb_history(file)}


def test_every_panel_names_a_logged_metric(logged):
    workspace = runpy.run_path(str(ROOT / "scripts/wandb_dashboard.py"))["build"]("team", "project")
    for panel in (panel for section in workspace.sections for panel in section.panels):
        fields = [getattr(panel, name, None) for name in ("x", "y", "metrics", "media_keys", "table_name")]
        named = {name for field in filter(None, fields) for name in (field if isinstance(field, list) else [field])}
        assert named
        assert named - {"val/ope/lower", "val/ope/upper"} <= logged  # either end may be open


def test_the_sweep_sets_real_options_and_reads_a_logged_metric(logged):
    sweep = yaml.safe_load((ROOT / "configs/sweeps/dpe_loss.yaml").read_text())
    assert sweep["metric"]["name"] in logged
    for name, choice in sweep["parameters"].items():
        for value in choice["values"]:
            config = FitCLI(["--config=dpe_hopper", f"--{name}={value}"]).config
            assert config[name.replace("model.", "model.init_args.")] == value


def test_the_workspace_opens_with_the_value_curve():
    workspace = runpy.run_path(str(ROOT / "scripts/wandb_dashboard.py"))["build"]("team", "project")
    assert workspace.sections[0].panels[0].y[0] == "val/ope/value"


def test_an_open_run_is_used_and_left_open_and_test_finds_it_again(here, small_log):
    import wandb

    with wandb.init(project="theirs", id="chosen", mode="offline", dir=here) as theirs:
        fit = ["fit", "--config=behavior_pendulum", f"--data.source={small_log}", "--trainer.max_steps=50"]
        assert run_here(*fit, "--run_dir=a") == 0
        theirs.log({"afterwards": 1})
    assert {"behavior/nll", "afterwards"} <= wandb_history(*here.glob("wandb/offline-run-*/*.wandb")).keys()
    assert run_here("test", "--run_dir=a", "--rollouts.episodes=0") == 0
    (file,) = here.glob("a/wandb/offline-run-*/*.wandb")
    started = next(record.run for record in wandb_records(file) if record.HasField("run"))
    assert (started.run_id, started.project) == ("chosen", "theirs")
