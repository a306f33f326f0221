"""The fused network computes what the detector does, and a predictor is immutable."""

import pickle
from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from act.inference.backends import pytorch
from act.inference.backends.pytorch import FusedNetwork, TorchPredictor
from act.models.semi_supervised.cmc_mt import get_ema_tensors, update_ema
from act.structures.detections import Detections
from tests.helpers.models import build_small_model, make_image_batch, randomise_batch_norm

BLACK_IMAGE = np.zeros((32, 32, 3), np.uint8)
# Operators that move a value to or from the host, or whose output shape depends on the data.
UNCAPTURABLE_OPERATORS = {
    *("lift_fresh", "_local_scalar_dense", "equal"),
    *("nonzero", "index", "masked_select"),
}


@pytest.mark.parametrize("name", ["c2former", "compact"])
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-4), ("bfloat16", 0.03)])
def test_fused_network_matches_detector(name, precision, tolerance, device):
    detector = randomise_batch_norm(build_small_model(name).teacher.to(device))
    network = FusedNetwork(detector, precision)
    for shape in [(64, 96)] * 3 + [(45, 77), (7, 5)]:
        images = make_image_batch(*shape, device=device)
        with sdpa_kernel(SDPBackend.MATH):
            expected = detector(*images)
        assert_close(network(*images), expected, atol=tolerance, rtol=tolerance)
    assert network._can_capture == (device.type == "cuda")  # so no capture has failed


@pytest.mark.parametrize("name", ["c2former", "compact"])
def test_fused_network_uses_only_capturable_operators(name):
    operator_names = set()

    class OperatorRecorder(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            operator_names.add(operator.overloadpacket.__name__)
            return operator(*args, **kwargs or {})

    network = FusedNetwork(build_small_model(name).teacher, "float32")
    images = make_image_batch(64, 64)
    with OperatorRecorder():
        network(*images)
    assert "relu" in operator_names or "cat" in operator_names
    assert not operator_names & UNCAPTURABLE_OPERATORS


def test_fused_network_runs_eagerly_after_failed_capture(monkeypatch):
    def raise_capture_error(*arguments):
        raise RuntimeError("no capture")

    monkeypatch.setattr(pytorch, "CudaGraphRunner", raise_capture_error)
    network = FusedNetwork(build_small_model("compact").teacher, "float32")
    network._can_capture = True
    images = make_image_batch(32, 32)
    expected = network(*images)
    with pytest.warns(UserWarning, match="without CUDA graphs"):
        assert_close(network(*images), expected)


@pytest.fixture
def small_model():
    model = build_small_model("compact")
    model.teacher.fused.head.score_threshold = 0
    return model


def test_predictor_follows_weight_updates(small_model):
    predictor = TorchPredictor(small_model.teacher)
    assert predictor(BLACK_IMAGE, BLACK_IMAGE).scores[0] < 0.01
    small_model.student.fused.head.output.bias.data[0] = 5
    update_ema(get_ema_tensors(small_model.teacher), get_ema_tensors(small_model.student), 0)
    assert predictor(BLACK_IMAGE, BLACK_IMAGE).scores[0] > 0.3


def test_predictor_unpickles_in_inference_mode(small_model):
    small_model.teacher.fused.head.output.bias.data[0] = 5
    predictor = TorchPredictor(small_model.teacher)
    predictor(BLACK_IMAGE, BLACK_IMAGE)  # builds the fused network, which is not pickled
    with torch.inference_mode():
        assert pickle.loads(pickle.dumps(predictor))(BLACK_IMAGE, BLACK_IMAGE).scores[0] > 0.3


def test_predictor_rejects_assignment(small_model):
    with pytest.raises(FrozenInstanceError):
        TorchPredictor(small_model.teacher).precision = "float32"


def test_derived_predictor_has_separate_network(small_model):
    predictor = TorchPredictor(small_model.teacher, precision="float32")
    network = predictor.network
    assert replace(predictor, precision="bfloat16").network.precision == "bfloat16"
    assert predictor.network is network


def test_resize_on_device_matches_resize_on_host(small_model, monkeypatch):
    inputs = []

    def record_inputs(_, rgb, ir, *arguments):
        inputs.append(torch.stack([rgb, ir]).float())
        boxes = torch.tensor([[50.0, 25, 20, 10, 0]]).expand(2, 5)
        detections = Detections(boxes, torch.ones(2), torch.tensor([2, 1]))
        return [detections.select(slice(index)) for index in range(len(rgb))]

    monkeypatch.setattr(FusedNetwork, "predict", record_inputs)
    images = np.random.default_rng(0).integers(0, 256, (3, 2, 48, 64, 3), np.uint8)
    geometry = [dict(type="ResizePair", scale=1.25), dict(type="RealignRgb", tolerance=10)]
    for device_types in ((), ("cpu",)):
        monkeypatch.setattr(pytorch, "_RESIZING_DEVICE_TYPES", device_types)
        predictor = TorchPredictor(small_model.teacher, geometry)
        results = dict(predictor.predict_stream((i, *pair) for i, pair in enumerate(images)))
        assert [results[index].classes.tolist() for index in range(3)] == [[], [2], [2, 1]]
        assert results[1].boxes.tolist() == [[40, 20, 16, 8, 0]]
    (realignment,) = predictor.transform.transforms
    assert realignment.tolerance == pytest.approx(8)
    assert_close(*inputs, atol=1, rtol=0)
