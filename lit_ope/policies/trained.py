"""Our own models, run folders and checkpoints as policies."""

from pathlib import Path
from typing import Any

from lit_ope.core.errors import InputError, require
from lit_ope.core.policy import Policy
from lit_ope.models.base import Model
from lit_ope.models.loading import load_model
from lit_ope.policies.callables import EvalMode
from lit_ope.policies.matching import with_ids
from lit_ope.training.run_folder import RunFolder


def require_acting(model: Model, prefix: str = "") -> Any:
    name = type(model).__name__
    if not hasattr(model, "policy"):
        raise InputError(f"{prefix}a {name} chooses no actions. Give a transformer or a behaviour policy.")
    require(bool(model.updates), f"{prefix}this {name} has not been trained. Fit it first.")
    return model


def from_model(model: Model) -> Policy:
    return with_ids(EvalMode(require_acting(model).policy(), model))


def read_trained(path: Path, **changes: float) -> Policy:
    """The policy of a finished run folder, or of a checkpoint."""
    file = path if path.is_file() else RunFolder(path).finished_checkpoint()
    return with_ids(require_acting(load_model(file, **changes), f"{path}: ").policy())
