"""Improved runs of each format, with their ONNX files and reports. `improved.json` holds what they gave then."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import lit_ope
from tests.support import run_here


@pytest.fixture(params=["format_1", "format_2"])
def expected(request, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / request.param, tmp_path / "stored"))
    return json.loads(Path("improved.json").read_text())


def test_the_checkpoint_gives_the_same_outputs(expected):
    weights = lit_ope.load_model("improved/checkpoints/last.ckpt").state_dict().values()
    assert sum(each.double().abs().sum().item() for each in weights) == pytest.approx(expected["weights"])


@pytest.mark.parametrize("source", ["improved", "improved.onnx"])
def test_it_acts_as_it_did_and_knows_its_held_back_episodes(expected, source):
    agent = lit_ope.Agent(lit_ope.load_policy(source))
    assert [int(agent.act({"obs": step / 6})) for step in range(6)] == expected["actions"]
    results = lit_ope.evaluate("offers.csv", {"new": source}, gamma=1, estimators="pdwis", progress=False).results
    assert results["policies"]["new"]["test_episodes"] == expected["held_back"]


@pytest.mark.parametrize("folder", ["verdict", "improved/evaluation"])
def test_its_reports_open_whole(expected, folder):
    stored, report = json.loads(Path(folder, "results.json").read_text()), lit_ope.Report.load(folder)
    (found,) = stored["policies"].values()
    assert report.to_frame().value.tolist() == [found["value"]]
    assert "is shown to be better" in report.to_html()


def test_an_unfinished_run_resumes_and_loses_no_file(expected):
    record, checkpoints = json.loads(Path("improved/run.json").read_text()), Path("improved/checkpoints")
    record["config"]["data"]["source"] = str(Path("offers.csv").resolve())
    del record["improvement"]
    Path("improved/run.json").write_text(json.dumps(record | {"finished_at": None}))
    (checkpoints / "last.ckpt").unlink()
    actor = torch.load(checkpoints / "actor.ckpt")["state_dict"]
    assert run_here("fit", "--config", "improved/config.yaml", "--run_dir", "improved") == 0
    finished = json.loads(Path("improved/run.json").read_text())
    assert (finished["format"], finished["improvement"]["improved"]) == (4, True)
    kept = checkpoints / f"format_{record['format']}"
    torch.testing.assert_close(torch.load(kept / "actor.ckpt")["state_dict"], actor)
