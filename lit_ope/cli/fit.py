"""`lit_ope fit`."""

import shlex
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import yaml
from lightning import LightningModule
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI
from lightning.pytorch.utilities import rank_zero_only

from lit_ope.callbacks.rollouts import RolloutCallback
from lit_ope.cli.config import PARSER_MODE, Parser, changed_from_defaults, with_config_paths
from lit_ope.cli.tables import print_improvement
from lit_ope.core.errors import InputError, require
from lit_ope.data.datamodule import TrajectoryDataModule
from lit_ope.improvement.options import ImproveOptions
from lit_ope.runs.fitting import fit
from lit_ope.training.loggers import WandbOptions
from lit_ope.training.trainers import plain_messages


class FitCLI(LightningCLI):
    """Parses a config and builds the model and the data. `fit` makes the Trainer."""

    def __init__(self, args: list[str]) -> None:
        self._args = with_config_paths(args)
        description = "Train a model from logged episodes."
        super().__init__(
            LightningModule,
            TrajectoryDataModule,
            seed_everything_default=0,
            parser_kwargs={"prog": "lit_ope fit", "description": description, "parser_mode": PARSER_MODE},
            parser_class=Parser,
            subclass_mode_model=True,
            subclass_mode_data=_names_data_class(self._args),
            run=False,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,  # it would store import paths in checkpoints
        )

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_argument("--run_dir", type=str | None, help="The run's folder. Default: a new one under runs/.")
        parser.add_argument("--checkpoint_every", type=int, default=1000, help="Updates between checkpoints.")
        parser.add_argument("--best", type=bool | None, help="Whether to choose RUN@best. Default: if it validates.")
        parser.add_class_arguments(RolloutCallback, "rollouts")
        parser.add_class_arguments(WandbOptions, "wandb")
        parser.add_class_arguments(ImproveOptions, "improve")
        parser.set_defaults({"improve.enabled": False})

    def parse_arguments(self, parser: LightningArgumentParser, args: object) -> None:
        self.config = parser.parse_args(self._args)
        seed = self.config.seed_everything
        require(type(seed) is int and 0 <= seed < 2**32, f"seed_everything is {seed}. Give a whole number from 0.")

    def instantiate_classes(self) -> None:
        try:
            self.objects = self.parser.instantiate(self.config)
        except ValueError as error:  # jsonargparse wraps what a constructor raises
            raise InputError(str(error.__cause__ if isinstance(error.__cause__, InputError) else error)) from error


def _names_data_class(args: list[str]) -> bool:
    """Whether a DataModule subclass is named, as `--data CLASS` or by a config's `data.class_path`."""
    for option, value in pairwise(part for arg in args for part in arg.split("=", 1)):
        if option in ("--data", "--data.class_path") and not Path(value).is_file():
            return True
        with suppress(yaml.YAMLError, LookupError, TypeError):  # the parser reports a broken config
            if option in ("--config", "-c") and yaml.safe_load(Path(value).read_bytes())["data"]["class_path"]:
                return True
    return False


def main(args: list[str]) -> None:
    require(bool(args), "say what to train, for example: lit_ope fit --config dpe_pendulum")
    with plain_messages():
        cli = FitCLI(args)
    changed = changed_from_defaults(cli.parser, cli.config, "trainer")
    plain = yaml.safe_load(cli.parser.dump(cli.config, skip_unset=False))["trainer"]
    folder = fit(
        cli.objects.model,
        cli.objects.data,
        cli.config.run_dir,
        trainer={name: cli.objects.trainer[name] for name in changed},
        trainer_config={name: plain[name] for name in changed},
        seed=cli.config.seed_everything,
        rollouts=cli.objects.rollouts,
        wandb=cli.objects.wandb,
        improve=cli.objects.improve,
        best=cli.config.best,
        checkpoint_every=cli.config.checkpoint_every,
    )
    if cli.objects.improve.enabled:
        rank_zero_only(print_improvement)(folder)
    rank_zero_only(print)(
        f"Finished: {folder}\nScore it with: python -m lit_ope test --run_dir {shlex.quote(str(folder))}"
    )
