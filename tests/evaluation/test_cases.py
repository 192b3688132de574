"""Inputs on which other tools give a confident wrong number."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.distributions import Bernoulli, Categorical, Normal, Uniform

import lit_ope
from lit_ope import Ending, Episodes, InputError
from tests import tabular

QUICK = {"model_steps": 300, "fqe_steps": 300}


def evaluate(log, policies, gamma=1.0, **options):
    return lit_ope.evaluate(log, policies, gamma=gamma, progress=False, **QUICK | options).to_dict()


def coin_log(count, length, reward=lambda actions: np.ones(actions.shape), ending=Ending.TERMINATED, **changes):
    """A fair coin picks one of two actions, and the observation is noise."""
    rng = np.random.default_rng(0)
    actions = rng.integers(2, size=count * length)
    fields = {"observations": rng.normal(size=(len(actions), 1)), "actions": actions, "action_count": 2}
    fields |= {"log_probs": np.full(len(actions), np.log(0.5))}
    return Episodes(reward(actions), np.arange(count + 1) * length, np.full(count, ending), **fields | changes)


def coin(heads):
    return lambda observations: Categorical(torch.tensor([1 - heads, heads]).expand(len(observations), 2))


def values(results, name="p"):
    return {estimator: found["value"] for estimator, found in results["policies"][name]["estimates"].items()}


def dose_log(count=3000):
    actions = np.random.default_rng(0).uniform(-1, 1, (count, 1))
    return Episodes(
        actions,
        np.arange(count + 1),
        np.zeros(count),
        np.zeros((count, 1)),
        actions,
        log_probs=np.full(count, np.log(0.5)),
    )


def test_the_logger_itself_has_weights_of_exactly_one():
    results = evaluate(coin_log(40, 5), {"p": coin(0.5)}, estimators="is,pdis,wis,pdwis,dr,wdr,mis,fqe,model")
    found = results["policies"]["p"]["estimates"]
    assert [found[name]["value"] for name in ("is", "pdis")] == [5, 5]
    assert found["is"]["mean_weight"] == pytest.approx(1, abs=1e-12)
    assert found["is"]["ess"] == pytest.approx(40)
    for name in ("wis", "pdwis", "dr", "wdr", "mis", "fqe", "model"):
        assert found[name]["value"] == pytest.approx(5, abs=0.02), name
    assert results["policies"]["p"]["verdict"] == "cannot_tell"


def test_long_products_do_not_underflow():
    found = values(evaluate(coin_log(3, 1100), {"p": coin(0.5)}, estimators="is,pdis,wis,pdwis"))
    assert list(found.values()) == pytest.approx([1100] * 4, rel=1e-12)


def test_self_normalised_estimators_keep_a_constant_reward():
    results = evaluate(coin_log(50, 100), {"p": coin(0.9)}, estimators="wis,pdwis")
    assert list(values(results).values()) == pytest.approx([100, 100])
    assert results["policies"]["p"]["value"] is None
    assert "effective sample size" in results["policies"]["p"]["reasons"][0]


def test_continuous_candidates_are_told_apart():
    policies = {f"{dose:+}": lambda x, dose=dose: torch.full((len(x), 1), dose) for dose in (0.8, -0.8, 3.0)}
    policies["normal"] = lambda x: Normal(torch.full((len(x),), 0.5), 0.1)
    policies["uniform"] = lambda _: Uniform(-1.0, 0.0)
    found = evaluate(dose_log(), policies)["policies"]
    for name, truth in {"+0.8": 0.8, "-0.8": -0.8, "normal": 0.5, "uniform": -0.5}.items():
        assert found[name]["value"] == pytest.approx(truth, abs=0.03), name
        assert found[name]["verdict"] == ("better" if truth > 0 else "worse")
    weighted = evaluate(dose_log(), {"p": policies["normal"]}, estimators="wis")
    assert values(weighted)["wis"] == pytest.approx(0.5, abs=0.02)
    assert found["+3.0"]["value"] is None
    assert evaluate(dose_log(), {"p": policies["+0.8"]}, estimators="dpe")["policies"]["p"]["value"] is None


@pytest.mark.parametrize("count", [2, 3])
def test_an_action_that_was_never_logged(count):
    log = coin_log(200, 3, reward=lambda actions: actions * 1.0, action_count=count)
    policies = {"p": lambda x: torch.full((len(x),), 2), "half": lambda _: Categorical(torch.tensor([0.25, 0.25, 0.5]))}
    results = evaluate(log, policies, estimators="is,wis,wdr,mis,model")
    for found in [*results["policies"].values(), *evaluate(log, policies)["policies"].values()]:
        assert (found["value"], found["interval"], found["verdict"]) == (None, [None, None], "cannot_tell")
        assert "never logged" in found["reasons"][0]
    assert results["policies"]["p"]["estimates"]["is"]["value"] is None
    assert "not 1" in " ".join(results["policies"]["half"]["estimates"]["wis"]["reasons"])


def test_fqe_values_the_stochastic_policy_and_not_the_greedy_one():
    found = values(evaluate(coin_log(300, 4, reward=lambda actions: actions * 1.0), {"p": coin(0.8)}, estimators="fqe"))
    assert found["fqe"] == pytest.approx(3.2, abs=0.08)


def test_a_timeout_is_not_a_terminal():
    log = coin_log(60, 10, ending=Ending.TRUNCATED)
    results = evaluate(log, {"p": coin(0.5)}, gamma=0.9, horizon=200, estimators="fqe,model,pdis")
    assert [values(results)[name] for name in ("fqe", "model")] == pytest.approx([10, 10], abs=0.1)
    assert not results["policies"]["p"]["estimates"]["pdis"]["supported"]
    assert results["behavior"]["value"] is None
    assert "cut off" in results["behavior"]["reasons"][0]


def test_fqe_with_too_few_updates_is_still_solved_to_the_horizon():
    log = coin_log(60, 50, reward=lambda actions: actions * 1.0)
    lower, upper = evaluate(log, {"p": coin(0.8)}, estimators="fqe", fqe_steps=3)["policies"]["p"]["interval"]
    assert 37 < lower < 40 < upper < 43


def test_negative_returns_keep_the_interval_in_order():
    log = tabular.sample_log(500, seed=0)
    results = evaluate(replace(log, rewards=log.rewards - 50), {"p": tabular.as_policy(tabular.GOOD)})
    for found in results["policies"]["p"]["estimates"].values():
        lower, upper = found["interval"]
        assert (-np.inf if lower is None else lower) <= found["value"] <= (np.inf if upper is None else upper)
        assert found["value"] < 0


class Remembers(lit_ope.Policy):
    context = 6

    def __call__(self, history):
        heads = torch.full((len(history),), 0.5)
        if history.observations.shape[1] == 6:
            heads = (history.observations[:, 0, 0] > 0).float()
        return Bernoulli(heads)


def test_memory_ranks_above_no_memory():
    log = coin_log(2000, 6)
    cue, time = np.random.default_rng(1).choice([-1, 1], len(log))[log.episode_index], log.timesteps
    rewards = (time == 5) * (log.actions == (cue > 0))
    log = replace(log, rewards=rewards, observations=np.column_stack([cue * (time == 0), time]))
    policies = {"forgets": coin(0.5), "remembers": Remembers()}
    results = evaluate(log, policies)
    assert results["ranking"] == ["remembers", "forgets"]
    found = results["policies"]["remembers"]
    assert (found["value"], found["verdict"]) == (pytest.approx(1, abs=1e-3), "better")
    simulated = evaluate(log, policies, estimators="model")
    assert [values(simulated, name)["model"] for name in policies] == pytest.approx([0.5, 1], abs=0.02)


def test_without_propensities_the_fitted_logging_policy_is_named():
    log = replace(tabular.sample_log(2000, seed=0), log_probs=None)
    found = evaluate(log, {"p": tabular.as_policy(tabular.GOOD)}, gamma=tabular.GAMMA, estimators="pdwis")["policies"][
        "p"
    ]
    assert found["value"] == pytest.approx(tabular.exact_value(tabular.GOOD), rel=0.03)
    assert found["estimates"]["pdwis"]["fitted_logging_policy"] is True
    assert "fitted to the log" in found["reasons"][0]


def test_a_mix_of_loggers_is_not_taken_for_one():
    log = coin_log(1000, 4, log_probs=None)
    habit = np.random.default_rng(1).choice([0.1, 0.9], len(log))[log.episode_index]
    log = replace(log, actions=(np.random.default_rng(2).random(log.steps) < habit).astype(int))
    found = evaluate(log, {"p": coin(0.5)}, estimators="pdwis")["policies"]["p"]
    assert found["value"] is None
    assert "more than the observation" in found["reasons"][0]


def test_no_click_under_the_candidate_is_not_a_certain_zero():
    log = coin_log(400, 1, reward=lambda actions: (actions == 0) * (np.arange(len(actions)) < 4) * 1.0)
    found = evaluate(log, {"p": lambda x: torch.ones(len(x))}, estimators="is")["policies"]["p"]
    assert (found["value"], found["verdict"]) == (0, "cannot_tell")
    assert found["interval"][1] == pytest.approx(1 - 0.025 ** (1 / log.actions.sum()))


def test_an_unfinished_episode_is_no_full_return():
    log = Episodes(np.ones(32), [0, 10, 20, 30, 32], [Ending.TRUNCATED] * 3 + [Ending.UNFINISHED])
    results = evaluate(log, None)
    assert (results["behavior"]["value"], results["data"]["episodes"], results["ranking"]) == (10, 4, [])


def test_a_log_with_no_features_is_a_plain_bandit():
    log = coin_log(1000, 1, reward=lambda actions: actions * 1.0, observations=None)
    names = ["is", "wis", "dr", "wdr", "mis", "model", "fqe"]
    found = values(evaluate(log, {"p": coin(0.8)}, estimators=names))
    assert found == pytest.approx(dict.fromkeys(names, 0.8), abs=0.06)


def broken(_):
    raise RuntimeError("no weights")


@pytest.mark.parametrize(
    ("policy", "options", "message"),
    [
        (broken, {}, "raised RuntimeError: no weights"),
        (lambda x: torch.zeros(len(x), 3), {}, r"returned the shape \[2, 3\]"),
        (lambda x: x[:, 0] * torch.nan, {}, "NaN"),
        (lambda x: x[:, 0], {}, "not whole numbers"),
        (torch.nn.Linear(7, 1), {}, "observations of size 1"),
        (Remembers(), {"estimators": "fqe"}, "`fqe` cannot value 'p': it needs a policy without memory"),
        (coin(0.5), {"estimators": "mc"}, "--on_policy"),
        (coin(0.5), {"estimators": "assisted", "on_policy": True}, "--starts"),
        (coin(0.9), {"on_policy": True}, "disagrees with 100%"),
        (coin(0.5), {"estimators": "magic"}, "no estimator 'magic'"),
        (coin(0.5), {"gamma": 1.5}, "from 0 to 1"),
        (coin(0.5), {"horizon": 0}, "above 0"),
        (coin(0.5), {"horizon": 10**9, "estimators": "model"}, "at most 100,000"),
    ],
)
def test_bad_input_is_refused_before_any_training(policy, options, message, monkeypatch):
    monkeypatch.setattr("lightning.Trainer.fit", lambda *_, **__: pytest.fail("training began"))
    with pytest.raises(InputError, match=message):
        evaluate(coin_log(20, 6, ending=Ending.TRUNCATED), {"p": policy}, **options)


def test_a_deterministic_continuous_policy_has_no_density():
    with pytest.raises(InputError, match="needs a density"):
        evaluate(dose_log(50), {"p": lambda x: x}, estimators="pdis")


@pytest.mark.parametrize("horizon", [2, 100])
def test_fqe_does_not_follow_a_few_untried_actions(horizon):
    rng = np.random.default_rng(0)
    observations = rng.integers(15, size=4000)
    actions = np.where(observations == 0, 0, rng.integers(2, size=4000))  # the candidate takes 1 there too
    log = Episodes(
        np.ones(4000),
        np.arange(41) * 100,
        np.full(40, Ending.TRUNCATED),
        np.eye(15)[observations],
        actions,
        action_count=2,
    )
    policies = {"ones": lambda batch: torch.ones(len(batch), dtype=torch.long)}
    report = lit_ope.evaluate(log, policies, gamma=1, horizon=horizon, estimators="fqe", progress=False)
    found = report.results["policies"]["ones"]["estimates"]["fqe"]
    assert "did not try in such a state" in found["reasons"][0]
    assert not found["supported"]
