"""The random geometric and photometric transforms of training pairs."""

from collections import Counter

import numpy as np
import pytest

from act.transforms.geometric import CropPair, FlipPair, ResizePair
from act.transforms.photometric import DegradeOneModality, DistortIr, DistortRgb, RepeatOneModality
from tests.helpers.scenes import make_labels, make_pair

LABELS = make_labels((40, 30, 12, 8, 0, 0))
PAIR = make_pair(LABELS, LABELS)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def red_pair():
    pair = make_pair(LABELS, LABELS)
    pair.rgb[..., 1:] = 0
    return pair


def test_flip_pair_draws_four_outcomes_equally(rng):
    counts = Counter(tuple(FlipPair()(PAIR, rng).ir_labels.boxes[0, :2]) for _ in range(400))
    assert set(counts) == {(40, 30), (56, 30), (40, 34), (56, 34)} and min(counts.values()) > 75


def test_crop_pair_around_objects_contains_object(rng):
    assert all(CropPair((16, 20), around_objects=1)(PAIR, rng).ir_labels.objects for _ in range(50))


def test_crop_pair_pads_small_image(rng):
    assert CropPair((200, 200))(PAIR, rng).size == (200, 200)


def test_resize_pair_letterboxes(rng):
    resized = ResizePair(size=(48, 48))(PAIR, rng)
    assert resized.size == (48, 48) and resized.ir_labels.boxes.tolist() == [[20, 15, 6, 4, 0]]


def test_distort_ir_changes_only_ir_and_keeps_it_grey(rng):
    distorted = DistortIr(jitter=1, blur=1, noise=1)(PAIR, rng)
    assert (distorted.rgb == PAIR.rgb).all() and (distorted.ir != PAIR.ir).any()
    assert (distorted.ir == distorted.ir[..., :1]).all()


def test_distort_rgb_converts_to_luma(red_pair, rng):
    assert DistortRgb(jitter=0, grey=1, blur=0)(red_pair, rng).rgb[30, 40].tolist() == [76, 76, 76]


def test_distort_rgb_with_zero_probabilities_is_identity(red_pair, rng):
    assert (DistortRgb(jitter=0, grey=0, blur=0)(red_pair, rng).rgb == red_pair.rgb).all()


def test_degrade_one_modality_never_degrades_both(rng):
    pairs = [DegradeOneModality()(PAIR, rng) for _ in range(50)]
    is_intact = {(pair.rgb.max() == 255, pair.ir.max() == 255) for pair in pairs}
    assert is_intact == {(True, True), (True, False), (False, True)}


@pytest.mark.parametrize("modality", ["rgb", "ir"])
def test_repeat_one_modality_copies_it_to_the_other(red_pair, rng, modality):
    repeated = RepeatOneModality(**{"rgb": 0, "ir": 0, modality: 1})(red_pair, rng)
    expected = getattr(red_pair, modality)
    assert (repeated.rgb == expected).all() and (repeated.ir == expected).all()
