"""`predict`, `Agent` on rows, and a user's own module as a run."""

import lightning
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.tree import DecisionTreeClassifier

import lit_ope
from lit_ope import InputError
from tests.support import TINY_MODEL, run_here

QUIET = {"wandb": lit_ope.WandbOptions(mode="disabled")}


def offers(count=600):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"age": rng.normal(size=count).round(3), "ward": rng.choice(["a", "b"], count)})
    return frame.assign(offer=np.where(frame.age > 0, "call", np.where(frame.ward == "a", "mail", "none")), gain=1.0)


def fitted(folder, log, columns, **settings):
    model = lit_ope.DPEDecisionTransformer(**TINY_MODEL, learning_rate=1e-2, **settings)
    trainer = {"max_steps": 150, "enable_progress_bar": False}
    return lit_ope.fit(model, lit_ope.TrajectoryDataModule(log, columns), folder / "run", trainer=trainer, **QUIET)


@pytest.fixture(scope="module")
def one_step(tmp_path_factory):
    return fitted(tmp_path_factory.mktemp("one_step"), offers(), "obs=age+ward,action=offer,reward=gain")


@pytest.mark.parametrize("suffix", ["csv", "parquet", "jsonl", "json", "xlsx", "npz"])
def test_any_table_gets_its_actions(one_step, tmp_path, suffix):
    rows, path = offers(60), tmp_path / f"rows.{suffix}"
    given = rows[["ward", "age"]].assign(id=[f"{number:04d}" for number in range(60)])
    writers = {
        "csv": lambda: given.to_csv(path, index=False),
        "parquet": lambda: given.to_parquet(path),
        "jsonl": lambda: given.to_json(path, orient="records", lines=True),
        "json": lambda: given.to_json(path),
        "xlsx": lambda: given.to_excel(path, index=False),
        "npz": lambda: np.savez(path, **{name: np.array(column.tolist()) for name, column in given.items()}),
    }
    writers[suffix]()
    assert run_here("predict", "--policy", one_step, "--data", path, "--out", tmp_path / "out.csv") == 0
    found = pd.read_csv(tmp_path / "out.csv", dtype={"id": str})
    pd.testing.assert_frame_equal(found[list(given)], given)
    assert found.action.tolist() == lit_ope.predict(one_step, given).action.tolist()
    assert (found.action == rows.offer).mean() > 0.9


def test_text_never_becomes_a_formula_and_a_failure_leaves_the_old_file(one_step, tmp_path):
    notes = ["=cmd()", "@x", "+1 555", "-2.5", "plain"]
    rows, out = offers(5).assign(**{"=note": notes, "action": "old"}), tmp_path / "out.csv"
    assert lit_ope.predict(one_step, rows, out=out)["=note"].tolist() == notes
    found = pd.read_csv(out)
    assert found["'=note"].tolist() == ["'=cmd()", "'@x", "'+1 555", "-2.5", "plain"]
    assert set(found.logged_action) == {"old"}
    before = out.read_bytes()
    with pytest.raises(InputError, match="no column for `age`"):
        lit_ope.predict(one_step, rows.drop(columns="age"), out=out)
    with pytest.raises(InputError, match="the table itself"):
        lit_ope.predict(one_step, out, out=out)
    assert out.read_bytes() == before


def test_a_one_step_policy_has_no_memory(one_step, tmp_path):
    rows = offers(80)
    assert run_here("export", "--run_dir", one_step, "--out", tmp_path / "policy.onnx") == 0
    expected = lit_ope.predict(one_step, rows).action.tolist()
    for source in (one_step, tmp_path / "policy.onnx"):
        agent = lit_ope.Agent(lit_ope.load_policy(source))
        assert [agent.act(row, reward=5) for _, row in rows.iterrows()] == expected
        assert lit_ope.predict(source, rows).action.tolist() == expected
        for many in (rows, np.zeros((4, 3))):
            with pytest.raises(InputError, match=r"lit_ope\.predict"):
                agent.act(many)


def test_names_that_match_nothing_bring_a_question(one_step):
    renamed = offers().rename(columns={"age": "obs_x", "ward": "obs_y", "offer": "action", "gain": "reward"})
    coded = offers().assign(offer=lambda rows: rows.offer.factorize(sort=True)[0])
    estimator = DecisionTreeClassifier().fit(offers()[["age"]], offers().offer)
    cases = [
        (renamed, one_step, ""),
        (coded, one_step, "obs=age+ward,action=offer,reward=gain,"),
        (renamed, estimator, "obs=obs_x,"),
    ]
    for log, policy, columns in cases:
        with pytest.raises(InputError, match="pair=position"):
            lit_ope.evaluate(log, {"p": policy}, gamma=1, columns=columns)
        report = lit_ope.evaluate(log, {"p": policy}, gamma=1, columns=columns + "pair=position", progress=False)
        assert report.results["policies"]["p"]["agreement"] > 0.7


def test_other_kinds_of_policy():
    rows, columns = offers(), "obs=age+ward,action=offer,reward=gain"
    rule = lit_ope.on_columns("age")(lambda rows: np.where(rows.age > 0, "call", "none"))
    assert lit_ope.predict(rule, rows).action.tolist() == np.where(rows.age > 0, "call", "none").tolist()
    estimator = DecisionTreeClassifier().fit(rows[["age"]], rows.offer)
    for policy in (estimator, estimator.predict_proba):
        assert (lit_ope.predict(policy, rows).action == estimator.predict(rows[["age"]])).mean() > 0.9
    assert lit_ope.predict(lambda x: 2 * x, rows, "obs=age").action.tolist() == pytest.approx(2 * rows.age, abs=1e-6)
    with pytest.raises(InputError, match="--log"):
        lit_ope.predict(lambda x: x[:, 2].long(), rows, columns)
    only_b = rows[rows.ward == "b"]
    assert set(lit_ope.predict(lambda x: x[:, 2].long(), only_b, columns, log=rows).action) == {"mail"}


def test_the_rows_of_an_episode_are_its_history(tmp_path):
    log = offers().assign(patient=np.arange(600) // 4, visit=np.arange(600) % 4)
    log["offer"] = np.where(log.groupby("patient").age.shift(fill_value=0) > 0, 50, 25)
    run = fitted(tmp_path, log, "obs=age+ward,action=offer,reward=gain,episode=patient,step=visit")
    rows, expected = log[:40].drop(columns="offer"), []
    for _, episode in rows.groupby("patient"):
        agent = lit_ope.Agent(lit_ope.load_policy(run))
        expected += [int(agent.act(row, 1.0)) for _, row in episode.iterrows()]
    assert len(set(expected)) == 2
    assert lit_ope.predict(run, rows.sample(frac=1, random_state=0)).action.sort_index().tolist() == expected
    with pytest.raises(InputError, match="episode=NAME"):
        lit_ope.predict(run, rows[["age", "ward"]])


def test_a_policy_with_memory_is_shown_the_actions_that_were_taken():
    class Next(lit_ope.Policy):
        context = 2

        def __call__(self, history):
            return (history.actions[:, -1] + 1) % 3 if history.actions.shape[1] else torch.zeros(len(history)).long()

    log = pd.DataFrame({"episode": 0, "obs": 0.0, "action": ["c", "b", "a"], "reward": 0})
    rows = log.assign(action=["c", None, None])
    assert lit_ope.predict(Next(), rows, log=log).action.tolist() == ["a", "a", "b"]


class Cloner(lightning.LightningModule):
    def __init__(self, size=3):
        super().__init__()
        self.save_hyperparameters()
        self.net = torch.nn.Linear(size, 3)

    def training_step(self, batch, _):
        return torch.nn.functional.cross_entropy(self.net(batch.observations[:, 0]), batch.actions[:, 0])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.3)

    def policy(self):
        return lambda observations: torch.distributions.Categorical(logits=self.net(observations))


def test_a_module_of_your_own_is_a_run(tmp_path):
    offers().to_csv(log := tmp_path / "log.csv", index=False)
    columns, model = "obs=age+ward,action=offer,reward=gain", Cloner()
    data, trainer = lit_ope.TrajectoryDataModule(log, columns), {"max_steps": 80, "enable_progress_bar": False}
    run = lit_ope.fit(model, data, tmp_path / "run", trainer=trainer, **QUIET)
    assert "ope/value" in lit_ope.test(run).metrics
    assert run_here("export", "--run_dir", run, "--out", tmp_path / "own.onnx") == 0
    policies = {"run": run, "export": tmp_path / "own.onnx", "live": model}
    found = lit_ope.evaluate(log, policies, gamma=1, columns=columns, progress=False).results["policies"]
    assert [each["test_episodes"] for each in found.values()] == [60, 60, 600]
    assert [each["agreement"] for each in found.values()] == pytest.approx([found["live"]["agreement"]] * 3, abs=1e-4)
    assert (lit_ope.predict(run, offers()).action == offers().offer).mean() > 0.85


def test_a_module_of_your_own_goes_through_the_gate(tmp_path):
    offers().assign(offer=np.random.default_rng(1).permutation(offers().offer)).to_csv(
        log := tmp_path / "log.csv", index=False
    )
    data = lit_ope.TrajectoryDataModule(log, "obs=age+ward,action=offer,reward=gain")
    run = lit_ope.fit(Cloner(), data, tmp_path / "run", trainer={"max_steps": 5}, improve=True, **QUIET)
    stage = lit_ope.Report.load(run / "improvement").results["improvement"]
    assert (stage["policy"], stage["trained_episodes"], stage["tested_episodes"]) == ("module", 420, 180)
    assert bool(lit_ope.load_policy(f"{run}@candidate").unproven) != stage["kept"]


def test_a_module_that_no_checkpoint_could_rebuild_is_refused_at_once(tmp_path):
    model = Cloner()
    model.net = torch.nn.Linear(5, 3)
    with pytest.raises(InputError, match="save_hyperparameters"):
        lit_ope.fit(model, lit_ope.TrajectoryDataModule(offers()))
