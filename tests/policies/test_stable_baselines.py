"""Stable-Baselines3's models and files, against the library itself."""

import json
import zipfile

import gymnasium
import numpy as np
import pytest
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import lit_ope
from lit_ope.envs.rollout import run_episodes
from lit_ope.policies.matching import matched_to_log

SHORT = {"buffer_size": 50, "learning_starts": 12, "batch_size": 4}
ELU = {"activation_fn": torch.nn.ELU, "net_arch": [8, 8, 8]}


def decide(policy, observations):
    return lit_ope.load_policy(policy)(lit_ope.History.start(torch.from_numpy(observations)))


@pytest.mark.parametrize(
    ("kind", "env_id", "options"),
    [
        (sb3.PPO, "Pendulum-v1", ELU),
        (sb3.PPO, "CartPole-v1", {"net_arch": []}),
        (sb3.A2C, "CartPole-v1", {}),
        (sb3.DQN, "CartPole-v1", {}),
        (sb3.SAC, "Pendulum-v1", {}),
        (sb3.TD3, "Pendulum-v1", ELU),
        (sb3.DDPG, "Pendulum-v1", {}),
    ],
)
def test_a_file_acts_as_its_model_with_no_pickle_opened(tmp_path, monkeypatch, kind, env_id, options):
    short = {"n_steps": 8, "batch_size": 8} if kind is sb3.PPO else {} if kind is sb3.A2C else SHORT
    model, path = kind("MlpPolicy", env_id, policy_kwargs=dict(options), seed=0, **short), tmp_path / "model.zip"
    model.learn(16).save(path)
    monkeypatch.setattr("cloudpickle.loads", lambda _: pytest.fail("a pickle was opened"))
    rows = np.random.default_rng(0).normal(0, 3, (50, *model.observation_space.shape)).astype(np.float32)
    expected = model.predict(rows, deterministic=True)[0]
    for policy in (path, model, model.predict):
        np.testing.assert_allclose(decide(policy, rows), expected, atol=1e-5)

    actions = torch.from_numpy(expected)
    with torch.no_grad():
        if kind in (sb3.PPO, sb3.A2C):
            theirs = model.policy.get_distribution(torch.from_numpy(rows)).log_prob(actions)
        elif kind is sb3.SAC:  # its density is of actions from -1 to 1, and Pendulum's reach 2
            mean, log_std, _ = model.actor.get_action_dist_params(torch.from_numpy(rows))
            theirs = model.actor.action_dist.proba_distribution(mean, log_std).log_prob(actions / 2) - np.log(2)
        else:
            return
    np.testing.assert_allclose(decide(f"{path}@sample", rows).log_prob(actions).ravel(), theirs, atol=1e-3)


def test_normalised_observations_are_not_left_out(tmp_path):
    env = VecNormalize(DummyVecEnv([lambda: gymnasium.make("Pendulum-v1")]))
    model = sb3.SAC("MlpPolicy", env, buffer_size=50, seed=0).learn(20)
    rows = np.ones((2, 3), np.float32)
    np.testing.assert_allclose(decide(model, rows), model.predict(env.normalize_obs(rows), deterministic=True)[0])
    sb3.PPO("MlpPolicy", env, n_steps=8, batch_size=8, n_epochs=1).learn(8).save(tmp_path / "ppo.zip")
    model.save(tmp_path / "sac.zip")
    for name in ("sac.zip", "ppo.zip"):
        with pytest.raises(lit_ope.InputError, match="VecNormalize"):
            lit_ope.load_policy(tmp_path / name)


@pytest.mark.parametrize("seed", range(4))
def test_a_log_shows_what_the_file_cannot(tmp_path, seed):
    """CartPole's bounds are so wide that normalised observations are within them."""
    log = run_episodes(lit_ope.load_policy(lambda x: torch.randint(2, (len(x),))), "CartPole-v1", range(30), 0)
    plain = DummyVecEnv([lambda: gymnasium.make("CartPole-v1")])
    sb3.DQN("MlpPolicy", plain, seed=seed, **SHORT).learn(60).save(tmp_path / "plain.zip")
    sb3.DQN("MlpPolicy", VecNormalize(plain), seed=seed, **SHORT).learn(60).save(tmp_path / "scaled.zip")
    assert matched_to_log("p", lit_ope.load_policy(tmp_path / "plain.zip"), log).spaces.action_count == 2
    with pytest.raises(lit_ope.InputError, match="VecNormalize"):
        matched_to_log("p", lit_ope.load_policy(tmp_path / "scaled.zip"), log)


def test_another_archive_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "other.zip", "w") as archive:
        archive.writestr("data", json.dumps({}))
    with pytest.raises(lit_ope.InputError, match="not a model that Stable-Baselines3 saved"):
        lit_ope.load_policy(tmp_path / "other.zip")
