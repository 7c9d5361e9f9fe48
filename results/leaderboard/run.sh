#!/usr/bin/env bash
# The default study on five of Platonov et al.'s graphs, 5 minutes each. DATA may name a folder of their .npz files.
set -euo pipefail
cd "$(dirname "$0")"
studies=${STUDIES:-$(mktemp -d)}

for pair in minesweeper:roc_auc chameleon_filtered:accuracy actor:accuracy squirrel_filtered:accuracy tolokers:roc_auc; do
    name=${pair%:*}
    hetnb study "${DATA:+$DATA/}$name${DATA:+.npz}" -o "$studies/$name" --metric "${pair#*:}" --time-limit "${LIMIT:-5m}"
    mkdir -p "$name"
    cp "$studies/$name"/{verdict.json,runs.csv} "$name"
done
python table.py
