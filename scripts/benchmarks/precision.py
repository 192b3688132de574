"""Does bf16 cost accuracy? Trains the Pendulum transformer in bf16 and in float32, on paired seeds."""

import tempfile

import numpy as np

import lit_ope
from lit_ope.cli.main import main as command
from lit_ope.functional.intervals import t_interval
from scripts.benchmarks.common import parser_for

METRICS = ("test/action_mse", "test/return")


def scores(precision: str, seed: int, steps: int) -> list[float]:
    settings = [f"--trainer.precision={precision}", f"--trainer.max_steps={steps}", f"--seed_everything={seed}"]
    with tempfile.TemporaryDirectory() as folder:
        command(
            [
                "fit",
                "--config=dpe_pendulum",
                "--wandb.mode=disabled",
                "--trainer.limit_val_batches=0",
                f"--run_dir={folder}",
                *settings,
            ]
        )
        metrics = lit_ope.test(folder, estimate=False).metrics
    return [metrics[name] for name in METRICS]


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2, 3])
    parser.add_argument("--steps", type=int, default=1500)
    options = parser.parse_args()
    half, full = (
        np.array([scores(kind, seed, options.steps) for seed in options.seeds]).T for kind in ("bf16-mixed", "32-true")
    )
    print("| metric | bf16 | float32 | paired difference, 95% interval |\n|" + " --- |" * 4)
    for name, ours, reference in zip(METRICS, half, full, strict=True):
        lower, upper = t_interval(ours - reference)
        print(f"| {name} | {ours.mean():.4g} | {reference.mean():.4g} | {lower:+.2g} to {upper:+.2g} |")


if __name__ == "__main__":
    main()
