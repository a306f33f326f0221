"""A predictor without a network, and scenes whose boxes it finds exactly."""

import itertools

import cv2
import numpy as np
import torch

from act.calibration.preprocessing import PairPreprocessor
from act.inference.predictor import Predictor
from act.structures import Labels
from act.structures.batch import Detections
from act.structures.pair_record import PairRecord
from act.transforms.compose import Compose


class BlobPredictor(Predictor):
    """Detects white shapes, complete or truncated, that are at least 6 px wide in its input."""

    classes = ("car",)
    nms_iou = 0.25
    threshold = None
    pair_record = PairRecord()
    preprocessor = PairPreprocessor()

    def __init__(self, image_size=None, **resize):
        self.image_size = image_size
        self.geometry = [dict(type="ResizePair", **resize)]
        self.transform = Compose(self.geometry)
        self.input_sizes = []

    def predict_batch(self, pairs, threshold):
        self.input_sizes += [pair.size for pair in pairs]
        return [detect_blobs(pair.ir) for pair in pairs]


def detect_blobs(image):
    mask = np.uint8(image[..., 0] > 200)
    contours, _ = cv2.findContours(mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    rows = [
        (x + 0.5, y + 0.5, w + 1, h + 1, np.radians(angle))
        for (x, y), (w, h), angle in map(cv2.minAreaRect, contours)
        if min(w, h) >= 6
    ]
    boxes = torch.tensor(rows, dtype=torch.float32).reshape(-1, 5)
    return Detections(boxes, torch.ones(len(rows)), torch.zeros(len(rows)).long())


def draw_box_grid(width, height):
    """Return a black image with a grid of white rotated boxes, and those boxes."""
    rng = np.random.default_rng(0)
    centres = itertools.product(range(30, width - 30, 57), range(30, height - 30, 59))
    boxes = np.array([(x, y, 40, 18, rng.uniform(0, 3)) for x, y in centres], np.float32)
    image = np.zeros((height, width, 3), np.uint8)
    for corners in Labels(boxes).corners:
        cv2.fillConvexPoly(image, np.rint(corners - 0.5).astype(np.int32), (255, 255, 255))
    return image, torch.from_numpy(boxes)
