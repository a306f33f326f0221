"""Comparing an exported graph's outputs with PyTorch's."""

from dataclasses import replace

import cv2
import numpy as np
import torch
from torch import Tensor

from act.inference.backends.onnx_runtime import (
    OnnxPredictor,
)
from act.inference.backends.pytorch import TorchPredictor
from act.inference.decoded_network import DecodedNetwork, build_network_inputs
from act.ops import aligned_iou
from act.structures import Pair
from act.structures.size import Size

_TIE_FRACTION = 0.002  # of positions, where rounding may select the other of two equal peaks
_TOP_SCORE_COUNT = 16


def generate_test_pair(size: Size) -> Pair:
    """Draw bright rotated rectangles on a texture, so that a trained model responds."""
    rng = np.random.default_rng(0)
    scene = cv2.resize(rng.integers(60, 140, (48, 64, 3), np.uint8), size)
    for x, y, length, angle, *colour in rng.random((40, 7)):
        box = (x * size[0], y * size[1]), (20 + 30 * length, 10 + 8 * length), 180 * angle
        corners = cv2.boxPoints(box).astype(np.int32)
        cv2.fillConvexPoly(scene, corners, [150 + 100 * value for value in colour])
    rgb = cv2.add(scene, rng.integers(0, 12, scene.shape, np.uint8))
    return Pair("", rgb, np.ascontiguousarray(rgb[..., [1, 1, 1]]))


def _get_top_scores(scores: Tensor) -> Tensor:
    return scores.amax(1).sort(descending=True).values[:_TOP_SCORE_COUNT]


def compare_outputs(expected: list[Tensor], actual: list[Tensor]) -> tuple[float, float]:
    """Return the largest score difference and the largest 1 − IoU, except at a few tied positions.

    Each argument holds boxes (P, 5) and scores (P, classes). RoI refinement changes too few
    positions to affect that quantile, so the top scores are also compared by rank.
    """
    expected_boxes, expected_scores = expected
    actual_boxes, actual_scores = actual
    score_errors = (expected_scores - actual_scores).abs().amax(1).nan_to_num(1)
    box_errors = (1 - aligned_iou(expected_boxes, actual_boxes)).nan_to_num(1)
    rank_errors = (_get_top_scores(expected_scores) - _get_top_scores(actual_scores)).abs()
    score_error = score_errors.quantile(1 - _TIE_FRACTION).maximum(
        rank_errors.nan_to_num(1).median()
    )
    return float(score_error), float(box_errors.quantile(1 - _TIE_FRACTION))


def measure_errors(
    network: DecodedNetwork, predictor: TorchPredictor, exported: OnnxPredictor, pair: Pair
) -> tuple[float, float]:
    """Return the worst result of `compare_outputs` over the graph's branches."""
    test_pairs = [pair]
    if exported.metadata.has_fallback:
        test_pairs += [replace(pair, rgb=pair.rgb * 0), replace(pair, ir=pair.ir * 0)]
    errors = []
    for test_pair in test_pairs:
        expected = [
            output[0] for output in network(*build_network_inputs(test_pair, predictor).values())
        ]
        actual = list(map(torch.from_numpy, exported.predict_dense(test_pair)))
        errors.append(compare_outputs(expected, actual))
    score_error, box_error = map(max, zip(*errors, strict=True))
    return score_error, box_error
