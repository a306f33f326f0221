#!/usr/bin/env bash
# Trains the method's components, added one by one. See sweep.sh for the arguments.
print_plan() {
  for budget in $budgets; do
    for method in supervised cmc_mt cmc_mt_tg_cmia act; do
      if has_config $method; then print_runs $method "$budget"; fi
    done
  done
}
source "$(dirname "${BASH_SOURCE[0]}")/sweep.sh"
