import json
import subprocess
import sys

import numpy as np
import pandas as pd

import lit_ope
from lit_ope.cli.inspect import main

LOG = "episode,obs,action,gain,terminated,truncated\n0,1,go[b],1,0,0\n0,1,stay,2,1,0\n1,1,stay,7,0,1\n2,1,stay,90,0,0\n"


def test_json_counts_everything_and_averages_finished_episodes(write, capsys):
    main(["--data", str(write(LOG)), "--columns", "reward=gain", "--json"])
    summary = json.loads(capsys.readouterr().out)
    expected = {"episodes": 3, "steps": 4, "mean_return": 5, "std_return": 2, "observation_dim": 1}
    expected |= {"terminated": 1, "truncated": 1, "unfinished": 1}
    assert {key: summary[key] for key in expected} == expected


def test_text_shows_the_users_names_as_they_are(write, capsys):
    main(["--data", str(write(LOG)), "--columns", "reward=gain"])
    text = capsys.readouterr().out
    assert "1 terminated, 1 truncated, 1 unfinished" in text
    assert "mean 5, std 2 over finished episodes (min 3, 25% 4, median 5, 75% 6, max 7)" in text
    assert "reward = `gain`" in text
    assert "`go[b]`, `stay`" in text


def test_rewards_alone_allow_only_the_on_policy_estimators(write, capsys):
    main(["--data", str(write("episode,reward\n1,1\n2,0\n3,1\n4,0\n")), "--json"])
    assert json.loads(capsys.readouterr().out)["estimators"] == ["mc", "ddpm"]


def test_no_finished_episode_gives_no_return(write, capsys):
    main(["--data", str(write("reward,terminated\n1,0\n")), "--json"])
    assert json.loads(capsys.readouterr().out)["mean_return"] is None


def test_inspect_imports_no_heavy_library(write):
    code = (
        "import sys; from lit_ope.cli.inspect import main; main(sys.argv[1:]); "
        "sys.exit(sorted({'lightning', 'd3rlpy', 'minari', 'wandb'} & set(sys.modules)) or 0)"
    )
    subprocess.run([sys.executable, "-c", code, "--data", write("reward\n1\n")], check=True, capture_output=True)


def test_it_says_what_evaluate_will_do(write, capsys):
    rng = np.random.default_rng(0)
    risk = rng.normal(size=1600)
    log = pd.DataFrame({"obs": rng.normal(size=1600), "action": (rng.normal(size=1600) < risk) * 1, "reward": risk})
    log = log.assign(episode=np.arange(1600) // 8, reward=risk + rng.normal(size=1600))

    def printed(frame, *more):
        main(["--data", str(write(frame.to_csv(index=False))), *more])
        return capsys.readouterr().out

    ladder = json.loads(printed(log.assign(propensity=0.5), "--json"))["ladder"]["a policy"]
    report = lit_ope.evaluate(log.assign(propensity=0.5), {"p": lambda x: (x[:, 0] > 0) * 1}, gamma=1, progress=False)
    assert {"mis", *report.results["policies"]["p"]["estimates"]} <= set(ladder)
    assert "The column `risk` predicts both" in printed(log.assign(risk=risk))
    assert "window=N" in printed(log.drop(columns="episode").assign(step=range(1600)))
    assert "ends=whole" in printed(log[rng.random(1600) < 0.7])
    assert "too few independent episodes" in printed(log[:40])
