"""The pixels and labels of deferred pairs, against `Pair`'s methods, which use OpenCV."""

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from act.structures import Pair
from act.structures.labels import IGNORED
from act.transforms.copy_paste import Placement, paste_instances
from act.transforms.deferred import DeferredPair
from act.transforms.instance_bank import InstanceBank
from act.transforms.planning import compute_pairs, plan_images
from tests.helpers.scenes import compute_centroid, make_labels, make_pair, make_prior

LABELS = make_labels((60, 45, 30, 8, 0.4, 0), (20, 70, 12, 8, -1, 1), (110, 5, 9, 9, 0, IGNORED))


def make_textured_pair(size=(120, 90)):
    noise = np.random.default_rng(0).integers(256, size=(2, 30, 40, 3), dtype=np.uint8)
    rgb, ir = (cv2.resize(image, size) for image in noise)
    return Pair("", rgb, ir, LABELS.apply_translation(2, 1), LABELS, make_prior([[0, 1], [0.5, 0]]))


def assert_same_pair(actual, expected, tolerance, window=np.s_[:]):
    for name in ("rgb", "ir"):
        images = (getattr(pair, name)[window].astype(int) for pair in (actual, expected))
        assert_allclose(*images, atol=tolerance)
        labels, expected_labels = (getattr(pair, f"{name}_labels") for pair in (actual, expected))
        assert_array_equal(labels.classes, expected_labels.classes)
        assert_allclose(labels.corners.mean(1), expected_labels.corners.mean(1), atol=1e-3)
    assert_allclose(actual.source_matrix, expected.source_matrix, atol=1e-9)
    assert_allclose(actual.prior.occupancy, expected.prior.occupancy)


@pytest.mark.parametrize(
    "transform",
    [
        lambda pair: pair.apply_flip(True, False),
        lambda pair: pair.apply_flip(False, True),
        lambda pair: pair.apply_crop(50, 30, 100, 40),
        lambda pair: pair.apply_resize(40, 30).apply_flip(True, True),
        lambda pair: pair.apply_resize(64, 48).apply_crop(0, 0, 64, 64),
        lambda pair: pair.apply_crop(11, 7, 70, 70).apply_resize(24, 24),
    ],
)
def test_flips_crops_and_reductions_are_exact(transform):
    pair = make_textured_pair()
    (actual,) = compute_pairs([transform(DeferredPair.from_pair(pair))])
    assert_same_pair(actual, transform(pair), tolerance=0)


def test_batch_of_mixed_sizes_and_angles_equals_opencv():
    pairs = [make_textured_pair(size) for size in ((120, 90), (160, 120), (120, 90), (120, 90))]
    transforms = [
        lambda pair: pair.apply_rotation(20),
        lambda pair: pair.apply_crop(0, 0, 80, 60).apply_resize(120, 90),
        lambda pair: pair.apply_flip(True, False).apply_resize(97, 73),
        lambda pair: pair.apply_flip(False, True),
    ]
    deferred_pairs = [f(DeferredPair.from_pair(p)) for f, p in zip(transforms, pairs, strict=True)]
    for actual, f, pair in zip(compute_pairs(deferred_pairs), transforms, pairs, strict=True):
        # OpenCV 4 rounds positions to 1/32 pixel, and resizing replicates a crop's edge.
        assert_same_pair(actual, f(pair), tolerance=4, window=np.s_[1:-1, 1:-1])


def test_rotated_crop_shows_content_and_labels_beyond_the_crop():
    # The crop spans 30 to 70. Its rotation by 45° moves the point (50, 26) into a corner.
    labels = make_labels((50, 26, 3, 3, 0, 1))
    pair = DeferredPair.from_pair(make_pair(labels, labels, size=(100, 100)))
    (rotated,) = compute_pairs([pair.apply_crop(30, 30, 40, 40).apply_rotation(45)])
    expected_centre = [20 - 24 / 2**0.5] * 2
    assert rotated.ir_labels.classes.tolist() == [1]
    assert_allclose(rotated.ir_labels.boxes[0, :2], expected_centre, atol=1e-4)
    assert_allclose(compute_centroid(rotated.ir), expected_centre, atol=0.2)


def test_rotation_ignores_an_object_whose_centre_is_outside_the_source():
    labels = make_labels((48, -2, 12, 12, 0, 1))
    pair = DeferredPair.from_pair(make_pair(labels, labels))
    assert pair.apply_rotation(90).ir_labels.classes.tolist() == [IGNORED]


@pytest.mark.parametrize("side_length", [24, 80])
def test_pasted_pixels_move_with_their_boxes(side_length):
    source = make_pair(make_labels((40, 30, 20, 8, 1, 1)), make_labels((43, 28, 20, 8, 1, 1)))
    (instance,) = InstanceBank([source], [1], 0.6, 2).instances
    empty = DeferredPair.from_pair(make_pair(make_labels(), make_labels(), size=(200, 200)))
    pairs = [
        paste_instances(empty.apply_crop(left, 60, 64, 64), [Placement(instance, 80, 80)], (1, 1))
        .apply_resize(side_length, side_length)
        .apply_flip(True, False)
        .apply_rotation(degrees)
        for left, degrees in ((60, 130), (55, -20))
    ]
    for pair in compute_pairs(pairs):
        assert_allclose(compute_centroid(pair.rgb), pair.rgb_labels.boxes[0, :2], atol=0.1)
        assert_allclose(compute_centroid(pair.ir), pair.ir_labels.boxes[0, :2], atol=0.1)


def test_plan_holds_only_a_small_window_of_a_huge_image():
    image = np.zeros((3000, 4000, 3), np.uint8)
    pair = DeferredPair.from_pair(Pair("", image, image))
    crops = [pair.apply_crop(900, 900, side, side).apply_resize(96, 96) for side in (80, 1000)]
    plan = plan_images([[crop.apply_rotation(45) for crop in crops]])
    assert max(plan.windows.shape) <= 96 * 2**0.5 + 3
