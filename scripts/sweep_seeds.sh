#!/usr/bin/env bash
# Trains supervised and ACT at 10%, with three seeds. See sweep.sh for the arguments.
SEEDS=${SEEDS:-0 1 2}
print_plan() {
  print_runs supervised 10
  print_runs act 10
}
source "$(dirname "${BASH_SOURCE[0]}")/sweep.sh"
