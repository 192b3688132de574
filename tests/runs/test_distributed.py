"""Two CPU ranks, through real processes."""

import json
import shutil
import socket

import pytest
import torch

import lit_ope
from tests.runs.logs import write_log
from tests.support import TINY_FIT, finish, run, run_here, start, wandb_history, wandb_records

TWO = ["--config", "ddp", "--trainer.devices", 2]


def nearly(metrics):
    return {name: value and pytest.approx(value, rel=1e-4) for name, value in metrics.items()}


@pytest.fixture(scope="module")
def run_dir(tmp_path_factory, small_log):
    """Trained on two ranks with five held-out episodes, then tested on two."""
    cwd = tmp_path_factory.mktemp("ddp")
    options = [
        "--trainer.max_steps",
        60,
        "--trainer.limit_val_batches",
        1.0,
        "--trainer.val_check_interval",
        50,
        "--rollouts.validation_episodes",
        1,
    ]
    run(
        *TINY_FIT,
        *TWO,
        *options,
        "--data.source",
        small_log,
        "--data.held_out",
        0.5,
        "--model.behavior_steps",
        50,
        cwd=cwd,
    )
    run("test", *TWO, "--rollouts.episodes", 30, cwd=cwd)
    (folder,) = (cwd / "runs").iterdir()
    return folder


def test_two_ranks_give_the_figures_of_one(run_dir, tmp_path):
    shutil.copytree(run_dir, tmp_path / "copy")
    one = lit_ope.test(tmp_path / "copy", rollouts={"episodes": 30}, wandb={"mode": "disabled"}).metrics
    two = json.loads((run_dir / "metrics.json").read_text())
    assert "ope/value" in two
    assert two == nearly(one)
    assert two["test/return"] == one["test/return"]


def test_wandb_gets_everything_once(run_dir):
    fit_file, test_file = sorted(run_dir.glob("wandb/offline-run-*/*.wandb"))
    (started,) = [record.run for record in wandb_records(fit_file) if record.HasField("run")]
    config = {item.key: json.loads(item.value_json) for item in started.config.update}
    assert config["model"]["init_args"]["width"] == 16
    assert int(config["trainer"]["devices"]) == 2
    assert test_file.name == fit_file.name  # one run id, which syncing the second folder adds to
    assert next(record.run for record in wandb_records(test_file) if record.HasField("run")).resume

    trained, tested = wandb_history(fit_file), wandb_history(test_file)
    assert trained["behavior/step"] == ["50"]
    assert [
        len(trained[name])
        for name in ("behavior/nll", "train/loss", "train/weight_mean", "val/return", "val/ope/value")
    ] == [1] * 5
    metrics = json.loads((run_dir / "metrics.json").read_text())
    for name in ("test/action_mse", "test/return", "ope/ess"):
        assert [float(value) for value in tested[name]] == pytest.approx([metrics[name]])
    files = test_file.parent / "files"
    (table,) = files.rglob("ope/*.table.json")
    assert len(list(files.rglob("evaluate/policies*.table.json"))) == 1
    assert [row[:2] for row in json.loads(table.read_text())["data"]] == [["dpe", None], ["wis", None]]
    (image,) = files.rglob("*.png")
    assert image.read_bytes() == (run_dir / "figures/densities.png").read_bytes()
    assert any(key.startswith("figures/densities") for key in tested)
    assert "behavior,50,behavior/nll," in (run_dir / "metrics.csv").read_text()


def test_one_episode_on_two_ranks(run_dir, tmp_path):
    from lit_ope.envs.pendulum import ENV_ID, pendulum_episodes
    from lit_ope.sources.minari_writer import write_minari

    write_minari(pendulum_episodes(1, seed=5), tmp_path / "one-v0", ENV_ID)
    shutil.copytree(run_dir, tmp_path / "copy")
    options = ["--data.source", "one-v0", "--rollouts.episodes", 1, "--estimate", "false", "--wandb.mode", "disabled"]
    run("test", "--run_dir", "copy", "--trainer.devices", 2, *options, cwd=tmp_path)
    two = json.loads((tmp_path / "copy/metrics.json").read_text())
    changes = {"data": {"source": tmp_path / "one-v0"}, "rollouts": {"episodes": 1}, "wandb": {"mode": "disabled"}}
    assert two == nearly(lit_ope.test(tmp_path / "copy", estimate=False, **changes).metrics)


def test_diffusion_on_two_torchrun_nodes_equals_two_local_ranks(tmp_path, small_log):
    fit = [
        "fit",
        "--config",
        "ddpm_pendulum",
        "--data.source",
        small_log,
        "--trainer.max_steps",
        10,
        "--wandb.mode",
        "disabled",
    ]
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    nodes = ["--run_dir", "nodes", "--trainer.strategy", "ddp", "--trainer.num_nodes", 2]
    for node in [start(*fit, *nodes, cwd=tmp_path, launcher=[*torchrun, f"--node-rank={rank}"]) for rank in (0, 1)]:
        finish(node)
    run(*fit, *TWO, "--run_dir", "local", cwd=tmp_path)
    lit_ope.fit(
        lit_ope.RewardDDPM(),
        lit_ope.TrajectoryDataModule(small_log),
        tmp_path / "one",
        trainer={"max_steps": 10},
        wandb=lit_ope.WandbOptions(mode="disabled"),
    )
    nodes, local, one = (
        lit_ope.load_model(tmp_path / name / "checkpoints/last.ckpt").denoisers[0].leave.weight
        for name in ("nodes", "local", "one")
    )
    assert torch.equal(nodes, local)
    assert not torch.allclose(local, one)  # were the ranks' batches the same, their mean gradient would be one rank's


def leaves(found):
    if isinstance(found, dict | list):
        return [leaf for part in (found.items() if isinstance(found, dict) else found) for leaf in leaves(part)]
    return [found[0], *leaves(found[1])] if isinstance(found, tuple) else [found]


def test_evaluate_on_two_ranks_gives_the_report_of_one(here):
    write_log(here / "log.csv", episodes=600)
    rules = (
        "always = lambda obs: obs[:, 0] > -1\nnever = lambda obs: obs[:, 0] < -1\nhigh = lambda obs: obs[:, 0] > 0.5\n"
    )
    (here / "rules.py").write_text(rules)
    command = ["evaluate", "--data=log.csv", "--gamma=1", "--estimators=pdwis,mis,model", "--model_steps=60"]
    command += [f"--policy={name}=rules.py:{name}" for name in ("always", "never", "high")]
    command += ["--baseline=never", "--no_cache"]
    printed = run(*command, "--trainer.devices=2", "--out=two", cwd=here)
    assert printed.count("Report: ") == 1
    assert run_here(*command, "--out=one") == 0
    one, two = (leaves(json.loads((here / name / "results.json").read_text())) for name in ("one", "two"))
    assert two == [pytest.approx(leaf, rel=1e-6) if isinstance(leaf, float) else leaf for leaf in one]
