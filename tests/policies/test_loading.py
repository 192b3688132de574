"""Callables, user code, columns, DOPE files and our own models."""

import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

import lit_ope
from lit_ope import History, InputError, load_policy
from lit_ope.core.policy import chosen_actions
from lit_ope.core.spaces import Spaces
from lit_ope.policies.loading import load_candidate

ONES = History.start(torch.ones(4, 3))


@pytest.mark.parametrize("bound", [False, True])
def test_a_module_runs_without_dropout_and_keeps_its_modes(bound):
    net = nn.Sequential(nn.Dropout(0.9), nn.Identity().eval())
    assert load_policy(net.forward if bound else net)(ONES).tolist() == [[1, 1, 1]] * 4
    assert [part.training for part in net.modules()] == [True, True, False]


@pytest.fixture
def user_code(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "gains_beside.py").write_text("GAIN = 3")
    (tmp_path / "broken.py").write_text("1 / 0")
    (tmp_path / "notes.txt").touch()
    (tmp_path / "users_policy.py").write_text(
        "from gains_beside import GAIN\n"
        "from lit_ope import Policy\n"
        "def act(observations): return GAIN * observations\n"
        "class Memory(Policy):\n"
        "    context = 5\n"
        "    def __call__(self, history): return history.earned\n"
        "memory = Memory()\n"
    )


@pytest.mark.usefixtures("user_code")
@pytest.mark.parametrize("source", ["users_policy.py", "users_policy"])
def test_a_name_in_a_file_or_module(source):
    assert load_policy(f"{source}:act")(ONES).tolist() == [[3, 3, 3]] * 4
    assert load_policy(f"{source}:memory").context == 5


@pytest.mark.usefixtures("user_code")
@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ("users_policy.py:missing", "users_policy.py: it defines no `missing`"),
        ("users_policy.py:Memory", "Memory is a class"),
        ("users_policy.py:GAIN", "users_policy.py:GAIN: .*int"),
        ("users_policy.py", "Give users_policy.py:NAME"),
        ("broken.py:act", "broken.py: importing it raised ZeroDivisionError"),
        ("absent.py:act", "absent.py: there is no such file"),
        ("absent_module:act", "No module named 'absent_module'"),
        ("absent.d3@200", "no such file or folder"),
        ("", "no such file or folder"),
        ("notes.txt", "not a kind of policy file"),
        (".", "not a run folder"),
        ("column:p", "a column cannot act"),
    ],
)
def test_what_is_not_a_policy_is_refused(policy, message):
    with pytest.raises(InputError, match=message):
        load_policy(policy)


def with_column(episodes, value):
    column = np.full(episodes.steps, 0.25)
    column[10] = value
    return replace(episodes, columns={"New_P": column})


def test_a_column_is_found_in_any_case_and_a_density_may_pass_1(logs):
    log = with_column(logs["continuous"], 7.0)
    assert load_candidate("Column:new_p", log).probabilities[9:12].tolist() == [0.25, 7.0, 0.25]
    with pytest.raises(InputError, match="Give one of: New_P"):
        load_candidate("column:other", log)


@pytest.mark.parametrize("value", [np.nan, np.inf, -0.5, 1.5])
def test_a_bad_probability_names_its_row(logs, value):
    with pytest.raises(InputError, match=rf"row 10 \(episode 1, step 1, counting from 0\) holds {value}"):
        load_candidate("column:New_P", with_column(logs["discrete"], value))


def test_dope_matches_numpy(dope_arrays, dope_file, logs):
    def layer(name, inputs):
        return inputs @ dope_arrays[f"{name}/weight"].T + dope_arrays[f"{name}/bias"]

    observations = logs["continuous"].observations
    hidden = np.maximum(layer("fc1", np.maximum(layer("fc0", observations), 0)), 0)
    mean, std = layer("last_fc", hidden), np.exp(np.clip(layer("last_fc_log_std", hidden), -20, 2))
    actions = np.random.default_rng(0).uniform(-0.9, 0.9, mean.shape)
    expected = stats.norm.logpdf(np.arctanh(actions), mean, std) - np.log(1 - actions**2)

    policy = load_policy(dope_file)
    decision = policy(History.start(torch.tensor(observations)))
    np.testing.assert_allclose(decision.log_prob(torch.tensor(actions).float()), expected, rtol=1e-4, atol=1e-5)
    assert policy.spaces == Spaces(3, None, (-1, -1), (1, 1))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"fc0/weight": np.zeros((3, 8))}, "`fc0` has a weight shaped"),
        ({"fc1/weight": np.zeros((6, 7))}, "do not fit together"),
        ({"fc1/bias": np.full(6, np.nan)}, "`fc1` holds values that are not finite"),
        ({"output_distribution": "gaussian"}, "`output_distribution` is 'gaussian'"),
    ],
)
def test_a_dope_file_of_another_layout_is_refused(dope_arrays, tmp_path, change, message):
    np.savez(tmp_path / "odd.npz", **dope_arrays | change)
    with pytest.raises(InputError, match=message):
        load_policy(tmp_path / "odd.npz")


def test_a_run_its_checkpoint_and_its_model_are_one_policy(trained_run, logs):
    run, log = trained_run("transformer", "continuous"), logs["continuous"]
    checkpoint = run / "checkpoints" / "last.ckpt"
    model = lit_ope.load_model(checkpoint)
    expected = chosen_actions(model.policy(), log)
    for form in (run, str(checkpoint), model.train()):
        np.testing.assert_array_equal(chosen_actions(load_policy(form), log), expected)
    assert model.net.training
    assert load_policy(run).trained_on == log.fingerprint


def test_models_that_cannot_act_are_refused():
    with pytest.raises(InputError, match="RewardDDPM chooses no actions"):
        load_policy(lit_ope.RewardDDPM())
    with pytest.raises(InputError, match="has not been trained"):
        load_policy(lit_ope.DPEDecisionTransformer())
