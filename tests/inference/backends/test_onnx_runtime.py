import pytest

from act.errors import InputError
from act.inference.backends.onnx_runtime import import_onnx_runtime, select_providers

TENSORRT, CUDA, CPU = (f"{name}ExecutionProvider" for name in ("Tensorrt", "CUDA", "CPU"))


@pytest.mark.parametrize(
    ("device", "available", "expected"),
    [
        (None, [TENSORRT, CUDA, CPU], {CUDA: {}, CPU: {}}),
        ("cpu", [TENSORRT, CUDA, CPU], {CPU: {}}),
        ("cuda:1", [CUDA, CPU], {CUDA: dict(device_id="1"), CPU: {}}),
        ("cuda", [CPU], {CPU: {}}),
        ("tensorrt", [TENSORRT, CUDA, CPU], {TENSORRT: {}, CUDA: {}, CPU: {}}),
    ],
)
def test_select_providers_follows_device(monkeypatch, device, available, expected):
    monkeypatch.setattr(import_onnx_runtime(), "get_available_providers", lambda: available)
    assert select_providers(device) == list(expected.items())


def test_select_providers_rejects_missing_tensorrt(monkeypatch):
    monkeypatch.setattr(import_onnx_runtime(), "get_available_providers", lambda: [CPU])
    with pytest.raises(InputError, match="onnxruntime-gpu"):
        select_providers("tensorrt")
