from dataclasses import replace

import numpy as np
import pytest
import torch
from mmengine.optim import OptimWrapper

from act.engine.train_step import TrainStep
from act.models.head import sum_losses
from act.structures.batch import TrainingBatch
from tests.helpers.models import (
    DETECTOR_NAMES,
    LOW_THRESHOLD_LABELLER,
    SCENE,
    build_small_model,
    make_training_batch,
)
from tests.helpers.runs import are_tensors_equal
from tests.helpers.scenes import make_labels

SQUARE_LABELS = make_labels((40, 40, 20, 20, 0, 0), (70, 70, 16, 16, np.pi / 4, 0))
BLACK_IMAGE = np.zeros_like(SCENE.rgb)
DEGENERATE_PAIRS = {
    "no boxes": replace(SCENE, rgb_labels=make_labels(), ir_labels=make_labels()),
    "black RGB": replace(SCENE, rgb=BLACK_IMAGE),
    "all black": replace(SCENE, rgb=BLACK_IMAGE, ir=BLACK_IMAGE),
    "squares of one class": replace(SCENE, rgb_labels=SQUARE_LABELS, ir_labels=SQUARE_LABELS),
    "all ignored": replace(SCENE, ir_labels=make_labels((48, 48, 200, 200, 0, -1))),
}


def get_trainable_parameters(model):
    return [parameter for parameter in model.parameters() if parameter.requires_grad]


@pytest.mark.parametrize("name", DETECTOR_NAMES)
def test_objective_trains_every_component_but_the_teacher(name, device):
    model = build_small_model(name, teaching=LOW_THRESHOLD_LABELLER, precision="auto")
    model.to(device).train()
    initial_teacher = {key: value.clone() for key, value in model.teacher.state_dict().items()}
    optimizer = OptimWrapper(torch.optim.SGD(model.parameters(), lr=0.01))
    optimizer.zero_grad = lambda **_: None  # keeps the gradients for the assertions
    log = TrainStep(model, optimizer)(make_training_batch())

    assert log["pseudo_labels"] > 0
    terms = {key: value for key, value in log.items() if "/" in key}
    components = {key.split("/")[0] for key in terms}
    assert components == {"labelled", "unlabelled", "auxiliary", "alignment"}
    assert log["loss"].item() == pytest.approx(sum(terms.values()).item(), rel=1e-5)
    assert all(parameter.grad is not None for parameter in get_trainable_parameters(model))
    assert all(parameter.grad is None for parameter in model.teacher.parameters())
    assert are_tensors_equal(initial_teacher, model.teacher.state_dict())


def test_objective_gives_the_teacher_the_weak_view_and_the_student_the_strong_view():
    model = build_small_model("compact")
    rgb_inputs = {}

    def record_input(backbone, images):
        rgb_inputs[backbone] = images[0]

    model.teacher.backbone.register_forward_pre_hook(record_input)
    model.student.backbone.register_forward_pre_hook(record_input)
    labelled = make_training_batch().labelled
    weak = labelled._replace(rgb=torch.full_like(labelled.rgb, 1))
    strong = labelled._replace(rgb=torch.full_like(labelled.rgb, 2))
    model(TrainingBatch(labelled, weak, strong))
    assert (rgb_inputs[model.teacher.backbone] == 1).all()
    assert (rgb_inputs[model.student.backbone][2:] == 2).all()


@pytest.mark.parametrize(
    ("modality", "expected"), [("rgb", {"auxiliary/rgb"}), ("ir", {"auxiliary/ir", "labelled/box"})]
)
def test_objective_trains_each_branch_on_the_labels_of_its_modality(modality, expected):
    model = build_small_model("compact")
    baseline_losses, _ = model(make_training_batch())
    pair = replace(SCENE, **{f"{modality}_labels": make_labels()})
    losses, _ = model(make_training_batch(pair))
    names = ("auxiliary/rgb", "auxiliary/ir", "labelled/box")
    assert {name for name in names if losses[name] != baseline_losses[name]} == expected


@pytest.mark.parametrize("name", DETECTOR_NAMES)
@pytest.mark.parametrize("case", DEGENERATE_PAIRS)
def test_objective_and_gradients_are_finite_on_degenerate_pairs(name, case):
    model = build_small_model(name).train()
    losses, statistics = model(make_training_batch(DEGENERATE_PAIRS[case]))
    assert statistics["pseudo_labels"] == 0
    loss = sum_losses(losses)
    loss.backward()
    assert loss.isfinite()
    assert all(parameter.grad.isfinite().all() for parameter in get_trainable_parameters(model))
