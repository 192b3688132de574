"""Writing a trained policy as one ONNX file. `onnx_file` reads it back."""

import base64
import io
import json
import logging
import math
import warnings
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.distributions import Categorical, Distribution

from lit_ope.core.errors import InputError, require
from lit_ope.core.files import atomic_write
from lit_ope.core.names import printable
from lit_ope.core.policy import History
from lit_ope.models.behavior import BehaviorPolicy
from lit_ope.models.decision_transformer import DPEDecisionTransformer
from lit_ope.models.loading import load_model
from lit_ope.policies.onnx_file import EXPORT_FORMAT, HISTORY_INPUTS, MEMBERS_KEY, METADATA_KEY
from lit_ope.policies.trained import require_acting

OPSET = 18


class Graph(nn.Module):
    """Observations are raw: NaN for a blank, and no flags. Where the log's actions were ids, so are the graph's."""

    ids: Tensor

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, self.uses_ids = model, bool(model.spaces.action_ids)
        self.register_buffer("ids", torch.tensor(model.spaces.action_ids))

    def indices(self, actions: Tensor) -> Tensor:
        return (actions[..., None] == self.ids).int().argmax(dim=-1) if self.uses_ids else actions

    def public(self, actions: Tensor) -> Tensor:
        return self.ids[actions] if self.uses_ids else actions


class TransformerGraph(Graph):
    """The inputs are a `History`'s, but `actions` has an unread last step, so that no input is ever empty."""

    def forward(self, observations: Tensor, actions: Tensor, earned: Tensor, timesteps: Tensor) -> tuple[Tensor, ...]:
        actions = self.indices(actions)
        outputs = self.model(self.model.target_return - earned, observations, actions, timesteps, last_only=True)[:, 0]
        return self.public(self.model.coder.decode(outputs)), *[outputs.softmax(dim=-1)] * self.model.samples


class BehaviorGraph(Graph):
    """The most likely action."""

    def forward(self, observations: Tensor) -> Tensor:
        return self.public(self.model(observations).mode)


class PolicyGraph(Graph):
    """Any model's `policy()`. Without memory it takes the observations alone."""

    def forward(self, observations: Tensor, *past: Tensor) -> tuple[Tensor, ...]:
        history = (
            History(observations, self.indices(past[0])[:, :-1], *past[1:]) if past else History.start(observations)
        )
        decision = self.model.policy()(history)
        if isinstance(decision, Categorical):
            return self.public(decision.probs.argmax(dim=-1)), decision.probs
        actions = decision.mode if isinstance(decision, Distribution) else decision
        return (
            self.public(actions.long().flatten())
            if self.model.spaces.discrete
            else actions.reshape(observations.shape[0], -1),
        )


def export_onnx(checkpoint: Path, out: Path, target_return: float | None = None) -> None:
    """Write the checkpoint's policy to `out`, which changes only once the new file is whole."""
    changes = {} if target_return is None else {"target_return": target_return}
    require(all(map(math.isfinite, changes.values())), f"target_return is {target_return}. Give a finite number.")
    model = require_acting(load_model(checkpoint, **changes), f"{checkpoint}: ")
    spaces = model.spaces
    facts = {"format": EXPORT_FORMAT, "spaces": spaces.stored(), "trained_on": model.trained_on, "unseen": model.unseen}
    facts |= {"training_record": model.training_record, "unproven": model.unproven, "selected": model.selected}
    is_transformer, policy = isinstance(model, DPEDecisionTransformer), model.policy()
    kind = TransformerGraph if is_transformer else BehaviorGraph if isinstance(model, BehaviorPolicy) else PolicyGraph
    if is_transformer:
        facts |= {"target_return": model.target_return}
    # The examples' batch and length are above 1, or the tracer would take them for constants.
    if is_transformer or not policy.markov:
        facts |= {"context": policy.context, "markov": policy.markov}
        actions = torch.zeros(2, 3).long() if spaces.discrete else torch.zeros(2, 3, spaces.action_features)
        examples = torch.zeros(2, 3, spaces.raw_dim), actions, torch.zeros(2, 3), torch.zeros(2, 3).long()
        graph = _trace(kind(model), dict(zip(HISTORY_INPUTS, examples, strict=True)), ("batch", "steps"))
    else:
        graph = _trace(kind(model), {"observations": torch.zeros(2, spaces.raw_dim)}, ("batch",))
    if policy.members:
        stored = io.BytesIO()
        torch.save(
            {"lit_ope": model.description() | {"training_record": None}, "state_dict": model.state_dict()}, stored
        )
        graph.metadata_props.add(key=MEMBERS_KEY, value=base64.b64encode(stored.getvalue()).decode())
    if model.unproven:
        graph.doc_string = f"Unproven. {model.unproven}"
        logging.getLogger(__name__).warning("This policy is unproven. %s", printable(model.unproven))
    graph.metadata_props.add(key=METADATA_KEY, value=json.dumps(facts))
    with atomic_write(out) as file:
        file.write(graph.SerializeToString())


def _trace(module: Graph, examples: dict[str, Tensor], axes: tuple[str, ...]) -> onnx.ModelProto:
    """The module's graph, in which the leading `axes` of every input may have any size."""
    dynamic = {index: torch.export.Dim(name) for index, name in enumerate(axes)}
    log = logging.getLogger("torch.onnx")
    level, validates = log.level, Distribution._validate_args
    log.setLevel(logging.ERROR)
    Distribution.set_default_validate_args(False)  # a graph cannot branch on its data
    try:
        with torch.no_grad():
            outputs = module.eval()(*examples.values())
        with warnings.catch_warnings(action="ignore"):  # they are about torch's own internals
            program = torch.onnx.export(
                module.eval(),
                tuple(examples.values()),
                input_names=list(examples),
                output_names=["action", "probabilities"][: len(outputs) if isinstance(outputs, tuple) else 1],
                dynamic_shapes=[dynamic] * len(examples),
                opset_version=OPSET,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        raise InputError(
            f"torch cannot trace this policy ({error.__cause__!r:.300}). Use only tensor operations."
        ) from error
    finally:
        log.setLevel(level)
        Distribution.set_default_validate_args(validates)
    assert program is not None
    graph = program.model_proto
    for node in graph.graph.node:
        node.ClearField("metadata_props")  # stack traces, with paths from the machine that exported it
    return graph
