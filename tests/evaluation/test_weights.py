"""Episodes that stand for others: sampling weights, and outcomes that were lost."""

import numpy as np
import pandas as pd
import pytest
import torch

import lit_ope
from tests.evaluation.support import always, evaluate, holds, result, table

EVERY = ["is", "wis", "pdis", "pdwis", "dpe", "dr", "wdr", "mis", "model", "fqe"]


def clicks(steps, count=12_000, seed=0):
    """One in ten of the episodes without a click is kept. `always(1)` earns 0.09 a step, and the logger 0.06."""
    rng = np.random.default_rng(seed)
    observations, actions = rng.random((count, steps)), rng.integers(2, size=(count, steps))
    rewards = (rng.random((count, steps)) < (0.03 + 0.06 * actions) * 2 * observations) * 1.0
    weights = np.where(rewards.any(axis=1), 1, 10)
    kept = rng.random(count) < 1 / weights
    log = table(rewards[kept], actions[kept], observations[kept], sample_weight=weights[kept].repeat(steps))
    return log.rename(columns={"truncated": "terminated"}).assign(propensity=0.5)


@pytest.mark.parametrize("steps", [1, 3])
def test_every_estimator_weighs_the_episodes(steps):
    log = clicks(steps)
    results = evaluate(log, always(1), estimators=EVERY)
    episodes = log.groupby("episode").agg({"reward": "sum", "sample_weight": "first"})
    assert results["behavior"]["value"] == pytest.approx(np.average(episodes.reward, weights=episodes.sample_weight))
    assert holds(results["behavior"], 0.06 * steps)
    for name, found in results["policies"]["p"]["estimates"].items():
        assert found["supported"], (name, found["reasons"])
        assert found["value"] == pytest.approx(0.09 * steps, rel=0.15), name
    assert results["policies"]["p"]["verdict"] == "better"


@pytest.mark.parametrize("propensities", [True, False])
def test_weighted_intervals_hold(propensities):
    logs = [clicks(1, 6000, seed).drop(columns=[] if propensities else "propensity") for seed in range(20)]
    found = [result(log, always(1)) for log in logs]
    assert sum(holds(each, 0.09) and holds(each["gain"], 0.03) for each in found) >= 17
    assert np.mean([each["value"] for each in found]) == pytest.approx(0.09, abs=0.004)


def test_whole_weights_act_as_repeated_rows_and_their_unit_does_not_matter():
    log = clicks(1, 3000)
    repeated = log.loc[log.index.repeat(log.sample_weight)].drop(columns=["episode", "sample_weight"])
    for estimator in ("is", "wis"):
        values = [
            result(each, always(1), estimators=estimator)["estimates"][estimator]["value"]
            for each in (log, repeated, log.assign(sample_weight=log.sample_weight / 7))
        ]
        assert values == pytest.approx([values[0]] * 3)


def test_fitted_models_learn_the_population(tmp_path):
    rng = np.random.default_rng(0)
    actions = rng.integers(2, size=2000)
    log = pd.DataFrame(
        {"obs": rng.random(2000), "action": actions, "reward": actions, "sample_weight": 9 - 8 * actions}
    )
    options = {
        "wandb": lit_ope.WandbOptions(mode="disabled"),
        "trainer": {"max_steps": 150, "enable_progress_bar": False},
    }
    run = lit_ope.fit(
        lit_ope.CategoricalBehaviorPolicy(), lit_ope.TrajectoryDataModule(log), tmp_path / "run", **options
    )
    decision = lit_ope.load_policy(run)(lit_ope.History.start(torch.rand(100, 1)))
    assert decision.probs[:, 1].mean().item() == pytest.approx(0.1, abs=0.03)
    generated = evaluate(log, lambda x: torch.distributions.Bernoulli(0.1 + 0 * x), on_policy=True, estimators="ddpm")
    assert generated["policies"]["p"]["value"] == pytest.approx(0.1, abs=0.03)


def test_an_estimator_that_ignores_the_weights_is_refused():
    class Plain(lit_ope.Estimator):
        name = "plain"

    with pytest.raises(lit_ope.InputError, match="uses_weights"):
        evaluate(clicks(1, 1000), always(1), estimators=[Plain()])


@pytest.mark.parametrize(("steps", "only_last"), [(1, False), (3, False), (3, True)])
def test_lost_outcomes_are_reweighted(steps, only_last):
    """The frail do badly, and drop out most under the treatment, which gains 5 a rewarded step."""
    rng = np.random.default_rng(1)
    frailty, actions = rng.random((6000, 1)).repeat(steps, 1), rng.integers(2, size=(6000, steps))
    rewards = 70 - 20 * frailty + 5 * actions + rng.normal(0, 3, frailty.shape)
    paid = 1 if only_last else steps
    lost = rng.random(frailty.shape) < (0.3 + 0.55 * frailty * actions) / paid
    rewards[np.maximum.accumulate(lost, axis=1) if not only_last else lost] = np.nan
    rewards[:, : steps - paid] = np.nan
    log = table(rewards, actions, frailty, propensity=0.5).rename(columns={"truncated": "terminated"})
    results = evaluate(log, always(1), columns="blank_reward=unknown")
    found = results["policies"]["p"]
    assert holds(results["behavior"], 62.5 * paid)
    assert holds(found, 65 * paid)
    assert found["verdict"] == "better"
    assert any("reward is unknown" in line for line in found["assumptions"])


def test_outcomes_that_a_whole_group_lacks_cannot_be_made_up():
    site = np.arange(2000) % 4
    log = pd.DataFrame({"obs": site == 0, "action": site % 2, "reward": np.where(site == 0, np.nan, site)})
    with pytest.raises(lit_ope.InputError, match="almost never known"):
        lit_ope.load_episodes(log, "blank_reward=unknown")
