"""From a checkpoint to a model. The file picks among the classes that are already defined, and imports nothing."""

from pathlib import Path
from typing import Any

from lit_ope.core.checkpoints import read_checkpoint, subclass_named
from lit_ope.core.errors import InputError
from lit_ope.models import behavior, decision_transformer, own_module, reward_ddpm, small_policy  # noqa: F401 (this defines our own models)
from lit_ope.models.base import Model


def load_model(path: str | Path, **changes: Any) -> Model:
    """The trained model in a checkpoint, on the CPU, with `changes` to the settings that training did not use."""
    checkpoint = read_checkpoint(path)
    try:
        described = checkpoint["lit_ope"]
        kind, stored = subclass_named(Model, described["model"], described.get("module")), described["settings"]
        for name, value in changes.items():
            if name not in kind.test_settings and (name not in stored or stored[name] != value):
                allowed = ", ".join(kind.test_settings) or "nothing"
                raise InputError(f"its `{name}` cannot be set after training. You can set: {allowed}.")
        model = kind.from_checkpoint(checkpoint, **changes)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except (KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{path}: its model cannot be rebuilt ({error!r}). Give a checkpoint that `fit` wrote."
        ) from error
    if not model.updates:
        raise InputError(f"{path}: its weights are untrained. Give a checkpoint from the end of `fit`.")
    return model
