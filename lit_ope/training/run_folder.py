"""A run's folder: creating it, resuming it, and finding the newest finished one."""

import json
import os
import shlex
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import torch
import yaml
from lightning import Trainer

from lit_ope.core.errors import InputError, require
from lit_ope.core.files import write_json, write_text

RUNS = Path("runs")
RUN_FORMAT = 4
SPLIT_FORMAT = 4  # before it, an improving run held other episodes back
# Lightning starts the other ranks by repeating the command, and they inherit rank 0's choice of folder through this.
FOLDER_VARIABLE = "LIT_OPE_RANK_ZERO_FOLDER"
# These do not change the weights, so a resumed run may set them anew.
WATCHING = {f"trainer.{name}" for name in ("limit_val_batches", "val_check_interval", "enable_progress_bar")} | {"best"}


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def new(cls, name: str, trainer: Trainer) -> "RunFolder":
        """A new folder that all of the Trainer's ranks agree on."""
        path = str(RUNS / f"{time.strftime('%Y%m%d-%H%M%S')}-{name}-{uuid.uuid4().hex[:4]}")
        if trainer.world_size == 1:
            return cls(Path(path))
        if torch.distributed.is_initialized():  # an earlier Trainer of this program has started the ranks
            return cls(Path(trainer.strategy.broadcast(path)))
        cluster: Any = getattr(trainer.strategy, "cluster_environment", None)
        if trainer.num_nodes == 1 and not cluster.creates_processes_externally:
            os.environ[FOLDER_VARIABLE] = path
        require(FOLDER_VARIABLE in os.environ, "under torchrun or SLURM, or on several nodes, give one --run_dir.")
        return cls(Path(os.environ[FOLDER_VARIABLE]))

    @classmethod
    def newest_finished(cls) -> "RunFolder":
        finished = [run for record in RUNS.glob("*/run.json") if (run := cls(record.parent)).finished_at]
        if not finished:
            raise InputError(
                f"there is no finished run under {RUNS}/. Run `fit` first, or give --run_dir or --ckpt_path."
            )
        return max(finished, key=lambda run: run.finished_at or 0)

    def checkpoint(self) -> Path:
        return self.path / "checkpoints" / "last.ckpt"

    def candidate(self) -> Path:
        """The optimised policy, where its gain could not be shown."""
        return self.checkpoint().with_stem("candidate")

    def best(self) -> Path:
        """The snapshot and the target return that did best in simulators."""
        return self.checkpoint().with_stem("best")

    def snapshots(self) -> Path:
        """A folder of checkpoints, until the best is chosen."""
        return self.path / "checkpoints" / "snapshots"

    def gate_report(self) -> Path:
        return self.path / "improvement"

    def finished_checkpoint(self) -> Path:
        """The run's policy, or the one that a path names by ending in @candidate or @best."""
        name, _, which = str(self.path).rpartition("@")
        if which in ("candidate", "best") and name and not self.path.exists():
            run = RunFolder(Path(name))
            last = run.finished_checkpoint()
            return run._candidate_or(last) if which == "candidate" else run._chosen()
        if not self.record:
            raise InputError(f"{self.path}: this is not a run folder. Give the one that `fit` printed.")
        if not self.finished_at:
            raise InputError(
                f"{self.path}: the run has not finished. Repeat its `fit` command with --run_dir "
                f"{shlex.quote(str(self.path))} to resume it, or name its checkpoint file to use it as it is."
            )
        return self.checkpoint()

    def _candidate_or(self, last: Path) -> Path:
        outcome = self.record.get("improvement") or {}
        why = outcome.get("reason") or "It has no improvement stage."
        require(outcome.get("improved") or self.candidate().exists(), f"{self.path}: it has no candidate. {why}")
        return self.candidate() if self.candidate().exists() else last

    def _chosen(self) -> Path:
        why = self.record.get("best", {}).get("reason") or "A transformer's run chooses one if you pass --best true."
        require(self.best().exists(), f"{self.path}: it has no best checkpoint. {why}")
        return self.best()

    @property
    def record(self) -> dict[str, Any]:
        """What run.json holds; empty where the folder is not a run."""
        file = self.path / "run.json"
        try:
            record = json.loads(file.read_bytes()) if file.is_file() else {}
        except ValueError as error:
            raise InputError(f"{file}: it is not valid JSON ({error}). Restore it, or move the folder away.") from error
        return record if isinstance(record, dict) and "data_fingerprint" in record else {}

    @property
    def finished_at(self) -> float | None:
        return self.record.get("finished_at")

    @contextmanager
    def locked(self, rank_zero: bool = True) -> Iterator[None]:
        """Keep other commands out. The system frees the lock however this process ends."""
        if not rank_zero:
            yield
            return
        self.path.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.path / ".lock", blocking=False)
        try:
            lock.acquire()
        except filelock.Timeout as error:
            raise InputError(
                f"{self.path}: another process is using this run. Wait, or give another --run_dir."
            ) from error
        try:
            yield
        finally:
            lock.release()

    def require_usable(self) -> None:
        """Refuse a folder of the user's own. Hidden files may be what a killed start left."""
        if not self.record and any(not entry.name.startswith(".") for entry in self.path.glob("*")):
            raise InputError(
                f"{self.path}: the folder holds other files and is not a run. Give a new or empty --run_dir."
            )

    def begin(self, config: dict[str, Any], data_fingerprint: str) -> None:
        """Start a run here, or check that the one here is the same run."""
        if record := self.record:
            require(record["format"] <= RUN_FORMAT, f"{self.path}: it is from a newer lit_ope. Upgrade lit_ope.")
            stored, given = {"improve.enabled": False} | _flat(record["config"]), _flat(json.loads(json.dumps(config)))
            # A setting that only one side has came with another version. The Trainer's are stored only if set.
            keys = (stored.keys() & given.keys()) | {key for key in stored | given if key.startswith("trainer.")}
            if changed := [key for key in keys - WATCHING if stored.get(key) != given.get(key)]:
                differences = "; ".join(
                    f"{key} was {stored.get(key)!r}, now {given.get(key)!r}" for key in sorted(changed)
                )
                raise InputError(
                    f"{self.path}: it holds a run of another config ({differences}). Give a new --run_dir."
                )
            if record["data_fingerprint"] != data_fingerprint:
                raise InputError(f"{self.path}: the data has changed since this run began. Give a new --run_dir.")
            for partial in self.path.rglob(".*.partial"):
                partial.unlink()
            if record["format"] < SPLIT_FORMAT and stored["improve.enabled"] and not self.finished_at:
                self._restart_improvement(record)
        else:
            record = {"format": RUN_FORMAT, "id": uuid.uuid4().hex[:12], "data_fingerprint": data_fingerprint}
            write_json(self.path / "run.json", record | {"config": config, "finished_at": None})
        write_text(self.path / "config.yaml", yaml.safe_dump(config, sort_keys=False))

    def _restart_improvement(self, record: dict[str, Any]) -> None:
        """An older run's actor trained on another split, so it may have seen the episodes that now test it."""
        checkpoints = self.checkpoint().parent
        kept = checkpoints / f"format_{record['format']}"
        for path in checkpoints.glob("*.ckpt"):
            kept.mkdir(exist_ok=True)
            path.rename(kept / path.name)
        record.pop("improvement", None)
        write_json(self.path / "run.json", record | {"format": RUN_FORMAT})

    def note(self, **facts: Any) -> None:
        """Add to run.json, where this is a run."""
        if record := self.record:
            write_json(self.path / "run.json", record | facts)


def _flat(config: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in config.items():
        flat.update(_flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value})
    return flat
