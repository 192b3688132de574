"""Our use of threads changes no result, and leaves torch's settings as they were."""

import os

import pytest
import torch
from lightning import Trainer
from lightning.pytorch.callbacks import LambdaCallback

import lit_ope
from lit_ope.callbacks import rollouts
from lit_ope.core.policy import MarkovPolicy
from lit_ope.envs.rollout import run_episodes
from tests.support import TINY_MODEL


@pytest.mark.parametrize(("variable", "expected"), [(None, 1), ("OMP_NUM_THREADS", os.cpu_count())])
def test_a_small_model_takes_one_thread_unless_the_user_has_chosen(
    small_log, tmp_path, monkeypatch, variable, expected
):
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.delenv("MKL_NUM_THREADS", raising=False)
    if variable:
        monkeypatch.setenv(variable, str(os.cpu_count()))
    seen = []
    watch = LambdaCallback(on_train_start=lambda *_: seen.append(torch.get_num_threads()))
    options = {"trainer": {"max_steps": 1, "callbacks": watch}, "wandb": lit_ope.WandbOptions(mode="disabled")}
    torch.set_num_threads(os.cpu_count())
    try:
        lit_ope.fit(
            lit_ope.GaussianBehaviorPolicy(), lit_ope.TrajectoryDataModule(small_log), tmp_path / "run", **options
        )
        assert (seen, torch.get_num_threads()) == ([expected], os.cpu_count())
    finally:
        torch.set_num_threads(1)


def test_rollouts_in_two_threads_equal_those_in_one(monkeypatch):
    monkeypatch.setattr(rollouts, "GROUP", 2)
    log = run_episodes(MarkovPolicy(lambda x: torch.rand(len(x), 3) * 2 - 1), "Hopper-v5", range(6), 0)
    model, data = lit_ope.DPEDecisionTransformer(**TINY_MODEL), lit_ope.TrajectoryDataModule(log, held_out=0)
    model.updates += 1

    def tested():
        trainer = Trainer(callbacks=lit_ope.RolloutCallback(7), logger=False, enable_progress_bar=False, devices=1)
        return trainer.test(model, datamodule=data, verbose=False)[0]

    alone = tested()
    torch.set_num_threads(2)
    try:
        assert (tested(), torch.get_num_threads()) == (alone, 2)
    finally:
        torch.set_num_threads(1)
    assert alone["test/return_lower"] < alone["test/return"]
