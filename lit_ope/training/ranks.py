"""Which process of a distributed job this is, before any Trainer exists."""

import os
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from lightning.pytorch.plugins.environments import SLURMEnvironment, TorchElasticEnvironment

from lit_ope.core.errors import require
from lit_ope.training.run_folder import RunFolder

# Lightning starts the other ranks by repeating the command, and they inherit rank 0's choice of folder through this.
FOLDER_VARIABLE = "LIT_OPE_RANK_ZERO_FOLDER"


def _cluster() -> SLURMEnvironment | TorchElasticEnvironment | None:
    return next((kind() for kind in (TorchElasticEnvironment, SLURMEnvironment) if kind.detect()), None)


def is_rank_zero() -> bool:
    if (cluster := _cluster()) is not None:
        return cluster.global_rank() == 0
    return os.environ.get("LOCAL_RANK", "0") == "0" and os.environ.get("NODE_RANK", "0") == "0"


def shared_folder(given: str | Path | None, name: str) -> RunFolder:
    """The given folder, or a new one that every rank agrees on."""
    if given is not None:
        return RunFolder(Path(given).expanduser())
    cluster = _cluster()
    require(cluster is None or cluster.world_size() == 1, "under torchrun or SLURM, give every rank one --run_dir.")
    if is_rank_zero():
        os.environ[FOLDER_VARIABLE] = str(RunFolder.new(name).path)
    require(FOLDER_VARIABLE in os.environ, "on several nodes, give every rank one --run_dir.")
    return RunFolder(Path(os.environ[FOLDER_VARIABLE]))


def locked_by_rank_zero(folder: RunFolder) -> AbstractContextManager[None]:
    return folder.locked() if is_rank_zero() else nullcontext()
