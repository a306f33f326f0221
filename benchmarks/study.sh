#!/usr/bin/env bash
# Trains the runs of docs/results.md: study.sh atr_umod|vedai_colour|demo DATA_ROOT [options of act sweep]
# A run with a record in benchmarks/results/STUDY is skipped: delete the record to run it again.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
if [[ $# -lt 2 || ! $1 =~ ^(atr_umod|vedai_colour|demo)$ ]]; then
  echo "usage: $0 atr_umod|vedai_colour|demo DATA_ROOT [options of act sweep]" >&2
  exit 2
fi
study=$1
data_root=$(realpath "$2")
shift 2

# print_run RUN_NAME CONFIG [OPTION...]: prints a line of the plan, unless the run has a record.
print_run() { [[ -f benchmarks/results/$study/$1.json ]] || echo "${*@Q}"; }

# print_subset_run PREFIX CONFIG PERCENT SUBSET_INDEX [OPTION...]: on a labelled subset of ATR-UMOD.
print_subset_run() {
  print_run "$1_$3pct_$4" "atr_umod/$2" --labelled "$data_root/labelled/$3pct_$4.txt" "${@:5}"
}

print_atr_umod_plan() {
  for subset_index in 0 1 2; do
    for method in supervised cmc_mt act; do
      print_subset_run $method ${method}_compact_10pct 10 $subset_index
    done
  done
  for method in mean_teacher supervised_ir dense_teacher sood mcl; do
    print_subset_run $method ${method}_compact_10pct 10 0
  done
  for percent in 5 15; do
    for method in supervised act; do print_subset_run $method ${method}_compact_10pct $percent 0; done
  done
  for subset_index in 0 1 2; do print_subset_run act_plus act_plus_compact_10pct 10 $subset_index; done
  for preset in fast accurate; do
    print_subset_run act_plus_$preset act_plus_compact_10pct 10 0 --preset $preset
  done
  print_subset_run supervised_plus act_plus_compact_10pct 10 0 --cfg-options model.teaching=None
  print_run supervised_plus_100pct atr_umod/supervised_plus_compact_100pct
  print_subset_run warped act_compact_10pct_warped 10 0 --cfg-options model.alignment=None train_cfg.epochs=1
  print_subset_run warped_cra act_compact_10pct_warped 10 0 --cfg-options train_cfg.epochs=1
  print_run selected_10pct atr_umod/supervised_compact_10pct --labelled work_dirs/selected/selected.txt
}

print_vedai_colour_plan() {
  for subset_index in 0 1 2; do
    for percent in 10 5 15; do
      for method in act_plus supervised_plus act supervised; do
        print_run "${method}_${percent}pct_$subset_index" "vedai_colour/${method}_compact_10pct" \
          --budget $percent --subset-seed $subset_index
      done
    done
  done
  print_run act_plus_accurate_10pct_0 vedai_colour/act_plus_compact_10pct --preset accurate
}

print_demo_plan() {
  for subset_index in 0 1 2; do
    for subset_type in day random; do
      subset_options=(--subset-seed "$subset_index")
      if [[ $subset_type == day ]]; then
        subset_options=(--labelled "$data_root/labelled/day_$subset_index.txt")
      fi
      print_run "${subset_type}_untaught_$subset_index" demo/act_compact "${subset_options[@]}" \
        --cfg-options model.teaching=None
      print_run "${subset_type}_act_$subset_index" demo/act_compact "${subset_options[@]}"
    done
  done
  print_run day_act_plus_0 demo/act_plus_compact --labelled "$data_root/labelled/day_0.txt"
}

plan=$("print_${study}_plan")
if [[ $plan == *selected.txt* && ! -d work_dirs/selected ]]; then
  act select atr_umod/act_compact_10pct --data-root "$data_root" --from-scratch --count 62 --out work_dirs/selected
fi
if [[ -n $plan ]]; then act sweep <(echo "$plan") --data-root "$data_root" --out "work_dirs/$study" "$@"; fi
echo "New records are in work_dirs/$study/report/records: copy them to benchmarks/results/$study."
