"""Every command and every piece of Python that the manual prints."""

import json
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import torch.distributed.run

import lit_ope
from lit_ope.core.policy import Policy
from lit_ope.envs.rollout import run_episodes
from lit_ope.nuisance.cache import ModelCache
from lit_ope.runs import fitting
from lit_ope.sources.minari_writer import write_minari
from tests.support import ROOT, TINY_FIT, environment, run_here

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def commands(text):
    return [shlex.split(line, comments=True) for line in text.replace("\\\n", " ").splitlines() if line]


def run_page(page, run_command):
    """Its snippets, in order. Python that starts with a file's name is saved as that file too."""
    names = {}
    for language, text in re.findall(r"```(sh|python)\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        if language == "python":
            if saved := re.match(r"# (\w+\.py)", text):
                Path(saved[1]).write_text(text)
            exec(text, names)
        else:
            for command in commands(text):
                run_command(command)
    return names


def run_commands(page, extra):
    ran = []

    def run_command(command):
        if command[:3] == ["python", "-m", "lit_ope"]:
            assert run_here(*command[3:], *extra.get(command[3], [])) == 0, command
            ran.append(command[3])
        else:
            runpy.run_path(command[1], run_name="__main__")

    run_page(page, run_command)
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


def write_tank(path):
    """The log that the reference pages call log.csv."""
    rng, steps = np.random.default_rng(0), []
    level = rng.normal(size=300)
    for step in range(4):
        action = rng.integers(2, size=300)
        reward = level - 0.3 * action + rng.normal(size=300)
        steps.append(pd.DataFrame({"step": step, "obs": level, "action": action, "reward": reward}))
        level = 0.5 * level + action + rng.normal(0, 0.3, 300)
    pd.concat(steps).rename_axis("episode").to_csv(path)


def run_briefly(command):
    """A command for a cluster is parsed, with its launcher's options, and then stops at printing its config."""
    program, *args = command
    if program in ("scripts/quickstart.sh", "scripts/check.sh"):  # the next test runs one, and the other runs this
        return
    if program == "sbatch":
        Path("srun").write_text('#!/bin/sh\nshift\nexec "$@" --print_config\n')
        Path("srun").chmod(0o755)
        slurm = {"SLURM_JOB_NUM_NODES": "2", "SLURM_NTASKS_PER_NODE": "4", "PATH": f".:{os.environ['PATH']}"}
        printed = subprocess.check_output(["bash", ROOT / args[0], *args[1:]], env=environment(**slurm), text=True)
        assert "num_nodes: 2" in printed
        return
    if program == "torchrun":
        assert torch.distributed.run.parse_args(args).training_script == "lit_ope"
    args = args[args.index("lit_ope") + 1 :]
    if "ddp" in args:
        args.append("--print_config")
    elif "configs/dpe_hopper.yaml" in args:
        args += [*TINY_FIT[3:], "--data.source=hopper-v0"]
    assert run_here(*args) == 0, command


def test_every_other_snippet_runs(checkout, monkeypatch):
    fit, with_length = ModelCache.fit, fitting._with_length
    monkeypatch.setattr(ModelCache, "fit", lambda self, model, log, _, label: fit(self, model, log, 40, label))
    monkeypatch.setattr(fitting, "_with_length", lambda options, model: with_length({"max_steps": 5}, model))
    monkeypatch.setenv("WANDB_MODE", "disabled")
    (checkout / ".venv").symlink_to(sys.prefix)
    write_minari(run_episodes(Flailing(), "Hopper-v5", range(12), 0), checkout / "hopper-v0", "Hopper-v5")
    write_tank("log.csv")
    pd.DataFrame({"obs": [-1.0, 0.0, 2.0]}).to_csv("tomorrow.csv", index=False)

    first = [ROOT / "README.md", ROOT / "docs/policies.md"]  # the others use the run and the file that these make
    pages = [page for page in dict.fromkeys(first + PAGES) if not page.name.startswith("tutorial")]
    names = {page.stem: run_page(page, run_briefly) for page in pages}
    assert len(pd.read_csv("actions.csv").action) == 3
    assert len(lit_ope.load_episodes("data/lean")) == 50
    policies = {"cautious": names["policies"]["cautious"], "smoothed": names["policies"]["Smoothed"]()}
    assert set(lit_ope.evaluate("log.csv", policies, gamma=1).results["policies"]) == set(policies)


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
    printed = subprocess.check_output(["scripts/quickstart.sh", *small], env=environment(), text=True)
    for row in ("return of the logs", "return of the policy", "off-policy estimate", "Run: runs/"):
        assert row in printed


def test_the_manual_stays_short():
    assert sum(len(page.read_text().split()) for page in PAGES) <= 15_000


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
