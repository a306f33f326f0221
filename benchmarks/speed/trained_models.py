"""Time trained models and their exports beside YOLO26s-OBB, on real pairs. See docs/performance.md.

    python benchmarks/speed/trained_models.py RUN/config.py NAME=MODEL...

Each model is a model file or an export, and the pairs are validation pairs of the config.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from comparisons import Case, make_act_case
from run import WORK_DIRECTORY, format_timing, merge_rounds, run_case

import act.modules  # noqa: F401
from act.config.validation import load_config
from act.datasets.budget import sample_evenly
from act.datasets.build import build_source

PAIR_COUNT = 32
ROUND_COUNT = 3
BASELINE_NAME = "YOLO26s-OBB, PyTorch"


def list_cases(models: list[str], pairs_path: Path, thread_count: int) -> dict[str, Case]:
    """Return the cases by name, for `models` of the form NAME=PATH."""
    cases = {BASELINE_NAME: Case("yolo", "measure_inference", dict(thread_count=thread_count))}
    for precision in ("float32", "int8"):
        case = Case("yolo", "measure_onnx_runtime", dict(precision=precision))
        cases[f"YOLO26s-OBB, ONNX Runtime, {precision}"] = case
    for name, _, path in (model.partition("=") for model in models):
        arguments = dict(model_path=path, pairs_path=str(pairs_path))
        cases[name] = Case("detector", "measure_pairs", arguments)
    return cases


def main() -> None:
    """Run all cases in turn, `ROUND_COUNT` times, and print and store each one's median round."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    parser.add_argument("models", nargs="+", metavar="NAME=MODEL")
    parser.add_argument("--out", type=Path, default=WORK_DIRECTORY / "trained_models.json")
    arguments = parser.parse_args()
    source = build_source(load_config(arguments.config, {}).data)
    pairs = [source.images(stem) for stem in sample_evenly(source.stems("val"), PAIR_COUNT)]
    machine = run_case(make_act_case("describe_machine"), "cpu")
    with tempfile.TemporaryDirectory() as directory:
        np.save(pairs_path := Path(directory, "pairs.npy"), pairs)
        cases = list_cases(arguments.models, pairs_path, machine["threads"])
        rounds = [[run_case(case, "cpu") for case in cases.values()] for _ in range(ROUND_COUNT)]
    results = dict(zip(cases, map(merge_rounds, zip(*rounds, strict=True)), strict=True))
    if errors := [f"{name}: {row['error']}" for name, row in results.items() if "error" in row]:
        parser.exit(1, "\n".join(errors) + "\n")
    for name, result in results.items():
        speedup = results[BASELINE_NAME]["seconds"] / result["seconds"]
        print(f"| {name} | {format_timing(result)} | {speedup:.2f}× |")
    arguments.out.write_text(json.dumps(dict(machine=machine, rows=results), indent=1) + "\n")


if __name__ == "__main__":
    main()
