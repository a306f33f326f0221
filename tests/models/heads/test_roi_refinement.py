import math

import numpy as np
import pytest
import torch
from mmrotate.registry import MODELS
from numpy.testing import assert_allclose

from act.errors import InputError
from tests.helpers.models import load_model_config, make_tensor


def build_refining_detector(name, **settings):
    config = load_model_config(name).detector
    config.backbone = dict(type="TwoStreams", name="test_resnet", strides=(4, 8, 16))
    config.neck.out_channels = 8
    config.closeups = dict(type="CloseUpHead", **settings)
    return MODELS.build(config).eval()


@pytest.mark.parametrize(
    ("settings", "foreground_probability", "penalty", "shift"),
    [
        ({}, 0.8, 1, 2),
        (dict(background_bias=math.log(2), box_weight=0.75), 8 / 12, 2 ** (-15 / 16), 3),
    ],
)
def test_refine_candidates_matches_hand_calculation(
    settings, foreground_probability, penalty, shift
):
    detector = build_refining_detector("compact", own=1, dense=0.5, lowest=0.1, **settings)
    image = torch.zeros(1, 3, 32, 32)
    output = torch.zeros(1, 8, 8, 10)
    output[..., 0] = -20
    output[..., 5] = 1
    output[0, 2, 2, 0] = math.log(4)  # objectness 0.64
    output[0, 2, 2, 7] = math.log(4)  # the first class's logit
    output[0, 6, 6, 0] = math.log(1 / 3)  # objectness 1/16, which is too low to be refined

    def predict_rois(rgb, ir):
        assert len(rgb) == 1
        return make_tensor((2, 1, 3, 4)).log(), make_tensor((0.1, 0, 0, 0, 0))

    (detections,) = detector.closeups.refine_candidates(
        detector.head, [output], image, image, 0.003, predict_rois
    )
    refined_scores = 0.512 * foreground_probability * np.array([4, 3, 2]) / 9
    unrefined_scores = [(1 / 3) ** (2 / 3) / 64 * penalty] * 3
    assert_allclose(detections.scores, [*refined_scores, *unrefined_scores], rtol=1e-4)
    assert detections.classes[:3].tolist() == [2, 1, 0]
    assert_allclose(detections.boxes[0], [10 + shift, 10, 40, 20, 0], atol=1e-3)


def test_second_pass_moves_the_box_further_and_averages_the_logits():
    detector = build_refining_detector("compact", own=1, dense=0, second_pass=True)
    image = torch.zeros(1, 3, 64, 64)
    image[..., 29:31, 37:39] = 255  # the object's centre is (38, 30), and the proposal's (30, 30)
    output = torch.zeros(1, 16, 16, 10)
    output[..., 0], output[..., 5], output[0, 7, 7, 0] = -20, 1, 20
    probabilities = [(1e-9, 1, 1, 1), (1e-9, 1, 1, 4)]

    def predict_rois(rgb, ir):
        """Regress to the centroid of the crop, which covers 55 px of a box of 40 px."""
        x = (rgb[0].sum((0, 1)) / rgb.sum() * (torch.arange(96) + 0.5)).sum().item() / 96 - 0.5
        return make_tensor(probabilities.pop()).log(), make_tensor((x * 55 / 40, 0, 0, 0, 0))

    (detections,) = detector.closeups.refine_candidates(
        detector.head, [output], image, image, 0.1, predict_rois
    )
    assert_allclose(detections.boxes[0], [30 + 4 + 2, 30, 40, 20, 0], atol=0.05)
    assert_allclose(detections.scores, [0.5, 0.25, 0.25], rtol=1e-4)


def test_roi_refinement_rejects_crop_size_that_is_no_multiple_of_the_stride():
    with pytest.raises(InputError, match=r"crop_size must be two multiples of 16, got \(60, 32\)"):
        build_refining_detector("compact", crop_size=(60, 32))


def test_roi_refinement_rejects_a_head_without_objectness():
    with pytest.raises(InputError, match=r"CloseUpHead needs .* such as CentreHead, .* is S2ANet"):
        build_refining_detector("c2former")
