"""Whatever stops a run, what it saved stays whole and the same command finishes it."""

import errno
import os
import signal
import socket
import time
from pathlib import Path

import psutil
import pytest
import torch

import lit_ope
from lit_ope.improvement import gate, stage
from lit_ope.improvement.actor_critic import ActorCritic
from lit_ope.models.dynamics import DynamicsEnsemble
from lit_ope.training.run_folder import RunFolder
from tests.runs.logs import SMALL, write_steering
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


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    """A job's variables, and a stub `scontrol`. Returns the file of what that was asked."""
    (tmp_path / "scontrol").write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/asked\n')
    (tmp_path / "scontrol").chmod(0o755)
    job = {"SLURM_NTASKS": "1", "SLURM_JOB_NAME": "job", "SLURM_JOB_ID": "42", "SLURM_PROCID": "0"}
    for name, value in (job | {"PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}).items():
        monkeypatch.setenv(name, value)
    return tmp_path / "asked"


def test_slurms_warning_saves_and_requeues_two_tasks_once(command, slurm, tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        job = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1]), "SLURM_NTASKS": "2"}
    job |= {"SLURM_ARRAY_JOB_ID": "40", "SLURM_ARRAY_TASK_ID": "2", "SLURM_NTASKS_PER_NODE": "2", "SLURM_NODEID": "0"}
    envs = [environment(**job, SLURM_PROCID=rank, SLURM_LOCALID=rank) for rank in "01"]
    both = [*command, *LONG, "--trainer.devices", 2]
    other = start(*both, "--run_dir", tmp_path / "run", cwd=tmp_path, env=envs[1])
    first = started(both, tmp_path / "run", "last", env=envs[0])
    for process in (other, first):
        process.send_signal(signal.SIGUSR1)
    assert "Stopped and saved at step " in finish(first, 128 + signal.SIGUSR1)
    finish(other, 128 + signal.SIGUSR1)
    assert slurm.read_text() == "requeue 40_2\n"
    assert "--signal=USR1@" in (ROOT / "scripts/slurm.sbatch").read_text()


def signalling(monkeypatch, number, owner, method, when=lambda *_: True):
    """The signal comes when that method is next called."""
    original = getattr(owner, method)

    def once(*args, **kwargs):
        if when(*args):
            monkeypatch.setattr(owner, method, original)
            signal.raise_signal(number)
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, method, once)


@pytest.mark.parametrize("is_kept", [True, False])
def test_a_requeue_in_every_stage_of_an_improving_run_changes_nothing(is_kept, slurm, here, monkeypatch):
    command = ["fit", *SMALL, write_steering(here / "log.csv"), "--improve.policy=transformer"]
    command += ["--improve.model_steps=100", "--trainer.max_steps=60", "--trainer.limit_val_batches=0"]
    monkeypatch.setattr(gate, "_doubt", lambda *_: None if is_kept else "It is worse.")
    monkeypatch.setenv("LIT_OPE_CACHE", str(here / "cache"))
    transformer = lit_ope.DPEDecisionTransformer
    stages = [(stage, "require_room"), (DynamicsEnsemble, "training_step")] * is_kept
    stages += [(ActorCritic, "training_step"), (transformer, "distillation_loss"), (gate.Verdict, "of")]
    stages += [(transformer, "loss")] * (not is_kept)
    for count, where in enumerate(stages, 1):
        signalling(monkeypatch, signal.SIGUSR1, *where)
        assert run_here(*command, "--run_dir=run") == 128 + signal.SIGUSR1, where
        assert slurm.read_text() == "requeue 42\n" * count
        (here / "run/hpc_ckpt_1.ckpt").write_text("What Lightning's own requeue leaves, and then loads unasked.")
    assert run_here(*command, "--run_dir=run") == 0
    assert run_here(*command, "--run_dir=unbroken") == 0
    torch.testing.assert_close(weights(here / "run"), weights(here / "unbroken"), rtol=0, atol=0)
    assert RunFolder(here / "run").record["improvement"]["improved"] == is_kept
    assert (lit_ope.load_policy(here / "run").unseen is not None) == is_kept
    assert run_here("test", "--run_dir=run", "--estimate=false") == 0


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
@pytest.mark.parametrize("model", [DynamicsEnsemble, ActorCritic])
def test_other_signals_stop_a_stage_and_requeue_nothing(number, model, slurm, here, monkeypatch):
    monkeypatch.setenv("LIT_OPE_CACHE", str(here / "cache"))
    signalling(monkeypatch, number, model, "training_step")
    command = ["fit", *SMALL, write_steering(here / "log.csv"), "--improve.model_steps=60", "--run_dir=run"]
    assert run_here(*command) == 128 + number
    assert not slurm.exists()
    assert (here / "run/checkpoints/actor.ckpt").exists() == (model is ActorCritic)
    assert bool(list(here.glob("cache/models/Dynamics*"))) == (model is ActorCritic)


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
