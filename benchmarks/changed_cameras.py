"""Measure what a trained ACT+ model keeps when a camera differs from that of training.

    python benchmarks/changed_cameras.py MODEL [--only CASE...]

MODEL is a model or an ONNX file in a run's directory. Each case changes that run's validation
pairs, and scores them as `act test` would. Results are merged into
benchmarks/results/changed_cameras.json. `seconds` is the process's CPU time for detection.
"""

import argparse
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from mmengine.evaluator import Evaluator
from stored_results import merge_results

import act.modules  # noqa: F401
from act.config.validation import load_config
from act.datasets.build import build_source
from act.datasets.evaluation import ScoringPairs
from act.engine.storage import load_for_inference
from act.evaluation.evaluate import evaluate_detections
from act.inference.flights.stream import PROBE_INTERVAL, AdaptivePredictor, NamedPair
from act.runtime.process import configure_allocator
from act.structures import Pair
from act.structures.batch import Detections, apply_class_agnostic_nms
from act.structures.pair import make_affine

type ImageChange = Callable[[np.ndarray], np.ndarray]


def keep_image(image: np.ndarray) -> np.ndarray:
    """Return `image` unchanged."""
    return image


def zoom_image(image: np.ndarray, factor: float) -> np.ndarray:
    """Zoom about the centre. A wider view is filled with a mirror image of the scene."""
    height, width = image.shape[:2]
    matrix = cv2.getRotationMatrix2D((width / 2, height / 2), 0, factor)
    return cv2.warpAffine(image, matrix, (width, height), borderMode=cv2.BORDER_REFLECT)


def shift_image(image: np.ndarray) -> np.ndarray:
    """Shift by 45 px, as a late shutter would in forward flight."""
    size = image.shape[1::-1]
    return cv2.warpAffine(image, make_affine(y=45)[:2], size, borderMode=cv2.BORDER_REFLECT)


def draw_no_signal(image: np.ndarray) -> np.ndarray:
    """Return a black image with a message."""
    font = cv2.FONT_HERSHEY_SIMPLEX
    return cv2.putText(np.zeros_like(image), "NO SIGNAL", (160, 270), font, 2, (255, 255, 255), 4)


def darken_image(image: np.ndarray) -> np.ndarray:
    """Return an underexposed, noisy image."""
    noise = np.random.default_rng(int(image[0, 0, 0])).normal(0, 2, image.shape)
    return (0.1 * image + noise).clip(0, 255).astype(np.uint8)


def apply_palette(image: np.ndarray, colour_map: int) -> np.ndarray:
    """Return a false-colour image, after JPEG compression."""
    content = cv2.imencode(".jpg", cv2.applyColorMap(image, colour_map))[1]
    return cv2.imdecode(content, cv2.IMREAD_COLOR_RGB)


class Case(NamedTuple):
    """The change of each image (None: that camera is absent), and of the ground resolution."""

    rgb: ImageChange | None = keep_image
    ir: ImageChange | None = keep_image
    scale: float = 1
    adapt: bool = True


CASES = {
    "unchanged, without checks": Case(adapt=False),
    "unchanged": Case(),
    "IR alone, without checks": Case(rgb=None, adapt=False),
    "IR alone": Case(rgb=None),
    "RGB alone, without checks": Case(ir=None, adapt=False),
    "RGB dark, without checks": Case(darken_image, adapt=False),
    "RGB dark": Case(darken_image),
    "RGB zoomed": Case(partial(zoom_image, factor=1.5)),
    "RGB wider": Case(partial(zoom_image, factor=1 / 1.5)),
    "RGB late": Case(shift_image),
    "RGB without signal": Case(draw_no_signal),
    "IR without signal": Case(ir=draw_no_signal),
    "RGB black": Case(np.zeros_like),
    "IR black": Case(ir=np.zeros_like),
    "black-hot": Case(ir=np.invert),
    "black-hot, IR alone": Case(None, np.invert),
    "inferno, IR alone": Case(None, partial(apply_palette, colour_map=cv2.COLORMAP_INFERNO)),
    "jet, IR alone": Case(None, partial(apply_palette, colour_map=cv2.COLORMAP_JET)),
    "2× finer": Case(scale=2),
    "3× finer": Case(scale=3),
    "2× coarser": Case(scale=0.5),
}


class CaseRun:
    """One case's detections on a data set, with their counts and their CPU time."""

    def __init__(self, model_path: Path, case: Case) -> None:
        self.case = case
        predictor = load_for_inference(model_path)
        if not (case.rgb and case.ir):
            predictor = predictor.select_modality("rgb" if case.rgb else "ir")
        self.adapter = AdaptivePredictor(predictor, case.adapt)
        self.counts: Counter[str] = Counter()
        self.seconds = 0.0

    def _change_pair(self, pair: Pair) -> NamedPair[Pair]:
        case = self.case
        resized = pair.apply_resize(*(round(case.scale * length) for length in pair.size))
        changes = (case.rgb, resized.rgb), (case.ir, resized.ir)
        images = [change(image) for change, image in changes if change]
        return NamedPair(pair, pair.stem, images[0], images[-1])

    def iter_results(self, dataset: ScoringPairs) -> Iterator[tuple[Pair, Detections]]:
        """Yield each original pair, and the detections in its pixels."""
        threshold = self.adapter.predictor.resolve_score_threshold()
        to_original = make_affine(1 / self.case.scale, 1 / self.case.scale)
        for pairs in batched(map(self._change_pair, dataset), PROBE_INTERVAL, strict=False):
            start = time.process_time()
            results = list(self.adapter.predict_stream(pairs))
            self.seconds += time.process_time() - start
            for pair, detections, adaptation in results:
                objects = apply_class_agnostic_nms(
                    detections.select(detections.scores >= threshold)
                )
                self.counts.update(adaptation.count_changes(), vehicles=len(objects.scores))
                yield pair, detections.apply_affine(to_original).to_tensors()


def main() -> None:
    """Evaluate the requested cases, and store each result at once."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    arguments = parser.parse_args()
    configure_allocator()
    run_directory = arguments.model.resolve().parent
    config = load_config(run_directory / "config.py", {})
    dataset = ScoringPairs(build_source(config.data))
    for name in arguments.only:
        run = CaseRun(arguments.model, CASES[name])
        evaluator = Evaluator(config.val_evaluator)
        mean_ap = evaluate_detections(run.iter_results(dataset), dataset, evaluator)["mAP"]
        result = dict(mAP=round(mean_ap, 4), seconds=round(run.seconds, 1), **+run.counts)
        section = f"{run_directory.name}/{arguments.model.name}"
        merge_results("changed_cameras", {name: result}, section=section)


if __name__ == "__main__":
    main()
