import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from act.models.layer_fusion import FusedConv, fuse_layers
from act.models.layers import ExplicitPaddingConv2d, replace_strided_convs
from tests.helpers.models import build_small_model


def build_convs():
    return nn.Sequential(
        nn.Conv2d(4, 4, 3, padding=1),
        nn.Sequential(nn.Conv2d(4, 6, (3, 5), 2, (1, 2), groups=2, bias=False)),
        nn.Conv2d(6, 2, 3, 2, 1, padding_mode="reflect"),
    )


@pytest.mark.parametrize("training", [True, False])
def test_replace_strided_convs_preserves_outputs(training):
    convs = build_convs().train(training)
    inputs = torch.randn(2, 4, 9, 8)
    expected = convs(inputs)
    replace_strided_convs(convs)
    layer_types = [type(convs[0]), type(convs[1][0]), type(convs[2])]
    assert layer_types == [nn.Conv2d, ExplicitPaddingConv2d, nn.Conv2d]
    assert convs[1][0].training == training
    assert_close(convs(inputs), expected)


def test_replace_strided_convs_preserves_parameters_and_random_state():
    convs = build_convs()
    parameter_ids = [(name, id(parameter)) for name, parameter in convs.named_parameters()]
    random_state = torch.get_rng_state()
    replace_strided_convs(convs)
    assert [(name, id(parameter)) for name, parameter in convs.named_parameters()] == parameter_ids
    assert torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.parametrize(
    ("training", "expected"),
    [(True, ((4, 6), 0)), (False, ((2, 2), (1, 2)))],
    ids=["train", "eval"],
)
def test_explicit_padding_conv_pads_separately_in_training_only(monkeypatch, training, expected):
    def get_size_and_padding(inputs, weight, bias, stride, padding, dilation, groups):
        return inputs.shape[2:], padding

    monkeypatch.setattr(F, "conv2d", get_size_and_padding)
    conv = ExplicitPaddingConv2d(1, 1, 3, 2, (1, 2)).train(training)
    assert conv(torch.ones(1, 1, 2, 2)) == expected


def test_explicit_padding_conv_is_in_the_fpn_and_is_fused():
    neck = build_small_model("c2former").teacher.fused.neck
    assert type(neck.fpn_convs[-1].conv) is ExplicitPaddingConv2d
    fuse_layers(neck, torch.float32, cpu=True)
    assert type(neck.fpn_convs[-1].conv) is FusedConv
