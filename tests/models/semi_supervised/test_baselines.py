import math

import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import softmax

from act.models.head import DensePredictions
from act.models.semi_supervised.baselines.dense import DenseTeacher, MeanTeacher
from act.models.semi_supervised.baselines.mcl import GaussianS2ANet, Mcl, compute_soft_centreness
from act.models.semi_supervised.baselines.sood import (
    Sood,
    compute_rotation_weights,
    global_consistency_loss,
)
from act.structures.batch import Targets
from tests.helpers.scenes import make_labels


def make_predictions(probabilities, shift=0.0, strides=(8, 8, 8, 8)):
    """Return four positions, 10 px apart, of one class. A `shift` of 2 gives an IoU of 1/3."""
    points = torch.tensor([[10.0 * index, 0] for index in range(4)])
    boxes = torch.cat([points + torch.tensor([shift, 0]), torch.tensor([[4.0, 2, 0]] * 4)], 1)
    probabilities = torch.tensor(probabilities)[None, :, None].requires_grad_()
    return DensePredictions(boxes[None], probabilities, points, torch.tensor(strides))


STUDENT = make_predictions([0.5] * 4, shift=2)
TEACHER = make_predictions([0.9, 0.3, 0.1, 0.01])
NO_LABELS = Targets.stack([make_labels()])
LOG2 = math.log(2)


def compute_loss_values(labeller, teacher=TEACHER, pseudo_labels=NO_LABELS):
    losses = labeller.compute_loss_terms(STUDENT, teacher, pseudo_labels)
    return {name: loss.item() for name, loss in losses.items()}


def test_mean_teacher_matches_hand_calculation():
    expected = {"class": 0.4**2 + 0.2**2 + 0.4**2 + 0.49**2, "box": 2 / 3}
    assert compute_loss_values(MeanTeacher()) == pytest.approx(expected)


def test_dense_teacher_keeps_the_top_fraction_and_suppresses_the_rest():
    expected = {"class": LOG2 * (0.4**2 + 0.2**2 + 2 * 0.5**2) / 1.2, "box": 2 / 3}
    assert compute_loss_values(DenseTeacher(share=0.5)) == pytest.approx(expected)
    expected["class"] *= 4
    assert compute_loss_values(DenseTeacher(share=0.5, class_weight=4)) == pytest.approx(expected)


def test_mcl_limits_only_the_fine_levels():
    teacher = make_predictions([0.9, 0.3, 0.01, 0.1], strides=(8, 8, 16, 32))
    expected = {"class": LOG2 * (2 * 0.4**2 + 2 * 0.5**2), "box": 2 / 3}
    assert compute_loss_values(Mcl(most=1), teacher) == pytest.approx(expected)


def test_soft_centreness_matches_hand_calculation():
    box = torch.tensor([0.0, 0, 64, 16, math.pi / 2])  # γ = (1/1024)^0.2 = 1/4
    points = torch.tensor([[0.0, 0], [0, 16], [16, 0]])
    centreness = compute_soft_centreness(points, box)
    assert centreness.tolist() == pytest.approx([1, 0.75**0.25, 0], abs=1e-5)


def test_sood_supervises_only_positions_within_pseudo_labels():
    pseudo_labels = Targets.stack([make_labels((5, 0, 16, 6, 0, 0))])
    losses = compute_loss_values(Sood(share=1), pseudo_labels=pseudo_labels)
    assert losses["class"] == pytest.approx(LOG2)
    assert losses["box"] == pytest.approx((0.9 + 0.3) / 2 * 2 / 3)


def test_sood_losses_are_zero_without_pseudo_labels():
    assert compute_loss_values(Sood()) == {"class": 0, "box": 0, "layout": 0}


def test_rotation_weights_match_hand_calculation():
    teacher_boxes = torch.tensor([[0.0, 0, 4, 2, 0]] * 3)
    student_boxes = teacher_boxes.clone()
    student_boxes[:, 4] = torch.tensor([0.01, 0.2, 1]) * math.pi
    weights = compute_rotation_weights(student_boxes, teacher_boxes, 50)
    assert weights.tolist() == pytest.approx([1.5, 2, 1], abs=1e-4)


def test_sood_averages_class_loss_over_classes():
    student, teacher = (
        predictions._replace(probabilities=predictions.probabilities.expand(-1, -1, 5))
        for predictions in (STUDENT, TEACHER)
    )
    pseudo_labels = Targets.stack([make_labels((5, 0, 16, 6, 0, 0))])
    losses = Sood(share=1).compute_loss_terms(student, teacher, pseudo_labels)
    assert losses["class"].item() == pytest.approx(LOG2)
    # Every class softmax is uniform, so only the distance costs, and mass moves to the other
    # position with the odds exp(−1 / 10).
    assert losses["layout"].item() == pytest.approx(1 / (1 + math.exp(0.1)), abs=1e-5)


def test_global_consistency_loss_equals_numerical_solution_of_dual_problem():
    student_scores = torch.rand(5, requires_grad=True)
    teacher_scores, points = torch.rand(5), torch.rand(5, 2)
    loss = global_consistency_loss(student_scores, teacher_scores, points)
    loss.backward()

    student, teacher = student_scores.detach().double().numpy(), teacher_scores.double().numpy()
    distances = torch.cdist(points, points).double().numpy() ** 2
    differences = (teacher[:, None] - student) ** 2
    costs = distances / distances.max() + differences / differences.max()

    def compute_plan(potentials):
        return np.exp((potentials[:5, None] + potentials[5:] - costs) / 10)

    masses = np.concatenate([softmax(teacher), softmax(student)])
    potentials = minimize(
        lambda x: 10 * compute_plan(x).sum() - x @ masses, np.zeros(10), tol=1e-8
    ).x
    assert loss.item() == pytest.approx((compute_plan(potentials) * costs).sum(), abs=1e-4)
    beta, total = potentials[5:], student.sum()
    expected_gradient = beta / total - beta @ student / total**2
    assert student_scores.grad.numpy() == pytest.approx(expected_gradient, abs=1e-3)


def test_mcl_weights_box_loss_by_centreness():
    head = GaussianS2ANet(1, 8, strides=(8,))
    # Two positions: the centre of a 16×16 box, and 4 px from it. Only the second has an error.
    output = torch.zeros(1, 2, 11)
    output[0, :, :5] = torch.tensor([[0.0, 0, 32, 32, 0], [4, 0, 32, 32, 0]])
    refined = output.clone()
    refined[0, :, :5] = torch.tensor([[0.0, 0, 16, 15.99, 0], [16, 0, 16, 15.99, 0]])
    targets = Targets.stack([make_labels((0, 0, 16, 15.99, 0, 0))])
    centreness = 0.75 ** (256 / 1024**2) ** 0.2
    expected = centreness * (1 - 0.11 / 2) / (1 + centreness)
    assert head.loss([output, refined], targets)["odm_box"].item() == pytest.approx(
        expected, abs=1e-3
    )
