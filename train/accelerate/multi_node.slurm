#!/bin/bash
# Supervised tuning on several nodes. From the checkout, on a file system that all nodes share:
#   sbatch train/accelerate/multi_node.slurm --config recipes/7b.yaml --hold_out nli --output_dir runs/7b-nli
# Submit the same line again to resume.
#SBATCH --job-name=flan
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=32
#SBATCH --time=12:00:00
# SIGTERM two minutes before the time limit, which saves a checkpoint.
#SBATCH --signal=TERM@120
set -euo pipefail

first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)

# Single quotes, so that each node fills in its own SLURM_NODEID.
srun bash -c 'exec accelerate launch --machine_rank "$SLURM_NODEID" "$@"' launch \
    --config_file "${LAUNCH_CONFIG:-train/accelerate/zero3.yaml}" \
    --num_machines "$SLURM_NNODES" \
    --num_processes "$((SLURM_NNODES * SLURM_GPUS_ON_NODE))" \
    --main_process_ip "$first_node" \
    --main_process_port 29500 \
    --rdzv_backend static \
    train/sft.py "$@"
