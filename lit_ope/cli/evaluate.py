"""`lit_ope evaluate`."""

import argparse
import re
from pathlib import Path

from lit_ope.core.errors import require


def main(args: list[str]) -> None:
    parser = argparse.ArgumentParser(
        "lit_ope evaluate", description="Estimate what policies are worth from logs alone."
    )
    add = parser.add_argument
    add("--data", required=True, metavar="SOURCE", help="the log")
    add("--columns", help="other names for a table's columns, as in reward=click,action=item_id")
    add("--policy", action="append", default=[], metavar="NAME=POLICY", help="a candidate; repeat it for each")
    add("--gamma", type=float, required=True, help="the discount, from 0 to 1")
    add("--horizon", type=int, help="steps that count (default: the longest episode)")
    add("--estimators", help="names with commas between, as in pdis,fqe (default: the ladder)")
    add("--on_policy", action="store_true", help="the one policy given wrote the log")
    add("--starts", metavar="FILE", help="more start observations: a .npy file or a table")
    add(
        "--actions_as", choices=["labels", "indices"], help="what policies return, if actions are numbers like -1, 0, 1"
    )
    add("--limit", action="append", default=[], metavar="OUTCOME=N", help="on its expected total; may be repeated")
    add("--baseline", metavar="NAME", help="compare with this candidate, and not with the logging policy")
    add("--by", action="append", default=[], metavar="COLUMN", help="split the results by this column; may be repeated")
    add("--reward_function", metavar="FILE.py:NAME", help="f(observations, actions, next_observations), if you know it")
    add("--simulator", metavar="FILE.py:NAME", help="a lit_ope.Simulator of your own, in place of the learned ones")
    add("--no_cache", dest="cache", action="store_false", help="neither read nor write the cache of fitted networks")
    add("--seed", type=int, default=0)
    add("--model_steps", type=int, help="updates of the learned simulators (default: by their preset)")
    add("--fqe_steps", type=int, help="updates of FQE (default: 1000)")
    add("--fqe_synthetic", type=int, default=0, metavar="M", help="generated episodes that FQE adds to each half")
    add("--trainer.accelerator", help="where models are fitted: cpu or cuda (default: a GPU if there is one)")
    add("--trainer.devices", type=int, metavar="N", help="GPUs, or CPU processes, that share the work (-1: every GPU)")
    add("--trainer.precision", help="32 or bf16-mixed (default: bf16 for large models, where the hardware has it)")
    add("--wandb", metavar="PROJECT", help="also send the results to this W&B project")
    add("--out", required=True, metavar="DIR", help="the folder for results.json and report.html")
    options = vars(parser.parse_args(args))
    hardware = {name: options.pop(f"trainer.{name}") for name in ("accelerator", "devices", "precision")}
    trainer = {name: value for name, value in hardware.items() if value is not None}
    policies: dict[str, str] = {}
    for given in options.pop("policy"):
        name, _, policy = given.partition("=")
        require(bool(name and policy), f"--policy {given}: give a name and a policy, as in --policy new=policy.py:act.")
        require(name not in policies, f"--policy {given}: the name {name!r} is taken. Give each policy its own.")
        policies[name] = policy
    limits = {}
    for given in options.pop("limit"):
        name, _, bound = given.rpartition("=")
        is_number = re.fullmatch(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*", bound)
        require(
            is_number and name[-1:] not in "<>", f"--limit {given}: give an outcome and a number, as in --limit cost=5."
        )
        require(name not in limits, f"--limit {given}: that outcome has a limit already. Give one.")
        limits[name] = float(bound)

    from lit_ope.cli.tables import print_evaluation
    from lit_ope.core.ranks import is_rank_zero
    from lit_ope.runs.evaluating import evaluate

    report = evaluate(policies=policies, limits=limits, trainer=trainer, **options)
    if is_rank_zero():
        print_evaluation(report.results, Path(options["out"]))
