"""Builds the project's W&B workspace, and with --save creates it as a saved view."""

import argparse

import wandb_workspaces.reports.v2 as panels
from wandb_workspaces.workspaces import Section, Workspace


def curves(title: str, *metrics: str, stage: str = "train") -> panels.LinePlot:
    return panels.LinePlot(title=title, x=f"{stage}/step", y=list(metrics))


def build(entity: str, project: str) -> Workspace:
    sections = {
        "Value": [
            curves(
                "Value from the log, and the true return",
                "val/ope/value",
                "val/ope/lower",
                "val/ope/upper",
                "val/return",
            ),
            curves("Whether the log supports that value", "val/ope/supported"),
        ],
        "Improvement": [
            curves(
                "The actor's value in its simulators",
                "improve/value",
                stage="improve",
            ),
            curves("How far it is from the log", "improve/far_share", "improve/surprising_share", stage="improve"),
            curves("Reward and penalty of a step", "improve/reward", "improve/penalty", stage="improve"),
        ],
        "Training": [
            curves("Behaviour policy: negative log-likelihood", "behavior/nll", stage="behavior"),
            curves("Action error", "train/action_error"),
            curves("Baseline loss", "train/baseline_loss"),
            curves("Held-out action MSE", "val/action_mse"),
            curves("Return", "val/return", "val/return_lower", "val/return_upper"),
        ],
        "Weights": [
            curves("Training weights", "train/weight_mean", "train/weight_max"),
            curves("Effective share of a batch", "train/weight_ess_share"),
            curves("Effective sample size, held out", "val/ope/ess"),
            panels.MediaBrowser(media_keys=["figures/densities"]),
        ],
        "OPE against truth": [
            panels.ScatterPlot(title="Estimate against true return", x="test/return", y="ope/value"),
            panels.BarPlot(title="Logs, estimate and truth", metrics=["data/mean_return", "ope/value", "test/return"]),
            panels.WeavePanelSummaryTable(table_name="ope/table"),
        ],
        "DDPM": [
            curves("Loss", "train/loss"),
            panels.BarPlot(title="REAL and SYN", metrics=["value/real", "value/syn", "value/lower", "value/upper"]),
            panels.MediaBrowser(media_keys=["figures/reward_sequences", "figures/returns"]),
        ],
    }
    views = [Section(name=name, panels=each, is_open=True) for name, each in sections.items()]
    return Workspace(entity=entity, project=project, name="lit_ope", sections=views)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entity", required=True)
    parser.add_argument("--project", default="lit_ope")
    parser.add_argument("--save", action="store_true", help="create it on the W&B server, which needs `wandb login`")
    options = parser.parse_args()
    workspace = build(options.entity, options.project)
    print(workspace.save().url if options.save else workspace)


if __name__ == "__main__":
    main()
