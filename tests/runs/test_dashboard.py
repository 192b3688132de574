"""The W&B workspace and the sweep name only what runs really log."""

import runpy

import pytest
import yaml

from lit_ope.cli.fit import FitCLI
from tests.support import ROOT, TINY_FIT, run_here, wandb_history


@pytest.fixture(scope="module")
def logged(tmp_path_factory, small_log):
    folder = tmp_path_factory.mktemp("dashboard")
    shared = ["--data.source", small_log, "--trainer.max_steps=50"]
    validating = ["--trainer.limit_val_batches=1.0", "--trainer.val_check_interval=50"]
    fits = {
        "dpe": [*TINY_FIT, *validating, "--model.behavior_steps=50", "--rollouts.validation_episodes=3"],
        "ddpm": ["fit", "--config=ddpm_pendulum", "--model.samples=10"],
    }
    for name, fit in fits.items():
        assert run_here(*fit, *shared, "--run_dir", folder / name) == 0
        with pytest.MonkeyPatch.context() as patch:  # so small a log supports no estimate, and nulls are not logged
            patch.setattr("lit_ope.core.estimate.Estimate.objecting", lambda estimate, *_: estimate)
            assert run_here("test", "--run_dir", folder / name) == 0
    return {key.split(".")[0] for file in folder.glob("*/wandb/offline-run-*/*.wandb") for key in wandb_history(file)}


def test_every_panel_names_a_logged_metric(logged):
    workspace = runpy.run_path(str(ROOT / "scripts/wandb_dashboard.py"))["build"]("team", "project")
    for panel in (panel for section in workspace.sections for panel in section.panels):
        fields = [getattr(panel, name, None) for name in ("x", "y", "metrics", "media_keys", "table_name")]
        named = {name for field in filter(None, fields) for name in (field if isinstance(field, list) else [field])}
        assert named
        assert named <= logged


def test_the_sweep_sets_real_options_and_reads_a_logged_metric(logged):
    sweep = yaml.safe_load((ROOT / "configs/sweeps/dpe_loss.yaml").read_text())
    assert sweep["metric"]["name"] in logged
    for name, choice in sweep["parameters"].items():
        for value in choice["values"]:
            config = FitCLI(["--config=dpe_hopper", f"--{name}={value}"]).config
            assert config[name.replace("model.", "model.init_args.")] == value
