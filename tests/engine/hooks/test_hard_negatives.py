import torch
from torch.testing import assert_close

from act.engine.hooks.hard_negatives import find_hard_negatives
from act.structures import Labels
from act.structures.batch import Detections
from tests.helpers.models import make_tensor
from tests.helpers.scenes import make_labels

CENTRES = (24, 20), (34, 20), (180, 180), (90, 20), (90, 20)
DETECTIONS = Detections(
    make_tensor(*((*centre, 20, 10, 0) for centre in CENTRES)),
    make_tensor(0.9, 0.8, 0.7, 0.6, 0.5),
    torch.tensor([1, 0, 0, 0, 1]),
)


def test_find_hard_negatives_excludes_objects_and_ignored_regions():
    labels = make_labels((20, 20, 20, 10, 0, 0), (200, 200, 100, 100, 0, -1))
    x_and_score = find_hard_negatives(DETECTIONS, labels)[:, [0, 5]]
    assert_close(x_and_score, make_tensor((34, 0.8), (90, 0.6)))


def test_find_hard_negatives_keeps_one_class_of_each_box():
    assert len(find_hard_negatives(DETECTIONS, Labels())) == 4
