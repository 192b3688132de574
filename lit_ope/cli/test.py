"""`lit_ope test`."""

from typing import Any, Literal

from jsonargparse import ActionConfigFile, Namespace
from lightning import Trainer
from lightning.pytorch.utilities import rank_zero_only

from lit_ope.callbacks.rollouts import RolloutCallback
from lit_ope.cli.config import PARSER_MODE, Parser, with_config_paths
from lit_ope.cli.tables import print_scores
from lit_ope.data.datamodule import TrajectoryDataModule
from lit_ope.runs.testing import test
from lit_ope.training.loggers import WandbOptions

SECTIONS = {"data": TrajectoryDataModule, "rollouts": RolloutCallback, "wandb": WandbOptions}
MODEL_OPTIONS = {
    "gamma": (float, "The discount of the value estimates."),
    "target_return": (float, "The return that a transformer is asked for."),
    "samples": (int, "Synthetic episodes from each half's diffusion model."),
    "sampling": (Literal["ancestral", "ddim"], "How a diffusion model samples."),
    "ddim_steps": (int, "Steps of DDIM sampling."),
}


def main(args: list[str]) -> None:
    description = "Score a trained model. Options that you leave out are those of the run."
    parser = Parser(prog="lit_ope test", description=description, parser_mode=PARSER_MODE)
    parser.add_argument("-c", "--config", action=ActionConfigFile, help="An overlay such as `ddp`.")
    parser.add_argument("--run_dir", type=str | None, help="A finished run. Default: the newest under runs/.")
    parser.add_argument("--ckpt_path", type=str | None, help="A checkpoint file.")
    parser.add_argument("--estimate", type=bool, help="Whether a policy is also valued from the log. Default: true.")
    for name, (kind, summary) in MODEL_OPTIONS.items():
        parser.add_argument(f"--model.{name}", type=kind, help=summary)
    for name, owner in SECTIONS.items():
        parser.add_class_arguments(owner, name, instantiate=False)
    parser.add_lightning_class_args(Trainer, "trainer")

    given = parser.instantiate(parser.parse_args(with_config_paths(args), defaults=False))
    sections: dict[str, Any] = {
        name: dict(vars(given.get(name, Namespace()))) for name in (*SECTIONS, "model", "trainer")
    }
    scores = test(given.get("run_dir"), given.get("ckpt_path"), estimate=given.get("estimate", True), **sections)
    rank_zero_only(print_scores)(scores)
