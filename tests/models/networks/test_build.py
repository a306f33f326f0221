"""Backbones by name: their feature maps, stems, pretrained weights and refusals."""

import pytest
import timm
import torch
from safetensors.torch import save_file
from torch.testing import assert_close

from act.errors import InputError
from act.models.backbones.c2former import ExchangingStreams
from act.models.networks.build import build_network
from act.models.networks.feature_maps import extract_feature_maps
from act.models.streams import OneStream, TwoStreams
from tests.helpers.backbones import BACKBONES
from tests.helpers.models import make_image_batch, randomise_batch_norm

STRIDES = 4, 8, 16


@pytest.mark.parametrize("family", BACKBONES)
def test_feature_map_sizes_round_up(family):
    backbone = TwoStreams(strides=STRIDES, **BACKBONES[family])
    feature_maps = backbone(*make_image_batch(37, 70)).fused
    assert [level.shape[2:] for level in feature_maps] == [(10, 18), (5, 9), (3, 5)]
    assert [level.shape[1] for level in feature_maps] == backbone.fused_channels
    sum(level.sum() for level in feature_maps).backward()  # a distributed run needs every gradient
    assert all(p.grad is not None for p in backbone.parameters() if p.requires_grad)


@pytest.mark.parametrize(
    ("family", "expected"),
    [
        ("efficientnet", ["conv_stem", "bn1"]),
        ("convnext", ["stem_0", "stem_1"]),
        ("swin", ["patch_embed"]),
        ("dinov2", ["network.model.patch_embed"]),
        ("mmdetection", ["conv1", "bn1"]),
    ],
)
def test_stem_resolves_to_first_layers(family, expected):
    backbone = OneStream("ir", strides=STRIDES, frozen=("stem",), **BACKBONES[family]).train()
    assert backbone.frozen == expected
    for module in map(backbone.ir.get_submodule, expected):
        assert not module.training
        assert not any(parameter.requires_grad for parameter in module.parameters())


@pytest.mark.parametrize("name", ["test_efficientnet", "test_convnext"])
def test_pretrained_branch_equals_timm_model_with_its_statistics(name, tmp_path):
    classifier = randomise_batch_norm(timm.create_model(name))
    save_file(classifier.state_dict(), tmp_path / f"{name}.safetensors")
    backbone = TwoStreams(name, (16,)).eval()
    backbone.load_pretrained(str(tmp_path))
    images = make_image_batch(32, 64)
    mean, std = (torch.tensor(classifier.pretrained_cfg[key]) for key in ("mean", "std"))
    inputs = (images[1] / 255 - mean.view(3, 1, 1)) / std.view(3, 1, 1)  # 0.5 for test_convnext
    outputs = classifier.forward_intermediates(inputs, intermediates_only=True)
    assert_close(backbone(*images).ir, outputs[-2:-1], atol=1e-4, rtol=1e-4)


def test_registered_backbone_loads_detector_checkpoint(tmp_path):
    source, target = (OneStream("ir", strides=STRIDES, **BACKBONES["mmdetection"]) for _ in "ab")
    state = {f"backbone.{key}": value for key, value in source.ir.state_dict().items()}
    torch.save(dict(state_dict=state), tmp_path / "detector.pth")
    target.load_pretrained(str(tmp_path / "detector.pth"))
    assert_close(target.state_dict(), source.state_dict())


@pytest.mark.parametrize("family", ["efficientnet", "mmdetection"])
def test_weights_of_another_network_are_rejected(family, tmp_path):
    save_file({"other.weight": torch.ones(1)}, tmp_path / "other.safetensors")
    backbone = OneStream("ir", strides=STRIDES, **BACKBONES[family])
    with pytest.raises(InputError, match="cannot load the weights"):
        backbone.load_pretrained(str(tmp_path / "other.safetensors"))


def test_untruncated_weights_of_release_0_4_give_same_features():
    stored = timm.create_model("test_efficientnet", features_only=True, out_indices=(1, 2)).eval()
    network = build_network("test_efficientnet", (4, 8), {}).eval()
    network.load_state_dict(stored.state_dict())
    assert len(network.blocks) < len(stored.blocks)
    images = torch.randn(1, 3, 21, 30)
    assert_close(extract_feature_maps(network, images), stored(images))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (dict(name="test_vit_relpos"), "variable size.*doesn't match"),
        (dict(name="test_resnet", strides=(4, 64)), r"strides \[4, 64\]"),
        (dict(name="test_resnet", arguments=dict(colour=1)), "colour"),
        (dict(name="test_convnext", frozen=("layer1",)), "use 'stem'"),
        (dict(name="mmdet.ResNet"), "depth"),
        (dict(name="os.getcwd"), "name of a timm model"),
    ],
)
def test_unusable_backbone_is_rejected_with_reason(settings, message):
    with pytest.raises(InputError, match=message):
        TwoStreams(**dict(strides=STRIDES) | settings)


@pytest.mark.parametrize("family", ["efficientnet", "convnext", "swin", "pvt"])
def test_exchanging_streams_without_residuals_equal_plain_streams(family):
    settings = BACKBONES[family]
    backbone = ExchangingStreams(widths=(32,) * 4, groups=(1,) * 4, **settings)
    for name, parameter in backbone.exchanges.named_parameters():
        parameter.data *= "expand" not in name
    rgb, ir = make_image_batch(37, 70)
    actual = randomise_batch_norm(backbone)(rgb, ir).ir
    expected = extract_feature_maps(backbone.ir, backbone.normalise(ir))[1:]
    assert_close(actual, expected, atol=1e-4, rtol=1e-4)


def test_exchanging_streams_reject_plain_transformer():
    with pytest.raises(InputError, match="not a sequence of stages"):
        ExchangingStreams("test_vit")


def test_shallow_resnet_loads_first_block_of_each_stage(tmp_path):
    full = timm.create_model("resnet18")
    save_file(full.state_dict(), tmp_path / "weights.safetensors")
    backbone = TwoStreams("shallow_resnet18", (4, 8))
    backbone.load_pretrained(str(tmp_path / "weights.safetensors"))
    images = torch.rand(1, 3, 32, 32)
    full.eval()
    features = full.maxpool(full.act1(full.bn1(full.conv1(images))))
    expected = full.layer2[0](full.layer1[0](features))
    assert_close(extract_feature_maps(backbone.eval().ir, images)[1], expected)
    assert len(backbone.build_roi_network(None, 8, in_channels=4).layer2) == 2


def test_only_resnets_have_shallow_variant():
    with pytest.raises(InputError, match="only timm's ResNets"):
        build_network("shallow_test_convnext", [8], {})
