import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from act.inference.tiling import compute_tiles
from act.ops import pairwise_iou
from tests.helpers.blob_predictor import BlobPredictor, draw_box_grid


@pytest.mark.parametrize("size", [(2300, 1500), (2300, 130)])
@pytest.mark.parametrize("resize", [dict(scale=1.25), dict(size=(320, 256))])
def test_tiling_detects_each_object_once_and_untruncated(size, resize):
    image, expected_boxes = draw_box_grid(*size)
    predictor = BlobPredictor((320, 256), **resize)
    detections = predictor.predict_pair(image, image).to_tensors()
    assert len(predictor.input_sizes) > 1
    assert np.max(predictor.input_sizes) <= 1280
    assert len(detections.boxes) == len(expected_boxes)
    assert pairwise_iou(expected_boxes, detections.boxes).amax(1).min() > 0.75


def test_tiling_skips_pairs_of_training_size():
    image, _ = draw_box_grid(2300, 1500)
    predictor = BlobPredictor((2300, 1500), size=(320, 256))
    predictor.predict_pair(image, image)
    assert predictor.input_sizes == [(320, 256)]


@given(st.integers(1, 3000), st.integers(40, 700))
def test_compute_tiles_partitions_image_with_overlap(width, tile_length):
    tiles = compute_tiles((width, tile_length), (tile_length, tile_length))
    columns = [column for column, _ in tiles]
    assert columns[0].start == 0
    assert columns[-1].start + columns[-1].length == width
    for left, right in itertools.pairwise(columns):
        assert left.high == right.low
        assert left.start + left.length - right.start >= tile_length / 4 - 1


def test_predict_stream_keeps_order_across_sizes_and_batches():
    scenes = [draw_box_grid(width, 100) for width in (130, 130, 190, 2300, 130)]
    pairs = ((index, image, image) for index, (image, _) in enumerate(scenes))
    results = BlobPredictor(scale=1.0).predict_stream(pairs)
    box_counts = [(index, len(detections.boxes)) for index, detections in results]
    assert box_counts == [(index, len(boxes)) for index, (_, boxes) in enumerate(scenes)]
