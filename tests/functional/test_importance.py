import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from lit_ope.core.episodes import Episodes, offsets_from_lengths
from lit_ope.core.estimate import Estimate
from lit_ope.functional import importance
from lit_ope.functional.horizons import discounted_steps, horizon_knots, one_step_shorter
from lit_ope.functional.importance import Weights
from lit_ope.functional.intervals import t_interval
from lit_ope.functional.linear_values import LinearValues
from lit_ope.functional.monte_carlo import augmented_mean
from lit_ope.functional.regression import Regression
from tests import tabular

seeded = settings(derandomize=True, max_examples=40, deadline=None)
logs = given(st.lists(st.integers(1, 7), min_size=2, max_size=8), st.integers(0, 10**6), st.floats(0, 1))


def ragged(lengths, seed):
    rng = np.random.default_rng(seed)
    episodes = Episodes(rng.normal(size=sum(lengths)), offsets_from_lengths(lengths), np.zeros(len(lengths)))
    return Weights(episodes, rng.normal(size=sum(lengths)))


def padded(weights, flat):
    table = np.zeros((len(weights.episodes), weights.episodes.lengths.max()))
    table[weights.episodes.episode_index, weights.episodes.timesteps] = flat
    return table


@seeded
@logs
def test_ragged_estimators_equal_the_textbook_forms_on_padded_tables(lengths, seed, gamma):
    weights = ragged(lengths, seed)
    w = np.exp(padded(weights, weights.log_ratios)).cumprod(axis=1)
    r = padded(weights, weights.episodes.rewards) * gamma ** np.arange(w.shape[1])
    rewards = weights.episodes.rewards
    assert importance.importance_sampling(weights, gamma) == pytest.approx(w[:, -1] * r.sum(axis=1))
    assert importance.per_decision(weights, gamma, rewards) == pytest.approx((w * r).sum(axis=1))
    assert importance.weighted_importance_sampling(weights, gamma).mean() == pytest.approx(
        np.average(r.sum(axis=1), weights=w[:, -1])
    )
    shares = w / w.sum(axis=0)
    means = (shares * r).sum(axis=0)
    influence = len(lengths) * (shares * (r - means)).sum(axis=1)
    assert importance.weighted_per_decision(weights, gamma, rewards) == pytest.approx(means.sum() + influence)
    assert weights.ess_by_step == pytest.approx(w.sum(axis=0) ** 2 / (w**2).sum(axis=0))


@seeded
@logs
def test_one_estimator_reduces_to_another(lengths, seed, gamma):
    weights = ragged(lengths, seed)
    episodes, zeros = weights.episodes, np.zeros(sum(lengths))
    for normalize, plain in ((False, importance.per_decision), (True, importance.weighted_per_decision)):
        assert importance.doubly_robust(weights, gamma, zeros, zeros, normalize=normalize) == pytest.approx(
            plain(weights, gamma, episodes.rewards)
        )
        assert plain(Weights(episodes, zeros), gamma, episodes.rewards) == pytest.approx(episodes.returns(gamma))


def test_doubly_robust_equals_its_recursive_definition():
    weights = ragged([3, 1, 5], seed=0)
    q, v = np.random.default_rng(1).normal(size=(2, 9))
    expected = []
    for first, last in zip(weights.episodes.offsets[:-1], weights.episodes.offsets[1:], strict=True):
        value = 0.0
        for row in reversed(range(first, last)):
            value = v[row] + np.exp(weights.log_ratios[row]) * (weights.episodes.rewards[row] + 0.9 * value - q[row])
        expected.append(value)
    assert importance.doubly_robust(weights, 0.9, q, v, normalize=False) == pytest.approx(expected)


@pytest.mark.parametrize("ratio", [-5.0, 5.0])
def test_self_normalising_survives_weights_beyond_float64(ratio):
    weights = Weights(Episodes(np.ones(2000), [0, 1000, 2000], [0, 0]), np.full(2000, ratio))
    assert importance.weighted_per_decision(weights, 1.0, np.ones(2000)).mean() == pytest.approx(1000)
    assert weights.ess_by_step[-1] == pytest.approx(2)


def test_linear_fqe_on_one_hot_features_is_dynamic_programming():
    size = tabular.STATES * tabular.ACTIONS
    moves = ((1 - tabular.ENDS)[..., None, None] * tabular.MOVES[..., None] * tabular.GOOD).reshape(size, size)
    fit = Regression(np.eye(size), np.ones(size), np.zeros(size, int), ridge=0)
    values = LinearValues(
        fit, fit, tabular.REWARDS.ravel(), np.pad(moves, ((0, 0), (0, 1))), tabular.GAMMA, tabular.HORIZON
    )
    weights = values.coefficients[:, :-1]
    assert weights == pytest.approx(tabular.exact_q(tabular.GOOD).reshape(-1, size), rel=1e-5)


@pytest.mark.parametrize("gamma", [0.0, 0.9, 1.0])
@pytest.mark.parametrize("horizon", [1, 5, 1000])
def test_interpolating_horizons_is_exact_for_a_constant_reward(gamma, horizon):
    knots = horizon_knots(horizon)
    assert knots[-1] == horizon
    assert discounted_steps(knots, gamma) @ one_step_shorter(knots, gamma) == pytest.approx(
        discounted_steps(knots - 1, gamma)
    )


def test_t_interval_matches_scipy():
    terms = np.random.default_rng(0).normal(size=10)
    assert t_interval(terms) == pytest.approx(tuple(stats.ttest_1samp(terms, 0).confidence_interval()))


def test_the_interval_covers_a_skewed_mean():
    rng = np.random.default_rng(0)
    intervals = np.array([Estimate.from_scores(rng.lognormal(size=40)).interval() for _ in range(2000)])
    assert np.mean((intervals[:, 0] <= np.exp(0.5)) & (np.exp(0.5) <= intervals[:, 1])) >= 0.92


def test_synthetic_returns_are_pooled_with_the_other_half():
    real, synthetic = [np.array([1.0, 3.0]), np.array([10.0])], [np.array([2.0, 2.0, 2.0]), np.array([11.0])]
    assert augmented_mean(real, synthetic) == ((10 + 6) / 4 + (4 + 11) / 3) / 2
