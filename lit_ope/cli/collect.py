"""`lit_ope collect`: run a policy in an environment and save the episodes."""

import argparse
import tempfile
from pathlib import Path

from lit_ope.core.errors import InputError, require


def main(args: list[str]) -> None:
    description = "Run a policy in a Gymnasium environment and save the episodes as a Minari dataset."
    parser = argparse.ArgumentParser(prog="lit_ope collect", description=description)
    parser.add_argument("--env", required=True, metavar="ENV_ID", help="a Gymnasium id, such as Pendulum-v1")
    parser.add_argument("--policy", required=True, help="a run folder, a policy file, file.py:name or module:name")
    parser.add_argument("--episodes", required=True, type=int, metavar="N")
    parser.add_argument("--out", required=True, type=Path, metavar="PATH", help="the dataset's folder, a new one")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="default: 0")
    parser.add_argument("--horizon", type=int, metavar="H", help="cut episodes after this many steps")
    options = parser.parse_args(args)
    out = options.out.expanduser()
    _require_new_folder(out)

    # Imported here, so that `--help` and a bad --out do not wait for torch.
    from lit_ope.policies.collecting import collect
    from lit_ope.policies.loading import load_policy
    from lit_ope.sources.minari_writer import write_minari

    policy = load_policy(options.policy)
    episodes = collect(policy, options.env, options.episodes, options.seed, options.horizon, name=options.policy)
    write_minari(episodes, out.absolute(), options.env)  # Minari joins a relative path to itself
    print(
        f"Wrote {len(episodes):,} episodes ({episodes.steps:,} steps, mean return {episodes.returns().mean():.6g}) "
        f"to {out}, {'without' if episodes.log_probs is None else 'with'} log-probabilities."
    )


def _require_new_folder(out: Path) -> None:
    require(not (out.exists() or out.is_symlink()), f"{out} already exists. Give a new --out, or remove it first.")
    nearest = next(parent for parent in out.absolute().parents if parent.exists() or parent.is_symlink())
    try:
        tempfile.TemporaryDirectory(prefix=f".{out.name}.", dir=nearest).cleanup()
    except OSError as error:
        raise InputError(f"{out} cannot be made in {nearest} ({error.strerror}). Give another --out.") from error
