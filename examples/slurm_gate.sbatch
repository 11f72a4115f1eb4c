#!/bin/bash
# Start torchrun on an allocation only when preflight has verified settings for all of its nodes.
# With the job's environment active:
#   sbatch --nodes=4 --gpus-per-node=8 slurm_gate.sbatch --nproc-per-node=8 train.py
#SBATCH --ntasks-per-node=1
set -eu

unset MASTER_ADDR  # the master must be node rank 0, which is the first node

# Only the tasks of this job learn the token, so nothing else on the network can join them or pose as node 0.
PREFLIGHT_TOKEN=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
export PREFLIGHT_TOKEN

# A failure ends the job here, with the cause in its log. gate gives torchrun the ranks and the master.
srun --export=ALL preflight gate --output "preflight-$SLURM_JOB_ID.html" -- torchrun "$@"
