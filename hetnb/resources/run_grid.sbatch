#!/bin/bash
# One papermill job per model, all on one store. Arguments go to papermill:
#
#   sbatch --partition=gpu run_grid.sbatch -p dataset roman_empire -p features bert -p preset published
#
# Nodes are often offline, so first fill the cache on the login node:
#
#   hetnb build roman_empire --features bert -o roman_empire.npz
#
# A job that is pre-empted goes on from the store. After a time-out, submit it again.
#SBATCH --job-name=hetnb
#SBATCH --array=0-7
#SBATCH --gres=gpu:1
#SBATCH --cpus-per-task=2
#SBATCH --mem=16G
#SBATCH --time=4:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

models=(mlp gcn gcn_sep gat gat_sep sage h2gcn gcnii)
model=${models[$SLURM_ARRAY_TASK_ID]}
papermill "${NOTEBOOK:-nbs/run_grid.ipynb}" "out_$model.ipynb" -p model "$model" "$@"
