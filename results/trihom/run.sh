#!/usr/bin/env bash
# The study of Zheng et al. It resumes from the tables in this folder, and renders them again.
#   [WORKERS=2] results/trihom/run.sh [-r parts synthetic,real,encoders] [-p render_only True]
set -euo pipefail
cd "$(dirname "$0")/../.."

papermill nbs/homophily_study.ipynb out.ipynb -p results results/trihom \
    -r h_s 0.2,0.4,0.6,0.8 -p seeds 2 \
    -r graphs cached,roman_empire+bert_static -p splits 3 \
    -r encoder_runs results/maji/runs.csv \
    -p precision bfloat16 -p workers "${WORKERS:-2}" "$@"
