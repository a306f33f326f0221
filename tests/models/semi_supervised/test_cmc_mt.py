import pytest
import torch
from torch import nn

from act.models.semi_supervised.cmc_mt import ConsensusLabels, get_ema_tensors, update_ema
from tests.helpers.models import build_small_model, make_training_batch
from tests.helpers.runs import are_tensors_equal


@pytest.fixture
def student():
    norm = nn.BatchNorm1d(1)
    norm.weight.data.fill_(1001)
    norm.running_mean.fill_(2000)
    return norm


def test_update_ema_averages_weights_and_buffers(student):
    teacher = nn.BatchNorm1d(1)
    update_ema(get_ema_tensors(teacher), get_ema_tensors(student), momentum=0.999)
    assert (teacher.weight.item(), teacher.running_mean.item()) == pytest.approx((2, 2))


def test_update_ema_copies_the_student_at_momentum_zero(student):
    teacher = nn.BatchNorm1d(1)
    update_ema(get_ema_tensors(teacher), get_ema_tensors(student), momentum=0)
    assert are_tensors_equal(teacher.state_dict(), student.state_dict())


def test_consensus_labels_are_the_teacher_detections_that_reach_the_threshold():
    teacher = build_small_model("compact").teacher
    nn.init.normal_(teacher.head.output.weight)
    weak = make_training_batch().weak
    detections = teacher.predict(weak.rgb, weak.ir, 1e-6)[0]
    targets = ConsensusLabels(threshold=detections.scores[4].item())(teacher, weak)
    assert torch.equal(targets.boxes[0][targets.classes[0] >= 0], detections.boxes[:5])
