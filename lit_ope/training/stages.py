"""One stage of a run: a Trainer that resumes from, and saves to, a checkpoint of its own."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import Logger

from lit_ope.data.datamodule import TrajectoryDataModule
from lit_ope.models.base import Model
from lit_ope.training.run_folder import RunFolder
from lit_ope.training.supervision import CHECK_EVERY, Supervisor
from lit_ope.training.threads import OneThreadIfSmall
from lit_ope.training.trainers import make_trainer


@dataclass(frozen=True)
class Stages:
    """What a run's stages share. `options` are the Trainer's arguments."""

    folder: RunFolder
    data: TrajectoryDataModule
    options: Mapping[str, Any]
    loggers: Sequence[Logger]
    checkpoint_every: int

    def train(
        self, model: Model, label: str, path: Path, callbacks: Sequence[Callback], stops_every: int = CHECK_EVERY
    ) -> Trainer:
        """A stage that has finished only loads its weights."""
        saving = ModelCheckpoint(
            path.parent, path.stem, every_n_train_steps=self.checkpoint_every, enable_version_counter=False
        )
        module, its_own = model.for_trainer()
        callbacks = [*callbacks, *its_own, OneThreadIfSmall(), Supervisor(path, stops_every), saving]
        trainer = make_trainer({"default_root_dir": self.folder.path, **self.options}, label, callbacks, self.loggers)
        trainer.fit(module, datamodule=self.data, ckpt_path=path if path.exists() else None)
        return trainer
