#!/usr/bin/env bash
# The reproduction of Maji et al. Each part resumes from runs.csv and adds to it.
#   [SPLITS=10] [WORKERS=2] [AMAZON=path] results/maji/run.sh [graphs small search pubmed roman custom heads controls authors gcnii report]
# With no part named, all run but authors, which trains six encoders and keeps its runs in authors/, and gcnii, which takes about ten minutes a run.
# SPLITS is for Roman-Empire: by default 10 for the parts roman, custom and controls, 7 for gcnii, and 2 for heads and authors.
# AMAZON is a copy of Amazon-Ratings for `graphs`, which otherwise builds it from SNAP's file.
set -euo pipefail
AMAZON=${AMAZON:+$(realpath "$AMAZON")}
cd "$(dirname "$0")"

run() {
    hetnb run "$@" --results "$folder" --workers "${WORKERS:-2}"
    hetnb export --results "$folder"
}
roman() { run roman_empire --preset published --precision bfloat16 "$@"; }

models=mlp,gcn,gcn_sep,gat,gat_sep,sage,h2gcn
details=custom@authors=all,custom@authors=holdout,custom@authors=masks,custom@authors=padding,custom@authors=layers
all=${SPLITS:-10}
few=${SPLITS:-2}
folder=.
[ $# -gt 0 ] || set -- graphs small search pubmed roman custom heads controls report
for part in "$@"; do
    case $part in
    graphs) python graphs.py ${AMAZON:+"$AMAZON"} ;;
    small) for graph in cornell texas wisconsin cora; do run $graph --preset published --precision float32; done ;;
    search) run wisconsin --preset search --precision float32 ;;
    pubmed) run pubmed --preset published --precision float32 --splits 5 ;;
    roman) roman --features bert,roberta,bert_static --model $models --splits "$all" ;;
    custom) roman --features custom --model $models --splits "$all" ;;
    heads) roman --features bert_static,bert,roberta --model gat --heads 8 --splits "$few" ;;
    controls)
        roman --features bert,roberta --model gat --control depth_width_matched --splits "$all"
        roman --features bert --model gcn --control parameter_matched --splits "$all"
        ;;
    authors) folder=authors roman --features custom,$details --model mlp --splits "$few" ;;
    gcnii) roman --features bert,roberta --model gcnii --splits "${SPLITS:-7}" ;;
    report) hetnb report runs.csv -o . --metric macro_f1 ;;
    *) echo "Unknown part $part. The top of $0 lists them." >&2 && exit 2 ;;
    esac
done
