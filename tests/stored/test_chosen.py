"""A run of format 4, with a RUN@best. `chosen.json` holds what it gave then."""

import json
import shutil
from pathlib import Path

import pytest

import lit_ope


@pytest.fixture
def expected(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "format_4", tmp_path / "stored"))
    return json.loads(Path("chosen.json").read_text())


@pytest.mark.parametrize(("source", "which"), [("chosen", "last"), ("chosen@best", "best"), ("best.onnx", "best")])
def test_it_acts_as_it_did(expected, source, which):
    assert lit_ope.predict(source, "log.csv").action[:10].tolist() == pytest.approx(expected[which], abs=1e-4)
    assert lit_ope.load_policy(source).selected == (which == "best")


def test_its_test_reports_both(expected):
    metrics = lit_ope.test("chosen", estimate=False, wandb={"mode": "disabled"}).metrics
    assert {"test/action_mse", "best/test/action_mse"} <= metrics.keys()
