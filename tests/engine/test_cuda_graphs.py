from dataclasses import replace

import pytest
import torch
from mmengine.hooks import Hook
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.testing import assert_close

from act.engine.cuda_graphs import StepGraphs, should_capture
from act.engine.optimizer import BackboneAndRest
from act.engine.train_step import NonFiniteError, TrainStep
from act.models.semi_supervised.baselines.dense import MeanTeacher
from act.structures.batch import map_tensors
from tests.conftest import needs_gpu
from tests.helpers.models import (
    SCENE,
    STEP_NAMES,
    build_small_model,
    build_small_step,
    make_step_batch,
)
from tests.helpers.runs import TINY_CONFIG, TINY_PLUS_CONFIG, run_training
from tests.helpers.simulated_graphs import simulate_cuda_graphs

# The first three have equal shapes, and the last has fewer boxes.
PAIRS = (
    *(SCENE.apply_flip(horizontal, vertical) for horizontal, vertical in ((0, 0), (0, 1), (1, 0))),
    replace(SCENE, rgb_labels=SCENE.rgb_labels[:1], ir_labels=SCENE.ir_labels[:1]),
)


def build_step(name, device, **arguments):
    """Build a step with SGD, which does not amplify rounding errors as Adam does."""
    torch.manual_seed(0)
    step = build_small_step(name, device, **arguments)
    step.capacities.values = (9999, *[500] * 5, 20, 20)
    optimizer = dict(type="SGD", lr=1e-3, momentum=0.9)
    constructor = BackboneAndRest(dict(optimizer=optimizer, clip_grad=dict(max_norm=35)))
    step.optim_wrapper = constructor(step.model)
    return step


def run_steps(step, pair_indices):
    """Run a step on each tuple of indices into `PAIRS`. Return the outputs and the final state."""
    outputs = []
    for seed, indices in enumerate(pair_indices):
        torch.manual_seed(seed)
        outputs.append(step([make_step_batch(PAIRS[index]) for index in indices]))
    return outputs, step.model.state_dict()


def test_custom_code_is_captured_only_on_request():
    class RampUpHook(Hook):
        pass

    messages = []
    assert should_capture(None, build_small_model("plus_compact").modules(), messages.append)
    assert should_capture(True, [RampUpHook()], messages.append)
    assert not should_capture(False, [], messages.append)
    assert not should_capture(None, [RampUpHook()], messages.append)
    assert len(messages) == 1 and "RampUpHook" in messages[0]


def test_simulated_graphs_equal_eager_steps_with_accumulation(monkeypatch):
    pair_indices = [(0, 3), (1, 3), (2, 0)]
    expected = run_steps(build_step("plus_compact", "cpu"), pair_indices)

    def list_state():
        gradients = [p.grad for p in step.model.parameters() if p.grad is not None]
        return [*step.model.buffers(), *gradients]

    simulate_cuda_graphs(monkeypatch, list_state)
    step = build_step("plus_compact", "cpu", capture=True)
    assert_close(run_steps(step, pair_indices), expected, atol=1e-5, rtol=1e-4)
    assert step.graphs.replay_count == 4


def test_failed_capture_falls_back_to_eager_steps(monkeypatch):
    expected = run_steps(build_step("compact", "cpu"), [(0,), (1,)])

    def fail_after_pass(self, function, batch):
        function(batch)
        raise RuntimeError("operation not permitted when stream is capturing\nmore text")

    simulate_cuda_graphs(monkeypatch, list)
    monkeypatch.setattr(StepGraphs, "_capture_pass", fail_after_pass)
    messages = []
    step = build_step("compact", "cpu", capture=True, log_message=messages.append)
    assert_close(run_steps(step, [(0,), (1,)]), expected)
    assert len(messages) == 1 and messages[0].endswith("when stream is capturing")


@pytest.mark.filterwarnings("ignore:CUDA is not available")
@pytest.mark.parametrize("name", ["c2former", "plus_compact"])
def test_step_runs_on_fake_cuda_tensors(monkeypatch, name):
    """Fake tensors have no values, and reject a mix of devices or a data-dependent shape."""
    model = build_small_model(name, precision="bfloat16").train()
    batch = make_step_batch()

    def make_fake(tensor):
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cuda")

    def assign_gradients(loss):
        for parameter in model.student.parameters():
            parameter.grad = torch.zeros_like(parameter)

    def read_status(status):
        statuses.append(status)
        return [0] * len(status)

    statuses = []
    monkeypatch.setattr(torch.backends.cudnn, "enabled", False)  # its sampler has no fake kernel
    with FakeTensorMode():
        for module in model.modules():
            for key, value in list(module.named_parameters(recurse=False)):
                setattr(module, key, nn.Parameter(make_fake(value), value.requires_grad))
            for key, value in list(module.named_buffers(recurse=False)):
                setattr(module, key, make_fake(value))
        batch = map_tensors(make_fake, batch)
        monkeypatch.setattr(type(batch.labelled.rgb), "tolist", read_status)
        if not torch.cuda.is_available():  # autograd's engine needs a CUDA context
            monkeypatch.setattr(torch.Tensor, "backward", assign_gradients)
        optimizer = dict(type="AdamW", lr=1e-3)  # fused SGD has no fake kernel
        constructor = BackboneAndRest(dict(optimizer=optimizer, clip_grad=dict(max_norm=35)))
        outputs = TrainStep(model, constructor(model))(batch)
    assert len(statuses) == 1
    assert all(value.is_cuda for value in outputs.values())


@needs_gpu
@pytest.mark.parametrize("name", STEP_NAMES)
@pytest.mark.parametrize(
    "pair_indices", [[(0,), (3,), (1,), (3,), (2,)], [(0, 3), (1, 3), (2, 0)]], ids=len
)
def test_captured_steps_equal_eager_steps_on_cuda(monkeypatch, name, pair_indices):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    messages = []
    step = build_step(name, "cuda", capture=True, log_message=messages.append)
    actual = run_steps(step, pair_indices)
    assert messages == []
    assert step.graphs.replay_count == sum(map(len, pair_indices)) - 2
    assert_close(actual, run_steps(build_step(name, "cuda"), pair_indices), atol=1e-3, rtol=1e-2)


@needs_gpu
@pytest.mark.parametrize("name", STEP_NAMES)
def test_captured_step_reports_overflow_and_non_finite_values_on_cuda(name):
    step = build_small_step(name, "cuda", "auto", capture=True)
    step.model.teaching.threshold = 0.3
    step.model.teacher.head.max_candidates = 100
    run_steps(step, [(0,)] * 4)
    assert step.graphs.replay_count > 0

    capacities = step.capacities.values
    for class_layer in step.model.teacher.head.class_layers:
        step.model.teacher.head.get_submodule(class_layer).bias.fill_(3)
    (outputs, *_), state = run_steps(step, [(0,)] * 4)
    assert outputs["pseudo_labels"] > 0 and step.capacities.values != capacities

    expected = {key: value.clone() for key, value in state.items()}
    step.model.student.backbone.mean.fill_(torch.nan)
    with pytest.raises(NonFiniteError):
        run_steps(step, [(0,)])
    assert_close(step.model.state_dict(), expected, atol=0, rtol=0)
    assert step.graphs


@needs_gpu
def test_dynamic_baseline_runs_eagerly_on_cuda():
    messages = []
    step = build_step("compact", "cuda", capture=True, log_message=messages.append)
    step.model.teaching = MeanTeacher()
    run_steps(step, [(0,)] * 3)
    assert len(messages) == 1 and "steps run eagerly" in messages[0]


@needs_gpu
@pytest.mark.parametrize("config", [TINY_CONFIG, TINY_PLUS_CONFIG], ids=lambda path: path.stem)
def test_training_run_replays_graphs_on_cuda(monkeypatch, capsys, demo, tmp_path, config):
    replays = []
    replay = torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda self: replays.append(replay(self)))
    options = "--cfg-options", "train_cfg.epoch_steps=25", "train_cfg.burn_in=15"
    assert run_training(demo, tmp_path, *options, config=config) == 0
    assert "CUDA graph" not in capsys.readouterr().out
    assert len(replays) >= 10
