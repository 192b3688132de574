"""The DPE paper's figures, from the folder that `dpe_table.py` filled. Each needs those methods to have been run.

figure 1: held-out action MSE of `dpe` and `plain`
figure 2: the two densities of each `dpe` run, as `test` drew them
figure 3: held-out action MSE of `dpe` (clipped pdf), `pdf`, `cdf_0.1` and `cdf_0.2`
"""

import json
import shutil
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from scripts.benchmarks.common import parser_for

METHODS = {1: ["dpe", "plain"], 3: ["dpe", "pdf", "cdf_0.1", "cdf_0.2"]}


def mse_figure(cells: pd.DataFrame, methods: list[str]) -> Figure | None:
    """One panel a dataset and one line a seed, over the seeds that have every method."""
    table = (
        cells.pivot(index=["dataset", "seed"], columns="method", values="action_mse").reindex(columns=methods).dropna()
    )
    if table.empty:
        return None
    datasets = table.index.unique("dataset")
    figure = Figure(figsize=(max(2.4 * len(datasets), 5), 3.2), layout="constrained")
    for axes, dataset in zip(figure.subplots(1, len(datasets), squeeze=False)[0], datasets, strict=True):
        axes.plot(methods, table.loc[dataset].T, marker="o", color="#2166ac", alpha=0.7, linewidth=1)
        axes.set_title(dataset, fontsize=10)
        axes.margins(x=0.25)
    figure.supylabel("held-out action MSE", fontsize=10)
    figure.supxlabel("one line a seed", fontsize=10)
    return figure


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("table", type=Path, help="the --out of dpe_table.py. The figures go there too")
    folder = parser.parse_args().table
    cells = pd.DataFrame([json.loads(path.read_text()) for path in folder.glob("*.json")])
    if "action_mse" not in cells:
        parser.error(f"{folder} holds no transformer's results. Run dpe_table.py first.")
    for number, methods in METHODS.items():
        if (figure := mse_figure(cells, methods)) is None:
            print(f"figure {number} needs: dpe_table.py --methods {' '.join(methods)}")
        else:
            figure.savefig(folder / f"figure_{number}.png", dpi=100)
            print(folder / f"figure_{number}.png")
    for path in sorted(folder.glob("runs/*-dpe-*/figures/densities.png")):
        print(shutil.copy(path, folder / f"figure_2-{path.parent.parent.name}.png"))


if __name__ == "__main__":
    main()
