"""Small logs, and a tiny policy of each kind, each made once."""

import os
from functools import cache

import numpy as np
import pytest
import torch

import lit_ope
from lit_ope.cli.main import main
from lit_ope.core.episodes import Ending, Episodes, offsets_from_lengths

os.environ["ORT_DISABLE_TELEMETRY"] = "1"


@pytest.fixture(scope="session")
def logs():
    """Observations of size 3, with actions of size 2 or 3 discrete ones. No scaler is near the identity on them."""
    rng, lengths = np.random.default_rng(0), [9, 7, 8, 9] * 3
    steps = sum(lengths)
    shared = {
        "rewards": rng.normal(1, 2, steps),
        "offsets": offsets_from_lengths(lengths),
        "endings": np.full(len(lengths), Ending.TERMINATED),
        "observations": rng.normal([5, -1, 0], [3, 1, 0.2], (steps, 3)),
    }
    return {
        "continuous": Episodes(actions=rng.uniform([-2, 1], [4, 2], (steps, 2)), **shared),
        "discrete": Episodes(actions=rng.integers(3, size=steps), action_count=3, **shared),
    }


@pytest.fixture(scope="session")
def trained_run(logs, tmp_path_factory):
    @cache
    def train(kind, actions):
        if kind == "transformer":
            sizes = {"width": 16, "layers": 2, "heads": 2, "context": 4, "behavior_width": 16}
            model = lit_ope.DPEDecisionTransformer(behavior_steps=2, **sizes)
        else:
            model = (lit_ope.CategoricalBehaviorPolicy if actions == "discrete" else lit_ope.GaussianBehaviorPolicy)(16)
        data, folder = lit_ope.TrajectoryDataModule(logs[actions]), tmp_path_factory.mktemp(kind)
        return lit_ope.fit(model, data, folder, trainer={"max_steps": 2}, wandb=lit_ope.WandbOptions(mode="disabled"))

    return train


@pytest.fixture(scope="session")
def exported(trained_run, tmp_path_factory):
    @cache
    def export(kind, actions):
        out = tmp_path_factory.mktemp("export") / "policy.onnx"
        main(["export", "--run_dir", str(trained_run(kind, actions)), "--out", str(out)])
        return out

    return export


@pytest.fixture(scope="session")
def d3(tmp_path_factory):
    """Builds a d3rlpy algorithm for `logs`, with every scaler that it takes. Returns it and its saved file."""
    import d3rlpy
    from d3rlpy import preprocessing

    def build(name, **settings):
        config = getattr(d3rlpy.algos, f"{name}Config")
        discrete = name.startswith("Discrete") or "DQN" in name
        encoder = d3rlpy.models.VectorEncoderFactory([16], dropout_rate=0.3)
        settings |= {field: encoder for field in config.__dataclass_fields__ if field.endswith("encoder_factory")}
        algorithm = config(
            observation_scaler=preprocessing.StandardObservationScaler(np.array([5, -1, 0]), np.array([3, 1, 0.2])),
            action_scaler=None if discrete else preprocessing.MinMaxActionScaler(np.array([-2, 1]), np.array([4, 2])),
            reward_scaler=preprocessing.StandardRewardScaler(mean=1.0, std=5.0),
            **settings,
        ).create()
        torch.manual_seed(0)
        algorithm.create_impl((3,), 3 if discrete else 2)
        # Position encodings start at 0 and attention nearly flat, which would hide a history laid out wrongly.
        for module in algorithm.impl.modules.get_torch_modules().values():
            for parameter in module.parameters():
                parameter.data += 0.15 * torch.randn_like(parameter)
        path = tmp_path_factory.mktemp("d3") / "model.d3"
        algorithm.save(str(path))
        return algorithm, path

    return build


@pytest.fixture
def dope_arrays():
    rng = np.random.default_rng(1)
    arrays = {"nonlinearity": "relu", "output_distribution": "tanh_gaussian"}
    for name, shape in {"fc0": (8, 3), "fc1": (6, 8), "last_fc": (2, 6), "last_fc_log_std": (2, 6)}.items():
        arrays |= {f"{name}/weight": rng.normal(0, 0.3, shape), f"{name}/bias": rng.normal(0, 0.3, shape[0])}
    return arrays


@pytest.fixture
def dope_file(dope_arrays, tmp_path):
    np.savez(tmp_path / "dope.npz", **dope_arrays)
    return tmp_path / "dope.npz"


@pytest.fixture
def refusal(capsys):
    """Runs a command that must end with status 2, and returns its message."""

    def run(*args):
        with pytest.raises(SystemExit) as stop:
            main([str(arg) for arg in args])
        assert stop.value.code == 2
        return capsys.readouterr().err

    return run
