"""A run is judged on the episodes that it never saw."""

import lightning
import numpy as np
import pandas as pd
import pytest

import lit_ope
from tests.support import TINY_MODEL

QUIET = {"enable_progress_bar": False, "max_steps": 20}


def offers(count=1000, seed=0):
    rng = np.random.default_rng(seed)
    action, user = rng.integers(2, size=count), rng.integers(100, size=count)
    log = pd.DataFrame({"obs_x": rng.random(count), "obs_y": rng.random(count), "action": action, "propensity": 0.5})
    return log.assign(reward=action + rng.normal(size=100)[user], who=user)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    model, data = lit_ope.DPEDecisionTransformer(**TINY_MODEL), lit_ope.TrajectoryDataModule(offers(), held_out=0.2)
    folder = tmp_path_factory.mktemp("splits") / "run"
    return lit_ope.fit(model, data, folder, trainer=QUIET, wandb=lit_ope.WandbOptions(mode="disabled"))


@pytest.mark.parametrize(
    ("change", "unseen"),
    [
        (lambda log: log, 200),
        (lambda log: log.sample(frac=1, random_state=0), 200),
        (lambda log: log[log.columns[::-1]].assign(note="checked"), 200),
        (lambda log: pd.concat([offers(1, seed=1), log]), 201),
        (lambda log: offers(seed=1), 1000),
    ],
    ids=["same", "shuffled", "one more column", "one more row", "new"],
)
def test_a_run_knows_its_training_rows(run, change, unseen):
    results = lit_ope.evaluate(change(offers()), {"p": run}, gamma=1, progress=False).results
    assert results["policies"]["p"]["test_episodes"] == unseen


def test_a_user_is_on_one_side_of_every_split():
    data = lit_ope.TrajectoryDataModule(offers().rename(columns={"who": "user_id"}))
    assert len(set(data.held_out_episodes.groups)) == 10
    for first, second in [(data.train_episodes, data.held_out_episodes), lit_ope.RewardDDPM().halves(data)]:
        assert len(first) + len(second) == 1000
        assert not set(first.groups) & set(second.groups)


def test_an_unsupported_value_is_never_the_best(here, monkeypatch):
    log = offers()
    monkeypatch.setattr(lit_ope.OPECallback, "judge", lambda *_: lit_ope.Estimate(99, 98, 100, objections=("No.",)))
    trainer = lightning.Trainer(callbacks=[lit_ope.OPECallback()], logger=False, enable_checkpointing=False, **QUIET)
    model = lit_ope.DPEDecisionTransformer(**TINY_MODEL)
    (found,) = trainer.validate(model, datamodule=lit_ope.TrajectoryDataModule(log), verbose=False)
    assert found["val/ope/value"] <= log.reward.min() + 1e-6
    assert (found["val/ope/raw_value"], found["val/ope/supported"]) == (99, 0)
    trainer.fit(model, datamodule=model.data)
    assert np.isnan(trainer.test(model, datamodule=model.data, verbose=False)[0]["ope/value"])
