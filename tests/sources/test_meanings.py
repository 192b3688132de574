"""Tables whose cells or options could be taken for something else than they mean."""

import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest

from lit_ope import load_episodes
from lit_ope.core.schema import Schema
from lit_ope.core.spaces import Spaces

COSTS = pd.DataFrame({"age": [1, 2], "net-cost": [5.0, 6], "cost": [3.0, 4], "done": [0, 1]})


@pytest.mark.parametrize("term", ["-cost", "1-cost", "cost*-1", "\N{MINUS SIGN}cost", "1/cost"])
def test_a_negated_reward_points_to_minimize(refusal, term):
    assert "minimize=cost" in refusal(COSTS, f"reward={term}")


@pytest.mark.parametrize("more", ["obs=-age", "obs=age^", "terminated=!done", "done=~done", "obs=age%"])
def test_no_character_of_an_option_is_dropped(refusal, more):
    assert "not formulas" in refusal(COSTS, f"reward=cost,{more}")


def test_spelling_and_lists_still_find_their_columns():
    log = load_episodes(COSTS, {"reward": "Net Cost", "obs": ["age", "cost"]})
    assert (log.rewards.tolist(), log.observation_names) == ([5, 6], ("age", "cost"))


@pytest.mark.parametrize(
    "labels",
    [
        ["70 - 79", "80 - 89"],
        ["2) $100 - $200", "7) $1,000 +"],
        ["[18, 25)", "[25, 99]"],
        ["(-0.5, 1.5]", "(1.5, inf]"],
        ["18-24", "65+"],
        ["2", "3+"],
        ["1990-1999", "2019/20"],
    ],
)
@pytest.mark.parametrize("more", [None, "categorical=obs"])
def test_ranges_are_categories(write, labels, more):
    text = pd.DataFrame({"obs": labels, "action": labels, "reward": 1}).to_csv(index=False)
    log = load_episodes(write(text), more)
    assert sorted(log.observation_names) == sorted(f"obs={label}" for label in labels)
    assert sorted(log.action_names) == sorted(labels)


def test_a_cut_column():
    log = load_episodes(pd.DataFrame({"obs": pd.cut([1, 7, np.nan], [0, 5, 10]), "reward": 1}))
    assert (log.observation_names, log.features.tolist()) == (("obs=(0, 5]", "obs=(5, 10]"), [[1, 0], [0, 1], [0, 0]])


@pytest.mark.parametrize(
    ("rows", "line"),
    [
        ("{}Total,,21\n", 8),
        ("Grand total:,,21\n{}", 2),
        ("{},,21\n", 8),
        ("{}All,3,21\n", 8),
        ("{0}a Total,,21\n{0}", 8),
    ],
)
def test_a_row_of_totals_is_refused(write, refusal, rows, line):
    data = "".join(f"a,{number},{number}\n" for number in range(1, 7))
    message = refusal(write("name,obs,reward\n" + rows.format(data)))
    assert f"line {line}." in message
    assert "row of totals" in message


def test_a_category_that_is_called_total_is_data():
    assert len(load_episodes(pd.DataFrame({"obs": ["total", "partial"] * 5, "reward": 1}))) == 10


@pytest.mark.parametrize("early", [1, 3000, 400_000])
def test_the_decimal_mark_may_first_show_on_any_line(write, refusal, early):
    head = "obs;reward\n" + "1;2\n" * early
    assert load_episodes(write(head + "1;2,5\n")).rewards[-1] == 2.5
    assert load_episodes(write(head + "0.5;1.250\n")).rewards[-1] == 1.25
    assert load_episodes(write(head + "1;1.250\n"), "decimal=point").rewards[-1] == 1.25
    assert "decimal=point" in refusal(write(head + "1;1.250\n"))
    assert load_episodes(write("obs;reward\n" + "0,5;2\n" * early + "NA;2\n")).features[0, 0] == 0.5


def workbook(path, rows, **cells):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for place, value in cells.items():
        book.active[place] = value
    book.save(path)
    return path


@pytest.mark.parametrize("error", ["#DIV/0!", "#VALUE!", "#REF!"])
def test_a_failed_formula_is_no_blank(tmp_path, write, refusal, error):
    rows = [["obs", "reward"], *[[1, None]] * 5, [1, 1], [1, error]]
    assert "formula has failed" in refusal(workbook(tmp_path / "log.xlsx", rows))
    assert "formula has failed" in refusal(write(f"obs,reward\n1,1\n{error},1\n"))


def test_a_stray_cell_is_refused_before_its_area_is_allocated(tmp_path, refusal, monkeypatch):
    rows = [["obs", "reward"], [1, 2]]
    assert len(load_episodes(workbook(tmp_path / "near.xlsx", rows, E1="note"))) == 1
    monkeypatch.setattr("lit_ope.sources.tables.excel_reader.CalamineWorkbook", None)
    assert "column Z and row 1,048,576" in refusal(workbook(tmp_path / "far.xlsx", rows, Z1048576="x"))
    assert "column XFD" in refusal(workbook(tmp_path / "wide.xlsx", rows, XFD900=0))


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (pd.to_timedelta([90, 3600], "s"), [90, 3600]),
        (["0 days 00:01:30", "1 days 00:00:00"], [90, 86400]),
        (["00:01:30", "9:00"], [90, 32400]),
        (["PT1M30S", "P1D"], [90, 86400]),
        (["1970-01-02", "2024-01-31T12:00:00"], [1, 19753.5]),
        (["02.01.1970", "31.01.2024"], [1, 19753]),
        (pd.to_datetime(["1970-01-02", "2024-01-31"], utc=True), [1, 19753]),
        ([datetime.date(1970, 1, 2), datetime.date(2024, 1, 31)], [1, 19753]),
    ],
)
def test_durations_and_dates_are_numbers(cells, numbers):
    assert load_episodes(pd.DataFrame({"obs": cells, "reward": 1})).features[:, 0].tolist() == numbers


def test_a_spreadsheets_durations_and_dates(tmp_path, refusal):
    rows = [["obs_wait", "obs_day", "reward"], [datetime.timedelta(minutes=2), datetime.date(1970, 1, 3), 1]]
    assert load_episodes(workbook(tmp_path / "log.xlsx", rows)).features.tolist() == [[120, 2]]
    assert "dates=day_first" in refusal(pd.DataFrame({"obs": ["01/02/2024", "02/03/2024"], "reward": 1}))


def trial(probabilities, seed=0):
    treated = np.random.default_rng(seed).random(len(probabilities)) < probabilities
    return pd.DataFrame({"action": np.where(treated, "drug", "usual"), "reward": 0.0}), treated


@pytest.mark.parametrize("spread", [(0.3, 0.3), (0.2, 0.8), (0.02, 0.3), (0.6, 0.9)])
@pytest.mark.parametrize("of", ["drug", "usual", "logged"])
def test_the_propensity_of_one_action_is_recognised(spread, of):
    drug = np.random.default_rng(1).uniform(*spread, 3000)
    frame, treated = trial(drug)
    logged = np.where(treated, drug, 1 - drug)
    frame["propensity_score"] = {"drug": drug, "usual": 1 - drug, "logged": logged}[of]
    assert np.exp(load_episodes(frame).log_probs) == pytest.approx(logged)
    assert np.exp(load_episodes(frame, f"propensity_of={of}").log_probs) == pytest.approx(logged)


def test_a_doubtful_propensity_brings_a_question(refusal):
    drug = np.random.default_rng(1).uniform(0.05, 0.4, 20_000)
    assert "propensity_of=drug" in refusal(trial(drug)[0].assign(propensity=1.2 * drug))


def test_a_vector_of_all_propensities():
    frame = pd.DataFrame({"action": [0, 1], "reward": 0, "propensity": [[0.25, 0.75]] * 2})
    assert np.exp(load_episodes(frame).log_probs) == pytest.approx([0.25, 0.75])


@pytest.mark.parametrize("layout", ["one step", "at the end", "from some visit on"])
def test_lost_outcomes_bring_a_question(refusal, layout):
    rewards = np.random.default_rng(0).uniform(50, 70, (40, 1 if layout == "one step" else 6))
    rewards[:30, -1 if layout != "from some visit on" else slice(1, None)] = np.nan
    if layout == "at the end":
        rewards[:, :-1] = np.nan
    frame = pd.DataFrame({"episode": np.indices(rewards.shape)[0].ravel(), "reward": rewards.ravel()})
    assert "blank_reward=unknown" in refusal(frame)
    assert len(load_episodes(frame, "blank_reward=zero")) == 40


def test_blanks_between_clicks_are_no_clicks():
    assert load_episodes(pd.DataFrame({"reward": [1, None, None, 1, None]})).rewards.tolist() == [1, 0, 0, 1, 0]


def test_bad_weights_are_refused(refusal):
    assert "0 or more" in refusal(pd.DataFrame({"reward": 1, "sample_weight": [1, -1]}))
    assert "one weight" in refusal(pd.DataFrame({"episode": 0, "reward": 1, "sample_weight": [1, 2]}))
    assert load_episodes(pd.DataFrame({"reward": [1, 2, 3], "sample_weight": [1, 0, 2]})).rewards.tolist() == [1, 3]


def test_a_schema_survives_storage_and_old_names_become_one():
    frame = pd.DataFrame({"obs_a=b": [1.5, None], "obs_c": ["x=1", "y"], "obs_v": [[1, 2]] * 2, "obs_f": ["No", "Yes"]})
    spaces = Spaces.of(load_episodes(frame.assign(action=["go", "stay"], reward=1)))
    assert Spaces.from_stored(spaces.stored()) == spaces
    assert [feature.column for feature in spaces.schema.features] == list(frame)
    old = {"observation_names": ["a", "c=x", "c=y", "v[0]", "v[1]", "a is blank"], "fills": [0] * 5}
    schema = Schema.from_names(old)
    assert (list(schema.names), [each.kind for each in schema.features]) == (
        old["observation_names"],
        ["number", "category", "vector"],
    )


@pytest.mark.parametrize(
    ("name", "columns", "episodes"),
    [
        ("hillstrom", "action=segment,reward=visit,obs=recency+history_segment+history+zip_code+channel", 64_000),
        ("nsw_experiment", "action=treat,reward=re78,obs=age+educ+re74+re75", 445),
        ("nsw_cps", "action=treat,reward=re78,obs=age+educ+re74+re75", 16_177),
        ("stroke_trial", "obs=RDELAY+RCONSC+RATRIAL+RDEF+SEX+AGE+STYPE", None),
        ("ctn0030", None, None),
    ],
)
def test_the_public_trials_need_only_their_names(public_data, name, columns, episodes):
    path = public_data / "trials" / f"{name}.csv.gz"
    log = load_episodes(path, columns)
    assert (log.steps, len(log)) == (len(pd.read_csv(path)), episodes or len(log))
