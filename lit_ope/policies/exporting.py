"""Writing a trained policy as one ONNX file. `onnx_file` reads it back."""

import json
import logging
import math
import warnings
from dataclasses import asdict
from pathlib import Path

import onnx
import torch
from torch import Tensor, nn

from lit_ope.core.errors import require
from lit_ope.core.files import atomic_write
from lit_ope.models.behavior import BehaviorPolicy
from lit_ope.models.decision_transformer import DPEDecisionTransformer
from lit_ope.models.loading import load_model
from lit_ope.policies.onnx_file import EXPORT_FORMAT, HISTORY_INPUTS, METADATA_KEY
from lit_ope.policies.trained import require_acting

OPSET = 18


class TransformerGraph(nn.Module):
    """The inputs are a `History`'s, but `actions` has an unread last step, so that no input is ever empty."""

    def __init__(self, model: DPEDecisionTransformer) -> None:
        super().__init__()
        self.model = model

    def forward(self, observations: Tensor, actions: Tensor, earned: Tensor, timesteps: Tensor) -> Tensor:
        outputs = self.model(self.model.target_return - earned, observations, actions, timesteps, last_only=True)
        return self.model.coder.decode(outputs[:, 0])


class BehaviorGraph(nn.Module):
    """The most likely action."""

    def __init__(self, model: BehaviorPolicy) -> None:
        super().__init__()
        self.model = model

    def forward(self, observations: Tensor) -> Tensor:
        return self.model(observations).mode


def export_onnx(checkpoint: Path, out: Path, target_return: float | None = None) -> None:
    """Write the checkpoint's policy to `out`, which changes only once the new file is whole."""
    changes = {} if target_return is None else {"target_return": target_return}
    require(all(map(math.isfinite, changes.values())), f"target_return is {target_return}. Give a finite number.")
    model = require_acting(load_model(checkpoint, **changes), f"{checkpoint}: ")
    spaces = model.spaces
    facts = {"format": EXPORT_FORMAT, "spaces": asdict(spaces), "trained_on": model.trained_on}
    # The examples' batch and length are above 1, or the tracer would take them for constants.
    if isinstance(model, DPEDecisionTransformer):
        facts |= {"context": model.hparams["context"], "target_return": model.target_return}
        actions = torch.zeros(2, 3).long() if spaces.discrete else torch.zeros(2, 3, spaces.action_features)
        examples = torch.zeros(2, 3, spaces.observation_dim), actions, torch.zeros(2, 3), torch.zeros(2, 3).long()
        graph = _trace(TransformerGraph(model), dict(zip(HISTORY_INPUTS, examples, strict=True)), ("batch", "steps"))
    else:
        graph = _trace(BehaviorGraph(model), {"observations": torch.zeros(2, spaces.observation_dim)}, ("batch",))
    graph.metadata_props.add(key=METADATA_KEY, value=json.dumps(facts))
    with atomic_write(out) as file:
        file.write(graph.SerializeToString())


def _trace(module: nn.Module, examples: dict[str, Tensor], axes: tuple[str, ...]) -> onnx.ModelProto:
    """The module's graph, in which the leading `axes` of every input may have any size."""
    dynamic = {index: torch.export.Dim(name) for index, name in enumerate(axes)}
    log = logging.getLogger("torch.onnx")
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):  # they are about torch's own internals
            program = torch.onnx.export(
                module.eval(),
                tuple(examples.values()),
                input_names=list(examples),
                output_names=["action"],
                dynamic_shapes=[dynamic] * len(examples),
                opset_version=OPSET,
                verbose=False,
            )
    finally:
        log.setLevel(level)
    assert program is not None
    graph = program.model_proto
    for node in graph.graph.node:
        node.ClearField("metadata_props")  # stack traces, with paths from the machine that exported it
    return graph
