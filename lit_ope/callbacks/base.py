"""What the scoring callbacks share: one pass in validation and in test, and one way to report."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import WandbLogger

from lit_ope.core.estimate import finite_or_none
from lit_ope.core.files import atomic_write

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Scorer(Callback):
    """Scores the model on every rank together. It works under any Trainer that has a `TrajectoryDataModule`.

    Attributes:
        results: the last pass's metrics; None where a figure would mean nothing.
        reasons: for such a metric, why.
    """

    def __init__(self) -> None:
        self.results: dict[str, float | None] = {}
        self.reasons: dict[str, str] = {}

    def score(self, trainer: Trainer, model: Any) -> dict[str, float | None]:
        raise NotImplementedError

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.sanity_checking:
            self._run(trainer, pl_module)

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._run(trainer, pl_module)

    def _run(self, trainer: Trainer, model: LightningModule) -> None:
        self.reasons = {}
        self.results = {name: finite_or_none(value) for name, value in self.score(trainer, model).items()}
        for name, value in self.results.items():
            if value is not None:
                # Every rank holds the same value. Lightning cannot know, and asks for a reduction.
                logged = name if trainer.testing else f"val/{name.removeprefix('test/')}"
                model.log(logged, float(value), sync_dist=True, reduce_fx="max")


def publish_figure(trainer: Trainer, name: str, figure: "Figure") -> None:
    """Save a figure under the Trainer's folder and send it to W&B. Call it on rank 0 alone."""
    path = Path(trainer.default_root_dir) / "figures" / f"{name}.png"
    with atomic_write(path) as file:
        figure.savefig(file, format="png", dpi=120)
    for logger in trainer.loggers:
        if isinstance(logger, WandbLogger):
            logger.log_image(f"figures/{name}", [str(path)])


def publish_table(trainer: Trainer, name: str, columns: list[str], rows: list[list[Any]]) -> None:
    for logger in trainer.loggers:
        if isinstance(logger, WandbLogger):
            logger.log_table(name, columns, rows)
