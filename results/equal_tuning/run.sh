#!/usr/bin/env bash
# Does sensitivity to the encoder survive equal tuning and equal width? It resumes from runs.csv.
set -euo pipefail
cd "$(dirname "$0")"

hetnb run sample --features bert_static,bert --preset fair --splits 10 \
    --hidden 64 --layers 1,2,3 --trials 8 --epochs 150 --patience 30 \
    --results . --precision bfloat16 --workers "${WORKERS:-2}"
hetnb export --results .
hetnb report runs.csv -o .
