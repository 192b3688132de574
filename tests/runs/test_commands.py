import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
import yaml

import lit_ope
from lit_ope.cli.fit import FitCLI
from lit_ope.core.policy import chosen_actions
from tests.support import ROOT, TINY_FIT, environment, run_here

QUIET = ["--trainer.max_steps", 5, "--wandb.mode", "disabled"]
FAST_TEST = ["test", "--estimate", "false"]
CONFIGS = sorted((ROOT / "configs").glob("*.yaml"))
OVERLAYS = [path for path in CONFIGS if path.read_text().startswith("# Overlay")]


@pytest.fixture
def fit(here, small_log):
    return lambda *args: run_here(*TINY_FIT, *QUIET, "--data.source", small_log, *args)


@pytest.mark.parametrize("config", CONFIGS, ids=lambda path: path.stem)
def test_every_config_loads(config, here):
    cli = FitCLI([*(["--config", "dpe_hopper"] if config in OVERLAYS else []), "--config", config.stem])
    for name, value in yaml.safe_load(config.read_text()).get("model", {}).get("init_args", {}).items():
        assert cli.objects.model.hparams[name] == value
    assert not list(here.iterdir())


def test_the_hopper_config_is_the_papers(capsys):
    assert run_here("fit", "--config", "configs/dpe_hopper.yaml", "--print_config") in (0, None)
    config = yaml.safe_load(capsys.readouterr().out)
    assert config["data"]["source"] == "hopper-medium-v2"
    assert (
        config["model"]["init_args"].items()
        >= {"context": 20, "layers": 3, "width": 128, "target_return": 3600}.items()
    )


def test_interpolation_follows_overrides(here):
    (here / "mine.yaml").write_text("model:\n  init_args:\n    warmup_steps: ${trainer.max_steps}\n")
    cli = FitCLI(["--config", "dpe_pendulum", "--config", "mine.yaml", "--trainer.max_steps", "77"])
    assert cli.objects.model.hparams["warmup_steps"] == 77


def test_fit_fit_test_beside_the_users_own_config(fit, here, capsys):
    (here / "config.yaml").write_text("mine: true\n")
    assert fit() == 0
    (first,) = (here / "runs").iterdir()
    assert fit("--config", "plain_dt") == 0
    (second,) = set((here / "runs").iterdir()) - {first}
    capsys.readouterr()
    assert run_here(*FAST_TEST) == 0
    printed = capsys.readouterr().out
    assert second.name in printed
    assert "effective sample size" in printed or "average" in printed
    assert (here / "config.yaml").read_text() == "mine: true\n"
    assert not (first / "metrics.json").exists()
    metrics = json.loads((second / "metrics.json").read_text(), parse_constant=pytest.fail)
    assert metrics["ope/dpe"] is metrics["ope/wis"] is None
    assert metrics["test/normalized_score"] == pytest.approx(100 * (metrics["test/return"] + 1221) / (1221 - 147.4))
    assert torch.load(second / "checkpoints/last.ckpt")["global_step"] == 5


def test_a_saved_config_repeats_the_run(fit, here):
    assert fit("--run_dir", "a") == 0
    assert run_here("fit", "--config", "a/config.yaml", "--run_dir", "b") == 0
    first, second = (lit_ope.load_model(here / run / "checkpoints/last.ckpt").state_dict() for run in "ab")
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert run_here("fit", "--config", "a/config.yaml", "--run_dir", "a") == 0


def test_a_folder_holds_one_run(fit, here, capsys):
    assert fit("--run_dir", "a") == 0
    saved = (here / "a/checkpoints/last.ckpt").read_bytes()
    assert fit("--run_dir", "a") == 0
    assert fit("--run_dir", "a", "--model.beta", "3") == 2
    assert "model.init_args.beta was" in capsys.readouterr().err
    assert fit("--run_dir", "a", "--trainer.gradient_clip_val", "3") == 2
    assert fit("--run_dir", ".") == 2
    assert (here / "a/checkpoints/last.ckpt").read_bytes() == saved


def test_a_checkpoint_acts_in_a_new_process_with_the_data_gone(here, small_log):
    shutil.copytree(small_log, here / "log-v0")
    assert run_here(*TINY_FIT, *QUIET, "--data.source", "log-v0", "--run_dir", "a") == 0
    log = lit_ope.load_episodes("log-v0").select([0]).head(1)
    first = log.observations[0].tolist()
    expected = chosen_actions(lit_ope.load_policy("a"), log)
    shutil.move("a/checkpoints/last.ckpt", "alone.ckpt")
    for folder in ("a", "log-v0"):
        shutil.rmtree(folder)
    code = f"from lit_ope import Agent, load_policy; print(Agent(load_policy('alone.ckpt')).act({first})[0])"
    printed = subprocess.check_output([sys.executable, "-c", code], env=environment(), text=True)
    assert np.float32(printed) == expected[0, 0]


class Hostile:
    def __reduce__(self):
        return os.mkdir, ("ran",)


@pytest.mark.parametrize("attack", ["pickle", "model", "env_id", "hyper_parameters"])
def test_a_checkpoint_runs_and_imports_nothing(fit, here, monkeypatch, attack):
    (here / "hostile.py").write_text("import os\nos.mkdir('ran')\n")
    monkeypatch.syspath_prepend(here)
    assert fit("--run_dir", "a") == 0
    checkpoint = torch.load("a/checkpoints/last.ckpt")
    match attack:
        case "pickle":
            checkpoint["extra"] = Hostile()
        case "model":
            checkpoint["lit_ope"]["model"] = "hostile.Model"
        case "env_id":
            checkpoint["TrajectoryDataModule"]["settings"]["env_id"] = "hostile:Env-v0"
        case "hyper_parameters":
            checkpoint["hyper_parameters"] |= {"_instantiator": "hostile.make", "_class_path": "hostile.Model"}
    torch.save(checkpoint, "bad.ckpt")
    assert run_here(*FAST_TEST, "--ckpt_path", "bad.ckpt", "--wandb.mode", "disabled", "--rollouts.episodes", 1) == (
        0 if attack == "hyper_parameters" else 2
    )
    if attack == "hyper_parameters":
        lit_ope.DPEDecisionTransformer.load_from_checkpoint("bad.ckpt")
    assert not (here / "ran").exists()


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--data.source", "missing.hdf5"], "missing.hdf5: there is no such file"),
        (["--data.env_id", "CartPole-v1"], "CartPole-v1 has observations of size 4"),
        (["--data.env_id", "Nope-v1"], "not a registered"),
        (["--model.widht", "3"], "widht"),
        (["--model.heads", "3"], "multiple of heads"),
        (["--model.density", "odd"], "density"),
        (["--nope", "1"], "--nope"),
        (["--config", "nope"], "no such config"),
        (["--trainer.max_steps", "0"], "above 0"),
        (["--trainer.accelerator", "abacus"], "abacus"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(fit, here, capsys, args, message):
    assert fit(*args) == 2
    error = capsys.readouterr().err
    assert message in error
    assert len(error.splitlines()) < 12
    assert not list(here.iterdir())


@pytest.mark.parametrize(
    ("content", "message"), [("seed_everything: 1".encode("utf-16"), "Save it as UTF-8"), (b"a:\n\tb: 1", "line 2")]
)
def test_an_unreadable_config_is_named(fit, here, capsys, content, message):
    (here / "mine.yaml").write_bytes(content)
    assert fit("--config", "mine.yaml") == 2
    error = capsys.readouterr().err
    assert error.startswith("error: mine.yaml: ")
    assert message in error


def test_test_refuses_what_it_cannot_score(fit, here, capsys, small_log):
    def refusal(*args):
        assert run_here(*FAST_TEST, *args) == 2
        return capsys.readouterr().err

    assert "no finished run" in refusal()
    assert "no such checkpoint" in refusal("--ckpt_path", "http://127.0.0.1:9/a.ckpt")
    assert fit("--run_dir", "a") == 0
    assert "would take in training episodes" in refusal("--run_dir", "a", "--data.seed", "1")
    assert "cannot be set" in refusal("--run_dir", "a", "--model.samples", "1")
    (here / "cut.ckpt").write_bytes((here / "a/checkpoints/last.ckpt").read_bytes()[:5000])
    assert "cut off" in refusal("--ckpt_path", "cut.ckpt")
    checkpoint = torch.load("a/checkpoints/last.ckpt")
    checkpoint["state_dict"]["updates"].zero_()
    torch.save(checkpoint, "untrained.ckpt")
    assert "untrained" in refusal("--ckpt_path", "untrained.ckpt")


def test_the_behavior_policy_trains_alone(here, small_log):
    assert run_here("fit", "--config", "behavior_pendulum", "--data.source", small_log, *QUIET, "--run_dir", "a") == 0
    metrics = lit_ope.test("a", rollouts={"episodes": 2}).metrics
    held_out = lit_ope.TrajectoryDataModule(small_log).held_out_episodes
    decision = lit_ope.load_policy("a")(lit_ope.History.start(torch.from_numpy(held_out.observations)))
    log_probs = decision.log_prob(torch.from_numpy(held_out.actions))
    assert metrics["test/nll"] == pytest.approx(-log_probs.mean().item(), rel=1e-4)


def test_help_imports_no_heavy_library():
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "lit_ope", "--help"],
        env=environment(),
        capture_output=True,
        text=True,
        check=True,
    )
    assert "evaluate" in imports.stdout
    assert "torch" not in imports.stderr
    assert "numpy" not in imports.stderr
