"""Measure ACT and its baselines, print a table and write JSON. See docs/performance.md.

Each case runs in a separate process, which isolates its peak memory, directly after its baseline.
"""

import argparse
import json
import math
import os
import re
import subprocess
import sys
from pathlib import Path

from comparisons import Case, Comparison, list_cpu_comparisons, list_cuda_comparisons, make_act_case

CASE_DIRECTORY = Path(__file__).resolve().parent
WORK_DIRECTORY = CASE_DIRECTORY.parents[1] / "work_dirs"
BASELINE_DIRECTORY = WORK_DIRECTORY / "baselines"  # scripts/benchmark.sh installs them
COLUMNS = ("case", "ACT", "peak memory", "baseline", "speed-up", "target")
# The JSON keys of the case arguments whose stored name differs.
STORED_ARGUMENT_NAMES = dict(
    argv="words",
    box_count="boxes",
    detector_name="detector",
    image_count="images",
    is_semi_supervised="full",
    object_count="objects",
    use_max_candidates="firing",
)


def run_case(case: Case, device: str) -> dict:
    """Run `case` in a new process, and return its result, or only an "error" if it failed."""
    interpreter = sys.executable
    environment = dict(os.environ)
    if device == "cpu":
        environment.update(CUDA_VISIBLE_DEVICES="")
    if case.library == "mmrotate":
        interpreter = BASELINE_DIRECTORY / "mmrotate" / "bin" / "python"
        if not interpreter.exists():
            return dict(error=f"{interpreter} is missing: run scripts/benchmark.sh")
    elif case.library == "yolo":
        environment.update(
            PYTHONPATH=str(BASELINE_DIRECTORY / "yolo"),
            YOLO_CONFIG_DIR=str(BASELINE_DIRECTORY),
            YOLO_OFFLINE="1",
            YOLO_AUTOINSTALL="false",
        )
    script_path = CASE_DIRECTORY / f"{case.library}_cases.py"
    command = [interpreter, script_path, json.dumps([case.function_name, case.arguments])]
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    if process.returncode:
        message = process.stderr.strip() or f"exit status {process.returncode}"
        return dict(error=message.splitlines()[-1])
    return json.loads(process.stdout.splitlines()[-1])


def merge_rounds(rounds: list[dict]) -> dict:
    """Return a failed round, or else the one with the median time and the extremes of all."""
    for result in rounds:
        if "error" in result:
            return result
    if len(rounds) == 1:
        return rounds[0]
    median_round = sorted(rounds, key=lambda result: result["seconds"])[len(rounds) // 2]
    return dict(
        median_round,
        lowest=min(result["lowest"] for result in rounds),
        highest=max(result["highest"] for result in rounds),
        peak_bytes=max(result["peak_bytes"] for result in rounds),
    )


def serialise_case(case: Case) -> list:
    """Return `case` as the JSON file stores it."""
    arguments = {
        STORED_ARGUMENT_NAMES.get(name, name): value for name, value in case.arguments.items()
    }
    return [case.library, case.function_name, arguments]


def run_comparison(comparison: Comparison, device: str) -> dict:
    """Run both cases of `comparison`, and return its row of the JSON file."""
    act_rounds = []
    baseline_rounds = []
    for _ in range(comparison.round_count):
        baseline_rounds.append(run_case(comparison.baseline, device) if comparison.baseline else {})
        act_rounds.append(run_case(comparison.case, device))
    act_result = merge_rounds(act_rounds)
    baseline_result = merge_rounds(baseline_rounds)
    row = dict(
        title=comparison.title,
        case=serialise_case(comparison.case),
        ours=act_result,
        against=comparison.baseline_name,
        rival=baseline_result,
    )
    if error := act_result.get("error") or baseline_result.get("error"):
        return dict(row, error=error)
    if "check" in baseline_result:
        actual, expected = act_result["check"], baseline_result["check"]
        if not math.isclose(actual, expected, rel_tol=1e-5):
            return dict(row, error=f"ACT's result is {actual}, but the baseline's is {expected}")

    targets = {}
    if baseline_result:
        speedup = comparison.baseline_factor * baseline_result["seconds"] / act_result["seconds"]
        row.update(factor=comparison.baseline_factor, ratio=speedup)
        if comparison.min_speedup:
            targets[f"{comparison.min_speedup}×"] = speedup >= comparison.min_speedup
    for key, limit in (comparison.limits or {}).items():
        targets[f"≤ {format_quantity(key, limit)}"] = act_result[key] <= limit
    return dict(row, targets=targets)


def format_quantity(key: str, value: float) -> str:
    """Format a result's "seconds", "peak_bytes" or "share", with its unit."""
    if key == "seconds":
        return f"{value:.3g} s" if value >= 1 else f"{1000 * value:.3g} ms"
    return f"{value / 1e9:.2f} GB" if key == "peak_bytes" else f"{value:.1%}"


def format_timing(result: dict, factor: float = 1) -> str:
    """Format the median time, multiplied by `factor`, with half its range or with its overhead."""
    median = format_quantity("seconds", factor * result["seconds"])
    if "share" in result:
        return f"{format_quantity('share', result['share'])} of {median}"
    return f"{median} ± {(result['highest'] - result['lowest']) / 2 / result['seconds']:.0%}"


def format_cells(*cells: str) -> str:
    """Return a line of the Markdown table. Missing trailing cells are empty."""
    padding = [""] * (len(COLUMNS) - len(cells))
    return f"| {' | '.join([*cells, *padding])} |"


def format_row(row: dict) -> str:
    """Return the table's line for a row of the JSON file."""
    if "error" in row:
        return format_cells(row["title"], f"failed: {row['error']:.200}")
    peak_bytes = row["ours"]["peak_bytes"]
    has_baseline = "ratio" in row
    return format_cells(
        row["title"],
        format_timing(row["ours"]),
        format_quantity("peak_bytes", peak_bytes) if peak_bytes else "",
        f"{row['against']}: {format_timing(row['rival'], row['factor'])}" if has_baseline else "",
        f"{row['ratio']:.3g}×" if has_baseline else "",
        ", ".join(
            f"{target} {'met' if is_met else '**missed**'}"
            for target, is_met in row["targets"].items()
        ),
    )


def main() -> None:
    """Run the requested comparisons. The exit status is 1 if any row has an error."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=("cpu", "cuda"))
    parser.add_argument(
        "--only", default="", metavar="REGEX", help="rerun the matching rows, and keep the others"
    )
    parser.add_argument("--out", type=Path, help="default: work_dirs/speed_DEVICE.json")
    arguments = parser.parse_args()
    device = arguments.device
    machine = run_case(make_act_case("describe_machine"), device)
    if "error" in machine or (machine["device"] == "cpu") != (device == "cpu"):
        sys.exit(f"error: cannot run on {device}: {machine.get('error', 'there is no GPU')}")
    comparisons = list_cuda_comparisons() if device == "cuda" else list_cpu_comparisons()

    output_path = arguments.out or WORK_DIRECTORY / f"speed_{device}.json"
    output_path.parent.mkdir(parents=True, exist_ok=True)
    rows = {}
    if arguments.only and output_path.exists():
        stored_rows = json.loads(output_path.read_text())["rows"]
        rows = {(row["title"], row["against"]): row for row in stored_rows}

    print(", ".join(f"{key} {value}" for key, value in machine.items() if value is not None))
    print(f"\n{format_cells(*COLUMNS)}\n{'|---' * len(COLUMNS)}|")
    for comparison in comparisons:
        if re.search(arguments.only, comparison.title):
            row = run_comparison(comparison, device)
            rows[comparison.title, comparison.baseline_name] = row
            print(format_row(row), flush=True)
            report = dict(machine=machine, rows=list(rows.values()))
            output_path.write_text(json.dumps(report, indent=1) + "\n")
    sys.exit(any("error" in row for row in rows.values()))


if __name__ == "__main__":
    main()
