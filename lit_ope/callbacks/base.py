"""What the scoring callbacks share: one pass in validation and in test, and one way to report."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import WandbLogger

from lit_ope.core.errors import InputError
from lit_ope.core.estimate import finite_or_none
from lit_ope.core.files import atomic_write
from lit_ope.core.policy import Policy
from lit_ope.core.ranks import in_step
from lit_ope.data.datamodule import TrajectoryDataModule, attached_data
from lit_ope.models.decision_transformer import DPEDecisionTransformer
from lit_ope.policies.loading import load_policy

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Scorer(Callback):
    """Scores the model on every rank together. It takes any module with a `policy()`, under any Trainer.

    Attributes:
        results: the last pass's metrics; None where a figure would mean nothing.
        reasons: for such a metric, why.
    """

    def __init__(self) -> None:
        self.results: dict[str, float | None] = {}
        self.reasons: dict[str, str] = {}

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        data = attached_data(trainer) or getattr(pl_module, "data", None)
        if not isinstance(data, TrajectoryDataModule) or not hasattr(pl_module, "policy"):
            raise InputError(f"{type(self).__name__} needs a TrajectoryDataModule, and a module with a `policy()`.")
        self.data = data

    def score(self, trainer: Trainer, model: Any) -> dict[str, float | None]:
        raise NotImplementedError

    def on_validation_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.sanity_checking:
            self._run(trainer, pl_module)

    def on_test_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._run(trainer, pl_module)

    def _run(self, trainer: Trainer, model: LightningModule) -> None:
        self.reasons = {}
        with in_step(trainer.world_size):
            self.results = {name: finite_or_none(value) for name, value in self.score(trainer, model).items()}
        for name, value in self.results.items():
            logged = name if trainer.testing else f"val/{name.removeprefix('test/')}"
            if value is None:
                trainer.callback_metrics.pop(logged, None)  # or an earlier validation's would pass for this one's
            else:
                # Every rank holds the same value. Lightning cannot know, and asks for a reduction.
                model.log(logged, float(value), sync_dist=True, reduce_fx="max")


def rollout_policy(model: Any) -> Policy:
    return model.policy(fast=True) if isinstance(model, DPEDecisionTransformer) else load_policy(model.policy())


def shows_progress(trainer: Trainer) -> bool:
    return trainer.is_global_zero and trainer.progress_bar_callback is not None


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
