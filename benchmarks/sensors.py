"""Measure a trained model's mAP with a blank or misregistered camera, and with ACT+ ablated.

    python benchmarks/sensors.py RUN_DIRECTORY [--only CASE...]

Results are merged into benchmarks/results/sensors.json, under the run's name. There, "sound" means
unmodified images, "close-ups" is the RoI refinement head, and "realigned" is `RealignRgb`.
"""

import argparse
import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from mmengine.evaluator import Evaluator
from stored_results import merge_results

import act.modules  # noqa: F401
from act.config.validation import load_config
from act.datasets.build import build_source
from act.datasets.evaluation import ScoringPairs
from act.engine.storage import load_for_inference
from act.evaluation.evaluate import evaluate_detections
from act.inference.backends.pytorch import TorchPredictor
from act.runtime.process import configure_allocator
from act.structures import Pair
from act.transforms.registration import RealignRgb

SHIFT_PIXELS = 8
SHIFT_DIRECTIONS = ((1, 0), (0, 1), (-1, 0), (0, -1))

type Images = tuple[np.ndarray, np.ndarray]


def shift_image(image: np.ndarray, direction_index: int) -> np.ndarray:
    """Shift `image` (H, W, 3) and replicate its border. `direction_index` wraps around."""
    direction = SHIFT_DIRECTIONS[direction_index % len(SHIFT_DIRECTIONS)]
    x, y = SHIFT_PIXELS * (1 + np.array(direction))
    padding = SHIFT_PIXELS, SHIFT_PIXELS
    padded = np.pad(image, (padding, padding, (0, 0)), "edge")
    return np.ascontiguousarray(padded[y : y + image.shape[0], x : x + image.shape[1]])


def keep_images(pair: Pair, pair_index: int) -> Images:
    """Return the unmodified images."""
    return pair.rgb, pair.ir


def zero_rgb(pair: Pair, pair_index: int) -> Images:
    """Replace the RGB image by a black one."""
    return np.zeros_like(pair.rgb), pair.ir


def zero_ir(pair: Pair, pair_index: int) -> Images:
    """Replace the IR image by a black one."""
    return pair.rgb, np.zeros_like(pair.ir)


def shift_rgb(pair: Pair, pair_index: int) -> Images:
    """Shift the RGB image. Consecutive pairs use the four directions in turn."""
    return shift_image(pair.rgb, pair_index), pair.ir


def shift_and_restore_rgb(pair: Pair, pair_index: int) -> Images:
    """Apply `shift_rgb` and then the opposite shift, as a perfect registration would."""
    return shift_image(shift_image(pair.rgb, pair_index), pair_index + 2), pair.ir


def disable_refinement(predictor: TorchPredictor) -> TorchPredictor:
    """Return `predictor` without its RoI refinement head."""
    return replace(predictor, refine=False)


def replace_registration_tolerance(predictor: TorchPredictor, tolerance: float) -> TorchPredictor:
    """Return `predictor` with a `RealignRgb` that corrects offsets over `tolerance` pixels."""
    geometry = [
        dict(config, tolerance=tolerance) if config["type"] == RealignRgb.__name__ else config
        for config in predictor.geometry
    ]
    return replace(predictor, geometry=geometry)


class Case(NamedTuple):
    """A perturbation of each pair's images, and an optional ablation of an ACT+ predictor."""

    perturb_images: Callable[[Pair, int], Images]
    ablate_predictor: Callable[[TorchPredictor], TorchPredictor] | None = None


NEVER_REGISTER = partial(replace_registration_tolerance, tolerance=99)
ALWAYS_REGISTER = partial(replace_registration_tolerance, tolerance=0)
REGISTER_OVER_6_PIXELS = partial(replace_registration_tolerance, tolerance=6)
CASES = {
    "RGB black": Case(zero_rgb),
    "IR black": Case(zero_ir),
    "RGB shifted": Case(shift_rgb),
    "sound, without close-ups": Case(keep_images, disable_refinement),
    "sound, never realigned": Case(keep_images, NEVER_REGISTER),
    "RGB shifted, never realigned": Case(shift_rgb, NEVER_REGISTER),
    "RGB shifted, always realigned": Case(shift_rgb, ALWAYS_REGISTER),
    "RGB shifted, and moved back exactly": Case(shift_and_restore_rgb, NEVER_REGISTER),
    "sound, realigned over 6 px": Case(keep_images, REGISTER_OVER_6_PIXELS),
    "RGB shifted, realigned over 6 px": Case(shift_rgb, REGISTER_OVER_6_PIXELS),
}


def evaluate_cases(run_directory: Path, case_names: list[str]) -> dict[str, float]:
    """Return the mAP of each case. Ablations are skipped unless the model is an ACT+ one."""
    config = load_config(run_directory / "config.py", {})
    dataset = ScoringPairs(build_source(config.data))
    stored_predictor = load_for_inference(run_directory / "model.safetensors")
    map_by_case = {"sound": json.loads((run_directory / "metrics.json").read_text())["mAP"]}
    for name in case_names:
        perturb_images, ablate_predictor = CASES[name]
        if ablate_predictor and not stored_predictor.detector.closeups:
            continue
        predictor = ablate_predictor(stored_predictor) if ablate_predictor else stored_predictor
        results = predictor.predict_stream(
            (pair, *perturb_images(pair, index)) for index, pair in enumerate(dataset)
        )
        results = ((pair, detections.to_tensors()) for pair, detections in results)
        metrics = evaluate_detections(results, dataset, Evaluator(config.val_evaluator))
        map_by_case[name] = metrics["mAP"]
    return {name: round(value, 4) for name, value in map_by_case.items()}


def main() -> None:
    """Evaluate the requested cases, and store their mAP."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run_directory", type=Path)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    arguments = parser.parse_args()
    configure_allocator()
    results = evaluate_cases(arguments.run_directory, arguments.only)
    merge_results("sensors", results, section=arguments.run_directory.name)


if __name__ == "__main__":
    main()
