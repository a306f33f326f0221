"""Compare a trained model's mAP with fused layers ("fast") and unfused in float32 ("plain").

    python benchmarks/agreement.py RUN_DIRECTORY...

Prints JSON. The exit status is 1 if the two differ by more than 0.003.
"""

import argparse
import json
import sys
from pathlib import Path

from mmengine.evaluator import Evaluator
from speed.unfused_predictor import UnfusedPredictor

import act.modules  # noqa: F401
from act.config.validation import load_config
from act.datasets.build import build_source
from act.datasets.evaluation import ScoringPairs
from act.engine.storage import load_for_inference
from act.evaluation.evaluate import evaluate_detections, predict_dataset
from act.inference.predictor import Predictor
from act.runtime.process import configure_allocator

MAX_MAP_DIFFERENCE = 0.003


def evaluate_run(run_directory: Path) -> dict[str, float]:
    """Return the validation mAP of the run's model, with fused layers and without."""
    config = load_config(run_directory / "config.py", {})
    dataset = ScoringPairs(build_source(config.data))

    def compute_map(predictor: Predictor) -> float:
        results = predict_dataset(dataset, predictor)
        return evaluate_detections(results, dataset, Evaluator(config.val_evaluator))["mAP"]

    fused_predictor = load_for_inference(run_directory / "model.safetensors")
    unfused_predictor = UnfusedPredictor.from_predictor(fused_predictor)
    return dict(fast=compute_map(fused_predictor), plain=compute_map(unfused_predictor))


def main() -> None:
    """Evaluate every run of the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run_directories", type=Path, nargs="+")
    run_directories = parser.parse_args().run_directories
    configure_allocator()
    results = {directory.name: evaluate_run(directory) for directory in run_directories}
    print(json.dumps(results, indent=1))
    differences = (abs(result["fast"] - result["plain"]) for result in results.values())
    sys.exit(max(differences) > MAX_MAP_DIFFERENCE)


if __name__ == "__main__":
    main()
