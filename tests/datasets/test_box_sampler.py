from collections import Counter

import numpy as np
import pytest

from act.datasets.box_sampler import build_object_sampler
from act.structures import Labels
from tests.helpers.scenes import make_labels


def sample_objects(count, per_pair):
    car, van, ignored = ((9, 9, 4, 2, 0, class_index) for class_index in (0, 1, -1))
    labels = dict(a=make_labels(*[car] * 12, ignored), b=Labels(), c=make_labels(*[car] * 4, van))
    return build_object_sampler(labels, 0.75).sample_boxes(
        count, np.random.default_rng(0), per_pair
    )


@pytest.mark.parametrize("per_pair", [1, 3])
def test_object_sampler_oversamples_rare_classes(per_pair):
    counts = Counter(sample.class_index for sample in sample_objects(9000, per_pair))
    assert counts.keys() == {0, 1} and counts[1] / 9000 == pytest.approx(1 / (1 + 2), abs=0.02)


def test_object_sampler_groups_samples_by_pair():
    samples = sample_objects(9000, per_pair=3)
    assert all(a.stem == b.stem for a, b in zip(samples[::3], samples[2::3], strict=True))
