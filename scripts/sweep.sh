#!/usr/bin/env bash
# The runner that the sweep_*.sh scripts share. Each defines `print_plan`, and then sources this.
#
#   scripts/sweep_NAME.sh dronevehicle|vedai|atr_umod --data-root DIR [--dry-run] [--prior MODEL]
#                         [--out DIR] [options of act train]
#
# SEEDS lists the seeds, each of which also samples the labelled subset. BUDGETS lists the percentages.
set -euo pipefail
repository_root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

case ${1:-} in
  dronevehicle) detector=c2former budgets="1 5 10" ;;
  vedai) detector=c2former budgets="5 10 15" ;;
  atr_umod) detector=compact budgets="5 10 15" ;;
  *)
    echo "usage: $0 dronevehicle|vedai|atr_umod --data-root DIR [--dry-run] [--prior MODEL]" >&2
    exit 2
    ;;
esac
dataset=$1
shift
budgets=${BUDGETS:-$budgets}

# has_config METHOD: succeeds if the data set has a config for METHOD.
has_config() { [[ -f $repository_root/configs/$dataset/$1_${detector}_10pct.py ]]; }

# print_runs METHOD PERCENT [THRESHOLD]: prints a line of the plan for each seed.
print_runs() {
  local method=$1 percent=$2 threshold=${3:-} seed
  for seed in ${SEEDS:-0}; do
    echo "$method${threshold:+_threshold$threshold}_${percent}pct_seed$seed" \
      "$dataset/${method}_${detector}_10pct --budget $percent --seed $seed --subset-seed $seed" \
      "${threshold:+--cfg-options model.teaching.threshold=$threshold}"
  done
}

act_executable=act
if [[ -x $repository_root/.venv/bin/act ]]; then act_executable=$repository_root/.venv/bin/act; fi
exec "$act_executable" sweep <(print_plan) --out "work_dirs/$dataset" "$@"
