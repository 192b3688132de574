"""The models and the DataModule under a stock Trainer."""

import copy
import csv
import json
import subprocess
import sys
from pathlib import Path

import lightning
import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint, RichProgressBar
from lightning.pytorch.plugins.io import TorchCheckpointIO
from torch.utils.data import DataLoader

import lit_ope
from lit_ope.core.policy import chosen_actions
from lit_ope.envs.pendulum import pendulum_episodes
from tests import tabular
from tests.support import ROOT, TINY_FIT, TINY_MODEL, environment, run, run_here

pytestmark = pytest.mark.usefixtures("here")
OFF = lit_ope.WandbOptions(mode="disabled")
MODELS = {
    "test/action_mse": lambda: lit_ope.DPEDecisionTransformer(**TINY_MODEL),
    "test/nll": lambda: lit_ope.GaussianBehaviorPolicy(width=16),
    "value/syn": lambda: lit_ope.RewardDDPM(width=16, samples=4, ddim_steps=2),
}


def bare(**options):
    return lightning.Trainer(**{"accelerator": "cpu", "enable_progress_bar": False, "max_steps": 6} | options)


@pytest.fixture
def data(small_log):
    return lit_ope.TrajectoryDataModule(small_log, batch_size=8, held_out=0.3)


@pytest.mark.parametrize("metric", MODELS)
def test_fit_validate_test_resume_and_load(data, metric):
    model, saving = MODELS[metric](), ModelCheckpoint(".", "{step}", every_n_train_steps=3, save_top_k=-1)
    trainer = bare(callbacks=[saving])
    trainer.fit(model, datamodule=data)
    (validated,), (tested,) = trainer.validate(model, datamodule=data), trainer.test(model, datamodule=data)
    assert validated[f"val/{metric.removeprefix('test/')}"] == tested[metric]

    resumed = MODELS[metric]()
    resumed.seed += 1  # the checkpoint's seed must win
    bare().fit(resumed, datamodule=data, ckpt_path="step=3.ckpt")
    loaded = type(model).load_from_checkpoint("step=6.ckpt", map_location="cpu")
    for other in (resumed, loaded, copy.deepcopy(model)):
        torch.testing.assert_close(other.state_dict(), model.state_dict(), rtol=0, atol=0)
    stored = lit_ope.TrajectoryDataModule.load_from_checkpoint("step=6.ckpt")
    assert stored.settings == data.settings
    assert bare().test(MODELS[metric](), datamodule=stored, ckpt_path="step=6.ckpt") == [tested]


def test_the_held_out_error_is_a_mean_over_steps():
    data = lit_ope.TrajectoryDataModule(tabular.sample_log(50, seed=0), batch_size=4, held_out=0.5)
    model, trainer = lit_ope.CategoricalBehaviorPolicy(), bare()
    trainer.fit(model, datamodule=data)
    log = data.held_out_episodes
    exact = -model(torch.from_numpy(log.features)).log_prob(torch.from_numpy(log.actions)).mean()
    assert trainer.test(model, datamodule=data) == [{"test/nll": pytest.approx(exact.item())}]


class Cloning(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net, self.episodes = torch.nn.Linear(3, 1), 0

    def training_step(self, batch):
        return (self.net(batch.observations) - batch.actions)[batch.valid].square().mean()

    def validation_step(self, batch):
        self.episodes += len(batch.lengths)

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())

    def policy(self):
        return self.net


def test_the_data_and_the_callback_serve_anyones_module(data):
    bare().fit(MODELS["value/syn"](), datamodule=data)  # what that model asked for must not linger
    first, second = (next(iter(data.train_dataloader())) for _ in range(2))
    assert first.observations.shape == (8, 20, 3)
    assert torch.equal(first.actions, second.actions)
    model, callbacks = Cloning(), [lit_ope.OPECallback(model_steps=20)]
    trainer = bare(max_steps=-1, max_epochs=2, num_sanity_val_steps=0, callbacks=callbacks)
    trainer.fit(model, datamodule=data)
    assert (trainer.global_step, model.episodes) == (2 * 7 * 40 // 8, 2 * 3)
    assert trainer.callback_metrics["val/ope/value"] < 0


def test_a_model_takes_a_bare_loader(data):
    for loader in (data.train_dataloader(), DataLoader(data.train_dataset, batch_size=4, shuffle=True)):
        model = MODELS["test/action_mse"]()
        bare().fit(model, loader, data.val_dataloader())
        assert (model.updates, model.behavior.updates) == (6, 20)
    with pytest.raises(lit_ope.InputError, match="TrajectoryDataModule"):
        bare().fit(MODELS["test/nll"](), DataLoader(range(9)))


def test_the_value_drives_checkpoints_and_early_stopping(data, monkeypatch):
    fits, fit = [], lightning.Trainer.fit
    monkeypatch.setattr(lightning.Trainer, "fit", lambda *args, **kwargs: fits.append(args[1]) or fit(*args, **kwargs))
    best = ModelCheckpoint(monitor="val/ope/raw_value", mode="max")  # so few updates give no supported value
    stopping = EarlyStopping("val/ope/value", mode="max", min_delta=1e9, patience=2)
    callbacks = [lit_ope.OPECallback(model_steps=21), best, stopping]
    trainer = bare(max_steps=100, val_check_interval=5, callbacks=callbacks)
    trainer.fit(MODELS["test/action_mse"](), datamodule=data)
    assert trainer.global_step == 15
    assert [type(model).__name__ for model in fits].count("DynamicsEnsemble") == 2  # two presets, once each
    again = trainer.validate(datamodule=data, ckpt_path="best")[0]
    assert again["val/ope/raw_value"] == pytest.approx(best.best_model_score.item())


def test_the_example_gives_the_same_figures_on_one_rank_and_on_two(here):
    log = tabular.sample_log(60, seed=0)
    table = {"episode": log.episode_index, "state": log.features.argmax(axis=1), "action": log.actions}
    pd.DataFrame(table | {"reward": log.rewards, "done": np.diff(log.episode_index, append=-1) != 0}).to_csv(
        "log.csv", index=False
    )
    # Not 4 steps: Lightning takes a validation interval of 1 for 1.0, and then saves only at the epoch's end.
    example = [sys.executable, ROOT / "examples/bare_trainer.py", "log.csv", "--steps=8", "--devices=2"]
    subprocess.run(example, env=environment(), check=True, capture_output=True, timeout=240)
    (metrics,) = here.glob("lightning_logs/*/metrics.csv")
    curve = [float(row["val/ope/value"]) for row in csv.DictReader(metrics.open()) if row["val/ope/value"]]
    assert len(curve) == 4
    (best,) = here.glob("lightning_logs/*/checkpoints/*.ckpt")
    two = pd.read_csv(metrics).query("`val/ope/value` == `val/ope/value`.max()").iloc[0]
    data = lit_ope.TrajectoryDataModule("log.csv", env_id=None)
    (one,) = bare(callbacks=[lit_ope.OPECallback()]).validate(lit_ope.load_model(best), datamodule=data)
    assert {"val/action_mse", "val/ope/value", "val/ope/ess"} <= one.keys()
    assert one == pytest.approx({name: two[name] for name in one}, rel=1e-5)


class Counting(TorchCheckpointIO):
    saved = 0

    def save_checkpoint(self, *args, **kwargs):
        self.saved += 1
        super().save_checkpoint(*args, **kwargs)


def test_our_defaults_yield_to_the_users(data, here):
    plugin, callbacks = Counting(), [RichProgressBar(), ModelCheckpoint("mine"), lit_ope.OPECallback(simulate=False)]
    options = {"max_epochs": 1, "callbacks": callbacks, "plugins": [plugin], "gradient_clip_val": 1.0}
    lit_ope.fit(MODELS["test/action_mse"](), data, "run", trainer=options | {"precision": "bf16-mixed"}, wandb=OFF)
    assert plugin.saved == 2
    assert lit_ope.load_model(*here.glob("mine/*.ckpt")).updates == 7 * 40 // 8
    curves = Path("run/metrics.csv").read_text()
    assert "val/ope/ess" in curves
    assert "val/ope/value" not in curves


SUBCLASSES = """
import lit_ope

class Mine(lit_ope.DPEDecisionTransformer):
    def __init__(self, shift: float = 0.0, **settings):
        super().__init__(**settings)

    def forward(self, *args, **kwargs):
        return super().forward(*args, **kwargs) + self.hparams["shift"]

class MyData(lit_ope.TrajectoryDataModule):
    def __init__(self, keep: int = 10, **settings):
        super().__init__(**settings)
        self.log = self.log.select(range(keep))
"""


def test_subclasses_work_everywhere_and_a_checkpoint_imports_none(here, small_log, monkeypatch, capsys):
    (here / "subclasses.py").write_text(SUBCLASSES)
    mine = ["--model", "subclasses.Mine", "--model.shift=50", "--data", "subclasses.MyData", "--data.keep=6"]
    options = [f"--data.source={small_log}", "--trainer.max_steps=2", "--wandb.mode=disabled", "--run_dir=a"]
    run("fit", *mine, *TINY_FIT[3:], *options, cwd=here)
    monkeypatch.syspath_prepend(here)
    assert run_here("test", "--run_dir", "a") == 2
    assert "--import" in capsys.readouterr().err
    assert run_here("test", "--run_dir", "a", "--import", "subclasses", "--estimate=false") == 0
    log = lit_ope.load_episodes(small_log)
    mean = json.loads(Path("a/metrics.json").read_text())["data/mean_return"]
    assert mean == pytest.approx(log.returns()[:6].mean())
    np.testing.assert_allclose(chosen_actions(lit_ope.load_policy("a"), log), 2)
    assert run_here("fit", "--config", "a/config.yaml", "--run_dir", "b") == 0


def test_numpy_settings_leave_a_checkpoint_that_loads(data):
    model, trainer = lit_ope.DPEDecisionTransformer(np.float64(-5), **TINY_MODEL), bare()
    trainer.fit(model, datamodule=data)
    assert lit_ope.load_model(trainer.checkpoint_callback.best_model_path).target_return == -5


def test_a_live_model_and_its_checkpoint_are_one_candidate():
    log = pendulum_episodes(40).head(3)
    model = lit_ope.GaussianBehaviorPolicy(width=16)
    lit_ope.fit(model, lit_ope.TrajectoryDataModule(log), "run", trainer={"max_steps": 5}, wandb=OFF)
    found = lit_ope.evaluate(log, {"live": model, "saved": "run"}, gamma=1, estimators="wis").results["policies"]
    assert found["live"] == found["saved"]
    assert found["live"]["test_episodes"] == 4  # those that were held out


def test_fit_then_test_twice_in_one_script_on_two_ranks(here, small_log):
    (here / "script.py").write_text(f"""
import lit_ope
off = lit_ope.WandbOptions(mode="disabled")
for steps in (2, 3):
    model, data = lit_ope.GaussianBehaviorPolicy(width=8), lit_ope.TrajectoryDataModule({str(small_log)!r}, env_id=None)
    run = lit_ope.fit(model, data, trainer=dict(devices=2, max_steps=steps), wandb=off)
    lit_ope.test(run, trainer=dict(devices=2))
""")
    done = subprocess.run([sys.executable, "script.py"], env=environment(), capture_output=True, text=True, timeout=240)
    assert done.returncode == 0, done.stderr
    assert len(list(here.glob("runs/*/metrics.json"))) == 2
