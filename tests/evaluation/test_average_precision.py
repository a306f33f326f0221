import numpy as np
import pytest

from act.evaluation.average_precision import (
    Matches,
    compute_average_precision,
    find_best_f1,
    match_detections,
)
from act.structures import Labels
from act.structures.batch import Detections

SCORES = np.array([0.9, 0.8, 0.6, 0.6, 0.6, 0.2])


@pytest.mark.parametrize(("eleven_points", "key"), [(True, "11_point"), (False, "area")])
def test_average_precision_equals_reference(reference, eleven_points, key):
    values = reference("scoring")
    images, is_ignored = [], []
    for image_index in range(60):
        detection_rows, object_rows = (
            rows[rows[:, 0] == image_index].float()
            for rows in (values["detections"], values["objects"])
        )
        detections = Detections(
            detection_rows[:, 1:6], detection_rows[:, 6], detection_rows[:, 7].long()
        )
        labels = Labels(object_rows[:, 1:6].numpy(), object_rows[:, 6].long().numpy())
        images.append((detections, labels))
        is_ignored += object_rows[:, 7].bool().tolist()
    matches = match_detections(images, ignored_targets=np.array(is_ignored))
    *class_aps, absent_class_ap = (
        compute_average_precision(matches, class_index, eleven_points) for class_index in range(5)
    )
    assert absent_class_ap is None
    assert class_aps == pytest.approx(values[f"ap_{key}"][:4].tolist(), abs=1e-6)
    assert np.mean(class_aps) == pytest.approx(values[f"map_{key}"].item(), abs=1e-6)


def test_find_best_f1_does_not_separate_equal_scores():
    true_positives = np.array([1, 1, 1, 0, 0, 0], bool)
    matches = Matches(SCORES, np.zeros(6), true_positives, np.zeros(4))
    # Two detections give 2·2 / (2 + 4). Three would be better, but no threshold selects three.
    assert find_best_f1(matches) == pytest.approx((0.7, 2 / 3))


def test_find_best_f1_has_no_threshold_without_true_positives():
    assert find_best_f1(Matches(SCORES, np.zeros(6), np.zeros(6, bool), np.zeros(4))) == (None, 0)
