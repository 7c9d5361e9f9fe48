#!/usr/bin/env bash
# Zheng et al.'s Table 4 with tuning, and their Figure 7, on the smallest real graphs. It resumes from this folder.
set -euo pipefail
cd "$(dirname "$0")/../.."

papermill nbs/homophily_study.ipynb out.ipynb -p results results/trihom_tuned -p parts real -p trials 6 -p splits 3 \
    -r graphs texas_4_classes,cornell_official,wisconsin_official,chameleon_filtered,cora \
    -r metrics default -p precision float32 -p workers "${WORKERS:-2}" "$@"
