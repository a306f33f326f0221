"""The cases of Ultralytics' YOLO26s-OBB, which is installed separately and is only timed."""

import tempfile
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import torch
from harness import run_requested_case, time_calls
from synthetic_inputs import CLASS_COUNT, generate_image
from ultralytics import YOLO
from ultralytics.nn.tasks import OBBModel

from act.errors import import_extra
from act.inference.backends.onnx_runtime import import_onnx_runtime

ARCHITECTURE = "yolo26s-obb.yaml"


def _build_network() -> OBBModel:
    return OBBModel(ARCHITECTURE, ch=4, nc=CLASS_COUNT, verbose=False)


def measure_inference(thread_count: int) -> dict:
    """Time one four-channel image. Ultralytics' default thread count leaves one core unused."""
    model = YOLO(ARCHITECTURE)
    model.model = _build_network()
    model.model.args = dict(imgsz=640)
    model.model.task = "obb"
    image = generate_image(channel_count=4)
    predict_image = partial(model.predict, image, verbose=False, device="cpu")
    predict_image()  # the first call sets the default thread count
    torch.set_num_threads(thread_count)
    return dict(time_calls(predict_image, repeats=25), threads=torch.get_num_threads())


def measure_onnx_runtime(precision: str) -> dict:
    """Time the exported network alone, in "float32" or in "int8" with ACT's settings."""
    runtime = import_onnx_runtime()
    network = _build_network().eval().fuse(verbose=False)
    network.model[-1].export, network.model[-1].format = True, "onnx"
    image = torch.from_numpy(generate_image(channel_count=4)).permute(2, 0, 1)[None] / 255
    inputs = dict(image=image.contiguous().numpy())
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "yolo.onnx")
        torch.onnx.export(network, (image,), path, input_names=["image"], external_data=False)
        if precision == "int8":
            quantization = import_extra("onnxruntime.quantization", "onnx")
            quantization.quantize_static(
                path,
                path,
                SimpleNamespace(get_next=partial(next, iter([inputs]), None)),
                activation_type=quantization.QuantType.QUInt8,
                per_channel=True,
                reduce_range=True,
            )
        session = runtime.InferenceSession(path)
    return time_calls(partial(session.run, None, inputs), repeats=25)


if __name__ == "__main__":
    run_requested_case(globals())
