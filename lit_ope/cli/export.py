"""`lit_ope export`: a trained policy as one ONNX file."""

import argparse
from pathlib import Path

from lit_ope.core.errors import require


def main(args: list[str]) -> None:
    description = "Save a trained policy as one ONNX file, with its scalers inside."
    parser = argparse.ArgumentParser(prog="lit_ope export", description=description)
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--run_dir", type=Path, metavar="DIR", help="a finished run, RUN@best or RUN@candidate; default: the newest"
    )
    source.add_argument("--ckpt_path", type=Path, metavar="FILE", help="a checkpoint")
    parser.add_argument("--out", required=True, type=Path, metavar="FILE.onnx")
    parser.add_argument("--target_return", type=float, help="what a transformer aims for; default: the run's")
    options = parser.parse_args(args)
    out = options.out.expanduser()
    require(out.suffix.lower() == ".onnx" and not out.is_dir(), f"{out}: --out must name a file that ends in .onnx.")

    # Imported here, so that `--help` and a bad --out do not wait for Lightning.
    from lit_ope.policies.exporting import export_onnx
    from lit_ope.training.run_folder import RunFolder

    checkpoint = options.ckpt_path
    if checkpoint is None:
        run = RunFolder(options.run_dir) if options.run_dir else RunFolder.newest_finished()
        checkpoint = run.finished_checkpoint()
    export_onnx(checkpoint, out, options.target_return)
    print(f"Wrote {out} from {checkpoint}.")
