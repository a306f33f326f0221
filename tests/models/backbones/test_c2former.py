import math

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from act.models.backbones.c2former import CrossModalBlock, compute_moments, normalise_modality
from act.runtime.device import enable_autocast
from tests.helpers.models import build_small_model, make_image_batch, randomise_batch_norm


def test_cross_modal_block_equals_the_reference(reference, device):
    values = {key: value.float() for key, value in reference("exchange_block", device).items()}
    block = CrossModalBlock(24, 64, groups=2, kernel_size=7).to(device)
    block.load_state_dict({key: value for key, value in values.items() if "." in key})
    rgb, ir = block(values["input_rgb"], values["input_ir"])
    assert_close((rgb, ir), (values["output_rgb"], values["output_ir"]), atol=1e-4, rtol=0)


def test_cross_modal_block_has_correct_bfloat16_gradients_on_a_2x2_map():
    block = CrossModalBlock(24, 64, groups=2, kernel_size=7).to(memory_format=torch.channels_last)
    rgb, ir = torch.randn(2, 3, 24, 2, 2)
    with torch.autocast("cpu", torch.bfloat16):
        sum(output.sum() for output in block(rgb, ir)).backward()
    gradient = block.offset.depthwise.weight.grad
    # All but four taps of the strided kernel cover only padding.
    assert gradient.count_nonzero() == gradient[..., 3:5, 3:5].count_nonzero() > 0


def test_normalise_modality_matches_hand_calculation():
    content = compute_moments(torch.tensor([[[[0.0, 200]]]]))
    reference = compute_moments(torch.tensor([[[[4.0, 6]]]]))
    normalised = normalise_modality(content, reference, gain=1, shift=10)
    scale = math.sqrt(2) + 1
    assert normalised.flatten().tolist() == pytest.approx([15 - scale, 15 + scale])


@pytest.mark.parametrize("side_length", [1, 3])
def test_normalise_modality_has_finite_gradients_on_constant_features(side_length):
    features = torch.ones(1, 2, side_length, side_length, requires_grad=True)
    normalise_modality(compute_moments(features), compute_moments(features), 0, 0).sum().backward()
    assert features.grad.isfinite().all()


def test_c2former_freezes_statistics_but_not_affine_terms():
    detector = build_small_model("c2former").student.train()
    images = torch.rand(2, 3, 64, 64) * 255
    detector(images, images)[1].sum().backward()
    norm = detector.backbone.ir.bn1
    assert not norm.running_mean.any()
    assert norm.weight.grad.any()


def test_c2former_folded_and_checkpointed_stages_give_the_unfolded_gradients():
    backbone = randomise_batch_norm(build_small_model("c2former").student.backbone).train()
    images = make_image_batch(64, 64)
    gradients = []
    for should_fold in (True, False):
        backbone.frozen_statistics = should_fold  # BatchNorm stays in evaluation mode
        loss = sum(feature_map.square().mean() for feature_map in backbone(*images).fused)
        gradients.append(torch.autograd.grad(loss, list(backbone.parameters())))
    assert_close(*gradients, atol=1e-5, rtol=1e-3)


def test_c2former_bfloat16_gradient_has_the_float32_direction():
    detector = randomise_batch_norm(build_small_model("c2former").student).train()
    images = make_image_batch(96, 96)
    flat_gradients = []
    for precision in ("float32", "bfloat16"):
        with enable_autocast(detector.device, precision):
            loss = sum(output[..., 5:].square().mean() for output in detector(*images))
        gradients = torch.autograd.grad(loss, list(detector.backbone.parameters()))
        flat_gradients.append(torch.cat([gradient.flatten() for gradient in gradients]))
    assert F.cosine_similarity(*flat_gradients, dim=0) > 0.98
