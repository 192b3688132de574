from itertools import product

import numpy as np
import pytest

from lit_ope.functional.policy_gradient import per_episode_gradient, per_step_gradient
from scripts.papers.theorem_1 import gradient_estimates


def all_episodes(heads):
    """Every pair of fair coin flips, once. The target shows heads with probability `heads`, which is its parameter."""
    flips = np.array(list(product([0, 1], repeat=2)))
    probabilities = np.where(flips, heads, 1 - heads)
    rewards = np.column_stack([flips[:, 0], 4 * flips.prod(axis=1)])
    return np.log(probabilities / 0.5), ((2 * flips - 1) / probabilities)[..., None], rewards


@pytest.mark.parametrize("baseline", [0.0, 7.0])
def test_gradients_equal_the_exact_derivative(baseline):
    # The value is p + 4 p^2. Equation 2 sees the second flip at the logging policy's 1/2 when it credits the first.
    baselines = np.full((4, 2), baseline)
    assert per_episode_gradient(*all_episodes(0.8), baselines) == pytest.approx([1 + 8 * 0.8])
    assert per_step_gradient(*all_episodes(0.8), baselines) == pytest.approx([1 + 4 * 0.5 + 4 * 0.8])
    assert per_step_gradient(*all_episodes(0.5), baselines) == pytest.approx([1 + 8 * 0.5])


def test_theorem_1():
    rng = np.random.default_rng(0)
    for true, fitted, with_baseline in np.var([gradient_estimates(300, rng) for _ in range(300)], axis=0):
        assert max(fitted, with_baseline) < true
