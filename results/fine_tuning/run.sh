#!/usr/bin/env bash
# Fine-tuned encoders, and two newer frozen ones. Each part resumes from runs.csv or average.csv, and adds to it.
#   [WORKERS=2] [ABSTRACTS=folder] results/fine_tuning/run.sh [models others average newer abstracts table]
# ABSTRACTS holds Cora with its abstracts (Tu et al. 2017) as nodes.csv and edges.csv. Only the part `abstracts` needs it.
set -euo pipefail
ABSTRACTS=${ABSTRACTS:+$(realpath "$ABSTRACTS")}
cd "$(dirname "$0")"

run() {
    hetnb run "$@" --precision bfloat16 --results . --workers "${WORKERS:-2}"
    hetnb export --results .
}

newer=hf:answerdotai/ModernBERT-base,hf:HuggingFaceTB/SmolLM2-135M
[ $# -gt 0 ] || set -- models others average newer ${ABSTRACTS:+abstracts} table
for part in "$@"; do
    case $part in
    models)
        run roman_empire --preset published --features bert@tune --model mlp,gcn,gcn_sep,gat,gat_sep,sage,h2gcn --splits 3
        run roman_empire --features bert,bert@tune --model gcnii --splits 3  # shallow, unlike the paper's 32 layers
        ;;
    others)
        run roman_empire --features bert@tune+bert@layer=6 --model gcn_sep,gat_sep --dropout 0.5 --split 0
        run roman_empire --features bert@layer=8@tune=2 --model gat_sep --split 0 \
            --layers 5 --hidden 32 --heads 4 --dropout 0.2 --epochs 600 --lr 0.005 --patience 60
        ;;
    average) python average.py ;;
    newer) run roman_empire --features bert,$newer --model mlp,gcn_sep --splits 3 ;;
    abstracts) run "$ABSTRACTS" --features minilm,minilm@tune --model mlp,gcn,gcn_sep --splits 3 ;;
    table) python table.py ;;
    *) echo "Unknown part $part. The top of $0 lists them." >&2 && exit 2 ;;
    esac
done
