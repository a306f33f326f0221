#!/usr/bin/env bash
# Trains supervised and ACT at each budget, and supervised at 100%. See sweep.sh for the arguments.
print_plan() {
  for budget in $budgets; do
    print_runs supervised "$budget"
    if has_config supervised_equal_passes; then print_runs supervised_equal_passes "$budget"; fi
    print_runs act "$budget"
  done
  print_runs supervised 100
}
source "$(dirname "${BASH_SOURCE[0]}")/sweep.sh"
