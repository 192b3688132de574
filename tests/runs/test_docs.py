"""The commands that the README and the tutorial print."""

import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from collections import defaultdict

import numpy as np
import pandas as pd
import pytest
import torch

import lit_ope
from lit_ope.core.policy import Policy
from lit_ope.envs.rollout import run_episodes
from lit_ope.sources.minari_writer import write_minari
from tests.support import ROOT, TINY_FIT, environment, run_here

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def commands(page):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    return [shlex.split(line, comments=True) for line in "".join(blocks).replace("\\\n", " ").splitlines() if line]


def run_commands(page, extra):
    ran = []
    for program, *args in commands(page):
        if [program, *args[:2]] == ["python", "-m", "lit_ope"]:
            assert run_here(*args[2:], *extra.get(args[2], [])) == 0, args
            ran.append(args[2])
        elif program == "python":
            runpy.run_path(*args, run_name="__main__")
    return ran


@pytest.fixture
def checkout(here):
    for folder in ("configs", "examples"):
        shutil.copytree(ROOT / folder, here / folder)
    return here


def test_the_tutorial_gives_the_true_values(checkout):
    assert run_commands("docs/tutorial.md", {}) == ["fit", "predict", "evaluate"]
    rows = pd.read_csv("actions.csv")
    revenue, cost = runpy.run_path("examples/make_customers.py")["expected"](rows, rows.action.to_numpy())
    assert revenue.mean() > pd.read_csv("customers.csv").revenue.mean()
    assert cost.mean() < 5
    assert all(action in allowed for action, allowed in zip(rows.action, rows.allowed, strict=True))

    found = json.loads((checkout / "verdict/results.json").read_text())["policies"]
    assert {name: each["verdict"] for name, each in found.items()} == {
        "targeted": "better",
        "sparing": "worse",
        "nudged": "better",
    }
    simulate, offers = runpy.run_path("examples/make_log.py")["simulate"], runpy.run_path("examples/offers.py")
    for name, each in found.items():
        real = simulate(lambda x, name=name: offers[name](torch.tensor(x[:, None])).probs[:, 0].numpy(), 100_000, 1)
        assert each["interval"][0] < real.revenue.sum() / 100_000 < each["interval"][1]


def test_the_icu_tutorial_needs_no_cleaning(checkout):
    small = {
        "fit": [
            "--improve.steps=120",
            "--improve.model_steps=500",
            "--trainer.max_steps=300",
            "--model.behavior_steps=20",
        ]
    }
    ran = run_commands("docs/tutorial_icu.md", small | {"evaluate": ["--model_steps=500"]})
    assert ran == ["inspect", "fit", "export", "evaluate"]
    found = json.loads((checkout / "icu_report/results.json").read_text())["policies"]["new"]
    assert (found["verdict"], list(found["groups"]["ward"])) == ("better", ["cardiac", "medical", "surgical"])

    def dose_for(source):
        agents = defaultdict(lambda policy=lit_ope.load_policy(source): lit_ope.Agent(policy))  # noqa: B008
        return lambda rows, _: np.array([agents[row["patient_id"]].act(row) for row in rows.to_dict("records")])

    simulate = runpy.run_path("examples/make_icu_log.py")["simulate"]
    own, exported = (simulate(dose_for(source), 300, seed=5) for source in ("runs/icu", "icu.onnx"))
    assert own.dose.tolist() == exported.dose.tolist()
    assert found["interval"][0] - 0.05 < own.survived.mean() < found["interval"][1] + 0.05


class Flailing(Policy):
    def __call__(self, history):
        return 2 * torch.rand(len(history.observations), 3) - 1


def test_the_readmes_commands_run(checkout):
    write_minari(run_episodes(Flailing(), "Hopper-v5", range(12), 0), checkout / "hopper-v0", "Hopper-v5")
    small = {
        "fit": [*TINY_FIT[3:], "--trainer.max_steps=5", "--data.source=hopper-v0", "--wandb.mode=disabled"],
        "test": ["--estimate=false"],
        "evaluate": ["--estimators=pdwis"],
    }
    assert run_commands("README.md", small) == ["fit", "test", "evaluate"]


def test_quickstart_ends_with_its_table(checkout, small_log):
    (checkout / "scripts").mkdir()
    shutil.copy(ROOT / "scripts/quickstart.sh", checkout / "scripts")
    (checkout / "scripts/install.sh").symlink_to(shutil.which("true"))  # this environment is installed already
    (checkout / ".venv").symlink_to(sys.prefix)
    small = [
        *TINY_FIT[3:],
        "--trainer.max_steps=5",
        "--improve.model_steps=20",
        f"--data.source={small_log}",
        "--wandb.mode=disabled",
    ]
    assert ["scripts/quickstart.sh"] in commands("README.md")
    printed = subprocess.check_output(["scripts/quickstart.sh", *small], env=environment(), text=True)
    for row in ("return of the logs", "return of the policy", "off-policy estimate", "Run: runs/"):
        assert row in printed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_a_wheel_holds_the_configs_and_the_page(here):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", here, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    shutil.unpack_archive(next(here.glob("*.whl")), here / "site", "zip")
    assert (here / "site/lit_ope/report/templates/page.html.j2").exists()
    code = "from lit_ope.cli.config import with_config_paths; print(with_config_paths(['-c', 'dpe_hopper'])[1])"
    found = subprocess.check_output([sys.executable, "-c", code], env=environment(PYTHONPATH="site"), text=True)
    assert found.strip().endswith("site/lit_ope/configs/dpe_hopper.yaml")
