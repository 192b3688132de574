"""Stable-Baselines3 policies. A .zip is read from its weights and its plain settings, and its pickles stay closed."""

import base64
import io
import json
import pickletools
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.distributions import Categorical

from lit_ope.core.episodes import Episodes
from lit_ope.core.errors import InputError, require
from lit_ope.core.policy import Decision, MarkovPolicy, Policy
from lit_ope.core.spaces import Spaces
from lit_ope.nets.distributions import TanhNormal
from lit_ope.policies.clipped_normal import ClippedNormal

ACTIVATIONS = ("Tanh", "ReLU", "ELU", "LeakyReLU", "GELU", "SiLU", "Sigmoid", "Mish", "SELU")
# By the module of the policy's class: where its hidden layers and its head are, and its default activation.
FAMILIES = {
    "stable_baselines3.common.policies": ("mlp_extractor.policy_net", "action_net", "Tanh"),
    "stable_baselines3.dqn.policies": ("q_net.q_net", None, "ReLU"),
    "stable_baselines3.sac.policies": ("actor.latent_pi", "actor.mu", "ReLU"),
    "stable_baselines3.td3.policies": ("actor.mu", None, "ReLU"),
}
PLAIN_OPTIONS = ("net_arch", "activation_fn", "log_std_init", "ortho_init", "n_critics", "share_features_extractor")
OTHERWISE = "Load it in a Python file of your own, and give file.py:name."
NORMALIZED = "it was trained under VecNormalize, whose scales are not in the file."


class SavedModel(MarkovPolicy):
    """Attributes:
    last_step: the two observations with which an off-policy model's training ended. Without VecNormalize they are one
        step of the task. With it they are one observation, raw and then normalised. Nothing else in the file differs.
    """

    def __init__(self, decide: Callable[[Tensor], Decision], spaces: Spaces, last_step: list[np.ndarray]) -> None:
        super().__init__(decide, spaces)
        self.last_step = last_step

    def require_raw_observations(self, log: Episodes) -> None:
        steps, starts = log.next_observations() - log.features, log.features[log.offsets[:-1]]
        steps = steps[~np.isnan(steps).any(axis=1)]
        if not self.last_step or len(steps) < 100 or self.last_step[0].size % log.observation_dim:
            return
        before, after = (each.reshape(-1, log.observation_dim) for each in self.last_step)

        def is_within(values: np.ndarray, logged: np.ndarray) -> np.ndarray:
            margin = np.ptp(logged, axis=0) + 1e-6
            return ((values >= logged.min(axis=0) - margin) & (values <= logged.max(axis=0) + margin)).all(axis=1)

        is_logged = is_within(after - before, steps) | is_within(after, starts)
        require(is_logged.mean() > 0.5, f"its last step is unlike any in the log, so {NORMALIZED} {OTHERWISE}")


def from_stable_baselines(model: Any) -> Policy:
    """A model in memory acts as its `predict(deterministic=True)`, after its VecNormalize if it has one."""
    require("Recurrent" not in type(model).__name__, "a recurrent model needs its state. Wrap it in a `Policy`.")
    normalizer, space = getattr(model, "get_vec_normalize_env", lambda: None)(), model.observation_space
    require(space.shape is not None, "its observations are a Dict. Give a function that splits the flat observation.")

    def decide(observations: Tensor) -> Tensor:
        rows = observations.numpy()
        rows = rows.argmax(axis=1) if hasattr(space, "n") and not space.shape else rows.reshape(-1, *space.shape)
        return torch.as_tensor(
            model.predict(normalizer.normalize_obs(rows) if normalizer else rows, deterministic=True)[0]
        )

    return MarkovPolicy(decide)


def read_stable_baselines(path: Path, sample: bool = False) -> Policy:
    """With `sample`, the distribution that `predict(deterministic=False)` draws from."""
    try:
        with zipfile.ZipFile(path) as archive:
            data = json.loads(archive.read("data"))
            weights = torch.load(io.BytesIO(archive.read("policy.pth")), map_location="cpu", weights_only=True)
        return _policy(data, weights, sample)
    except InputError as error:
        raise InputError(f"{path}: {error} {OTHERWISE}") from error
    except Exception as error:  # a damaged archive can raise almost anything
        raise InputError(
            f"{path}: it is cut off, holds code, or is not a model that Stable-Baselines3 saved."
        ) from error


def _policy(data: dict[str, Any], weights: dict[str, Tensor], sample: bool) -> Policy:
    module, options, actions = data["policy_class"]["__module__"], data["policy_kwargs"], data["action_space"]
    require(module in FAMILIES, "its policy is not one of PPO, A2C, DQN, SAC, TD3 or DDPG.")
    require(not data.get("use_sde"), "it uses state-dependent exploration.")
    others = [
        key for key in options if key not in (*PLAIN_OPTIONS, "use_sde") and not key.startswith((":", "optimizer"))
    ]
    require(not others, f"it was built with {', '.join(others)}.")
    flat = data["observation_space"][":type:"].endswith(("Box'>", ".Discrete'>"))
    require(flat and not any("features_extractor" in key for key in weights), "it is not a plain MlpPolicy.")
    require(actions[":type:"].endswith(("Box'>", ".Discrete'>")), "its actions are neither Box nor Discrete.")
    hidden, head, activation = FAMILIES[module]
    last_step = _last_step(data, off_policy=head != "action_net")
    if "activation_fn" in options:
        activation = str(options["activation_fn"]).removeprefix("<class 'torch.nn.modules.activation.")[:-2]
    require(activation in ACTIVATIONS, f"its activation is not one of {', '.join(ACTIVATIONS)}.")
    numbers = sorted(int(found[1]) for key in weights if (found := re.fullmatch(rf"{hidden}\.(\d+)\.weight", key)))
    *layers, last = [f"{hidden}.{number}" for number in numbers] + [head] * (head is not None)
    size, bend = weights[f"{(*layers, last)[0]}.weight"].shape[1], getattr(nn, activation)()

    def linear(name: str | None, inputs: Tensor) -> Tensor:
        return nn.functional.linear(inputs, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def features(observations: Tensor) -> Tensor:
        for name in layers:
            observations = bend(linear(name, observations))
        return observations

    require(not sample or head is not None, "DQN, TD3 and DDPG have no distribution to sample from.")
    if "n" in actions:

        def choose(observations: Tensor) -> Decision:
            logits = linear(last, features(observations))
            return Categorical(logits=logits) if sample else logits.argmax(dim=1)

        return SavedModel(choose, Spaces(size, int(actions["n"])), last_step)
    low, high = map(torch.from_numpy, _bounds(actions))

    def act(observations: Tensor) -> Decision:
        outputs = linear(last, latent := features(observations))
        if head == "action_net":  # PPO and A2C clip a normal's draw, where the others squash it
            return ClippedNormal(outputs, weights["log_std"].exp(), low, high) if sample else outputs.clamp(low, high)
        if sample:
            return TanhNormal(
                outputs, linear("actor.log_std", latent).clamp(-20, 2).exp(), (low + high) / 2, (high - low) / 2
            )
        return low + (outputs.tanh() + 1) / 2 * (high - low)

    return SavedModel(act, Spaces(size, None, tuple(low.tolist()), tuple(high.tolist())), last_step)


def _bounds(box: dict[str, str]) -> list[np.ndarray]:
    return [np.array(re.sub(r"[][]", " ", box[end]).split(), np.float32) for end in ("low", "high")]


def _last_step(data: dict[str, Any], off_policy: bool) -> list[np.ndarray]:
    """See `SavedModel`. It refuses a model whose file alone shows VecNormalize."""
    space = data["observation_space"]
    if data.get("_last_original_obs") is None:
        return []
    require(off_policy, NORMALIZED)  # the others store it only then
    if data.get("_last_obs") is None or "..." in space.get("low", "..."):  # not a Box, or too long to be printed
        return []
    before, after = (_pickled_array(data[key][":serialized:"]) for key in ("_last_original_obs", "_last_obs"))
    low, high = _bounds(space)
    raw, seen = (
        ((each.reshape(-1, len(low)) >= low) & (each.reshape(-1, len(low)) <= high)).all() for each in (before, after)
    )
    require(before.dtype == after.dtype and (seen or not raw), NORMALIZED)
    return [before, after]


def _pickled_array(text: str) -> np.ndarray:
    """The numbers in the pickle of an array. Its instructions are only listed, and never run."""
    arguments = [argument for _, argument, _ in pickletools.genops(base64.b64decode(text))]
    kind = next(each for each in arguments if isinstance(each, str) and re.fullmatch(r"[fiub]\d", each))
    return np.frombuffer(max((each for each in arguments if isinstance(each, bytes | bytearray)), key=len), kind)
