#!/usr/bin/env bash
# Trains ACT at 10%, with four pseudo-label thresholds. See sweep.sh for the arguments.
print_plan() {
  method=act
  if has_config act_six_epochs; then method=act_six_epochs; fi
  for threshold in 0.4 0.3 0.5 0.7; do print_runs $method 10 $threshold; done
}
source "$(dirname "${BASH_SOURCE[0]}")/sweep.sh"
