"""`collect`, checked by replaying its datasets in Gymnasium."""

import gymnasium
import minari
import numpy as np
import pytest
import torch
from scipy import stats

from lit_ope import InputError, load_episodes, load_policy
from lit_ope.cli.main import main
from lit_ope.core.seeding import derive_seed
from lit_ope.policies import collecting

TORQUE = "lit_ope.envs.pendulum:swing_up_torque"


def test_a_dataset_replays_and_holds_true_log_probabilities(tmp_path, monkeypatch):
    monkeypatch.setattr(collecting, "GROUP", 2)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "noisy.py").write_text("import torch\ndef act(obs): return torch.distributions.Normal(obs[:, 0], 0.5)")
    out = tmp_path / "new" / "data"
    options = "--env Pendulum-v1 --policy noisy.py:act --episodes 5 --horizon 6 --seed 3 --out new/data"
    main(["collect", *options.split()])

    dataset, env = minari.MinariDataset(out / "data"), gymnasium.make("Pendulum-v1")
    assert (dataset.total_episodes, dataset.total_steps) == (5, 30)
    for index, episode in enumerate(dataset):
        np.testing.assert_array_equal(env.reset(seed=derive_seed(3, index))[0], episode.observations[0])
        observations, rewards, *_ = zip(*map(env.step, episode.actions), strict=True)
        np.testing.assert_array_equal(observations, episode.observations[1:])
        np.testing.assert_array_equal(rewards, episode.rewards)
    log = load_episodes(out)
    expected = stats.norm.logpdf(log.actions[:, 0], log.observations[:, 0], 0.5)
    np.testing.assert_allclose(log.log_probs, expected, atol=1e-5)


def test_a_seed_repeats_a_discrete_log():
    coin = load_policy(lambda obs: torch.distributions.Categorical(torch.tensor([[0.25, 0.75]] * len(obs))))
    first, again, other = (collecting.collect(coin, "CartPole-v1", 4, seed) for seed in (0, 0, 1))
    assert first.fingerprint == again.fingerprint != other.fingerprint
    np.testing.assert_allclose(np.exp(first.log_probs), np.where(first.actions == 1, 0.75, 0.25), rtol=1e-6)


def test_a_deterministic_policy_logs_no_probabilities():
    assert collecting.collect(load_policy(TORQUE), "Pendulum-v1", 2, horizon=3).log_probs is None


def test_an_action_that_the_environment_lacks_is_refused():
    with pytest.raises(InputError, match="it chose action 2"):
        collecting.collect(load_policy(lambda obs: torch.full((len(obs),), 2)), "CartPole-v1", 2)


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--episodes", 0, "episodes is 0"),
        ("--horizon", 0, "horizon is 0"),
        ("--seed", -1, "seed is -1"),
        ("--env", "Absent-v0", "not a registered Gymnasium environment"),
        ("--env", "CartPole-v1", f"the policy '{TORQUE}' failed"),
        ("--policy", "dope.npz", "actions of size 2, but Pendulum-v1 has"),
    ],
)
def test_bad_options_write_nothing(dope_file, monkeypatch, refusal, option, value, message):
    monkeypatch.chdir(dope_file.parent)
    command = "collect", "--env", "Pendulum-v1", "--policy", TORQUE, "--episodes", 1, "--out", "data"
    assert message in refusal(*command, option, value)
    assert list(dope_file.parent.iterdir()) == [dope_file]


@pytest.mark.parametrize(("out", "message"), [("file", "already exists"), ("file/a/b", "cannot be made in")])
def test_a_bad_out_is_refused_before_the_policy_loads(tmp_path, refusal, out, message):
    (tmp_path / "file").touch()
    command = "collect", "--env", "Pendulum-v1", "--policy", "absent.d3", "--episodes", 1
    assert message in refusal(*command, "--out", tmp_path / out)
