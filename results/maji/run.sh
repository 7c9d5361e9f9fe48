#!/usr/bin/env bash
# The reproduction of Maji et al. Each part resumes from runs.csv and adds to it.
#   results/maji/run.sh [PART...]      PART: small search pubmed roman heads controls report
set -euo pipefail
cd "$(dirname "$0")"

run() {
    hetnb run "$@" --results . --precision "${PRECISION:-float32}" --workers "${WORKERS:-2}"
    hetnb export --results .
}

encoders=custom,bert_static,bert,roberta
[ $# -gt 0 ] || set -- small search pubmed roman heads controls report
for part in "$@"; do
    case $part in
    small) for graph in cornell texas wisconsin cora; do run $graph --preset published; done ;;
    search) run wisconsin --preset search ;;
    pubmed) run pubmed --preset published --splits 5 ;;
    roman)
        run roman_empire --preset published --features $encoders --model mlp,gcn,gcn_sep,gat,gat_sep,sage,h2gcn --splits 5
        run roman_empire --preset published --features $encoders --model gcnii --splits 2
        ;;
    heads) run roman_empire --preset published --features bert_static,bert,roberta --model gat --heads 8 --splits 5 ;;
    controls)
        run roman_empire --preset published --features bert,roberta --model gat --control depth_width_matched --splits 2
        run roman_empire --preset published --features bert --model gcn --control parameter_matched --splits 2
        ;;
    report) hetnb report runs.csv -o . --metric macro_f1 ;;
    *) echo "Unknown part $part. Choose from: small search pubmed roman heads controls report." >&2 && exit 2 ;;
    esac
done
