"""Commands on the stand-in GPU. test_gpu.py runs this file."""

import copy
import json
from collections import defaultdict

import numpy as np
import pytest
import torch

import lit_ope
from lit_ope.envs.pendulum import pendulum_episodes
from lit_ope.evaluation.candidate import Candidate
from lit_ope.evaluation.study import Study
from lit_ope.models.base import Model
from lit_ope.nets.transformer import DecisionTransformerNet
from lit_ope.nuisance.cache import ModelCache
from lit_ope.simulation import coverage, learned
from lit_ope.simulation.rollouts import Simulation
from tests import tabular
from tests.runs.logs import SMALL, write_log, write_steering
from tests.stand_in_gpu import CUDA, gpu, tensors_in
from tests.support import ROOT, TINY_MODEL, run_here

CONFIGS = sorted({path.stem for path in (ROOT / "configs").glob("*.yaml")} - {"ddp"})  # that one needs NCCL
TINY = [f"--model.{name}={value}" for name, value in TINY_MODEL.items()]
BRIEF = ["--trainer.max_steps=4", "--data.batch_size=8", "--wandb.mode=disabled", "--rollouts.episodes=0"]


@pytest.fixture(autouse=True)
def brief_models(monkeypatch):
    fit = ModelCache.fit
    monkeypatch.setattr(
        ModelCache, "fit", lambda self, model, log, steps, label: fit(self, model, log, min(steps, 60), label)
    )


@pytest.fixture
def waits(monkeypatch):
    """By the model's class, how many waits there had been when each of its updates began."""
    found, begin = defaultdict(list), Model.on_train_batch_start

    def counting(model, *args):
        assert model.device == CUDA
        found[type(model).__name__].append(gpu.waits)
        begin(model, *args)

    monkeypatch.setattr(Model, "on_train_batch_start", counting)
    return found


def test_the_stand_in_refuses_what_cuda_would():
    there, before = torch.ones(3, device="cuda"), gpu.waits
    with pytest.raises(AssertionError):
        there + torch.ones(3)
    with pytest.raises(TypeError):
        (2 * there).numpy()
    assert there[there > 0].cpu().sum() == 3
    assert gpu.waits == before + 2


@pytest.mark.parametrize("config", CONFIGS)
def test_every_config(config, small_log, here, waits):
    is_overlay = "class_path" not in (ROOT / f"configs/{config}.yaml").read_text()
    options = [*["--config=dpe_pendulum"] * is_overlay, f"--config={config}", f"--data.source={small_log}"]
    options += ["--data.env_id=auto", *BRIEF, *TINY * (not config.startswith(("behavior", "ddpm")))]
    assert run_here("fit", *options, "--run_dir=run") == 0
    changes = ["--model.samples=8", "--model.ddim_steps=3"] * config.startswith("ddpm")
    assert run_here("test", "--run_dir=run", "--estimate=false", *changes) == 0
    assert json.loads((here / "run/metrics.json").read_text())["data/mean_return"] < 0
    assert waits or config == "from_log"  # with so few episodes, that clones the log on the CPU


@pytest.mark.parametrize(
    ("write", "policy", "estimators"), [(write_log, "transformer", "model"), (write_steering, "auto", "model,fqe")]
)
def test_improving_evaluating_and_predicting(write, policy, estimators, here, waits):
    options = [write(here / "log.csv"), f"--improve.policy={policy}", "--improve.steps=40", "--trainer.max_steps=10"]
    assert run_here("fit", *SMALL, *options, "--run_dir=run") == 0
    assert np.ptp(waits.get("ActorCritic", [0])) <= 40 / 20
    assert run_here("test", "--run_dir=run") == 0
    options = ["--gamma=1", f"--estimators={estimators}", "--out=report"]
    assert run_here("evaluate", "--data=log.csv", "--policy=it=run", *options) == 0
    assert set(lit_ope.Report.load("report").results["policies"]["it"]["estimates"]) == set(estimators.split(","))
    assert np.isfinite(lit_ope.predict("run", here / "log.csv")["action"]).all()


def test_a_run_that_validates_and_chooses_its_best(small_log, here):
    options = [f"--data.source={small_log}", "--trainer.val_check_interval=4", "--rollouts.validation_episodes=0"]
    assert run_here("fit", "--config=dpe_pendulum", *TINY, *BRIEF, *options, "--run_dir=run") == 0
    assert "val/ope/raw_value" in (here / "run/metrics.csv").read_text()
    assert "best" in json.loads((here / "run/run.json").read_text())


@pytest.mark.parametrize("kind", ["dpe_pendulum", "behavior_pendulum", "ddpm_pendulum"])
def test_training_waits_once_in_20_updates(kind, small_log, here, waits):
    options = [f"--data.source={small_log}", "--trainer.max_steps=102", "--trainer.limit_val_batches=0"]
    assert run_here("fit", f"--config={kind}", *TINY * kind.startswith("dpe"), *BRIEF, *options) == 0
    (counts,) = waits.values()
    assert counts[-1] - counts[0] <= 100 / 20


@pytest.mark.parametrize("discrete", [False, True])
def test_simulators_train_and_roll_out_with_few_waits(discrete, waits):
    log = lit_ope.load_episodes(tabular.sample_log(300, 0)) if discrete else pendulum_episodes(12).head(20)
    cache = ModelCache({"enable_progress_bar": False}, 0, enabled=False)
    simulator = learned.LearnedSimulator(log, cache, 60, "large", learned.Recall())
    assert np.ptp(waits["DynamicsEnsemble"]) <= 60 / 20
    # It is pickled for the other ranks, so it must hold nothing of this rank's device.
    kept = [vars(module) for module in simulator.dynamics.modules()]
    assert not any(map(gpu.holds, tensors_in(kept)))

    transformer = lit_ope.DPEDecisionTransformer(**TINY_MODEL)
    transformer.prepare(lit_ope.TrajectoryDataModule(log))
    there = simulator.on(CUDA)
    there.dynamics.terminal_share = 0  # so that the rollouts run on
    for policy in (transformer.eval().policy(), coverage.fit_behavior(log, cache).policy()):
        checked, counts = Candidate("it", policy, Study(log, 1.0, 5)).policy, []
        for horizon in (10, 110):
            before = gpu.waits
            Simulation(there, log, 1.0, horizon, 0).run(checked, np.arange(4))
            counts.append(gpu.waits - before)
        assert counts[1] - counts[0] <= 100 / 20


def test_rollouts_that_stand_still_add_nothing():
    log = lit_ope.load_episodes(tabular.sample_log(300, 0))
    cache = ModelCache({"enable_progress_bar": False}, 0)
    simulator, policy = (
        learned.LearnedSimulator(log, cache, 60, "small", learned.Recall()),
        coverage.fit_behavior(log, cache),
    )
    here, there = (
        Simulation(each, log, 1.0, 20, 0).run(policy.policy(), np.arange(300))
        for each in (simulator, simulator.on(CUDA))
    )
    assert there.length == pytest.approx(here.length, rel=0.1)
    assert there.length < 15
    assert there.returns.mean() == pytest.approx(here.returns.mean(), abs=4 * here.returns.std() / 1500**0.5 * 2**0.5)


@pytest.mark.parametrize("heads", [1, 2])
@pytest.mark.parametrize("last_only", [False, True])
def test_fused_attention_is_the_same_function(heads, last_only):
    net = DecisionTransformerNet(3, 2, 10, width=16, layers=2, heads=heads, dropout=0.1).eval()
    inputs = torch.randn(5, 4), torch.randn(5, 4, 3), torch.randn(5, 4, 2), torch.randint(10, (5, 4))
    gpu.called.clear()
    there = copy.deepcopy(net).cuda()(*(each.cuda() for each in inputs), last_only)
    assert "scaled_dot_product_attention" in gpu.called
    assert not gpu.called & {"bmm", "conv2d"}
    torch.testing.assert_close(there.cpu(), net(*inputs, last_only))
