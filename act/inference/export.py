"""Exporting a detector as an ONNX graph."""

import copy
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
import numpy as np
import torch
from torch import Tensor

from act.datasets.source import PairSource
from act.errors import InputError, import_extra
from act.inference.backends.onnx_runtime import (
    CHECKSUM_PLACEHOLDER,
    ONNX_FORMAT_VERSION,
    THRESHOLD_INPUT,
    OnnxMetadata,
    OnnxPredictor,
    Precision,
    create_session,
    import_onnx_runtime,
    insert_checksum,
    is_onnx_file,
)
from act.inference.backends.pytorch import TorchPredictor
from act.inference.decoded_network import DecodedNetwork, build_network_inputs
from act.inference.export_check import generate_test_pair, measure_errors
from act.inference.opset import TRACED_OPSET, convert_opset
from act.inference.precision import convert_to_float16, quantise_to_int8
from act.inference.predictor import Predictor
from act.runtime.filesystem import write_atomically
from act.runtime.parallel import track_progress
from act.structures import Pair
from act.structures.size import Size, format_size
from act.transforms.compose import Compose
from act.version import __version__

_DEFAULT_IMAGE_SIZE = 640, 512  # for a model that does not store its own
_MIN_SIDE_LENGTH = 32
_MAX_PIXEL_COUNT = 16_000_000
_MAX_SCORE_ERROR = 0.002
_MAX_BOX_ERROR = 0.01  # 1 − IoU
_MAX_MAP_LOSS = 0.01  # from reducing the precision


class ExportData(NamedTuple):
    """The data for a reduced precision.

    Attributes:
        source: The data set.
        calibration_stems: The training pairs that set the activation ranges of int8.
        compute_map: Evaluates a predictor on other pairs. None if there are no labels.
    """

    source: PairSource
    calibration_stems: Sequence[str]
    compute_map: Callable[[Predictor], float] | None


class ExportResult(NamedTuple):
    """The properties of an exported graph.

    Attributes:
        modalities: The names of its inputs.
        image_size: The size of the pairs that it was exported for.
        input_size: The size of its inputs, which is `image_size` after the model's geometry.
        opset: Its ONNX opset.
        score_error: The float32 graph's difference from PyTorch in scores, by `compare_outputs`.
        box_error: The same in boxes, as 1 − IoU.
        mean_aps: The mAP in float32 and in the reduced precision, if they were measured.
    """

    modalities: tuple[str, ...]
    image_size: Size
    input_size: Size
    opset: int
    score_error: float
    box_error: float
    mean_aps: tuple[float, float] | None


@contextmanager
def _suppress_warnings() -> Iterator[None]:
    """Silence warnings and warning-level logs, then restore the host application's settings."""
    disabled_level = logging.root.manager.disable
    logging.disable(max(disabled_level, logging.WARNING))
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(disabled_level)


def _clear_metadata(graph: Any) -> None:
    """Remove the stack traces, which contain this machine's paths, from a `GraphProto`."""
    for element in (graph, *graph.node, *graph.value_info, *graph.initializer, *graph.output):
        del element.metadata_props[:]
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.HasField("g"):
            _clear_metadata(attribute.g)


def _trace_graph(network: DecodedNetwork, inputs: dict[str, Tensor]) -> Any:
    """Return the ONNX `ModelProto` of `network`, whose inputs are named as in `inputs`."""
    with _suppress_warnings():
        network(*inputs.values())  # the exporter would hide the `InputError` of an unsuitable head
        program = torch.onnx.export(
            network,
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=["boxes", "scores"],
            opset_version=TRACED_OPSET,
            verbose=False,
        )
    assert program is not None
    model_proto = convert_opset(program.model)
    _clear_metadata(model_proto.graph)
    return model_proto


def _serialise_graph(model_proto: Any, metadata: OnnxMetadata) -> bytes:
    """Return the file's content: `model_proto` with `metadata`, and a checksum."""
    onnx = import_extra("onnx", "onnx")
    model_proto = copy.deepcopy(model_proto)
    if any(value.name == THRESHOLD_INPUT for value in model_proto.graph.input):
        default = onnx.numpy_helper.from_array(np.array(0, np.float32), THRESHOLD_INPUT)
        model_proto.graph.initializer.append(default)  # this makes the input optional
    onnx.helper.set_model_props(model_proto, {"act": msgspec.json.encode(metadata).decode()})
    content = insert_checksum(model_proto.SerializeToString())
    onnx.checker.check_model(content)
    return content


def _can_export_fallback(predictor: TorchPredictor) -> bool:
    """Return whether there are fallback branches whose outputs the fused head can decode."""
    detector = predictor.detector
    return predictor.has_fallback and detector.spares.config["head"] == detector.config["head"]


def _build_onnx_metadata(predictor: TorchPredictor, image_size: Size) -> OnnxMetadata:
    head = predictor.detector.fused.head
    return OnnxMetadata(
        format="onnx",
        version=ONNX_FORMAT_VERSION,
        act_version=__version__,
        classes=predictor.classes,
        preprocessor=predictor.preprocessor,
        geometry=[dict(config) for config in predictor.geometry],
        image_size=image_size,
        threshold=predictor.threshold,
        score_threshold=head.score_threshold,
        nms_iou=head.nms_iou,
        max_candidates=head.max_candidates * head.levels,
        pair_record=predictor.pair_record,
        has_fallback=_can_export_fallback(predictor),
        checksum=CHECKSUM_PLACEHOLDER,
    )


def _iter_calibration_inputs(
    data: ExportData, exported: OnnxPredictor
) -> Iterator[dict[str, np.ndarray]]:
    """Yield the graph's inputs for the central tile of each calibration pair."""
    for stem in track_progress(data.calibration_stems, "Calibrating", len(data.calibration_stems)):
        pair = Pair(stem, *data.source.images(stem))
        width, height = np.minimum(pair.size, exported.get_tile_size(pair.size)).tolist()
        x, y = (pair.size[0] - width) // 2, (pair.size[1] - height) // 2
        tile = pair.apply_crop(x, y, width, height)
        yield exported.build_inputs(exported.transform(tile, np.random.default_rng(0)))


def _reduce_precision(
    model_proto: Any, exported: OnnxPredictor, precision: Precision, data: ExportData | None
) -> Any:
    """Convert `model_proto`, the float32 graph of `exported`, to `precision`."""
    if precision == "float16":
        return convert_to_float16(model_proto)
    if not (data and data.calibration_stems):
        raise InputError(
            "--data has no training pair to calibrate int8 on: add pairs that are not in 'val'"
        )
    with _suppress_warnings():
        return quantise_to_int8(model_proto, _iter_calibration_inputs(data, exported))


def export_onnx(
    predictor: TorchPredictor,
    path: Path,
    image_size: Size,
    precision: Precision = "float32",
    data: ExportData | None = None,
) -> ExportResult:
    """Write the graph for pairs of `image_size` to `path`, unless it fails a check.

    The float32 graph must agree with PyTorch, and a reduced `precision` must keep its mAP.
    """
    import_onnx_runtime()
    import_extra("onnxscript", "onnx")  # torch's exporter needs it
    pair = Compose(predictor.geometry)(generate_test_pair(image_size), np.random.default_rng(0))
    metadata = _build_onnx_metadata(predictor, image_size)
    network = DecodedNetwork(predictor.detector, metadata.has_fallback)
    model_proto = _trace_graph(network, build_network_inputs(pair, predictor))
    opset = max(entry.version for entry in model_proto.opset_import)
    content = _serialise_graph(model_proto, metadata)
    exported = OnnxPredictor(create_session(content), metadata)
    score_error, box_error = measure_errors(network, predictor, exported, pair)
    if score_error > _MAX_SCORE_ERROR or box_error > _MAX_BOX_ERROR:
        raise InputError(
            f"ONNX Runtime's result differs from PyTorch's, by {score_error:.3f} in scores and "
            f"{box_error:.3f} in IoU, so {path} is not written: upgrade onnxruntime and torch"
        )

    mean_aps = None
    if precision != "float32":
        metadata = msgspec.structs.replace(metadata, precision=precision)
        model_proto = _reduce_precision(model_proto, exported, precision, data)
        content = _serialise_graph(model_proto, metadata)
        reduced = OnnxPredictor(create_session(content), metadata)
        reduced.predict_dense(pair)  # raises if the scores are not finite
        if data and data.compute_map:
            mean_aps = data.compute_map(exported), data.compute_map(reduced)
            if mean_aps[0] - mean_aps[1] > _MAX_MAP_LOSS:
                raise InputError(
                    f"{precision} lowers the validation mAP from {mean_aps[0]:.4f} to "
                    f"{mean_aps[1]:.4f}, by more than {_MAX_MAP_LOSS}, so {path} is not written: "
                    "choose a higher --precision"
                )
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
    return ExportResult(
        predictor.modalities, image_size, pair.size, opset, score_error, box_error, mean_aps
    )


def export_model(
    predictor: Predictor,
    path: Path,
    modality: Literal["rgb", "ir"] | None = None,
    image_size: Size | None = None,
    precision: Precision = "float32",
    load_data: Callable[[Sequence[str]], ExportData] | None = None,
) -> ExportResult:
    """Validate the options of `act export`, and export the model.

    Args:
        predictor: A PyTorch model.
        path: A new file that ends in .onnx.
        modality: The graph's only input, if it is not to take all of the model's modalities.
        image_size: The width and height of the IR images (default: those of training).
        precision: The precision of the convolutions.
        load_data: Loads the data for a graph of the given modalities. int8 needs it.
    """
    if not isinstance(predictor, TorchPredictor):
        raise InputError("the model is already exported: give the run's model.safetensors")
    if not is_onnx_file(path) or path.exists():
        raise InputError(f"{path} exists, or does not end in .onnx: choose another --out")
    width, height = image_size or predictor.image_size or _DEFAULT_IMAGE_SIZE
    if min(width, height) < _MIN_SIDE_LENGTH or width * height > _MAX_PIXEL_COUNT:
        raise InputError(
            f"--size must be at least {_MIN_SIDE_LENGTH} px a side and at most "
            f"{_MAX_PIXEL_COUNT:,} pixels, got {format_size((width, height))}. Larger images are "
            "tiled"
        )
    if modality:
        predictor = predictor.select_modality(modality)
    data = load_data(predictor.modalities) if load_data else None
    return export_onnx(predictor, path, (width, height), precision, data)
