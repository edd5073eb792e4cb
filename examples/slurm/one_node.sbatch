#!/bin/bash
# A search on one node, which requeues itself until its budget is spent. Not yet run on SLURM.
# With evoladder's environment active:  sbatch one_node.sbatch search.toml
#
#SBATCH --nodes=1
#SBATCH --ntasks=1
#SBATCH --cpus-per-task=8
#SBATCH --gpus-per-node=2
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# Two minutes before the limit. SLURM may send it a minute sooner; search.grace must fit.
#SBATCH --signal=USR1@120

# The same command starts the search and resumes it. From SLURM 22.05 to 23.11, srun does not
# inherit --cpus-per-task, and would give the search one core.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" evoladder run "$1"
status=$?

if ((status == 128 + $(kill -l USR1))); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
