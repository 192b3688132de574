"""A run of format 3: a tree with a limit and eligibility, cross-fitted. `tree.json` holds what it gave then."""

import json
import shutil
from pathlib import Path

import pytest

import lit_ope


@pytest.fixture
def expected(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "format_3", tmp_path / "stored"))
    return json.loads(Path("tree.json").read_text())


@pytest.mark.parametrize("source", ["tree", "tree.onnx"])
def test_it_acts_as_it_did_and_is_still_cross_fitted(expected, source):
    assert lit_ope.predict(source, "offers.csv").action[:100].tolist() == expected["actions"]
    report = lit_ope.evaluate("offers.csv", {"it": source}, gamma=1, columns=expected["columns"], progress=False)
    assert report.results["policies"]["it"]["cross_fitted"]


def test_its_report_opens_whole(expected):
    report = lit_ope.test("tree", wandb={"mode": "disabled"}).report
    assert report.to_frame().value.tolist() == [expected["value"]]
    assert len(report.to_frame("tree")) == expected["rules"]
    assert "What more cost would buy" in report.to_html()
