"""ONNX policies, run by onnxruntime on the CPU. A graph holds only operators that the runtime already has."""

import base64
import io
import json
import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Categorical

from lit_ope.core.checkpoints import read_checkpoint
from lit_ope.core.errors import InputError, require
from lit_ope.core.in_graph import with_blanks
from lit_ope.core.policy import Decision, History, MarkovPolicy, Policy
from lit_ope.core.spaces import Spaces
from lit_ope.policies.matching import with_ids

# onnxruntime reports its use to Microsoft unless this is set before it starts. Exporting may start it too.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

METADATA_KEY, EXPORT_FORMAT = "lit_ope", 4
MEMBERS_KEY = "lit_ope_members"  # a cross-fitted policy's checkpoint, in base 64. Only `evaluate` reads it
HISTORY_INPUTS = ("observations", "actions", "earned", "timesteps")
INPUT_TYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(float16)": np.float16}


def read_onnx(path: Path) -> Policy:
    session = _open(path)
    facts = session.get_modelmeta().custom_metadata_map.get(METADATA_KEY)
    return MarkovPolicy(ObservationGraph(path, session)) if facts is None else _read_export(path, session, facts)


class ObservationGraph:
    """A graph from observations to actions. Its batch size may be free, fixed or absent."""

    def __init__(self, path: Path, session: Any) -> None:
        inputs, outputs = session.get_inputs(), [output.name for output in session.get_outputs()]
        if len(inputs) != 1 or inputs[0].type not in INPUT_TYPES:
            found = ", ".join(f"{entry.name}: {entry.type}" for entry in inputs) or "nothing"
            raise InputError(
                f"{path}: it takes {found}. Give a graph whose one input is float observations. For a d3rlpy "
                "transformer give its .d3 file; wrap any other graph in a function and give file.py:name."
            )
        self.path, self.session, self.input = path, session, inputs[0]
        self.output = next((name for name in outputs if name.lower() in ("action", "actions")), outputs[0])

    def __call__(self, observations: Tensor) -> Tensor:
        rows, shape = observations.numpy().astype(INPUT_TYPES[self.input.type]), self.input.shape
        row_shape = shape if len(shape) == 1 else shape[1:]
        if row_shape and all(isinstance(size, int) for size in row_shape):  # free sizes are names or None
            wanted, given = math.prod(row_shape), rows.shape[1]
            require(wanted == given, f"{self.path} takes observations of size {wanted}, not {given}.")
            rows = rows.reshape(len(rows), *row_shape)
        if len(shape) == 1:
            return torch.from_numpy(np.stack([self._run(row) for row in rows]))
        size = shape[0] if shape and isinstance(shape[0], int) else len(rows)
        filled = np.resize(rows, (math.ceil(len(rows) / size) * size, *rows.shape[1:]))  # repeats rows to fill a batch
        actions = [np.atleast_1d(self._run(batch)) for batch in np.split(filled, len(filled) // size)]
        if size == 1:  # such a graph may have squeezed its batch axis away
            actions = [action if len(action) == 1 else action[None] for action in actions]
        return torch.from_numpy(np.concatenate(actions)[: len(rows)])

    def _run(self, observations: np.ndarray) -> np.ndarray:
        return self.session.run([self.output], {self.input.name: observations})[0]


class Exported(Policy):
    """What `export` wrote: a graph of histories, or with a `context` of 0 a graph of observations."""

    spaces: Spaces

    def __init__(self, session: Any, spaces: Spaces, context: int, markov: bool) -> None:
        self.session, self.spaces, self.context, self.markov = session, spaces, max(context, 1), markov or not context
        self.takes_history = bool(context)
        self.ids = torch.tensor(spaces.action_ids) if spaces.action_ids else None

    def __call__(self, history: History) -> Decision:
        steps, observations = history.timesteps.shape, with_blanks(history.observations, self.spaces)
        actions = torch.zeros(steps).long() if self.spaces.discrete else torch.zeros(*steps, len(self.spaces.low))
        actions[:, :-1] = history.actions.reshape(actions[:, :-1].shape)
        actions = actions if self.ids is None else self.ids[actions]
        parts = (
            [observations, actions, history.earned, history.timesteps] if self.takes_history else [observations[:, -1]]
        )
        feed = {name: part.contiguous().numpy() for name, part in zip(HISTORY_INPUTS, parts, strict=False)}
        chosen, *probabilities = map(torch.from_numpy, self.session.run(None, feed))
        if probabilities:
            return Categorical(probabilities[0])
        return chosen if self.ids is None else torch.searchsorted(self.ids, chosen)


def _open(path: Path) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = 4  # errors still arrive, as exceptions
    try:
        return onnxruntime.InferenceSession(str(path), options, ["CPUExecutionProvider"], enable_fallback=False)
    except Exception as error:  # onnxruntime's errors share no other base class
        cause = " ".join(str(error).split())[-200:]
        raise InputError(
            f"{path}: it is cut off, or is not an ONNX model that onnxruntime can run ({cause}). Export it again, "
            "and keep any .data file beside it."
        ) from error


def _read_export(path: Path, session: Any, text: str) -> Policy:
    try:
        facts = json.loads(text)
        newer, stored = facts["format"] > EXPORT_FORMAT, facts.get("spaces")
        if not newer:
            spaces = Spaces.from_stored(stored)
            context = int(facts.get("context", 0))
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path}: its `{METADATA_KEY}` metadata is damaged. Export it again.") from error
    require(not newer, f"{path}: its format, {facts['format']}, is from a newer lit_ope. Upgrade lit_ope.")
    policy = Exported(session, spaces, context, bool(facts.get("markov")))
    policy.trained_on, policy.unseen = facts.get("trained_on"), facts.get("unseen")
    policy.training_record, policy.unproven = facts.get("training_record"), facts.get("unproven")
    policy.selected = bool(facts.get("selected"))
    if stored := session.get_modelmeta().custom_metadata_map.get(MEMBERS_KEY):
        from lit_ope.models.small_policy import SmallPolicy

        policy.members = (
            SmallPolicy.from_checkpoint(read_checkpoint(io.BytesIO(base64.b64decode(stored)))).policy().members
        )
    return with_ids(policy)
