#!/usr/bin/env bash
# The best score on Roman-Empire, chosen on validation. It resumes from runs.csv.
set -euo pipefail
cd "$(dirname "$0")"

precision=bfloat16
run() {
    hetnb run roman_empire "$@" --splits 3 --precision "$precision" --results . --workers "${WORKERS:-2}"
    hetnb export --results .
}
layer_6() { run --features bert@layer=6 --lr 0.005 --patience 60 "$@"; }

run --features bert@layer=4,bert@layer=6,bert@layer=8,bert,roberta@layer=4,roberta@layer=6,roberta@layer=8 --model gcn_sep
layer_6 --model gcn_tuned --layers 6 --hidden 128 --dropout 0.4 --epochs 400
layer_6 --model gat_sep --layers 5 --hidden 32 --heads 4 --dropout 0.2 --epochs 600
run --features bert --lr 0.005 --patience 60 --model gat_sep --layers 5 --hidden 32 --heads 4 --dropout 0.2 --epochs 600
layer_6 --model dir_sage --layers 5 --hidden 128 --dropout 0.4 --epochs 400
layer_6 --model dir_sage --layers 4 --hidden 256 --dropout 0.6 --epochs 400
precision=float32
layer_6 --model polynormer --layers 7 --hidden 128 --heads 4 --dropout 0.3 --epochs 500
layer_6 --model sage_tuned,gat_tuned --layers 6 --hidden 128 --dropout 0.3 --epochs 400
python choose.py
