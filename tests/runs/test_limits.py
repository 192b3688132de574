"""Several outcomes, limits and eligibility, on problems with exact values."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest

import lit_ope
from lit_ope.core.estimate import Estimate
from lit_ope.evaluation.limits import Limit
from lit_ope.improvement.multipliers import multipliers_for
from scripts.benchmarks.decisions import chosen, improve
from scripts.benchmarks.problems import costs
from tests.support import run_here, wandb_history

OFFERS = replace(costs.offers(20_000), episodes=8000)
LOG = OFFERS.log(0)


def offering(action, rows=LOG):
    return np.where(rows.offers.str.contains(action), action, "none")


def evaluate(log=LOG, columns=OFFERS.columns, limits=None, **policies):
    candidates = {name: f"actions:{name}" for name in policies}
    return lit_ope.evaluate(log.assign(**policies), candidates, gamma=1, columns=columns, limits=limits, progress=False)


@pytest.fixture(scope="module")
def report():
    targeted = np.where(LOG.days_away > 90, offering("voucher"), "none")
    return evaluate(limits={"cost": 5}, lavish=offering("voucher"), targeted=targeted, nobody="none")


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    return improve(LOG, OFFERS.columns, tmp_path_factory.mktemp("tree"), policy="tree", limits={"cost": 5})


def test_every_outcome_has_its_exact_value_and_a_verdict_in_its_own_direction(report):
    exact = OFFERS.totals(offering("voucher", OFFERS.states)[:, None] == np.array(OFFERS.actions))
    found = report.results["policies"]["lavish"]["outcomes"]
    for name, value in zip(OFFERS.outcomes, exact, strict=True):
        assert found[name]["interval"][0] <= value <= found[name]["interval"][1]
    assert [found[name]["verdict"] for name in OFFERS.outcomes] == ["better", "worse"]
    assert report.results["policies"]["nobody"]["outcomes"]["cost"]["verdict"] == "better"


def test_the_decision_passes_over_the_top_earner_that_breaks_the_limit(report):
    assert report.results["ranking"][0] == "lavish"
    table = report.to_frame("outcomes").query("outcome == 'cost'").set_index("policy")
    assert table.limit.to_dict() == {"(logging policy)": "met", "lavish": "broken", "targeted": "met", "nobody": "met"}
    page = report.to_html()
    assert re.search("<h1>“targeted” .* on revenue, and keeps cost at 5 or less", page)
    assert "A limit rules out “lavish”" in page
    assert "per 1,000 rows" in page
    assert "discount of" not in page


def test_without_a_limit_a_dearer_policy_is_a_trade_off():
    assert "is a trade-off: better than the logging policy on revenue" in evaluate(it=offering("voucher")).to_html()


@pytest.mark.parametrize(("direction", "expected"), [(-1, "broken cannot_tell met"), (1, "met cannot_tell broken")])
def test_a_limit_is_decided_by_the_whole_interval(direction, expected):
    assert [Limit("x", bound, direction).status(Estimate(5, 4, 6), 1) for bound in (3, 5.5, 7)] == expected.split()


def test_the_multiplier_is_the_least_price_that_meets_the_limit():
    prices = multipliers_for([Limit("cost", 2, -1)], {"gain": 1}, lambda p: {"cost": 8 / (1 - p["cost"])}, lambda _: 1)
    assert -3.03 <= prices["cost"] <= -3


def test_a_harm_that_was_never_logged_gets_an_upper_bound_above_zero():
    report = evaluate(LOG.assign(harm=0), f"{OFFERS.columns},minimize=harm", {"harm": 1e-5}, it=offering("voucher"))
    found = report.results["policies"]["it"]["outcomes"]["harm"]
    tried = np.sum(LOG.action == "voucher")
    assert 2 / tried < found["interval"][1] < 20 / tried
    assert found["limit"] == "cannot_tell"


def test_a_candidate_that_ignores_eligibility_gets_no_value():
    found = evaluate(everyone="voucher").results["policies"]["everyone"]
    assert found["value"] is None
    assert found["ineligible_rows"] == (np.flatnonzero(LOG.age < 21)[:100] + 1).tolist()


def test_without_the_role_the_column_that_rules_an_action_out_is_named():
    notes = lit_ope.load_episodes(LOG, OFFERS.columns.replace(OFFERS.roles, "")).notes
    assert any("`offers`" in note and "eligible=" in note for note in notes)


@pytest.mark.parametrize(
    ("change", "limits", "message"),
    [
        ({}, {"costs": 5}, "not among the outcomes"),
        ({}, {"cost": -1}, "no policy can meet the limit"),
        ({"offers": ""}, {}, "row 6 .* No action is eligible"),
        ({"offers": "none", "action": "voucher"}, {}, "row 6 .* Yet the logged action is `voucher`"),
    ],
)
def test_bad_input_gets_one_message(change, limits, message):
    log = LOG.copy()
    log.loc[6, list(change)] = list(change.values())
    with pytest.raises(lit_ope.InputError, match=message):
        evaluate(log, limits=limits, it="none")


def test_the_tree_has_most_of_the_best_gain_within_the_limit(tree):
    actions = chosen(OFFERS, tree)
    (revenue, cost), logged = OFFERS.totals(actions), OFFERS.totals(OFFERS.logger)[0]
    assert cost <= 5
    assert revenue - logged > 0.7 * (OFFERS.best_value() - logged)
    assert not actions[OFFERS.logger == 0].any()


def test_the_printed_rules_are_the_policy(tree):
    rules = json.loads((tree / "evaluation/results.json").read_text())["improvement"]["rules"]
    found = lit_ope.predict(tree, adults := OFFERS.states.query("age >= 21"))
    assert 2 <= len(rules) <= 8
    covered = 0
    for rule in rules:
        conditions = [each.replace("≤", "<=").replace("≥", ">=") for each in rule["where"] if "eligible" not in each]
        rows = found.query(" and ".join(conditions))
        if "voucher is not eligible" not in rule["where"]:
            assert set(rows.action) <= {rule["action"]}
            covered += len(rows)
    assert covered == len(adults)


def test_the_export_and_the_agent_obey_eligibility(tree, tmp_path):
    assert run_here("export", "--run_dir", tree, "--out", tmp_path / "tree.onnx") == 0
    rows = OFFERS.states[:200].assign(days_away=110, offers="none|discount")
    assert set(lit_ope.predict(tree, rows.assign(age=40, offers="none|discount|voucher")).action) == {"voucher"}
    for source in (tree, tmp_path / "tree.onnx"):
        assert "voucher" not in set(lit_ope.predict(source, rows).action)
        assert lit_ope.Agent(lit_ope.load_policy(source)).act(rows.iloc[0].to_dict()) != "voucher"


def test_the_frontier_lies_just_under_the_exact_one(tree):
    points, logged = lit_ope.Report.load(tree / "evaluation").to_frame("frontier"), OFFERS.totals(OFFERS.logger)[0]
    rising = points[points.total < OFFERS.totals(OFFERS.best_at(0))[1]]
    assert len(rising) >= 4
    exact = [replace(OFFERS, limit=max(total, 0)).best_value() - logged for total in rising.total]
    assert rising.gain.tolist() == pytest.approx(exact, abs=1.5)


def test_wandb_gets_the_outcomes_the_rules_and_the_frontier(tree, tmp_path):
    lit_ope.Report.load(tree / "improvement").send_to_wandb("project", tmp_path)
    keys = {key.split(".")[0] for file in tmp_path.glob("wandb/offline-run-*/*.wandb") for key in wandb_history(file)}
    assert {f"evaluate/{name}" for name in ("outcomes", "tree", "frontier", "frontier_chart_table")} <= keys


def test_where_the_logger_breaks_the_limit_the_best_policy_within_it_is_kept(tmp_path):
    run = improve(LOG, OFFERS.columns, tmp_path, limits={"cost": 0.7})
    revenue, cost = OFFERS.totals(chosen(OFFERS, run))
    assert cost <= 0.7
    assert revenue < OFFERS.totals(OFFERS.logger)[0]
    assert (
        "keeps cost at 0.7 or less, which the logging policy does not" in (run / "evaluation/report.html").read_text()
    )


def test_a_limit_over_several_steps_from_the_command_line(tmp_path, capsys):
    problem = replace(costs.dosing(), episodes=1000)
    problem.log(0).to_csv(tmp_path / "log.csv", index=False)
    options = ["--columns", problem.columns, "--limit", "side_effect=0.5", "--gamma=1", "--out", tmp_path / "out"]
    assert run_here("evaluate", "--data", tmp_path / "log.csv", *options) == 0
    found = lit_ope.Report.load(tmp_path / "out").results["behavior"]["outcomes"]["side_effect"]
    assert found["interval"][0] <= problem.totals(problem.logger)[1] <= found["interval"][1]
    assert found["limit"] == "broken"
    assert re.search("side_effect .* broken", capsys.readouterr().out)
