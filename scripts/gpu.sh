#!/usr/bin/env bash
# All that needs a GPU, in parts that each stop within 10 minutes.
#
#   gpu.sh tests [PYTEST_OPTIONS]
#   gpu.sh inference-benchmarks
#   gpu.sh training-benchmarks
#   gpu.sh train ATR_UMOD [ACT_TRAIN_OPTIONS]   the paper's detector; repeat it to continue the run
#   gpu.sh [ATR_UMOD [ACT_TRAIN_OPTIONS]]       all parts, with no time limit
#
# Nothing is installed if $PYTHON, .venv or python3 can import the libraries. PART_SECONDS changes
# the time limit.
set -uo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cd "$root" || exit
export PYTHONPATH=$root${PYTHONPATH:+:$PYTHONPATH}

exit_with_error() { echo "error: $*" >&2; exit 1; }

find_python() {
  for python in ${PYTHON:+"$PYTHON"} .venv/bin/python python3; do
    "$python" -c 'import act.modules, pytest' >/dev/null 2>&1 && return
  done
  bash scripts/install.sh && python=.venv/bin/python
}

# At the time limit, training saves a checkpoint and stops. A limit of 0 is none.
run_python() {
  timeout --foreground --kill-after 45 "$limit_seconds" "$python" "$@"
  local status=$?
  ((status != 124)) || echo "The part stopped at its limit of $limit_seconds s." >&2
  return $status
}

run_part() {
  case $1 in
    tests) run_python -m pytest -k cuda "${@:2}" ;;
    inference-benchmarks) run_python benchmarks/speed/run.py cuda --only '^(?!.*step)' ;;
    training-benchmarks) run_python benchmarks/speed/run.py cuda --only step ;;
    train)
      run_python -m act train configs/atr_umod/act_c2former_10pct.py --resume --data-root "${@:2}"
      ;;
  esac
}

parts=(tests inference-benchmarks training-benchmarks)
case ${1-} in
  tests | inference-benchmarks | training-benchmarks | train) part=$1 && shift ;;
  *) part=all ;;
esac
if [[ $part == train || ($part == all && $# -gt 0) ]] && [[ ! -d ${1-} ]]; then
  exit_with_error "'${1-}' is not a directory: give that of ATR-UMOD, or a part: ${parts[*]} train"
fi
find_python || exit
"$python" -c 'import sys, torch; sys.exit(not torch.cuda.is_available())' ||
  exit_with_error "there is no GPU that $python can use"

if [[ $part != all ]]; then
  limit_seconds=${PART_SECONDS:-510}
  run_part "$part" "$@"
  exit
fi
limit_seconds=0
status=0
for part in "${parts[@]}"; do
  run_part "$part" || status=1 # a failure does not stop the rest
done
if (($#)); then
  run_part train "$@" || status=1
fi
exit $status
