"""Whatever stops a run, what it saved stays whole and the same command finishes it."""

import errno
import os
import signal
import time
from pathlib import Path

import psutil
import pytest
import torch

import lit_ope
from lit_ope.training.run_folder import RunFolder
from tests.support import ROOT, TINY_FIT, environment, finish, run_here, start

STEPS = 200
LONG = ["--trainer.max_steps", 10**5, "--model.behavior_steps", 2, "--trainer.limit_val_batches", 0]


@pytest.fixture(scope="module")
def command(small_log):
    options = ["--trainer.max_steps", STEPS, "--model.behavior_steps", STEPS, "--checkpoint_every", 20]
    return [*TINY_FIT, *options, "--data.source", small_log, "--wandb.mode", "disabled"]


@pytest.fixture(scope="module")
def unbroken(command, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    assert run_here(*command, "--run_dir", folder) == 0
    return weights(folder)


def weights(folder):
    return torch.load(folder / "checkpoints/last.ckpt")["state_dict"]


def step_of(folder):
    return torch.load(folder / "checkpoints/last.ckpt")["global_step"]


def started(command, folder, stage, **popen):
    """The command, once it is in the warm-up or has saved a checkpoint."""
    process = start(*command, "--run_dir", folder, cwd=folder.parent, **popen)
    deadline = time.monotonic() + 200
    while not (folder / {"behavior": "metrics.csv", "last": "checkpoints/last.ckpt"}[stage]).exists():
        assert process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline
        time.sleep(0.005)
    return process


def test_kills_and_signals_lose_nothing(command, unbroken, tmp_path):
    folder = tmp_path / "run"
    process = started(command, folder, "behavior")
    process.kill()
    finish(process, -signal.SIGKILL)
    process = started(command, folder, "last")
    process.send_signal(signal.SIGINT)
    assert "Stopped and saved" in finish(process, 130)
    assert step_of(folder) < STEPS
    assert run_here("test", "--run_dir", folder) == 2
    assert run_here(*command, "--run_dir", folder) == 0
    torch.testing.assert_close(weights(folder), unbroken, rtol=0, atol=0)


def test_sigterm_to_one_of_two_ranks_saves_and_ends_both(command, tmp_path):
    process = started(
        [*command, "--trainer.devices", 2, *LONG],
        tmp_path / "run",
        "last",
    )
    (other,) = psutil.Process(process.pid).children()
    process.terminate()
    output = process.communicate(timeout=100)[0]
    assert process.returncode != 0
    assert f"Stopped and saved at step {step_of(tmp_path / 'run')}." in output
    assert not other.is_running() or other.status() == psutil.STATUS_ZOMBIE


def test_slurms_warning_saves_and_requeues(command, tmp_path):
    (tmp_path / "scontrol").write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/asked\n')
    (tmp_path / "scontrol").chmod(0o755)
    slurm = {"SLURM_NTASKS": "1", "SLURM_JOB_NAME": "job", "SLURM_JOB_ID": "42", "SLURM_PROCID": "0"}
    env = environment(PATH=f"{tmp_path}{os.pathsep}{os.environ['PATH']}", **slurm)
    process = started([*command, *LONG], tmp_path / "run", "last", env=env)
    process.send_signal(signal.SIGUSR1)
    assert "Stopped and saved at step " in finish(process, 128 + signal.SIGUSR1)
    assert (tmp_path / "asked").read_text() == "requeue 42\n"
    assert "--signal=USR1@" in (ROOT / "scripts/slurm.sbatch").read_text()


def test_a_dead_rank_ends_the_job(command, tmp_path):
    process = started([*command, "--trainer.devices", 2, *LONG], tmp_path / "run", "last")
    (other,) = psutil.Process(process.pid).children()
    other.kill()
    output = process.communicate(timeout=100)[0]
    assert process.returncode != 0
    assert "another rank" in output or "Child process" in output
    assert "Traceback" not in output


@pytest.mark.parametrize(("code", "status"), [(errno.ENOSPC, 1), (errno.EROFS, 2)])
def test_a_failed_write_keeps_the_last_checkpoint(command, unbroken, here, monkeypatch, capsys, code, status):
    def fsync(_):
        if Path("run/checkpoints/last.ckpt").exists():
            raise OSError(code, os.strerror(code))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        assert run_here(*command, "--run_dir", "run") == status
    error = capsys.readouterr().err
    assert os.strerror(code) in error
    assert "last.ckpt" in error
    assert step_of(here / "run") == 20
    assert not list(here.rglob("*.partial"))
    assert run_here(*command, "--run_dir", "run") == 0
    torch.testing.assert_close(weights(here / "run"), unbroken, rtol=0, atol=0)


def test_a_non_finite_loss_is_never_saved(command, here, monkeypatch, capsys):
    step = lit_ope.DPEDecisionTransformer.training_step
    monkeypatch.setattr(
        lit_ope.DPEDecisionTransformer,
        "training_step",
        lambda self, *args: step(self, *args) * (1 if self.global_step < 30 else torch.nan),
    )
    assert run_here(*command, "--run_dir", "run") == 1
    assert "no longer finite" in capsys.readouterr().err
    assert step_of(here / "run") == 20
    assert all(tensor.isfinite().all() for tensor in weights(here / "run").values())


@pytest.mark.parametrize("broken", ["wandb.init", "wandb.Run.log"])
def test_a_wandb_failure_stops_nothing(command, here, monkeypatch, capsys, broken):
    def fail(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr(broken, fail)
    assert run_here(*command, "--run_dir", "run", "--wandb.mode", "offline", "--trainer.max_steps", 50) == 0
    assert capsys.readouterr().err.count("W&B failed (no route)") == 1
    assert "train,50,train/loss" in (here / "run/metrics.csv").read_text()


def test_without_credentials_wandb_goes_offline(command, tmp_path):
    env = {name: value for name, value in environment().items() if name not in ("WANDB_MODE", "WANDB_API_KEY")}
    # Should this ever go online, it can only reach a closed port of this machine.
    env |= {"NETRC": str(tmp_path / "none"), "HOME": str(tmp_path), "WANDB_BASE_URL": "http://127.0.0.1:9"}
    output = finish(start(*command, "--wandb.mode", "auto", "--trainer.max_steps", 2, cwd=tmp_path, env=env))
    (offline,) = tmp_path.glob("runs/*/wandb/offline-run-*")
    assert f"wandb sync {offline.resolve()}" in output


def test_two_runs_cannot_share_a_folder(command, here, capsys):
    with RunFolder(here / "run").locked():
        assert run_here(*command, "--run_dir", "run") == 2
    assert "another process" in capsys.readouterr().err


def test_two_processes_fill_one_cache(tmp_path, small_log):
    (tmp_path / "still.py").write_text("def act(x):\n    return x[:, :1] * 0\n")
    args = [
        "evaluate",
        "--data",
        small_log,
        "--policy",
        "p=still.py:act",
        "--gamma",
        0.9,
        "--estimators",
        "model",
        "--model_steps",
        50,
    ]
    env = environment(LIT_OPE_CACHE=str(tmp_path / "cache"))
    for process in [start(*args, "--out", name, cwd=tmp_path, env=env) for name in "ab"]:
        finish(process)
    assert (tmp_path / "a/results.json").read_text() == (tmp_path / "b/results.json").read_text()
    assert [path.name.split("-")[0] for path in sorted((tmp_path / "cache/models").iterdir())] == [
        "DynamicsEnsemble",  # the two presets that a log this small chooses between
        "DynamicsEnsemble",
        "GaussianBehaviorPolicy",
    ]
