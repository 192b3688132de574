"""Which simulators are chosen, and how fitted models are kept."""

import lightning
import numpy as np
import pytest
import torch

import lit_ope
from lit_ope import Episodes
from lit_ope.nets.ensemble import EnsembleMuon
from lit_ope.nets.state_coder import find_structure
from lit_ope.simulation.learned import PRESETS, LearnedSimulator, Preset
from tests import tabular
from tests.evaluation.support import always, result


def log_of(rng, steps, size, dynamics, noise):
    observations, actions = rng.uniform(-1, 1, (steps, 2, size)), rng.integers(2, size=2 * steps)
    observations[:, 1] = dynamics(observations[:, 0]) + noise * rng.normal(size=(steps, size))
    observations = observations.reshape(-1, size)
    rewards = dynamics(observations)[:, 0] + noise * rng.normal(size=2 * steps)
    return Episodes(rewards, 2 * np.arange(steps + 1), np.zeros(steps), observations, actions, action_count=2)


def preset_for(log):
    return lit_ope.fit_simulator(log, progress=False, cache=False).preset


def test_few_noisy_steps_also_try_the_smooth_preset_and_the_lower_loss_wins(rng, monkeypatch):
    losses, residuals = {}, LearnedSimulator._residuals

    def noting(simulator, *args):
        held_out, seen = residuals(simulator, *args)
        losses[simulator.preset] = held_out.loss
        return held_out, seen

    monkeypatch.setattr(LearnedSimulator, "_residuals", noting)
    assert preset_for(log_of(rng, 100, 6, lambda x: 0.5 * x, 0.5)) == min(losses, key=losses.get)
    assert set(losses) == {"small", "smooth"}


def test_an_ordinary_log_gets_the_small_preset(rng):
    assert preset_for(log_of(rng, 5000, 2, lambda x: np.sin(3 * x), 0.3)) == "small"


def test_a_long_log_of_intricate_dynamics_gets_the_large_preset(rng, monkeypatch):
    """The three presets keep their networks and train for a fraction of their updates, on a fraction of the steps."""
    monkeypatch.setattr("lit_ope.simulation.learned.LARGE_NEEDS", 10_000)
    for name, updates in {"smooth": 190, "small": 300, "large": 1000}.items():
        monkeypatch.setitem(PRESETS, name, Preset(PRESETS[name].settings, (updates, updates)))
    mixing = rng.normal(size=(3, 3))
    assert preset_for(log_of(rng, 5000, 3, lambda x: np.sin(2 * np.sin(2 * x @ mixing) @ mixing), 0.01)) == "large"


@pytest.fixture
def fits(tmp_path, monkeypatch):
    """Evaluates with a cache of its own, and counts the networks that this trained."""
    monkeypatch.setenv("LIT_OPE_CACHE", str(tmp_path / "cache"))
    calls, fit = [], lightning.Trainer.fit
    monkeypatch.setattr("lightning.Trainer.fit", lambda *args, **kwargs: calls.append(1) or fit(*args, **kwargs))

    def count(seed=0, **options):
        calls.clear()
        result(tabular.sample_log(50, seed), always(1), estimators="model", model_steps=5, **options)
        return len(calls)

    return count


def test_models_from_a_trial_run_are_not_kept(fits):
    assert fits(trainer={"fast_dev_run": True}) > 0
    assert fits() > 0
    assert fits() == 0


def test_the_cache_can_be_turned_off(fits, tmp_path):
    assert fits(cache=False) > 0
    assert not (tmp_path / "cache").exists()
    assert fits() == fits(cache=False)


def test_a_cache_that_cannot_be_written_is_left_out(fits, tmp_path):
    (tmp_path / "cache").write_text("a file, where the folder would be")
    assert fits() == fits() > 0


def test_the_cache_drops_its_oldest_models(fits, tmp_path, monkeypatch):
    def size():
        return sum(path.stat().st_size for path in tmp_path.rglob("*.ckpt"))

    fits(seed=0)
    monkeypatch.setattr("lit_ope.nuisance.cache.MAX_BYTES", limit := 1.5 * size())
    fits(seed=1)
    assert size() <= limit
    assert fits(seed=1) == 0
    assert fits(seed=0) > 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_muons_step_is_nearly_orthogonal_and_never_explodes(dtype):
    optimizer = EnsembleMuon([torch.nn.Parameter(torch.ones(1))], [torch.nn.Parameter(torch.ones(1))], 1e-2)
    optimizer.dtype = dtype
    random = torch.randn(64, 64, generator=torch.Generator().manual_seed(0))
    updates = torch.stack([random, torch.eye(64), torch.ones(64, 64), random[:, :1] * random[0], 0 * random])
    singular_values = torch.linalg.svdvals(optimizer._orthogonalize(updates).float())
    assert singular_values.max() < 1.6
    assert singular_values[0, :56].min() > 0.5


@pytest.mark.parametrize("repeats", [False, True])
def test_set_points_are_levels_only_if_episodes_share_them(rng, repeats):
    points = rng.choice([0.5, 1.5, 2.5], 200) if repeats else rng.random(200)
    states = np.column_stack([rng.random(10_000), points.repeat(50)])
    structure = find_structure(states[:-1], states[1:], 0.02)
    assert structure["columns"] == [1] * repeats
    assert structure["sticks"] == [False, not repeats]
