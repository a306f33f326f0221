#!/usr/bin/env bash
# Trains the semi-supervised baselines and ACT. See sweep.sh for the arguments.
print_plan() {
  for budget in $budgets; do
    for method in supervised mean_teacher dense_teacher sood mcl act; do
      print_runs $method "$budget"
    done
  done
}
source "$(dirname "${BASH_SOURCE[0]}")/sweep.sh"
