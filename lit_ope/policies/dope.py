"""Policies in the layout of the DOPE benchmark (Fu et al. 2021): a two-layer SAC actor in an npz file."""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import linear

from lit_ope.core.errors import InputError
from lit_ope.core.policy import MarkovPolicy
from lit_ope.core.spaces import Spaces
from lit_ope.nets.distributions import TanhNormal

LAYERS = ("fc0", "fc1", "last_fc", "last_fc_log_std")
ACTIVATIONS = {"relu": torch.relu, "tanh": torch.tanh}
LAYOUT = f"Give an npz with the keys {{{','.join(LAYERS)}}}/{{weight,bias}}, and weights shaped (out, in)."


def read_dope(path: Path) -> MarkovPolicy:
    arrays = _read_arrays(path)
    activation = ACTIVATIONS[_setting(path, arrays, "nonlinearity", list(ACTIVATIONS))]
    _setting(path, arrays, "output_distribution", ["tanh_gaussian"])
    first, second, mean, log_std = (_layer(path, arrays, name) for name in LAYERS)
    shapes = [tuple(weight.shape) for weight, _ in (first, second, mean, log_std)]
    if shapes[1][1] != shapes[0][0] or shapes[2][1] != shapes[1][0] or shapes[3] != shapes[2]:
        raise InputError(f"{path}: its weights, shaped {shapes}, do not fit together. {LAYOUT}")

    def decide(observations: Tensor) -> TanhNormal:
        hidden = activation(linear(activation(linear(observations, *first)), *second))
        return TanhNormal(linear(hidden, *mean), linear(hidden, *log_std).clamp(-20, 2).exp())

    action_dim = shapes[2][0]
    return MarkovPolicy(decide, Spaces(shapes[0][1], None, (-1.0,) * action_dim, (1.0,) * action_dim))


def _read_arrays(path: Path) -> dict[str, np.ndarray]:
    wanted = [f"{layer}/{part}" for layer in LAYERS for part in ("weight", "bias")]
    with path.open("rb") as file:
        try:
            with np.load(file, allow_pickle=False) as archive:
                keys = [key for key in (*wanted, "nonlinearity", "output_distribution") if key in archive]
                arrays = {key: np.asarray(archive[key]) for key in keys}
        except Exception as error:  # a damaged archive can raise almost anything
            raise InputError(
                f"{path}: it is cut off, holds pickled objects, or is not an npz file. "
                "Save plain arrays with numpy.savez."
            ) from error
    if missing := [key for key in wanted if key not in arrays]:
        raise InputError(f"{path}: it has no `{missing[0]}`, so it is not a policy in DOPE's layout. {LAYOUT}")
    return arrays


def _setting(path: Path, arrays: dict[str, np.ndarray], key: str, known: list[str]) -> str:
    """A text entry of the file. Where it is left out, the first of `known`."""
    value = "".join(arrays[key].astype(str).ravel()) if key in arrays else known[0]
    if value not in known:
        raise InputError(f"{path}: its `{key}` is {value!r}, not {' or '.join(known)}. Give it as file.py:name.")
    return value


def _layer(path: Path, arrays: dict[str, np.ndarray], name: str) -> tuple[Tensor, Tensor]:
    weight, bias = arrays[f"{name}/weight"], arrays[f"{name}/bias"]
    if weight.ndim != 2 or bias.shape != weight.shape[:1]:
        raise InputError(f"{path}: `{name}` has a weight shaped {weight.shape} and a bias {bias.shape}. {LAYOUT}")
    if not all(array.dtype.kind in "fiu" and np.isfinite(array).all() for array in (weight, bias)):
        raise InputError(f"{path}: `{name}` holds values that are not finite numbers. Save the policy again.")
    return torch.from_numpy(weight.astype(np.float32)), torch.from_numpy(bias.astype(np.float32))
