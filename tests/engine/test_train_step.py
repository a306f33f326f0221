import copy

import pytest
import torch
from mmengine.optim import OptimWrapper

from act.engine import train_step
from act.engine.compilation import get_compilable_modules
from act.engine.train_step import NonFiniteError, TrainStep
from tests.helpers.host_waits import record_host_waits
from tests.helpers.models import (
    LOW_THRESHOLD_LABELLER,
    SCENE,
    STEP_NAMES,
    build_small_model,
    build_small_step,
    make_step_batch,
    make_training_batch,
)
from tests.helpers.runs import are_tensors_equal


def build_sgd(model, lr=0.01):
    return OptimWrapper(torch.optim.SGD([p for p in model.parameters() if p.requires_grad], lr))


def run_steps(model, step_count, compile=False):
    """Return the loss of each step, and the logged messages."""
    messages = []
    optimizer = build_sgd(model.train(), lr=1e-3)
    step = TrainStep(model, optimizer, compile=compile, log_message=messages.append)
    return [step(make_training_batch())["loss"].item() for _ in range(step_count)], messages


def copy_state(step):
    """Return copies of the weights, the buffers and the optimizer's state, by name."""
    state = dict(step.model.state_dict())
    for index, values in enumerate(step.optim_wrapper.optimizer.state.values()):
        state |= {f"{index}/{key}": value for key, value in values.items()}
    return {key: value.clone() for key, value in state.items()}


@pytest.mark.parametrize("name", STEP_NAMES)
def test_step_past_burn_in_waits_for_the_device_once(name):
    step, batch = build_small_step(name), make_step_batch()
    step(batch)  # this adapts the capacities, and creates the optimizer's state
    with record_host_waits() as waits:
        outputs = step([batch, batch])
    assert waits == ["tolist"]
    assert outputs["pseudo_labels"] > 0


def test_record_host_waits_finds_each_kind_of_wait():
    values = torch.arange(3.0)
    with record_host_waits() as waits:
        values[values > 0].unique().long().bincount().nonzero()
        bool(values.new_tensor([1]))
    assert len(waits) == 6


@pytest.mark.parametrize("name", STEP_NAMES)
def test_step_gives_equal_results_with_overflow_and_with_padding(name):
    results = []
    for capacity in (1, 700):
        torch.manual_seed(0)
        step = build_small_step(name)
        step.capacities.values = (10 * capacity - 9, *[capacity] * 5, *[min(capacity, 20)] * 2)
        # The repeated step of an overflow then draws the same random numbers.
        step.model.register_forward_pre_hook(lambda *_: torch.manual_seed(1) and None)
        step.optim_wrapper = build_sgd(step.model)
        results.append((step(make_step_batch()), step.model.state_dict()))
        assert (step.capacities.values[0] == 10 * capacity - 9) == (capacity > 1)
    torch.testing.assert_close(*results, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("name", ["compact", "c2former"])  # AdamW and SGD
@pytest.mark.parametrize("origin", ["loss", "gradient"])
def test_non_finite_step_changes_no_state(name, origin, device):
    step, batch = build_small_step(name, device), make_step_batch()
    step(batch)
    expected = copy_state(step)
    student = step.model.student
    if origin == "loss":
        student.backbone.mean.fill_(torch.nan)
    else:
        next(student.fused.parameters()).register_hook(lambda gradient: gradient / 0)
    with pytest.raises(NonFiniteError) as caught:
        step(batch)
    assert bool(caught.value.losses) == (origin == "loss")
    assert are_tensors_equal(expected, copy_state(step))


def test_non_finite_loss_with_finite_gradient_skips_step(monkeypatch):
    monkeypatch.setattr(train_step, "sum_losses", lambda losses: sum(losses.values()) + torch.inf)
    model = build_small_model("compact").train()
    with pytest.raises(NonFiniteError):
        TrainStep(model, build_sgd(model))(make_training_batch())


def test_accumulated_batches_give_mean_gradient():
    batches = [
        make_training_batch(pair)._replace(weak=None, strong=None)
        for pair in (SCENE, SCENE.apply_flip(False, True))
    ]
    weights = []
    for step_input in (*batches, batches):
        torch.manual_seed(0)
        model = build_small_model("compact").train()
        TrainStep(model, build_sgd(model))(step_input)
        weights.append(model.student.fused.head.output.weight)
    first, second, accumulated = weights
    torch.testing.assert_close(accumulated, (first + second) / 2)
    assert not torch.allclose(first, second)


def test_each_compilable_module_traces_as_one_graph(monkeypatch):
    eager_model = build_small_model("compact", teaching=LOW_THRESHOLD_LABELLER)
    model = copy.deepcopy(eager_model)
    graphs = []
    compile = torch.compile

    def record_graph(graph, example_inputs):
        graphs.append(graph)
        return graph.forward

    monkeypatch.setattr(
        torch,
        "compile",
        lambda function, **_: compile(function, backend=record_graph, fullgraph=True),
    )
    torch.compiler.reset()
    losses, messages = run_steps(model, 1, compile=True)
    assert losses == pytest.approx(run_steps(eager_model, 1)[0], rel=1e-4)
    assert not messages
    assert len(get_compilable_modules(model)) == 5
    assert len(graphs) in (4, 5)  # the two modality branches may share a graph


def test_compilation_failure_falls_back_to_eager_steps(monkeypatch):
    eager_model = build_small_model("compact")
    model = copy.deepcopy(eager_model)

    def compile_with_error(function, **_):
        """Fail after the backbone has updated its BatchNorm statistics."""
        return function if function.__self__ is model.student.backbone else lambda *_: 1 / 0

    monkeypatch.setattr(torch, "compile", compile_with_error)
    losses, messages = run_steps(model, 2, compile=True)
    assert losses == run_steps(eager_model, 2)[0]
    assert len(messages) == 1 and "steps run eagerly" in messages[0]
    expected = {key: value for key, value in eager_model.state_dict().items() if value.dim()}
    assert are_tensors_equal(expected, {key: model.state_dict()[key] for key in expected})


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
@pytest.mark.parametrize("name", ["c2former", "compact"])
def test_compiled_steps_match_eager_steps_on_cuda(name):
    eager_model = build_small_model(name, teaching=LOW_THRESHOLD_LABELLER).cuda()
    torch.compiler.reset()
    losses, messages = run_steps(copy.deepcopy(eager_model), 5, compile=True)
    assert losses == pytest.approx(run_steps(eager_model, 5)[0], rel=0.02)
    assert not messages
