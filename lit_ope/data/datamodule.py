"""The DataModule: any source, split by episode."""

import math
from dataclasses import asdict, replace
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Any, Self, TypeVar

import numpy as np
import torch
from lightning import LightningDataModule, Trainer

from lit_ope.core.checkpoints import construct, plain_values, read_checkpoint, stored_data, subclass_named
from lit_ope.core.episodes import Ending, Episodes
from lit_ope.core.errors import InputError, require, require_positive
from lit_ope.core.spaces import Spaces
from lit_ope.core.split import Split, TrainingRecord
from lit_ope.data.conforming import conformed, is_its_log
from lit_ope.data.loaders import Draws, EpisodeBatch, EpisodeLoader, SeededBatches
from lit_ope.data.windows import Windows
from lit_ope.envs.tasks import env_spaces, is_registered, registered_with
from lit_ope.sources.continuing import in_windows
from lit_ope.sources.loading import load_episodes

T = TypeVar("T")
CONTINUING_STEPS = 500  # one episode of at least this length is a continuing process, and is cut into windows


class TrajectoryDataModule(LightningDataModule):
    """Logged episodes, split into training and held-out ones. A group stays in one part, and unfinished
    episodes are in neither.

    Training batches are random `Window`s. Validation and test batches are `EpisodeBatch`es of the held-out episodes.

    Args:
        source: `pendulum`, a D4RL name, a Minari id, or the path of a dataset or table.
        columns: other names for a table's columns, as in "reward=click,action=item_id".
        env_id: the Gymnasium environment for action bounds and rollouts. `auto` takes the one that the source names,
            if any; null means none.
        batch_size: the transformer's windows an update, on each device. The other models have their own setting.
        held_out: the share of episodes, or of groups, that is kept from training.
        seed: seeds the split.
        context: steps in a window, for a module of your own. Our models ask for the batches that they need.
    """

    def __init__(
        self,
        source: Any = "pendulum",
        columns: str | dict[str, str] | None = None,
        env_id: str | None = "auto",
        batch_size: int = 64,
        held_out: float = 0.1,
        seed: int = 0,
        context: int = 20,
    ) -> None:
        super().__init__()
        require_positive(batch_size=batch_size, context=context)
        require(0 <= held_out < 1, f"held_out is {held_out}. Give a share from 0 to below 1.")
        require(seed >= 0, f"the data seed is {seed}. Give a whole number from 0.")
        self.save_hyperparameters(ignore="source", logger=False)
        self.hparams.update(plain_values(self.hparams))
        self.source, self.columns, self.context = source, columns, context
        self.batch_size, self.held_out, self.seed = batch_size, held_out, seed
        self.requested: Draws | None = None  # the training batches that a model has asked for
        self._requested_env_id, self._all_held_out = env_id, False
        self._split_by = "content"

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments as plain values. A file's path is absolute; a source in memory has no name."""
        source = str(self.source) if isinstance(self.source, str | Path) else None
        if source not in (None, "pendulum") and (path := Path(self.source).expanduser()).exists():
            source = str(path.resolve())
        return {"source": source, **plain_values(self.hparams)}

    @cached_property
    def log(self) -> Episodes:
        """Everything in the source."""
        log = load_episodes(self.source, self.columns)
        if len(log) == 1 and log.steps >= CONTINUING_STEPS:
            log = in_windows(log, min(log.steps // 100, 200))
        return log if log.env_id or self._requested_env_id not in (None, "auto") else log.with_dense_ids()

    def conform(self, spaces: Spaces) -> None:
        """Serve the log in the encoding of a trained model, whose columns and actions are matched by name."""
        if (log := conformed(self.log, spaces)) is not self.log:
            self._forget("episodes", "spaces")
            self.log = log

    def _forget(self, *names: str) -> None:
        for name in (
            *names,
            "_threshold",
            "_split",
            "training_record",
            "train_episodes",
            "train_dataset",
            "not_held_out",
        ):
            vars(self).pop(name, None)

    @cached_property
    def episodes(self) -> Episodes:
        """The finished episodes."""
        return self.log.finished()

    @cached_property
    def env_id(self) -> str | None:
        named = self.log.env_id
        if self._requested_env_id not in ("auto", named) or named is None or not is_registered(named):
            return None if self._requested_env_id == "auto" else self._requested_env_id
        return registered_with(named, self.log.env_options)

    @cached_property
    def spaces(self) -> Spaces:
        """The environment's spaces, once the log is seen to fit them; without an environment, the log's own."""
        logged = Spaces.of(self.episodes)
        if self.env_id is None:
            return logged
        spaces = replace(env_spaces(self.env_id), schema=self.log.schema)
        name = self.settings["source"] or "the log"
        fix = "Set --data.env_id to the log's environment, or to null for none."
        if not spaces.fits(logged):
            raise InputError(f"{name} has {logged.describe()}, but {self.env_id} has {spaces.describe()}. {fix}")
        if spaces.discrete:
            return spaces
        assert self.episodes.actions is not None
        low, high = self.episodes.actions.min(axis=0), self.episodes.actions.max(axis=0)
        rounding = 1e-3 * np.subtract(spaces.high, spaces.low)
        if (low < spaces.low - rounding).any() or (high > spaces.high + rounding).any():
            raise InputError(
                f"{name} has actions from {low.min():.4g} to {high.max():.4g}, but {self.env_id} takes "
                f"{min(spaces.low):g} to {max(spaces.high):g}. Clip or rescale them. {fix}"
            )
        return replace(
            spaces, low=tuple(np.minimum(low, spaces.low).tolist()), high=tuple(np.maximum(high, spaces.high).tolist())
        )

    @cached_property
    def train_episodes(self) -> Episodes:
        return self.episodes.select(self._split[1]) if self.held_out else self.episodes

    @property
    def _held_out_indices(self) -> np.ndarray:
        return np.arange(len(self.episodes)) if self._all_held_out else self._split[0]

    def episodes_in(self, batch: EpisodeBatch) -> Episodes:
        """A validation or test batch without its padding. It must not be empty."""
        return self.episodes.select(self._held_out_indices[batch.indices.cpu().numpy()])

    @property
    def is_held_out(self) -> np.ndarray:
        """[E]: which episodes of the `log` are."""
        finished = np.flatnonzero(self.log.endings != Ending.UNFINISHED)
        return np.isin(np.arange(len(self.log)), finished[self._held_out_indices])

    @cached_property
    def not_held_out(self) -> Episodes:
        """The training episodes, and any unfinished ones."""
        return self.log.select(np.flatnonzero(~self.is_held_out)) if self.has_held_out else self.log

    def hold_out(self, share: float) -> None:
        """At least this share, from now on."""
        self.held_out = self.hparams["held_out"] = max(self.held_out, share)
        self._forget()

    @property
    def has_held_out(self) -> bool:
        return len(self._held_out_indices) > 0

    @property
    def held_out_episodes(self) -> Episodes | None:
        return self.episodes.select(self._held_out_indices) if self.has_held_out else None

    @cached_property
    def _threshold(self) -> tuple[np.ndarray, int]:
        """The `Split`'s keys of the finished episodes, and the key below which one is held out."""
        keys = Split.of(self.log, self.seed).keys[self.log.endings != Ending.UNFINISHED]
        return keys, Split(keys).threshold(self.held_out)

    @cached_property
    def _split(self) -> tuple[np.ndarray, np.ndarray]:
        count = len(self.episodes)
        if self._split_by == "position":
            size = max(round(self.held_out * count), 1) if self.held_out else 0
            held_out = np.isin(np.arange(count), np.random.default_rng(self.seed).permutation(count)[:size])
        else:
            held_out = np.less(*self._threshold)
        require(
            not held_out.all(),
            f"{self.episodes.units.max() + 1} finished independent episode(s) are too few to hold some out. Give more, "
            "or set --data.held_out 0.",
        )
        return np.flatnonzero(held_out), np.flatnonzero(~held_out)

    @cached_property
    def training_record(self) -> dict[str, Any] | None:
        """What lets a policy that trains on this data know its training episodes in a later log."""
        if self._split_by == "position":
            return None
        return asdict(TrainingRecord.of(self.log, self.seed, self._threshold[1]))

    @cached_property
    def train_dataset(self) -> Windows:
        """The training windows as a torch Dataset, for a DataLoader of your own."""
        return self._own(Windows(self.train_episodes, self.context))

    def window_draws(self, length: int, count: int, seed: int, device: torch.device) -> Draws:
        """Batches of `count` training windows. An epoch draws about as many windows as there are."""
        windows = Windows(self.train_episodes, length, device)
        return Draws(partial(windows.sample, count), seed, device, math.ceil(len(windows) / count))

    def train_dataloader(self) -> SeededBatches:
        draws = self.requested or self.window_draws(self.context, self.batch_size, self.seed, torch.device("cpu"))
        return self._own(SeededBatches(draws, self._running_trainer))

    def val_dataloader(self) -> EpisodeLoader:
        return self._own(EpisodeLoader(self.episodes, self._held_out_indices, self.batch_size, self._running_trainer))

    def test_dataloader(self) -> EpisodeLoader:
        return self.val_dataloader()

    @property
    def _running_trainer(self) -> Trainer | None:
        return None if self.trainer is None or self.trainer.state.stopped else self.trainer

    def _own(self, served: T) -> T:
        """Lets a model find this DataModule when a Trainer is given only a loader."""
        served.datamodule = self  # type: ignore[attr-defined]
        return served

    def teardown(self, stage: str) -> None:
        self.requested = None

    def state_dict(self) -> dict[str, Any]:
        source = {"settings": self.settings, "fingerprint": self.log.source_fingerprint}
        return source | {"module": type(self).__module__, "split_by": self._split_by}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """A checkpoint of format 1 held episodes out by their position, and keeps that split."""
        if (split_by := state_dict.get("split_by", "position")) != self._split_by:
            self._split_by = split_by
            self._forget()

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: str | Path | IO, map_location: Any = None, weights_only: Any = None, **changes: Any
    ) -> Self:
        """The data that a checkpoint was trained on. Another `source` counts as wholly held out."""
        found = stored_data(checkpoint := read_checkpoint(checkpoint_path))
        if found is None:
            raise InputError(f"{checkpoint_path}: it does not say what data it was trained on. Give one from `fit`.")
        name, stored = found
        settings = {**stored["settings"], **changes}
        require(
            settings["source"] is not None,
            f"{checkpoint_path}: it was trained on data in memory. Give that data as data.source.",
        )
        kind = subclass_named(cls, name, stored.get("module")) if cls is TrajectoryDataModule else cls
        data = construct(kind, settings)
        data.load_state_dict(stored)
        shape = checkpoint.get("lit_ope", {}).get("shape") or {}
        shape = shape.get("spaces") or shape
        spaces = Spaces.from_stored(shape) if "observation_dim" in shape else Spaces(0)
        if is_its_log(data.log, spaces, stored["fingerprint"]):
            for key in ("held_out", "seed"):
                unchanged = settings[key] == stored["settings"][key]
                require(
                    unchanged, f"data.{key} cannot change after training: the test would take in training episodes."
                )
        elif "source" in changes:
            data._all_held_out = True
        else:
            raise InputError(
                f"{settings['source']}: the data has changed since training, so the held-out episodes are unknown. "
                "Give the original, or a log of new episodes, with --data.source."
            )
        return data


def attached_data(trainer: Trainer) -> TrajectoryDataModule | None:
    """The Trainer's DataModule, or the one that its loader or that loader's dataset came from."""
    loops: dict[Any, Any] = {"fit": trainer.fit_loop, "validate": trainer.validate_loop, "test": trainer.test_loop}
    # Lightning has no public name for a loader before it starts to use it.
    given = loops.get(trainer.state.fn, trainer.predict_loop)._data_source.instance
    owners = given, getattr(given, "datamodule", None), getattr(getattr(given, "dataset", None), "datamodule", None)
    return next((owner for owner in owners if isinstance(owner, TrajectoryDataModule)), None)
