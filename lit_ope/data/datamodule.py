"""The DataModule: any source, split by episode."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from lightning import LightningDataModule

from lit_ope.core.episodes import Episodes
from lit_ope.core.errors import InputError, require, require_positive
from lit_ope.core.spaces import Spaces
from lit_ope.data.sources import load_episodes
from lit_ope.data.windows import SeededBatches
from lit_ope.envs.tasks import env_spaces, is_registered


class TrajectoryDataModule(LightningDataModule):
    """Logged episodes, split into training and held-out ones. Unfinished episodes are in neither.

    Args:
        source: `pendulum`, a D4RL name, a Minari id, or the path of a dataset or table.
        columns: other names for a table's columns, as in "reward=click,action=item_id".
        env_id: the Gymnasium environment for action bounds and rollouts. `auto` takes the one that the source names,
            if any; null means none.
        batch_size: the transformer's windows an update, on each device. The other models have their own setting.
        held_out: the share of episodes that is kept from training.
        seed: seeds the split.
    """

    def __init__(
        self,
        source: Any = "pendulum",
        columns: str | dict[str, str] | None = None,
        env_id: str | None = "auto",
        batch_size: int = 64,
        held_out: float = 0.1,
        seed: int = 0,
    ) -> None:
        super().__init__()
        require_positive(batch_size=batch_size)
        require(0 <= held_out < 1, f"held_out is {held_out}. Give a share from 0 to below 1.")
        require(seed >= 0, f"the data seed is {seed}. Give a whole number from 0.")
        self.source, self.columns, self.batch_size, self.held_out, self.seed = (
            source,
            columns,
            batch_size,
            held_out,
            seed,
        )
        self._requested_env_id = env_id
        self._all_held_out = False

    @property
    def settings(self) -> dict[str, Any]:
        """The arguments as plain values. A file's path is absolute; a source in memory has no name."""
        source = str(self.source) if isinstance(self.source, str | Path) else None
        if source not in (None, "pendulum") and (path := Path(self.source).expanduser()).exists():
            source = str(path.resolve())
        options = {"batch_size": self.batch_size, "held_out": self.held_out, "seed": self.seed}
        return {"source": source, "columns": self.columns, "env_id": self._requested_env_id, **options}

    @cached_property
    def log(self) -> Episodes:
        """Everything in the source."""
        return load_episodes(self.source, self.columns)

    @cached_property
    def episodes(self) -> Episodes:
        """The finished episodes."""
        return self.log.finished()

    @cached_property
    def env_id(self) -> str | None:
        if self._requested_env_id != "auto":
            return self._requested_env_id
        named = self.log.env_id
        return named if named is not None and is_registered(named) else None

    @cached_property
    def spaces(self) -> Spaces:
        """The environment's spaces, once the log is seen to fit them; without an environment, the log's own."""
        logged = Spaces.of(self.episodes)
        if self.env_id is None:
            return logged
        spaces, name = env_spaces(self.env_id), self.settings["source"] or "the log"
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

    @cached_property
    def held_out_episodes(self) -> Episodes | None:
        if self._all_held_out:
            return self.episodes
        return self.episodes.select(self._split[0]) if len(self._split[0]) else None

    def hold_out_everything(self) -> None:
        """Test on every episode: for a log that the model was not trained on."""
        self._all_held_out = True

    @cached_property
    def _split(self) -> tuple[np.ndarray, np.ndarray]:
        count = len(self.episodes)
        held_out = max(round(self.held_out * count), 1) if self.held_out else 0
        if held_out >= count:
            raise InputError(
                f"{count} finished episode(s) are too few to hold {held_out} out. Give more, or set --data.held_out 0."
            )
        order = np.random.default_rng(self.seed).permutation(count)
        return np.sort(order[:held_out]), np.sort(order[held_out:])

    def train_dataloader(self) -> SeededBatches:
        assert self.trainer is not None
        model: Any = self.trainer.lightning_module
        return SeededBatches(model.sampler(self), self.trainer, model.seed)

    def val_dataloader(self) -> "OnePass":
        return OnePass()

    def test_dataloader(self) -> "OnePass":
        return OnePass()

    def state_dict(self) -> dict[str, Any]:
        return {"settings": self.settings, "fingerprint": self.log.fingerprint}


class OnePass:
    """One empty batch on every rank. The callbacks deal out the episodes themselves, so none is repeated."""

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[int]:
        yield 0
