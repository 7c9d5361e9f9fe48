#!/usr/bin/env bash
# The default study, of ten minutes, on Platonov et al.'s graphs. Run it on idle cores.
#   [DATA=folder of their .npz files] [STUDIES=folder to keep the studies in] results/leaderboard/run.sh [NAME ...]
set -euo pipefail
cd "$(dirname "$0")"
studies=${STUDIES:-$(mktemp -d)}

[ $# -gt 0 ] || set -- minesweeper tolokers squirrel_filtered actor chameleon_filtered
for name in "$@"; do
    case $name in minesweeper | tolokers) metric=roc_auc ;; *) metric=accuracy ;; esac  # as published
    hetnb study "${DATA:+$DATA/}$name${DATA:+.npz}" -o "$studies/$name" --metric $metric
    mkdir -p "$name"
    cp "$studies/$name"/{verdict.json,runs.csv} "$name"
done
python table.py
