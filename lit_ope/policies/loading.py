"""Everything that a user may call a policy, turned into a `Policy`. A format's library is imported on first use."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lit_ope.core.episodes import Episodes
from lit_ope.core.errors import InputError
from lit_ope.core.policy import LoggedProbabilities, Policy
from lit_ope.policies.callables import EvalMode, from_callable
from lit_ope.policies.column import column_actions, column_probabilities
from lit_ope.policies.d3rlpy_policies import from_d3rlpy, read_d3rlpy
from lit_ope.policies.dope import read_dope
from lit_ope.policies.on_tables import EstimatorPolicy, TablePolicy, asks_for_frame
from lit_ope.policies.onnx_file import read_onnx
from lit_ope.policies.stable_baselines import from_stable_baselines, read_stable_baselines
from lit_ope.policies.user_code import import_object

COLUMN, ACTIONS = "column:", "actions:"
READERS: dict[str, Callable[[Path], Policy]] = {
    ".d3": read_d3rlpy,
    ".npz": read_dope,
    ".onnx": read_onnx,
    ".zip": read_stable_baselines,
}
FORMS = "Give a run folder, a .ckpt, .d3, .onnx, .zip or .npz file, file.py:name, module:name or actions:COLUMN."


def load_policy(policy: Any) -> Policy:
    """A `Policy` from a model, a callable, a path, `file.py:name` or `module:name`.

    Only the last two forms run code. No other file does, whatever it holds.
    """
    return _from_text(str(policy)) if isinstance(policy, str | Path) else _from_object(policy)


def load_candidate(policy: Any, episodes: Episodes) -> Policy | LoggedProbabilities:
    """As `load_policy`, and `column:NAME` and `actions:NAME` give a column of the log."""
    if isinstance(policy, str) and policy.lower().startswith(COLUMN):
        return column_probabilities(policy[len(COLUMN) :], episodes)
    if isinstance(policy, str) and policy.lower().startswith(ACTIONS):
        return column_actions(policy[len(ACTIONS) :].strip(), episodes)
    return load_policy(policy)


def _from_object(policy: Any) -> Policy:
    if isinstance(policy, Policy):
        return policy
    if isinstance(policy, type):
        raise InputError(f"{policy.__name__} is a class. Give an instance of it, or a function.")
    if _descends_from(policy, "lit_ope.models."):
        from lit_ope.policies.trained import from_model

        return from_model(policy)
    if _descends_from(policy, "lightning.") and callable(getattr(type(policy), "policy", None)):
        return EvalMode(_from_object(policy.policy()), policy)
    if _descends_from(policy, "d3rlpy.algos."):
        return from_d3rlpy(policy)
    owner, method = getattr(policy, "__self__", policy), getattr(policy, "__name__", "predict")
    if _descends_from(owner, "sklearn.") and method in ("predict", "predict_proba"):
        return EstimatorPolicy(owner, method)
    if _descends_from(owner, "stable_baselines3.") and method == "predict":
        return from_stable_baselines(owner)
    if not callable(policy):
        raise InputError(f"a {type(policy).__name__} is not a policy. Give a Policy, a callable or a path.")
    return TablePolicy(policy) if asks_for_frame(policy) else from_callable(policy)


def _descends_from(instance: Any, package: str) -> bool:
    """`isinstance` for the classes of a package that is slow to import."""
    return any(kind.__module__.startswith(package) for kind in type(instance).__mro__)


def _from_text(text: str) -> Policy:
    path = Path(text).expanduser()
    if text and path.exists():
        return _from_path(path)
    if text.lower().startswith((COLUMN, ACTIONS)):
        raise InputError(f"{text}: a column cannot act, so it serves only in `evaluate`. Give the policy itself.")
    if (parts := re.fullmatch(r"(?i)(.+\.d3)@(.*)", str(path))) and Path(parts[1]).is_file():
        return read_d3rlpy(Path(parts[1]), parts[2].split("@"))
    file, _, option = str(path).rpartition("@")
    if option == "sample" and file.lower().endswith(".zip") and Path(file).is_file():
        return read_stable_baselines(Path(file), sample=True)
    if file and (Path(file).is_dir() or (file.lower().endswith(".ckpt") and Path(file).is_file())):
        from lit_ope.policies.trained import read_trained

        if option in ("candidate", "best"):
            return read_trained(path)
        if not re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?", option):
            raise InputError(
                f"{text}: what follows the @ is a target return, `best` or `candidate`. Give one of those."
            )
        return read_trained(Path(file), target_return=float(option))
    if code := re.fullmatch(r"(.+\.py|\w[\w.]*):(\w[\w.]*)", text):
        found = import_object(*code.groups())
        try:
            return _from_object(found)
        except InputError as error:
            raise InputError(f"{text}: {error}") from error
    raise InputError(f"{text!r}: there is no such file or folder. {FORMS}")


def _from_path(path: Path) -> Policy:
    suffix = path.suffix.lower()
    if path.is_dir() or suffix == ".ckpt":
        from lit_ope.policies.trained import read_trained

        return read_trained(path)
    if suffix in READERS:
        return READERS[suffix](path)
    if suffix in (".pkl", ".pickle", ".joblib"):
        raise InputError(
            f"{path}: opening a pickle would run its code. "
            "If you trust it, load it in a file of your own, and give file.py:name."
        )
    if suffix == ".py":
        raise InputError(f"{path}: which of its names is the policy? Give {path}:NAME.")
    raise InputError(f"{path}: this is not a kind of policy file that lit_ope reads. {FORMS}")
