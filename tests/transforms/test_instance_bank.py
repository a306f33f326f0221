import numpy as np
import pytest
from numpy.testing import assert_allclose

from act.transforms.instance_bank import InstanceBank, find_tail_classes, match_instances
from tests.helpers.scenes import make_labels, make_pair


def test_match_instances_requires_same_class_within_radius():
    rgb = make_labels((0, 0, 10, 20, 0, 1), (100, 0, 10, 20, 0, 1), (200, 0, 10, 20, 0, 1))
    ir = make_labels((112.1, 0, 50, 50, 0, 1), (200, 0, 10, 20, 0, 2), (11.9, 0, 10, 20, 0, 1))
    assert match_instances(rgb, ir, 0.6).tolist() == [[0, 2]]  # the limit is 0.6 × 20 = 12


def test_bank_samples_by_inverse_class_frequency():
    tail_rows = [
        (15 + 20 * i, 20, 10, 6, 0, class_index) for i, class_index in enumerate([1, 1, 1, 2])
    ]
    head_row, truncated_row = (40, 50, 10, 6, 0, 0), (2, 50, 10, 6, 0, 2)
    labels = make_labels(*tail_rows, head_row, truncated_row)
    bank = InstanceBank([make_pair(labels, labels)], tail=[1, 2], radius=0.6, feather=2)
    assert_allclose(bank.cumulative_probabilities, [1 / 6, 2 / 6, 3 / 6])
    rng = np.random.default_rng(0)
    classes = [bank.sample_instance(rng).labels.classes[0] for _ in range(1000)]
    assert np.mean(np.equal(classes, 2)) == pytest.approx(0.5, abs=0.05)


def test_tail_classes_have_under_half_of_highest_count():
    assert find_tail_classes(np.array([49, 100, 50, 0])) == [0, 3]
