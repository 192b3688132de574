"""The improvement stage, on a task where spending 1 now pays 3 at the next step."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

import lit_ope
from lit_ope.functional import clipped_gradient
from lit_ope.models.improver import PolicyImprover
from lit_ope.training.run_folder import RunFolder
from tests.support import TINY_MODEL, run, run_here

STEPS = 8
SMALL = ["--config=from_log", "--improve.steps=80", "--improve.model_steps=200", "--trainer.max_steps=100"]
SMALL += [*(f"--model.{name}={value}" for name, value in TINY_MODEL.items()), "--wandb.mode=disabled"]


def write_log(path, episodes=300, payback=3, chance=0.5):
    rng = np.random.default_rng(0)
    actions = (rng.random((episodes, STEPS)) < chance) * 1
    rewards = (
        payback * np.pad(actions, ((0, 0), (1, 0)))[:, :-1] - actions * bool(payback) + rng.normal(size=actions.shape)
    )
    episode = np.repeat(np.arange(episodes), STEPS)
    columns = {"obs": rng.random(len(episode)), "action": actions.ravel(), "reward": rewards.ravel()}
    pd.DataFrame({"episode": episode, **columns}).to_csv(path, index=False)
    return f"--data.source={path}"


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


def test_it_beats_the_log_and_says_so(improved, capsys):
    actions = actions_of(improved / "run")
    assert actions[:-1].all()
    found = lit_ope.Report.load(improved / "run/evaluation").results["policies"]["policy"]
    assert found["verdict"] == "better"
    assert found["interval"][0] <= 3 * (STEPS - 1) - actions.sum() <= found["interval"][1]
    assert "improve/value" in (improved / "run/metrics.csv").read_text()
    assert run_here("test", "--run_dir", improved / "run") == 0
    printed = capsys.readouterr().out
    assert "Verdict: better than the logs" in printed
    assert "kept the improved policy" in printed


def test_only_the_held_back_episodes_judge_it_later(improved):
    assert run_here("export", "--run_dir", improved / "run", "--out", improved / "policy.onnx") == 0
    policies = {"run": improved / "run", "export": improved / "policy.onnx"}
    found = lit_ope.evaluate(improved / "log.csv", policies, gamma=1, horizon=2, estimators="pdwis", progress=False)
    log, unseen = lit_ope.load_episodes(improved / "log.csv"), lit_ope.load_policy(improved / "run").unseen
    firsts = np.concatenate([np.arange(*rows, STEPS) for rows in unseen])
    assert len(firsts) == 100
    for each in found.results["policies"].values():
        assert each["estimates"]["pdwis"]["ess"] == pytest.approx(
            np.sum(log.actions[firsts] * log.actions[firsts + 1]), rel=0.1
        )


def test_a_run_that_dies_in_each_stage_resumes_bit_for_bit(improved, monkeypatch, tmp_path):
    command = [
        "fit",
        *SMALL,
        f"--data.source={improved / 'log.csv'}",
        "--run_dir",
        tmp_path / "run",
        "--checkpoint_every=40",
    ]
    for kind, saved in ((PolicyImprover, "actor"), (lit_ope.DPEDecisionTransformer, "taught")):

        def dying(self, *args, step=kind.training_step):
            if self.global_step == 55:
                raise KeyboardInterrupt
            return step(self, *args)

        with monkeypatch.context() as patch:
            patch.setattr(kind, "training_step", dying)
            assert run_here(*command) != 0
        assert torch.load(tmp_path / f"run/checkpoints/{saved}.ckpt")["global_step"] == 40
    assert run_here(*command) == 0
    torch.testing.assert_close(weights(tmp_path / "run"), weights(improved / "run"), rtol=0, atol=0)


def test_giving_options_in_python_asks_for_the_stage(improved, tmp_path):
    log = lit_ope.load_episodes(improved / "log.csv").select(np.arange(10))
    model, data = lit_ope.DPEDecisionTransformer(**TINY_MODEL), lit_ope.TrajectoryDataModule(log)
    options = {"trainer": {"max_steps": 2}, "wandb": lit_ope.WandbOptions(mode="disabled")}
    run = lit_ope.fit(model, data, tmp_path / "run", improve=lit_ope.ImproveOptions(model_steps=5), **options)
    assert "too few independent episodes" in RunFolder(run).record["improvement"]["reason"]


def test_two_ranks(improved, tmp_path):
    options = [
        f"--data.source={improved / 'log.csv'}",
        "--trainer.strategy=ddp",
        "--trainer.devices=2",
        "--run_dir=run",
    ]
    assert run("fit", *SMALL, *options, cwd=tmp_path).count("kept the improved policy") == 1
    assert actions_of(tmp_path / "run")[:-1].all()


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
    assert (
        run_here(
            "fit", *SMALL, "--improve.steps=160", "--data.source", tmp_path / "log.csv", "--run_dir", tmp_path / "run"
        )
        == 0
    )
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
