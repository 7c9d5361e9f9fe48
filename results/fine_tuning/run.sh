#!/usr/bin/env bash
# Fine-tuned encoders, and two newer frozen ones. Each part resumes from runs.csv and adds to it.
#   [WORKERS=2] [ABSTRACTS=folder] results/fine_tuning/run.sh [models newer abstracts table]
# ABSTRACTS holds Cora with its abstracts (Tu et al. 2017) as nodes.csv and edges.csv. Only the part `abstracts` needs it.
set -euo pipefail
ABSTRACTS=${ABSTRACTS:+$(realpath "$ABSTRACTS")}
cd "$(dirname "$0")"

run() {
    hetnb run "$@" --splits 3 --precision bfloat16 --results . --workers "${WORKERS:-2}"
    hetnb export --results .
}

[ $# -gt 0 ] || set -- models newer ${ABSTRACTS:+abstracts} table
for part in "$@"; do
    case $part in
    models) run roman_empire --preset published --features bert@tune --model mlp,gcn,gcn_sep,gat,gat_sep,sage,h2gcn ;;
    newer) run roman_empire --features bert,hf:answerdotai/ModernBERT-base,hf:HuggingFaceTB/SmolLM2-135M --model mlp,gcn_sep ;;
    abstracts) run "$ABSTRACTS" --features minilm,minilm@tune --model mlp,gcn,gcn_sep ;;
    table) python table.py ;;
    *) echo "Unknown part $part. The top of $0 lists them." >&2 && exit 2 ;;
    esac
done
