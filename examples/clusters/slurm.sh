#!/usr/bin/env bash
# A keepseg grid on a Slurm allocation, from an environment and a folder that all nodes share:
#
#   sbatch slurm.sh experiment.yaml --out /shared/runs
#
# If the job is requeued, or submitted again, it does only what is missing.
#SBATCH --job-name=keepseg
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --gpus-per-node=2
#SBATCH --time=24:00:00
#SBATCH --requeue
set -euo pipefail

# Other users can reach these nodes' ports, so the cluster asks for a token.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
port=$((20000 + SLURM_JOB_ID % 10000))
head="${nodes[0]}:$port"

# Ray would count each node's cores and GPUs, and not this job's share of them.
start=(ray start --block --num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="$SLURM_GPUS_ON_NODE")
on() { srun --nodes=1 --ntasks=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" --nodelist="$1" "${@:2}"; }

on "${nodes[0]}" "${start[@]}" --head --port="$port" --include-dashboard=false &
for _ in {1..60}; do ray health-check --address="$head" 2>/dev/null && break || sleep 2; done
for node in "${nodes[@]:1}"; do
  on "$node" "${start[@]}" --address="$head" &
done

# Nodes are used as they join.
keepseg run "$@" --address "$head"
