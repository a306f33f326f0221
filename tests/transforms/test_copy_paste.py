import itertools
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from act.errors import InputError
from act.transforms.copy_paste import (
    ComposeTailPairs,
    Placement,
    compute_opacities,
    paste_instances,
)
from act.transforms.deferred import DeferredPair
from act.transforms.instance_bank import InstanceBank
from act.transforms.planning import compute_pairs
from tests.helpers.scenes import (
    CLASSES,
    compute_centroid,
    make_labels,
    make_pair,
    make_prior,
    to_polygon,
)

SOURCE_PAIR = make_pair(make_labels((40, 30, 20, 8, 0.6, 1)), make_labels((43, 28, 20, 8, 0.6, 1)))
EMPTY_PAIR = make_pair(make_labels(), make_labels())


def compose_pairs(prior, existing_rows=(), size=(200, 200), pair_count=100, **settings):
    transform = ComposeTailPairs(**settings)
    transform.fill_bank([SOURCE_PAIR], tail_classes=[1, 2])
    pair = make_pair(make_labels(*existing_rows), make_labels(*existing_rows), size, prior)
    rng = np.random.default_rng(0)
    deferred_pair = DeferredPair.from_pair(pair)
    return [transform.record(deferred_pair, rng) for _ in range(pair_count)]


def paste_grey_instance():
    grey = np.full_like(SOURCE_PAIR.rgb, 200)
    (instance,) = InstanceBank([replace(SOURCE_PAIR, rgb=grey, ir=grey)], [1], 0.6, 2).instances
    opacities = compute_opacities(make_prior(rgb=0.6, ir=0.8), min_opacity=0.5)
    pair = DeferredPair.from_pair(EMPTY_PAIR)
    return compute_pairs([paste_instances(pair, [Placement(instance, 10, 10)], opacities)])[0]


def test_paste_preserves_offset_in_pixels_and_boxes():
    pairs = compose_pairs(make_prior(), pair_count=20, probability=1, count=(1, 1))
    for pair in compute_pairs(pairs):
        assert_allclose(pair.ir_labels.boxes - pair.rgb_labels.boxes, [[3, -2, 0, 0, 0]], atol=1e-4)
        assert_allclose(pair.rgb_labels.boxes[0, 2:], [20, 8, 0.6], atol=1e-5)
        assert_allclose(compute_centroid(pair.ir) - compute_centroid(pair.rgb), [3, -2], atol=1e-4)
        assert_allclose(compute_centroid(pair.ir), pair.ir_labels.boxes[0, :2], atol=0.05)


def test_paste_scales_opacity_by_reliability():
    pair = paste_grey_instance()
    assert (pair.rgb.max(), pair.ir.max(), EMPTY_PAIR.rgb.max()) == (150, 200, 0)


def test_paste_mask_follows_box_with_soft_edge():
    pair = paste_grey_instance()
    x, y, w, h, angle = pair.ir_labels.boxes[0]
    allowed = make_pair(make_labels(), make_labels((x, y, w + 4, h + 4, angle, 0))).ir
    assert not pair.ir[allowed == 0].any()
    assert ((pair.ir > 0) & (pair.ir < 200)).any()


def test_compute_opacities_clamps_to_minimum():
    assert compute_opacities(make_prior(rgb=0, ir=0.1), min_opacity=0.5) == (0.5, 1)


def test_instance_count_depends_on_night():
    day, night = (
        [len(pair.ir_labels) for pair in compose_pairs(make_prior(night=is_night), pair_count=200)]
        for is_night in (False, True)
    )
    assert set(day) == {0, 1, 2, 3, 4} and set(night) == {0, 1, 2, 3, 4, 5}
    assert np.mean(np.equal(day, 0)) == pytest.approx(0.2, abs=0.07)


def test_positions_follow_occupancy_grid():
    prior = make_prior([[0, 0.9], [0.3, 0]])
    pairs = compose_pairs(prior, size=(400, 400), pair_count=300, count=(1, 1))
    x, y = np.concatenate([pair.ir_labels.boxes[:, :2] for pair in pairs]).T
    assert ((x >= 199.5) & (y <= 200.5) | (x <= 200.5) & (y >= 199.5)).all()
    assert np.mean(x > 200) == pytest.approx(0.75, abs=0.08)


def test_positions_avoid_boxes_ignored_regions_and_border():
    existing_rows = [(30, 30, 30, 12, 1, 0), (70, 60, 40, 40, 0, -1)]
    pairs = compose_pairs(make_prior(), existing_rows, size=(100, 100))
    assert max(len(pair.ir_labels) for pair in pairs) > 4
    for labels in (labels for pair in pairs for labels in (pair.rgb_labels, pair.ir_labels)):
        assert labels.corners.min() >= 0 and labels.corners.max() <= 100
        polygons = map(to_polygon, labels.boxes)
        assert not any(a.intersects(b) for a, b in itertools.combinations(polygons, 2))


def test_empty_bank_changes_nothing():
    pair = replace(EMPTY_PAIR, prior=make_prior())
    assert ComposeTailPairs(probability=1)(pair, np.random.default_rng(0)).ir is pair.ir


def test_missing_prior_error_names_config_key():
    with pytest.raises(InputError, match=r"train_dataloader\.dataset\.prior"):
        ComposeTailPairs()(EMPTY_PAIR, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("tail", "default_tail", "expected"),
    [(["truck"], ["car"], [2]), (None, ["car"], [0]), (None, None, [0, 2])],
)
def test_tail_comes_from_config_then_data_set_then_counts(tail, default_tail, expected):
    labels = [SOURCE_PAIR.ir_labels]
    assert ComposeTailPairs(tail).resolve_tail_classes(CLASSES, labels, default_tail) == expected


def test_tail_names_match_in_any_case_and_with_any_separator():
    transform = ComposeTailPairs(["Van", "freight-car"])
    assert transform.resolve_tail_classes(["car", "Freight car", "van"], []) == [2, 1]
