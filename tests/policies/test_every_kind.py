"""What holds for every kind of policy: it does not read the future, and opening its file runs nothing."""

import io
import json
import os
import pickle
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.distributions import Distribution

from lit_ope import InputError, load_policy
from lit_ope.core.policy import action_log_prob, over_log

TRANSFORMER = {"context_size": 4, "num_layers": 1}


@pytest.fixture
def kinds(trained_run, exported, d3, dope_file):
    return {
        "callable": lambda: torch.nn.Linear(3, 2),
        "dope": lambda: dope_file,
        "behavior": lambda: trained_run("behavior", "continuous"),
        "transformer": lambda: trained_run("transformer", "continuous"),
        "exported behavior": lambda: exported("behavior", "continuous"),
        "exported transformer": lambda: exported("transformer", "continuous"),
        "d3rlpy": lambda: d3("CQL")[1],
        "d3rlpy sample": lambda: f"{d3('IQL')[1]}@sample",
        "d3rlpy transformer": lambda: f"{d3('DecisionTransformer', **TRANSFORMER)[1]}@10",
    }


def outputs(policy, log):
    def measure(decision, actions):
        if not isinstance(decision, Distribution):
            return decision
        middle = torch.tensor([policy.spaces.low, policy.spaces.high]).mean(dim=0)
        return action_log_prob(decision, middle.expand_as(actions))

    return over_log(policy, log, measure)


@pytest.mark.parametrize(
    "kind",
    [
        *("callable", "dope", "behavior", "transformer", "exported behavior", "exported transformer"),
        *("d3rlpy", "d3rlpy sample", "d3rlpy transformer"),
    ],
)
def test_changing_the_future_changes_no_decision(kinds, logs, kind):
    policy, log = load_policy(kinds[kind]()), logs["continuous"]
    # Step 4's own action and reward come after its decision.
    now_on, later = log.timesteps >= 4, log.timesteps > 4
    changed = replace(
        log,
        rewards=log.rewards + 8 * now_on,
        actions=log.actions - now_on[:, None],
        observations=log.observations + later[:, None],
    )
    before, after = outputs(policy, log), outputs(policy, changed)
    np.testing.assert_allclose(after[~later], before[~later], rtol=0, atol=1e-6)
    assert not np.allclose(after[later], before[later], rtol=0, atol=1e-3)


class Trap:
    """Unpickling this makes a folder."""

    def __init__(self, folder):
        self.folder = folder

    def __reduce__(self):
        return os.mkdir, (str(self.folder),)


def torch_bytes(content):
    torch.save(content, buffer := io.BytesIO())
    return buffer.getvalue()


def npz_bytes(content):
    np.savez(buffer := io.BytesIO(), **content)
    return buffer.getvalue()


TRAPS = {
    "outer.d3": lambda trap: pickle.dumps({"config": trap}),
    "weights.d3": lambda trap: pickle.dumps({"config": "{}", "torch": torch_bytes(trap)}),
    "array.npz": lambda trap: npz_bytes({"fc0/weight": np.array([trap], object)}),
    "pickle.npz": pickle.dumps,
    "archive.ckpt": lambda trap: torch_bytes({"lit_ope": trap}),
    "pickle.ckpt": lambda trap: pickle.dumps(trap, protocol=2),
}


@pytest.mark.parametrize("name", TRAPS)
def test_code_in_a_file_does_not_run(tmp_path, name):
    (tmp_path / name).write_bytes(TRAPS[name](Trap(tmp_path / "ran")))
    with pytest.raises(InputError, match=f"{name}: it is cut off, holds"):
        load_policy(tmp_path / name)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("field", [None, "encoder_factory", "optim_factory", "observation_scaler"])
def test_a_d3_config_cannot_name_a_module(d3, tmp_path, monkeypatch, field):
    (tmp_path / "named_by_config.py").write_text("class Thing: pass")
    monkeypatch.syspath_prepend(tmp_path)
    path = d3("BC")[1]
    parts = pickle.loads(path.read_bytes())
    config = json.loads(parts["config"])
    (config["config"]["params"][field] if field else config["config"])["type"] = "named_by_config.Thing"
    path.write_bytes(pickle.dumps(parts | {"config": json.dumps(config)}))
    with pytest.raises(InputError, match="d3rlpy cannot rebuild a policy"):
        load_policy(path)
    assert "named_by_config" not in sys.modules


@pytest.mark.filterwarnings("ignore:Detected pickle protocol")
@pytest.mark.parametrize("suffix", [".d3", ".npz", ".ckpt", ".onnx"])
def test_cut_off_and_foreign_files_get_one_message(kinds, tmp_path, capfd, suffix):
    files = [kinds["d3rlpy"](), kinds["dope"](), kinds["behavior"]() / "checkpoints/last.ckpt"]
    contents = {file.suffix: file.read_bytes() for file in [*files, kinds["exported behavior"]()]}
    whole = contents.pop(suffix)
    others = [b"", b"episode,reward\n", pickle.dumps([1], protocol=2), npz_bytes({"rewards": [1.0]})]
    capfd.readouterr()
    for content in [whole[: len(whole) // 2], *contents.values(), *others]:
        (path := tmp_path / f"bad{suffix}").write_bytes(content)
        with pytest.raises(InputError) as refused:
            load_policy(path)
        assert str(refused.value).startswith(f"{path}: it ")
        assert "\n" not in str(refused.value)
    assert capfd.readouterr() == ("", "")
