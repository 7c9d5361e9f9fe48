#!/usr/bin/env bash
# Default studies of public tables, as a user would bring them. Run it on idle cores.
#   DATA=folder with counties/, films/, dblp/ and bitcoin_otc/ [STUDIES=folder to keep them in] results/own/run.sh [NAME ...]
set -euo pipefail
data=$(realpath "$DATA")
cd "$(dirname "$0")"
studies=${STUDIES:-$(mktemp -d)}

study() {
    hetnb study "$@" -o "$studies/$name"
    mkdir -p "$name"
    cp "$studies/$name"/{verdict.json,runs.csv} "$name"
}

[ $# -gt 0 ] || set -- income education unemployment election films dblp bitcoin_otc
for name in "$@"; do
    case $name in
    income | education | unemployment | election) study "$data/counties" --label "$name" --task regression --time-limit 5m ;;
    films)
        study "$data/films" --label genre --time-limit 3m \
            --link director_name --link actor_1_name+actor_2_name+actor_3_name --link 'plot_keywords:|'
        ;;
    dblp) study "$data/dblp" --time-limit 3m ;;
    bitcoin_otc) study "$data/bitcoin_otc" --weight rating --metric roc_auc --time-limit 3m ;;
    *) echo "Unknown study $name. The end of $0 lists them." >&2 && exit 2 ;;
    esac
done
python table.py
