#!/bin/bash
# A search on several nodes, which requeues itself until its budget is spent. Not yet run on SLURM.
# Set backend = "ray" under [search]. With evoladder's environment active, and the same on all nodes:
#   sbatch ray_cluster.sbatch search.toml
#
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --gpus-per-node=2
#SBATCH --time=04:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
# B: signals only this script. Ray must stay up while the jobs save.
#SBATCH --signal=B:USR1@180

# This script runs on the first node, which is thus the head and the coordinator.
head=$SLURMD_NODENAME
port=$((20000 + SLURM_JOB_ID % 10000))
export RAY_ADDRESS=$head:$port RAY_USAGE_STATS_ENABLED=0

# Whoever has the token can run code on the nodes. The steps inherit it; no file holds it.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN

# From SLURM 22.05 to 23.11, srun does not inherit --cpus-per-task, and would give Ray one core.
node=(--cpus-per-task="$SLURM_CPUS_PER_TASK" ray start --block --num-cpus="$SLURM_CPUS_PER_TASK")
srun --nodes=1 --ntasks=1 --nodelist="$head" \
    "${node[@]}" --head --port="$port" --include-dashboard=false &

for attempt in {1..60}; do
    ray status --address="$RAY_ADDRESS" && break
    ((attempt < 60)) || exit 1
    sleep 2
done

# The search need not wait for these: it puts each node to work as it joins.
others=$((SLURM_JOB_NUM_NODES - 1))
if ((others > 0)); then
    srun --nodes="$others" --ntasks="$others" --exclude="$head" --kill-on-bad-exit=0 \
        "${node[@]}" --address="$RAY_ADDRESS" &
fi

evoladder run "$1" &
search=$!
trap 'kill -USR1 "$search"' USR1
wait "$search" # a trapped signal ends this wait early
wait "$search"
status=$?

if ((status == 128 + $(kill -l USR1))); then
    scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
