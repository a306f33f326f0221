"""A predictor without a network, whose cost is a sleep.

python benchmarks/stand_in_predictor.py SECONDS [OPTIONS of `act predict`]
"""

import time
from collections.abc import Sequence

import cv2
import numpy as np

import act.api
import act.cli
from act.calibration.preprocessing import PairPreprocessor
from act.inference.predictor import Predictor
from act.structures import Pair
from act.structures.detections import Detections
from act.structures.pair_record import PairRecord
from act.transforms.compose import Compose


class StandInPredictor(Predictor):
    """Detects the white shapes of either image as upright boxes, in `seconds` for each pair."""

    classes = ("car",)
    nms_iou = 0.25
    threshold = image_size = None
    has_fallback = True
    pair_record = PairRecord()
    preprocessor = PairPreprocessor()
    geometry = ()
    transform = Compose([])

    def __init__(self, seconds: float = 0.0) -> None:
        self.seconds = seconds

    def _detect_shapes(self, pair: Pair) -> Detections:
        end_time = time.monotonic() + self.seconds
        mask = np.maximum(pair.rgb[..., 1], pair.ir[..., 1]) > 212
        contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
        rows = [
            (x + width / 2, y + height / 2, width, height, 0)
            for x, y, width, height in map(cv2.boundingRect, contours)
            if min(width, height) >= 8
        ]
        time.sleep(max(end_time - time.monotonic(), 0))
        boxes = np.array(rows, np.float32).reshape(-1, 5)
        return Detections(boxes, np.full(len(rows), 0.9, np.float32), np.zeros(len(rows), int))

    def predict_batch(self, pairs: Sequence[Pair], threshold: float | None) -> list[Detections]:
        """Detect the shapes of each pair."""
        return list(map(self._detect_shapes, pairs))


if __name__ == "__main__":
    act.api.load_predictor = lambda seconds, *_, **__: StandInPredictor(float(str(seconds)))
    act.cli.run_process("predict")
