from dataclasses import replace

import numpy as np
import pytest
import torch

from act.errors import InputError
from act.inference.backends.pytorch import TorchPredictor
from act.models.detectors.pair_detector import PairDetector
from act.models.streams import TwoStreams
from tests.helpers.models import SCENE, load_model_config


class IndependentStreams(TwoStreams):
    """A custom backbone whose branches each read one image."""


class MixingStreams(TwoStreams):
    """A custom backbone whose IR branch reads both images."""

    def forward(self, rgb, ir):
        return super().forward(rgb, (rgb + ir) / 2)


def build_predictor(backbone_type):
    """Return a small predictor with fallback branches."""
    config = load_model_config("compact").detector.to_dict()
    backbone = dict(type=backbone_type, name="test_resnet", strides=(8, 16, 32))
    if backbone_type == "ExchangingStreams":
        del backbone["strides"]
        backbone.update(widths=(32, 32, 64, 64), groups=(1, 2, 2, 2))
    detector = PairDetector(
        backbone=backbone, neck=config["neck"], head=config["head"], spares=dict(type="SparePaths")
    )
    return TorchPredictor(detector.eval(), precision="float32")


@pytest.mark.parametrize("backbone_type", ["ExchangingStreams", MixingStreams])
def test_select_modality_rejects_branch_that_depends_on_both_images(backbone_type):
    with pytest.raises(InputError, match="cannot run on ir alone"):
        build_predictor(backbone_type).select_modality("ir")


def test_select_modality_accepts_custom_backbone_with_independent_branches():
    assert build_predictor(IndependentStreams).select_modality("ir").modalities == ("ir",)


def test_blank_image_uses_fused_branch_if_backbone_needs_both_images():
    predictor = build_predictor("ExchangingStreams")
    pair = replace(SCENE, rgb=np.zeros_like(SCENE.rgb))
    (actual,) = predictor.predict_batch([pair], 0)
    predictor.detector.spares = None
    (expected,) = predictor.predict_batch([pair], 0)
    torch.testing.assert_close(actual.scores, expected.scores)
