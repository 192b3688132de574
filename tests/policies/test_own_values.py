"""Rules see what the file holds, and a column can be a candidate."""

import numpy as np
import pandas as pd
import pytest
import torch

import lit_ope
from lit_ope import InputError
from tests.evaluation.support import always, holds, result, table


def trial(cells, benefits, count=3000):
    """Treating earns 1 on the rows whose cell `benefits`, and loses 1 on the others."""
    rng = np.random.default_rng(0)
    kind, action = rng.integers(len(cells), size=count), rng.integers(2, size=count)
    reward = action * np.where(np.array(benefits)[kind], 1, -1)
    return pd.DataFrame(
        {"obs": pd.Series(cells).iloc[kind].to_numpy(), "action": action, "reward": reward, "propensity": 0.5}
    )


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize(
    ("cells", "rule", "more"),
    [
        ([0.3, 0.4], lambda x: x <= 0.3, None),
        ([20240131, 20240132], lambda x: x // 100 * 100 + 31 == x, None),
        ([0.123456789012, 0.123456789013], lambda x: x == 0.123456789012, None),
        (["02139", "10115"], lambda x: x == "02139", None),
        (["02139", "10115"], lambda x: x.str.startswith("0"), "categorical=obs"),
        ([7, 8], lambda x: x == 7, "categorical=obs"),
        ([False, True], lambda x: ~x, None),
        (["2024-01-31 23:59:59", "2024-02-01 00:00:00"], lambda x: x < "2024-02-01", None),
    ],
)
def test_a_rule_sees_the_files_own_values(tmp_path, suffix, cells, rule, more):
    log, path = trial(cells, [True, False]), tmp_path / f"log.{suffix}"
    getattr(log, f"to_{suffix}")(path, index=False)
    found = result(path, lit_ope.on_columns("obs")(lambda rows: rule(rows.obs)), columns=more, estimators="wis")
    assert found["value"] == pytest.approx(log.reward[rule(log.obs) == log.action].mean())
    assert found["verdict"] == "better"


def test_a_simulated_state_has_the_values_of_its_kind():
    frame = pd.DataFrame(
        {"obs_rate": [0.3, 0.7], "obs_zip": ["02139", "10115"], "obs_n": [3, 4], "obs_on": [True, False]}
    )
    log = lit_ope.load_episodes(frame.assign(reward=0))
    decoded = pd.DataFrame(log.schema.columns(log.schema.decode(log.features), None))
    pd.testing.assert_frame_equal(decoded, frame)


@pytest.mark.parametrize(
    "rule",
    [
        lambda x: x >= x.quantile(0.8),
        lambda x: x.rank(pct=True) > 0.8,
        lambda x: x > 1.6 * x.mean(),
        lambda x: x.sort_values() >= x.quantile(0.8),
    ],
)
def test_a_rule_about_other_rows_gets_the_whole_table_or_is_refused(rule):
    scores = np.linspace(1, 0, 200)
    log = trial(scores, scores > 0.8, 9000).sort_values("obs", ascending=False, ignore_index=True)
    policy = lit_ope.on_columns("obs")(lambda rows: rule(rows.obs))
    chosen = rule(log.obs).sort_index()
    assert result(log, policy, estimators="wis")["value"] == pytest.approx(log.reward[chosen == log.action].mean())
    assert lit_ope.predict(policy, log).action.tolist() == chosen.tolist()
    with pytest.raises(InputError, match="depends on the other rows"):
        result(log.assign(episode=log.index // 3), policy)


def test_a_column_of_actions():
    log = trial([0.0, 1.0], [True, False]).assign(mine=lambda rows: (rows.obs == 0) * 1)
    named = log.assign(action=np.where(log.action, "treat", "wait"), mine=np.where(log.mine, "Treat", "wait"))
    expected = result(log, lambda x: (x[:, 0] == 0) * 1)
    for frame in (log, named, log.assign(mine=log.mine == 1), log.drop(columns="propensity")):
        found = result(frame, "actions:mine")
        assert (found["value"], found["verdict"]) == (pytest.approx(expected["value"], abs=0.01), "better")
    for frame in (log, named, log.assign(mine=2)):
        with pytest.raises(InputError, match="actions:mine"):
            result(frame, "column:mine")
    assert result(log.assign(agrees=log.mine == log.action), "column:agrees")["verdict"] == "better"
    with pytest.raises(InputError, match="the log's actions are `treat`, `wait`"):
        result(named.assign(mine=1), "actions:mine")
    with pytest.raises(InputError, match="`mine` is empty in row 0"):
        result(named.assign(mine=[None, *named.mine[1:]]), "actions:mine")


@pytest.mark.parametrize("discrete", [True, False])
def test_a_column_of_actions_over_several_steps(discrete):
    rng = np.random.default_rng(0)
    observations = rng.normal(size=(1500, 4))
    actions = rng.integers(2, size=(1500, 4)) if discrete else rng.normal(size=(1500, 4))
    mine = (observations > 0) * 1 if discrete else observations / 2
    log = table(actions * observations + rng.normal(size=(1500, 4)), actions, observations, mine=mine.ravel())
    found = result(log, "actions:mine")
    assert holds(found, 4 * (2 * np.pi) ** -0.5 if discrete else 2)
    assert found["estimator"] == "mis"
    if discrete:  # a rule with memory is left to the estimators that allow for it
        delayed = log.assign(mine=np.roll(mine, 1, axis=1).ravel())
        assert "mis" not in result(delayed, "actions:mine")["estimates"]


def test_numbers_with_gaps_are_as_many_actions_as_there_are(capsys, tmp_path):
    from lit_ope.cli.inspect import main

    for doses in ([0, 25, 50, 100, 200], [1, 2, 3]):
        place = np.arange(900) % len(doses)
        log = pd.DataFrame({"obs": 0, "action": np.array(doses)[place], "reward": place, "propensity": 1 / len(doses)})
        log.to_csv(tmp_path / "log.csv", index=False)
        main(["--data", str(tmp_path / "log.csv")])
        assert f"Actions       {len(doses)} discrete" in capsys.readouterr().out
        last = torch.eye(len(doses))[-1]
        for policy in (always(doses[-1]), lambda _, last=last: torch.distributions.Categorical(last)):
            assert result(log, policy, estimators="wis")["value"] == pytest.approx(len(doses) - 1)
    log["obs"] = np.arange(900) // 450
    with pytest.raises(InputError, match="--actions_as indices"):
        result(log, lambda x: x[:, 0].long())
    assert result(log, lambda x: x[:, 0].long(), estimators="wis", actions_as="indices")["value"] == pytest.approx(0.5)
