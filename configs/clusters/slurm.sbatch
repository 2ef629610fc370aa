#!/bin/bash
# Runs one fdjax command on all tasks of a Slurm job. Options given to sbatch replace those below.
#
#   sbatch --nodes=8 --gpus-per-node=8 configs/clusters/slurm.sbatch \
#       train DATASET --out RUN --config configs/clusters/slurm.yaml
#
# A node's GPUs are divided among its tasks, so one task per node uses them all. Submit it from the
# environment in which fdjax is installed.

#SBATCH --job-name=fdjax
#SBATCH --output=fdjax-%j.log
#SBATCH --open-mode=append
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --exclusive
#SBATCH --time=12:00:00
# Two minutes before the time limit, every task is told to save, and the job goes back into the queue.
#SBATCH --signal=USR2@120
#SBATCH --requeue

# Slurm ends a job's steps along with its script, so the script must outlast the save.
trap : TERM

srun --kill-on-bad-exit=0 fdjax "$@"
