"""Two figures from finished runs that have an environment.

python -m scripts.benchmarks.figures curve RUN OUT.png    # the value at each validation, beside the true return
python -m scripts.benchmarks.figures returns RUN OUT.png  # the log's returns against the trained policy's
"""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import lit_ope
from lit_ope.envs.rollout import run_episodes
from scripts.benchmarks.common import parser_for

LOGS, POLICY = "#0b5cad", "#1a7f37"


def curve(run: Path, axes: Axes) -> None:
    rows = pd.read_csv(run / "metrics.csv").query("stage == 'train'").pivot_table("value", "step", "metric")
    rows = rows.dropna(subset="val/ope/value").reindex(
        columns=[f"val/{name}" for name in ("ope/value", "ope/lower", "ope/upper", "ope/supported", "return")]
    )
    print(rows.round().to_string())
    for name, label, style in (("ope/value", "value from the log", "o-"), ("ope/lower", "its lower bound", ":")):
        axes.plot(rows[f"val/{name}"], style, color=LOGS, label=label)
    axes.plot(rows["val/return"], "s-", color=POLICY, label="true return of 10 episodes")
    axes.set(xlabel="update", ylabel="return", xticks=rows.index)


def returns(run: Path, axes: Axes) -> None:
    data = lit_ope.TrajectoryDataModule.load_from_checkpoint(run / "checkpoints/last.ckpt")
    logged, real = data.episodes.returns(), run_episodes(lit_ope.load_policy(run), data.env_id, range(50), 0).returns()
    edges = np.histogram_bin_edges(np.r_[logged, real], 40)
    for values, name, colour in ((logged, "the log", LOGS), (real, "the trained policy, run for real", POLICY)):
        shares = np.full(len(values), 100 / len(values))
        axes.hist(values, edges, weights=shares, color=colour, alpha=0.8, label=f"{name}: mean {values.mean():,.0f}")
    if (run / "improvement").exists():
        (found,) = lit_ope.Report.load(run / "improvement").results["policies"].values()
        said = f"said from the log alone: {found['value']:,.0f}, at least {found['interval'][0]:,.0f}"
        axes.errorbar(found["value"], 30, xerr=[[found["value"] - found["interval"][0]], [0]], fmt="ko", label=said)
    axes.set(xlabel=f"return of an episode in {data.env_id}", ylabel="% of episodes")


if __name__ == "__main__":
    parser = parser_for(__doc__)
    parser.add_argument("kind", choices=["curve", "returns"])
    parser.add_argument("run", type=Path)
    parser.add_argument("out", type=Path)
    options, figure = parser.parse_args(), Figure(figsize=(7, 2.4), layout="constrained")
    {"curve": curve, "returns": returns}[options.kind](options.run, axes := figure.subplots())
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(options.out, dpi=110)
