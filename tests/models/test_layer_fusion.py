import copy
from types import SimpleNamespace

import pytest
import timm
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.testing import assert_close

from act.models.layer_fusion import FusedResidual, StemPool, fuse_layers
from tests.helpers.models import build_small_model, make_image_batch, randomise_batch_norm


@pytest.mark.parametrize(
    "name",
    [
        "resnet18",
        "resnet10t",
        "seresnet18",
        "test_efficientnet",
        "test_convnext",
        "mobilenetv4_conv_small_035",
    ],
)
def test_fuse_layers_preserves_the_outputs_of_timm_backbones(name):
    backbone = randomise_batch_norm(timm.create_model(name, features_only=True))
    images = torch.randn(2, 3, 64, 61 if name == "resnet18" else 64)
    with torch.no_grad():
        expected = backbone(images)
        fuse_layers(backbone, torch.float32, cpu=True)
        assert_close(backbone(images), expected, atol=1e-4, rtol=1e-4)
    layer_types = set(map(type, backbone.modules()))
    assert (FusedResidual in layer_types) == name.startswith("resnet")
    if name in ("test_efficientnet", "mobilenetv4_conv_small_035"):
        assert not any(issubclass(layer_type, nn.BatchNorm2d) for layer_type in layer_types)
    if name == "resnet18":
        assert not layer_types & {nn.BatchNorm2d, nn.ReLU, nn.MaxPool2d}


def test_fuse_layers_works_without_onednn(monkeypatch):
    monkeypatch.setattr(torch.ops, "mkldnn", SimpleNamespace())
    detector = randomise_batch_norm(build_small_model("compact").teacher)
    fused_detector = copy.deepcopy(detector)
    fuse_layers(fused_detector, torch.float32, cpu=True)
    images = make_image_batch(32, 48)
    with torch.no_grad():
        assert_close(fused_detector(*images), detector(*images), atol=1e-4, rtol=1e-4)


@given(st.integers(1, 9), st.integers(1, 9))
def test_stem_pool_equals_max_pooling(height, width):
    features = torch.randn(2, 3, height, width)
    assert torch.equal(StemPool()(features), F.max_pool2d(features, 3, 2, 1))


def test_wide_residual_block_keeps_its_output():
    block = randomise_batch_norm(nn.Sequential(timm.models.resnet.BasicBlock(96, 96))).eval()
    inputs = torch.randn(1, 96, 30, 35)
    with torch.no_grad():
        expected = block(inputs)
        fuse_layers(block, torch.float32, cpu=True)
        assert_close(block(inputs), expected, atol=2e-4, rtol=0)
    assert "_winograd_weight" in vars(block[0].last_conv)
