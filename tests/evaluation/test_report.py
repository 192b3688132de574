"""`evaluate` as a command, and what it writes."""

import json
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest

import lit_ope
from tests.support import run_here, wandb_history

NAME = '<script>alert("x")</script> [bold]&amp; {{ 7 * 7 }}'
OPTIONS = ["--data", "log.csv", "--gamma", 1, "--estimators", "is,wis", "--out", "out"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attrs):
        self.tags |= {tag, *(name for name, _ in attrs)}

    def handle_data(self, data):
        self.texts.append(data.strip())


@pytest.fixture
def log(tmp_path, monkeypatch):
    """A bandit whose reward is its action. The column `new` takes action 1 nine times in ten."""
    monkeypatch.chdir(tmp_path)
    action = np.arange(400) % 2
    table = pd.DataFrame({"action": action, "reward": action, "propensity": 0.5, "new": 0.1 + 0.8 * action})
    table.to_csv("log.csv", index=False)


def test_names_stay_text_everywhere(log, tmp_path, capsys):
    assert run_here("evaluate", *OPTIONS, "--policy", f"{NAME}=column:new", "--wandb", "project") == 0
    assert f"“{NAME}” is shown to be better" in capsys.readouterr().out
    results = json.loads((tmp_path / "out/results.json").read_text(), parse_constant=pytest.fail)
    assert results["ranking"] == [NAME]
    assert results["policies"][NAME]["value"] == pytest.approx(0.9)

    page = Page(tmp_path / "out/report.html")
    assert NAME in page.texts
    assert not page.tags & {"script", "link", "src", "href"}

    (record,) = tmp_path.glob("out/wandb/offline-run-*/*.wandb")
    assert any(key.startswith("evaluate/report") for key in wandb_history(record))
    (table,) = record.parent.rglob("policies*.table.json")
    assert json.loads(table.read_text())["data"][0][:6:5] == [NAME, "better"]


def test_python_gives_what_the_command_writes(log, tmp_path):
    assert run_here("evaluate", *OPTIONS, "--policy", "new=column:new") == 0
    report = lit_ope.evaluate("log.csv", {"new": "column:new"}, gamma=1, estimators=["is", "wis"])
    assert report.to_dict() == json.loads((tmp_path / "out/results.json").read_text())


def test_the_users_own_results_are_not_replaced(log, tmp_path, capsys):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/results.json").write_text("[1]")
    assert run_here("evaluate", *OPTIONS, "--policy", "new=column:new") == 2
    assert "not ours" in capsys.readouterr().err
    assert (tmp_path / "out/results.json").read_text() == "[1]"
