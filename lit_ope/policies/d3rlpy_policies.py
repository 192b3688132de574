"""d3rlpy's algorithms as policies, in environment units. Nothing here imports d3rlpy before an algorithm exists."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Categorical, Distribution

from lit_ope.core.errors import InputError, require
from lit_ope.core.policy import Decision, History, MarkovPolicy, Policy
from lit_ope.core.spaces import Spaces
from lit_ope.nets.distributions import TanhNormal
from lit_ope.policies.clipped_normal import ClippedNormal
from lit_ope.policies.d3rlpy_file import read_algorithm

MODES = ("sample", "greedy")


def read_d3rlpy(path: Path, options: Sequence[str] = ()) -> Policy:
    """The policy in a `.d3` file. `options` are what followed each `@`: a target return, `sample` or `greedy`."""
    modes = [option.lower() for option in options if option.lower() in MODES]
    targets = [_target(path, option) for option in options if option.lower() not in MODES]
    require(len(modes) < 2 and len(targets) < 2, f"{path}: give at most one target, and one of @sample and @greedy.")
    algorithm = read_algorithm(path)
    if _is_transformer(algorithm):
        require(bool(targets), f"{path}: a Decision Transformer needs the return to aim for. Give {path}@TARGET.")
    else:
        require(not targets, f"{path}: {type(algorithm).__name__} takes no target return. Leave it out.")
    try:
        if not targets:
            return _markov_policy(algorithm, sample=modes == ["sample"])
        policy = D3rlpyTransformer(algorithm, targets[0], temperature=None if modes == ["greedy"] else 1.0)
        require(policy.spaces.discrete or modes != ["sample"], _no_distribution(algorithm))
        return policy
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def from_d3rlpy(live: Any) -> Policy:
    """The policy of an algorithm object, or of a transformer's stateful wrapper."""
    from d3rlpy import algos

    if isinstance(live, algos.StatefulTransformerWrapper):
        sampler = live._action_sampler  # the wrapper has no public view of its settings
        if isinstance(sampler, algos.SoftmaxTransformerActionSampler):
            return D3rlpyTransformer(live.algo, live._target_return, sampler._temperature)
        plain = isinstance(sampler, algos.GreedyTransformerActionSampler | algos.IdentityTransformerActionSampler)
        require(plain, f"{type(sampler).__name__} is not one of d3rlpy's action samplers. Subclass Policy instead.")
        return D3rlpyTransformer(live.algo, live._target_return, temperature=None)
    name = type(live).__name__
    require(not _is_transformer(live), f"{name} needs the return to aim for. Give its as_stateful_wrapper(TARGET).")
    require(getattr(live, "impl", None) is not None, f"this {name} has no networks. Give a fitted d3rlpy algorithm.")
    return _markov_policy(live, sample=False)


class D3rlpyTransformer(Policy):
    """What d3rlpy's stateful wrapper computes, for a batch of histories. Temperature None takes the best logit."""

    spaces: Spaces

    def __init__(self, algorithm: Any, target_return: float, temperature: float | None) -> None:
        self.algorithm, self.target_return, self.temperature = algorithm, target_return, temperature
        self.context, self.spaces = algorithm.config.context_size, _spaces(algorithm)

    @torch.no_grad()
    def __call__(self, history: History) -> Decision:
        algorithm, (count, length) = self.algorithm, history.earned.shape
        history = history.to(torch.device(algorithm.impl.device))
        actions = history.earned.new_zeros(count, length, 1 if self.spaces.discrete else algorithm.action_size)
        actions[:, :-1] = history.actions.reshape(actions[:, :-1].shape)

        def padded(steps: Tensor) -> Tensor:
            # Before scaling and on the left, as d3rlpy does: its global position encoding depends on the slot.
            return torch.cat([steps.new_zeros(count, self.context - length, *steps.shape[2:]), steps], dim=1)

        algorithm.impl.modules.set_eval()
        outputs = algorithm.impl.modules.transformer(
            _scaled(algorithm.observation_scaler, _shaped(algorithm, padded(history.observations))),
            _scaled(algorithm.action_scaler, padded(actions)),
            _scaled(algorithm.reward_scaler, padded(self.target_return - history.earned[..., None])),
            padded((history.timesteps + 1).clamp(max=algorithm.config.max_timestep)),  # d3rlpy counts from 1
            1 - padded(torch.ones_like(history.earned)),
        )
        if not self.spaces.discrete:
            return _unscaled(algorithm, outputs[:, -1]).cpu()
        logits = outputs[1][:, -1].cpu()
        return logits.argmax(dim=1) if self.temperature is None else Categorical(logits=logits / self.temperature)


def _markov_policy(algorithm: Any, sample: bool) -> MarkovPolicy:
    spaces = _spaces(algorithm)
    if sample:
        return MarkovPolicy(_stochastic(algorithm, spaces), spaces)

    def decide(observations: Tensor) -> Tensor:
        return torch.from_numpy(algorithm.predict(_shaped(algorithm, observations).numpy()))

    return MarkovPolicy(decide, spaces)


def _stochastic(algorithm: Any, spaces: Spaces) -> Callable[[Tensor], Distribution]:
    """The distribution that the algorithm's `sample_action` draws from, or the one that BC fitted."""
    from d3rlpy.algos.qlearning.torch.sac_impl import SACImpl
    from d3rlpy.models.torch import CategoricalPolicy, NormalPolicy

    modules = algorithm.impl.modules
    net: Any = getattr(modules, "imitator" if algorithm.config.get_type() in ("bc", "discrete_bc") else "policy", None)
    require(isinstance(net, CategoricalPolicy | NormalPolicy), _no_distribution(algorithm))
    # SAC's family squashes a normal draw with tanh. The others clip a draw around a squashed mean.
    squashes = type(algorithm.impl).inner_sample_action is SACImpl.inner_sample_action
    low, high = torch.tensor(spaces.low), torch.tensor(spaces.high)
    centre, radius = (low + high) / 2, (high - low) / 2
    modules.set_eval()

    @torch.no_grad()
    def decide(observations: Tensor) -> Distribution:
        output = net(_scaled(algorithm.observation_scaler, _shaped(algorithm, observations)))
        if spaces.discrete:
            return output
        if squashes:
            return TanhNormal(output.mu, output.logstd.exp(), centre, radius)
        return ClippedNormal(centre + radius * output.squashed_mu, radius * output.logstd.exp(), low, high)

    return decide


def _spaces(algorithm: Any) -> Spaces:
    shape, size = algorithm.observation_shape, algorithm.action_size
    require(
        not isinstance(shape[0], Sequence),
        "it takes a tuple of observations. Give a function, as file.py:name, that splits a flat one and calls it.",
    )
    for scaler in (algorithm.observation_scaler, algorithm.action_scaler):
        require(scaler is None or scaler.built, f"its {type(scaler).__name__} was never fitted. Fit the algorithm.")
    if algorithm.get_action_type().name == "DISCRETE":
        return Spaces(math.prod(shape), size)
    ones = torch.ones(1, size, device=algorithm.impl.device)
    low, high = (tuple(_unscaled(algorithm, bound)[0].tolist()) for bound in (-ones, ones))
    return Spaces(math.prod(shape), None, low, high)


def _target(path: Path, option: str) -> float:
    try:
        target = float(option)
    except ValueError:
        target = math.nan
    require(math.isfinite(target), f"{path}: `@{option}` is unknown. Give @sample, @greedy or a target such as @200.")
    return target


def _is_transformer(algorithm: Any) -> bool:
    return hasattr(algorithm, "as_stateful_wrapper")


def _no_distribution(algorithm: Any) -> str:
    return f"this {type(algorithm).__name__} has no action distribution. Leave out @sample."


def _shaped(algorithm: Any, observations: Tensor) -> Tensor:
    return observations.unflatten(-1, tuple(algorithm.observation_shape))


def _scaled(scaler: Any, values: Tensor) -> Tensor:
    return values if scaler is None else scaler.transform(values)


def _unscaled(algorithm: Any, actions: Tensor) -> Tensor:
    return actions if algorithm.action_scaler is None else algorithm.action_scaler.reverse_transform(actions)
