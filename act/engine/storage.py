"""Saving a predictor, and loading one from a model, a checkpoint or an ONNX file."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec
import torch
from mmrotate.registry import MODELS

from act.config.comparison import to_json
from act.config.custom_modules import import_requested_modules
from act.engine.onnx_storage import load_onnx_model
from act.engine.parts import validate_detector_config, validate_geometry_config
from act.errors import InputError
from act.inference.backends.onnx_runtime import OnnxPredictor, is_onnx_file
from act.inference.backends.pytorch import TorchPredictor
from act.models.detectors.pair_detector import PairDetector
from act.models.networks.stored_configs import remove_weight_sources, validate_network_configs
from act.registry import build_component
from act.runtime.device import select_device
from act.serialization import (
    CORRUPT_FILE_MESSAGE,
    ModelFile,
    ModelMetadata,
    get_detector_tensors,
    read_model_file,
    write_model_file,
)


def build_metadata(predictor: TorchPredictor) -> dict[str, Any]:
    """Return everything but the weights that a model file needs, as JSON values."""
    detector = predictor.detector
    detector_config = dict(remove_weight_sources(detector.config), classes=detector.classes)
    if type(detector) is not PairDetector:
        detector_config["type"] = type(detector).__name__
    return to_json(
        dict(
            detector=detector_config,
            geometry=predictor.geometry,
            preparation=predictor.preprocessor,
            frame=predictor.image_size,
            threshold=predictor.threshold,
            pair_record=predictor.pair_record,
        )
    )


def save_model(path: Path, predictor: TorchPredictor) -> None:
    """Write the predictor's detector and settings to the model file `path`."""
    model_file = ModelFile(build_metadata(predictor), predictor.detector.state_dict())
    write_model_file(path, "model", model_file)


def load_weights(detector: PairDetector, model_file: ModelFile, path: Path) -> None:
    """Load the weights of `model_file`, read from `path`, and set evaluation mode."""
    try:
        detector.load_state_dict(get_detector_tensors(model_file))
    except RuntimeError:
        raise InputError(
            f"{path} holds the weights of another model: use its run's config.py"
        ) from None
    detector.eval()


def validate_component_types(model_file: ModelFile, path: Path) -> None:
    """Raise unless the configs in `model_file`, read from `path`, name only storable types."""
    import_requested_modules()
    validate_detector_config(model_file.metadata["detector"], path)
    validate_network_configs(model_file.metadata["detector"], path)
    validate_geometry_config(model_file.metadata["geometry"], path)


def _load_torch_model(path: Path) -> TorchPredictor:
    model_file = read_model_file(path)
    validate_component_types(model_file, path)
    metadata = msgspec.convert(model_file.metadata, ModelMetadata)
    try:
        predictor = TorchPredictor(
            build_component(MODELS, {"type": "PairDetector", **metadata.detector}),
            metadata.geometry,
            preprocessor=metadata.preprocessor,
            image_size=metadata.image_size,
            threshold=metadata.threshold,
            pair_record=metadata.pair_record,
        )
    except (TypeError, ValueError, KeyError, AttributeError, AssertionError, RuntimeError):
        raise InputError(f"{path} {CORRUPT_FILE_MESSAGE}") from None
    load_weights(predictor.detector, model_file, path)
    return predictor


def load_model(path: Path | str) -> TorchPredictor | OnnxPredictor:
    """Load a model, a checkpoint's teacher or an ONNX file exactly as it is stored.

    No config or other file is needed. A PyTorch detector is on the CPU.
    """
    path = Path(path)
    return load_onnx_model(path) if is_onnx_file(path) else _load_torch_model(path)


def load_for_inference(path: Path, device: str | None = None) -> TorchPredictor | OnnxPredictor:
    """Load a model as `load_model` does, and complete the settings that prediction needs.

    `device` defaults to a GPU, if there is one.
    """
    if is_onnx_file(path):
        return load_onnx_model(path, device)
    predictor = _load_torch_model(path)
    predictor.detector.to(torch.device(device) if device else select_device())
    # A model that stores no image size was most likely trained on the size that it resizes to.
    resize_targets = (tuple(config["size"]) for config in predictor.geometry if config.get("size"))
    image_size = predictor.image_size or next(resize_targets, None)
    preprocessor = predictor.preprocessor
    if predictor.detector.backbone.modalities == ("ir",):  # even if it was trained on pairs
        preprocessor = preprocessor.select_modality("ir", None)
    return replace(predictor, image_size=image_size, preprocessor=preprocessor)
