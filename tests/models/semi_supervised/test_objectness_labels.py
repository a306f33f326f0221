import math
from types import SimpleNamespace

import pytest
import torch
from numpy.testing import assert_allclose

from act.errors import InputError
from act.models.heads.centre import CentreHead
from act.models.heads.objectness import Proposals
from act.models.heads.s2anet import S2ANet
from act.models.semi_supervised.cmc_mt import ConsensusLabels
from act.models.semi_supervised.objectness_labels import VehicleLabels

CLASS_PROBABILITIES = [0.2, 0.5, 0.3]
WEAK_VIEW = SimpleNamespace(rgb=range(1000), ir=None)


class UncertainTeacher:
    """Detects one object in each image, with objectness 0.49 and `CLASS_PROBABILITIES`."""

    head = CentreHead(3, 4, 4)

    def __call__(self, rgb, ir):
        output = torch.zeros(len(rgb), 3, 3, 10)
        output[..., 0] = -20
        output[:, 1, 1, 0] = math.log(0.7 / 0.3)
        output[..., 7:] = torch.tensor(CLASS_PROBABILITIES).log()
        return [output]

    def predict_targets(self, rgb, ir, threshold):
        return self.head.predict_targets(self(rgb, ir), threshold)


def test_objectness_labels_sample_the_class_of_an_object_that_consensus_labels_drop():
    assert (ConsensusLabels(0.4)(UncertainTeacher(), WEAK_VIEW).classes < 0).all()
    classes = VehicleLabels(0.4)(UncertainTeacher(), WEAK_VIEW).classes.flatten()
    assert_allclose(classes.bincount() / len(WEAK_VIEW.rgb), CLASS_PROBABILITIES, atol=0.05)


def test_objectness_labels_drop_objects_below_the_threshold():
    assert (VehicleLabels(0.5)(UncertainTeacher(), WEAK_VIEW).classes < 0).all()


def test_objectness_labels_accept_any_head_with_the_objectness_interface():
    proposals = Proposals(torch.ones(1, 5), torch.ones(1), torch.tensor([[-99.0, 99]]))

    class CustomHead(S2ANet):
        find_proposals = decode_peaks = compute_scores = NotImplemented  # not for pseudo-labels

        def decode_all_proposals(self, outputs):
            return proposals

    teacher = UncertainTeacher()
    teacher.head = CustomHead(2, 8)
    weak_view = SimpleNamespace(rgb=range(1), ir=None)
    assert VehicleLabels()(teacher, weak_view).classes.tolist() == [[1]]


def test_objectness_labels_reject_a_head_without_objectness():
    with pytest.raises(InputError, match=r"is S2ANet: set model\.teaching\.type"):
        VehicleLabels()(SimpleNamespace(head=S2ANet(1, 8)), WEAK_VIEW)
