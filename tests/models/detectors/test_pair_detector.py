import pytest
import torch
from mmrotate.registry import MODELS
from torch.testing import assert_close

from act.structures.batch import PairBatch
from tests.helpers.models import (
    DETECTOR_NAMES,
    SCENE,
    build_small_model,
    load_model_config,
    make_training_batch,
)


def count_parameters(module):
    return sum(parameter.numel() for parameter in module.parameters())


def build_full_size_detector(name):
    return MODELS.build(dict(load_model_config(name).detector, classes="abcde"))


def test_c2former_has_the_reference_parameter_counts():
    detector = build_full_size_detector("c2former")
    block_counts = [count_parameters(block) for block in detector.backbone.exchanges]
    assert count_parameters(detector) == 120_829_364
    assert block_counts == [698_528, 2_761_984, 11_022_464, 44_059_136]
    assert count_parameters(detector.backbone) == 105_558_176
    assert count_parameters(detector.fused.neck) == 7_997_440


def test_compact_has_at_most_ten_million_parameters():
    assert count_parameters(build_full_size_detector("compact")) <= 10_000_000


@pytest.mark.parametrize("name", DETECTOR_NAMES)
@pytest.mark.parametrize("shape", [(64, 96), (45, 77), (7, 5)])
def test_detector_results_do_not_depend_on_the_batch_at_any_image_size(name, shape, device):
    detector = build_small_model(name).teacher.to(device)
    rgb, ir = torch.randint(256, (2, 3, 3, *shape), dtype=torch.uint8, device=device)
    batch_outputs = detector(rgb, ir)
    sliced_outputs = [output[1:2] for output in batch_outputs]
    assert_close(detector(rgb[1:2], ir[1:2]), sliced_outputs, atol=1e-4, rtol=1e-4)

    (detections,) = detector.head.predict(sliced_outputs, 1e-5)
    assert len(detections.scores) > 0
    assert_close(detections, detector.head.predict(batch_outputs, 1e-5)[1])


def test_compute_losses_supervises_the_first_pairs_and_returns_the_remaining_outputs():
    detector = build_small_model("compact").teacher
    pairs = make_training_batch().labelled
    targets = PairBatch.stack([SCENE]).ir_targets
    features = detector.extract_features(pairs.rgb, pairs.ir)
    losses, remaining_outputs = detector.compute_losses(features, targets)
    (output,) = detector(pairs.rgb, pairs.ir)
    assert_close(losses, detector.head.loss([output[:1]], targets))
    assert_close(remaining_outputs, [output[1:]])
