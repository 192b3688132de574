"""Reading a d3rlpy `.d3` file without running it. d3rlpy's own loader unpickles whatever the file holds."""

import io
import pickle
from contextlib import redirect_stderr
from pathlib import Path
from typing import Any, NoReturn

import torch

from lit_ope.core.errors import InputError
from lit_ope.core.seeding import seeded


class PlainUnpickler(pickle.Unpickler):
    """Reads dicts, text and bytes. A pickle reaches code only by naming a class or a function."""

    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"it names {module}.{name}")


def read_algorithm(path: Path) -> Any:
    """The d3rlpy algorithm in the file, on the CPU."""
    config, weights = _read_parts(path)
    _import_d3rlpy()
    from d3rlpy.base import LearnableConfigWithShape

    try:
        # Each "type" in the JSON is a key in one of d3rlpy's tables of registered classes, never a path to import.
        with seeded(0):  # loading should not move the caller's random stream
            algorithm: Any = LearnableConfigWithShape.deserialize(config).create(device="cpu:0")
        for name, module in algorithm.impl.modules.get_torch_modules().items():
            module.load_state_dict(weights[name])
    except Exception as error:  # d3rlpy does not validate its configs
        raise InputError(
            f"{path}: d3rlpy cannot rebuild a policy from it ({error!r:.200}). If it uses an encoder of your own, or "
            "another version of d3rlpy saved it, load it in a Python file and give file.py:name."
        ) from error
    return algorithm


def _read_parts(path: Path) -> tuple[str, dict[str, Any]]:
    with path.open("rb") as file:
        try:
            parts = PlainUnpickler(file).load()
            return parts["config"], torch.load(io.BytesIO(parts["torch"]), map_location="cpu", weights_only=True)
        except Exception as error:  # a damaged pickle can raise almost anything
            raise InputError(
                f"{path}: it is cut off, holds code, or is not a d3rlpy model. Give a file that the algorithm's "
                "`save` wrote; `save_model` and `save_policy` write other formats."
            ) from error


def _import_d3rlpy() -> None:
    """Import it without Gym's notice, and undo its change to the precision of every CUDA matrix product."""
    precision = torch.get_float32_matmul_precision()
    with redirect_stderr(io.StringIO()):
        import gym  # noqa: F401
    import d3rlpy  # noqa: F401

    if torch.get_float32_matmul_precision() != precision:
        torch.set_float32_matmul_precision(precision)
