"""Other people's graphs, and those that `export` writes."""

import shutil
from functools import partial

import numpy as np
import onnx
import pytest
import torch

import lit_ope
from lit_ope import History, InputError, load_policy
from lit_ope.cli.main import main
from lit_ope.core.policy import chosen_actions, over_log


def write_graph(path, text):
    onnx.save(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 18]> policy {text}'), path)
    return path


@pytest.mark.parametrize("tensor", ["float[N, 3]", "float[1, 3]", "float[4, 3]", "float[3]", "double[N, 3]"])
def test_any_batch_layout(tmp_path, tensor):
    text = f"({tensor} x) => ({tensor} value, {tensor} action) {{ value = Abs(x) action = Neg(x) }}"
    policy, observations = load_policy(write_graph(tmp_path / "neg.onnx", text)), torch.arange(21.0).view(7, 3)
    assert policy(History.start(observations)).tolist() == (-observations).tolist()
    with pytest.raises(InputError, match="takes observations of size 3, not 2"):
        policy(History.start(observations[:, :2]))


def test_a_graph_of_two_inputs_is_refused(tmp_path):
    path = write_graph(tmp_path / "add.onnx", "(float[3] x, float[3] h) => (float[3] y) { y = Add(x, h) }")
    with pytest.raises(InputError, match=r"add\.onnx: it takes x: tensor\(float\), h:"):
        load_policy(path)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("name", "actions"), [("CQL", "continuous"), ("DiscreteCQL", "discrete")])
def test_d3rlpys_save_policy(d3, logs, tmp_path, monkeypatch, name, actions):
    # d3rlpy hands over a TorchScript trace, which only torch's older exporter takes.
    monkeypatch.setattr(torch.onnx, "export", partial(torch.onnx.export, dynamo=False))
    algorithm, log = d3(name)[0], logs[actions]
    algorithm.save_policy(str(tmp_path / "policy.onnx"))
    ours = chosen_actions(load_policy(tmp_path / "policy.onnx"), log)
    np.testing.assert_allclose(ours, algorithm.predict(log.observations), atol=1e-5)


@pytest.mark.parametrize("actions", ["continuous", "discrete"])
@pytest.mark.parametrize("kind", ["transformer", "behavior"])
def test_an_export_gives_the_same_actions(trained_run, exported, logs, kind, actions):
    path, log = exported(kind, actions), logs[actions]
    original, copy = load_policy(trained_run(kind, actions)), load_policy(path)
    expected = over_log(original, log, lambda decision, _: decision if kind == "transformer" else decision.mode)
    assert len(np.unique(expected)) > 1
    np.testing.assert_allclose(chosen_actions(copy, log), expected, atol=1e-5)
    np.testing.assert_allclose(chosen_actions(copy, log.select([0])), expected[:9], atol=1e-5)  # batches of one
    assert (copy.context, copy.spaces, copy.trained_on) == (original.context, original.spaces, log.fingerprint)
    assert list(path.parent.iterdir()) == [path]
    assert b".py" not in path.read_bytes()


def test_bare_export_takes_the_newest_run_and_another_target(trained_run, logs, tmp_path, monkeypatch, capsys):
    run, log = trained_run("transformer", "continuous"), logs["continuous"]
    shutil.copytree(run, tmp_path / "runs" / "only")
    monkeypatch.chdir(tmp_path)
    main(["export", "--out", "policy.onnx", "--target_return", "-40"])
    assert "runs/only" in capsys.readouterr().out
    expected = chosen_actions(lit_ope.load_model(run / "checkpoints/last.ckpt", target_return=-40.0).policy(), log)
    np.testing.assert_allclose(chosen_actions(load_policy("policy.onnx"), log), expected, atol=1e-5)


def test_a_refused_export_leaves_the_old_file(trained_run, tmp_path, monkeypatch, refusal):
    monkeypatch.chdir(tmp_path)
    (out := tmp_path / "old.onnx").write_text("old")
    run = trained_run("behavior", "discrete")
    assert "no finished run" in refusal("export", "--out", out)
    assert "no such checkpoint" in refusal("export", "--ckpt_path", "absent.ckpt", "--out", out)
    assert "`target_return` cannot be set" in refusal("export", "--run_dir", run, "--target_return", 1, "--out", out)
    assert "finite" in refusal("export", "--run_dir", run, "--target_return", "nan", "--out", out)
    assert "ends in .onnx" in refusal("export", "--run_dir", run, "--out", run / "checkpoints/last.ckpt")
    assert out.read_text() == "old"
