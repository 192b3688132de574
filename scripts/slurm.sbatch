#!/usr/bin/env bash
# Two nodes of four GPUs: sbatch scripts/slurm.sbatch --config dpe_hopper
# Submit it from a checkout on a file system that every node shares. Two minutes before its time limit the job
# saves and requeues itself. The folder is named after the arguments, so submitting them again resumes the run too.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
set -euo pipefail
name=$(printf '%s\n' "$@" | cksum | cut -d' ' -f1)
srun --kill-on-bad-exit .venv/bin/python -m lit_ope fit "$@" --run_dir "${RUN_DIR:-runs/slurm-$name}" \
  --trainer.strategy ddp --trainer.num_nodes "$SLURM_JOB_NUM_NODES" --trainer.devices "$SLURM_NTASKS_PER_NODE"
