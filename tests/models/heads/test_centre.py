import torch
from torch.testing import assert_close

from act.models.heads.centre import CentreHead, assign_centres
from act.structures.batch import Targets
from tests.helpers.scenes import make_labels


def test_assign_centres_gives_a_one_pixel_object_a_position():
    points = torch.tensor([[x, 2.0] for x in (2, 6, 10, 14, 18, 22)])
    labels = make_labels((4, 2, 24, 8, 0, 0), (23, 3, 1, 1, 0, 0), (14, 2, 9, 9, 0, -1))
    targets = Targets.stack([labels])
    object_indices, is_positive = assign_centres(points, targets, stride=4, core_scale=0.55)
    assert is_positive[0].tolist() == [1, 1, 1, 0, 0, 1]
    assert object_indices[is_positive].tolist() == [0, 0, 0, 1]


def test_centre_head_loss_excludes_ignored_regions():
    head = CentreHead(2, 8, stride=4)
    outputs = [torch.zeros(1, 1, 2, 9)]
    unmasked = head.loss(outputs, Targets.stack([make_labels()]))
    masked = head.loss(outputs, Targets.stack([make_labels((2, 2, 3, 3, 0, -1))]))
    assert masked["object"] == unmasked["object"] / 2 > 0


def test_centre_head_candidates_average_neighbours_by_objectness():
    # The second image has objectness 1, ¼ and 0. Each cell predicts a 40×20 box at its centre,
    # which is at x = 2, 6 or 10.
    output = torch.zeros(2, 1, 3, 8)
    output[..., 0] = torch.tensor([[[-30.0, -30, -30]], [[30, 0, -30]]])
    output[..., 5] = 1
    first_image, second_image = CentreHead(1, 8, stride=4).candidates([output], 0.1)
    assert len(first_image.scores) == 0
    assert_close(second_image.boxes, torch.tensor([[(2 + 6 / 4) / 1.25, 2, 40, 20, 0]]))
    assert second_image.scores.tolist() == [1]
