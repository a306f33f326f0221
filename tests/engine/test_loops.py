from types import SimpleNamespace

import numpy as np
import pytest
import timm
import torch
from mmengine.hooks import Hook
from mmrotate.registry import TRANSFORMS
from safetensors.torch import save_file

from tests.helpers.runs import read_weights, train_with_hook


@TRANSFORMS.register_module(force=True)
class BlankRgbBatch:
    def __call__(self, pairs):
        return pairs._replace(rgb=torch.zeros_like(pairs.rgb))


class RecordRun(Hook):
    def __init__(self):
        self.steps = []
        self.stages = []
        self.backbone_inputs = []

    def before_train(self, runner):
        self.detectors = runner.model.student, runner.model.teacher
        self.initial_states = [
            {name: value.cpu().clone() for name, value in branch.state_dict().items()}
            for detector in self.detectors
            for branch in (detector.backbone.rgb, detector.backbone.ir)
        ]
        runner.train_loop.schedule_call(
            lambda: self.stages.append(("callback", runner.iter)), (1, 4, 0.67), min_step=2
        )
        runner.model.student.backbone.register_forward_pre_hook(
            lambda module, inputs: self.backbone_inputs.append(inputs)
        )

    def after_burn_in(self, runner):
        self.stages.append(("after_burn_in", runner.iter))

    def after_train_iter(self, runner, batch_idx, data_batch, outputs):
        student, teacher = (d.fused.head.output.bias[0].item() for d in self.detectors)
        self.steps.append(
            SimpleNamespace(
                student_bias=student,
                teacher_bias=teacher,
                rates=[group["lr"] for group in runner.optim_wrapper.optimizer.param_groups],
                has_unlabelled=data_batch.weak is not None,
            )
        )


@pytest.fixture(scope="module")
def pretrained_weights():
    with torch.random.fork_rng([]):
        torch.manual_seed(1)
        return timm.create_model("test_resnet").state_dict()


@pytest.fixture(scope="module")
def record(pretrained_weights, demo, tmp_path_factory):
    directory = tmp_path_factory.mktemp("loop")
    save_file(pretrained_weights, directory / "weights.safetensors")
    overrides = {
        "model.pretrained": str(directory / "weights.safetensors"),
        "optim_wrapper.optimizer.lr": 0.01,
        "optim_wrapper.paramwise_cfg.backbone_rate": 0.5,
        "default_hooks.param_scheduler": dict(warmup=2, epoch_factors=(1, 0.1)),
        "train_cfg.batch_transforms": dict(strong_view=[dict(type="BlankRgbBatch")]),
    }
    train_with_hook(hook := RecordRun(), demo, directory / "run", overrides)
    return hook


def test_student_and_teacher_start_from_pretrained_weights(record, pretrained_weights):
    for state in record.initial_states:
        names = state.keys() - {"input_scale", "input_shift"}  # which timm does not store
        assert all(torch.equal(state[name], pretrained_weights[name]) for name in names)


def test_unlabelled_pairs_start_after_burn_in(record):
    assert [step.has_unlabelled for step in record.steps] == [False] * 2 + [True] * 4


def test_custom_stages_run_once_at_their_steps(record):
    assert record.stages == [("after_burn_in", 2), ("callback", 4)]


def test_teacher_copies_student_during_burn_in(record):
    assert all(step.teacher_bias == step.student_bias for step in record.steps[:2])


def test_teacher_averages_student_after_burn_in(record):
    previous, step = record.steps[1:3]
    expected = (previous.teacher_bias + step.student_bias) / 2
    assert step.teacher_bias == pytest.approx(expected, abs=1e-6)
    assert abs(step.teacher_bias - step.student_bias) > 1e-4


def test_learning_rates_follow_schedule(record):
    expected = np.outer([0.5, 1, 1, 0.1, 0.1, 0.1], [0.01, 0.005])
    np.testing.assert_allclose([step.rates for step in record.steps], expected)


def test_batch_transforms_apply_to_their_view(record):
    rgb, ir = record.backbone_inputs[-1]  # two labelled pairs, then two strong views
    assert rgb.flatten(1).any(1).tolist() == [True, True, False, False]
    assert ir.flatten(1).any(1).all()


def test_ema_counts_optimizer_steps_with_accumulation(demo, tmp_path):
    train_with_hook(hook := RecordRun(), demo, tmp_path, {"optim_wrapper.accumulative_counts": 3})
    update_count = read_weights(tmp_path)["optimizer.student.fused.head.output.bias/step"]
    assert len(hook.steps) == update_count == 6
    previous, step = hook.steps[2:4]
    expected = (previous.teacher_bias + step.student_bias) / 2
    assert step.teacher_bias == pytest.approx(expected, abs=1e-6)
