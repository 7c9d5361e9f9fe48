#!/usr/bin/env bash
# Each benchmark writes one file here. Run them on idle cores.
#   results/speed/run.sh [NAME ...]    # by default, all
set -euo pipefail
cd "$(dirname "$0")/../.."

declare -A commands=(
    [epochs]="training roman"
    [epochs_cora]="training cora"
    [attention_memory]="training memory"
    [epochs_growth]="training scaling"
    [workers]="training workers"
    [precision]="precision --graph cora"
    [release]="release --rounds 1"
    [encoding]="encoding roman_empire --repeats 1"
    [table_features]="encoding --table --repeats 1"
    [homophily]="homophily"
    [reading]="read_data --repeats 1"
    [store]="store --repeats 1"
    [predict]="predict"
    [large_study]="scale study"
    [large_growth]="scale growth"
    [large_pubmed]="scale pubmed"
    [keys_study]="keys study"
    [keys_growth]="keys growth"
)
machine=$(python -c 'import torch, hetnb.core.cpu as cpu
print(f"{cpu.cpu_name()}, {torch.get_num_threads()} threads, torch {torch.__version__}")')

[ $# -gt 0 ] || set -- "${!commands[@]}"
for name in "$@"; do
    read -ra words <<<"${commands[$name]}"
    output=$(python -m "benchmarks.${words[0]}" "${words[@]:1}")
    printf '`python -m benchmarks.%s` on %s.\n\n%s\n' "${words[*]}" "$machine" "$output" | tee "results/speed/$name.md"
done
