"""Reading and writing checkpoints. They hold tensors and plain values, so opening one runs and imports nothing."""

import inspect
import io
import json
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np
import torch

from lit_ope.core.errors import InputError, require
from lit_ope.core.files import atomic_write

CHECKPOINT_FORMAT = 4
T = TypeVar("T")


def read_checkpoint(path: str | Path | IO) -> dict[str, Any]:
    if isinstance(path, str | Path):
        require(Path(path).is_file(), f"{path}: there is no such checkpoint. Give a local .ckpt file or a run folder.")
    try:
        with warnings.catch_warnings(action="ignore"):  # a foreign pickle would bring one before our message
            checkpoint = torch.load(path, map_location="cpu", weights_only=True)
        version = int(checkpoint.get("lit_ope", {}).get("format", CHECKPOINT_FORMAT))
        checkpoint["state_dict"]
    except Exception as error:  # a damaged pickle can raise almost anything
        raise InputError(
            f"{path}: it is cut off, holds code, or is not a lit_ope checkpoint. Give one that `fit` wrote."
        ) from error
    require(version <= CHECKPOINT_FORMAT, f"{path}: its format, {version}, is from a newer lit_ope. Upgrade lit_ope.")
    return checkpoint


def write_checkpoint(checkpoint: dict[str, Any], path: Path) -> None:
    # Through memory, because torch.save reports a full disk as an unreadable RuntimeError.
    content = io.BytesIO()
    torch.save(checkpoint, content)
    with atomic_write(path) as file:
        file.write(content.getbuffer())


def stored_data(checkpoint: Mapping[str, Any]) -> tuple[str, dict[str, Any]] | None:
    """The DataModule's class name and state. Lightning stores the state under that name."""
    states = ((name, state) for name, state in checkpoint.items() if isinstance(state, dict))
    return next(((name, state) for name, state in states if {"settings", "fingerprint"} <= state.keys()), None)


def plain_values(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Settings as a checkpoint or YAML can hold them. Any other object leaves only its type's name."""

    def convert(value: Any) -> Any:
        if isinstance(value, np.generic | np.ndarray):
            return value.tolist()
        return str(value) if isinstance(value, Path) else type(value).__name__

    # LightningCLI adds import paths under names that start with an underscore.
    return json.loads(json.dumps({key: value for key, value in settings.items() if key[0] != "_"}, default=convert))


def subclass_named(base: type[T], name: str, module: str | None) -> type[T]:
    """The class that a checkpoint names, among those that this program has already defined."""
    family = [base]
    for kind in family:
        family.extend(kind.__subclasses__())
    named = [kind for kind in family if kind.__qualname__ == name]
    require(
        bool(named),
        f"it needs the class {name}, and a checkpoint never imports code. Import the module that defines it first, "
        "or name that module with --import.",
    )
    # A notebook may have defined the class several times, and a script's module changes name when it is imported.
    return next((kind for kind in reversed(named) if kind.__module__ == module), named[0])


def construct(kind: type[T], settings: Mapping[str, Any]) -> T:
    """Stored settings include those that a subclass passes to its parent and does not take itself."""
    takes = inspect.getfullargspec(kind.__init__)
    return kind(
        **{key: value for key, value in settings.items() if takes.varkw or key in takes.args + takes.kwonlyargs}
    )
