"""Kills one `fit` again and again at random moments, and checks that it ends with the weights of an unbroken run.

Checkpoints are written every few updates, so that many kills land in a write.
"""

import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from scripts.benchmarks.common import parser_for

STEPS = 4000
FIT = [
    *(sys.executable, "-m", "lit_ope", "fit", "--config=dpe_pendulum", "--data.batch_size=8", "--model.width=16"),
    *(f"--trainer.max_steps={STEPS}", "--model.behavior_steps=200", "--model.dropout=0.1"),
    *(
        "--checkpoint_every=3",
        "--wandb.mode=disabled",
        "--trainer.limit_val_batches=0",
        "--trainer.enable_progress_bar=false",
    ),
]


def saved_steps(run: Path) -> int:
    """Updates on disk. A checkpoint that is not whole raises."""
    return sum(torch.load(path, weights_only=True)["global_step"] for path in run.glob("checkpoints/*.ckpt"))


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rng = random.Random(options.seed)
    with tempfile.TemporaryDirectory() as folder:
        unbroken, broken, saved = Path(folder, "unbroken"), Path(folder, "broken"), 0
        subprocess.run([*FIT, f"--run_dir={unbroken}"], check=True, capture_output=True)
        for kill in range(options.kills):
            with subprocess.Popen([*FIT, f"--run_dir={broken}"], stderr=subprocess.PIPE, text=True) as process:
                assert process.stderr is not None
                process.stderr.readline()  # the imports are over and the folder is in use
                time.sleep(rng.uniform(0, 1.5))
                if process.poll() is not None:
                    sys.exit(f"the run ended by itself before kill {kill + 1}: {process.stderr.read()}")
                process.kill()
            before, saved = saved, saved_steps(broken)
            torn = " in a write" if any(broken.rglob("*.partial")) else ""
            print(f"kill {kill + 1}{torn}: {saved} of {STEPS} updates are saved", flush=True)
            if saved < before:
                sys.exit("saved updates were lost")
        subprocess.run([*FIT, f"--run_dir={broken}"], check=True, capture_output=True)
        first, second = (torch.load(run / "checkpoints/last.ckpt")["state_dict"] for run in (unbroken, broken))
        torch.testing.assert_close(first, second, rtol=0, atol=0)
    print(f"After {options.kills} kills, every weight equals the unbroken run's.")


if __name__ == "__main__":
    main()
