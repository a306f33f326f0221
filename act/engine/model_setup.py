"""Loading a stored model together with the config or the data file that it is evaluated on."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import msgspec
from mmengine.config import Config
from mmrotate.registry import MODELS

from act.config.auto_config import (
    adapt_config_to_source,
    adapt_data_config_to_model,
    set_default_classes,
)
from act.config.comparison import find_first_difference, to_json
from act.config.loading import apply_overrides
from act.datasets.build import build_source
from act.datasets.source import PairSource
from act.engine.storage import build_metadata, load_model, load_weights, validate_component_types
from act.errors import InputError, import_extra
from act.evaluation.external_predictions import find_prediction_metadata
from act.inference.backends.onnx_runtime import is_onnx_file
from act.inference.backends.pytorch import TorchPredictor
from act.inference.predictor import Predictor
from act.runtime.device import select_device
from act.serialization import ModelMetadata, read_model_file

# The settings in which a config may differ from the model file: those of a head that act only
# after the network, and those that describe the cameras.
_OVERRIDABLE_KEYS = (
    *("score_threshold", "nms_iou", "candidates", "lowest", "per_megapixel", "second_pass"),
    *("calibrations", "border"),
)


def _validate_same_model(path: Path, stored: dict[str, Any], configured: dict[str, Any]) -> None:
    """Raise unless the metadata `stored` in `path` agrees with every key of `configured`."""
    stored = {key: stored.get(key) for key in configured}
    if difference := find_first_difference(
        stored, configured, _OVERRIDABLE_KEYS, ("the model file", "the config")
    ):
        raise InputError(f"{path} holds another model: {difference}. Use its run's config.py")


def reject_overrides(overrides: Mapping[str, Any], sections: Collection[str], path: Path) -> None:
    """Raise if a key of `overrides` is in one of `sections`, which have no effect on `path`."""
    for key in overrides:
        if any(f"{key}.".startswith(f"{section}.") for section in sections):
            raise InputError(
                f"--cfg-options {key} has no effect on {path}: remove it, or give the run's "
                "model.safetensors"
            )


def _list_used_inputs(path: Path) -> set[str]:
    """Return the inputs that an ONNX graph reads. An RGB-only backbone leaves "ir" unused."""
    graph = import_extra("onnx", "onnx").load(path, load_external_data=False).graph
    return {value.name for value in graph.input} & {
        name for node in graph.node for name in node.input
    }


def _load_onnx_model_and_source(
    path: Path, config: Config, data_only: bool
) -> tuple[Predictor, PairSource]:
    predictor: Predictor = load_model(path)
    stored = dict(classes=predictor.classes, preparation=to_json(predictor.preprocessor))
    if data_only:
        adapt_data_config_to_model(config, predictor.classes, stored["preparation"])
    source = build_source(config.data)
    modality, preprocessor = config.get("modality"), source.preprocessor
    if modality in preprocessor.modalities and predictor.modalities == (modality,):
        preprocessor = preprocessor.select_modality(modality, predictor.image_size)
    elif modality and _list_used_inputs(path) != {modality}:
        predictor = predictor.select_modality(modality)  # raises if the graph needs other inputs
    configured = dict(classes=source.classes, preparation=to_json(preprocessor))
    _validate_same_model(path, stored, configured)
    return predictor, source


def build_prediction_source(directory: Path, config: Config, data_only: bool) -> PairSource:
    """Build the source of `config`, for evaluating the prediction files in `directory`.

    With `data_only`, a data file that names no classes takes those of the predictions' model, if
    they include every class of its labels.
    """
    source = build_source(config.data)
    metadata = find_prediction_metadata(directory)
    if data_only and metadata and not config.data.get("classes"):
        model_names = set(map(str.casefold, metadata.classes))
        if source.classes and model_names >= set(map(str.casefold, source.classes)):
            set_default_classes(config, list(metadata.classes))
            source = build_source(config.data)
    if source.file_source is None:
        raise InputError(
            f"the pairs of data.type '{config.data.type}' are not files, so {directory} cannot be "
            "matched to them: give a model"
        )
    return source


def load_model_and_source(
    path: Path, config: Config, overrides: Mapping[str, Any], data_only: bool
) -> tuple[Predictor, PairSource]:
    """Build the config's detector and source, and load the weights of `path`.

    Args:
        path: A model, a checkpoint or an ONNX file, which must agree with `config`.
        config: The config. It is completed in place from the model and the source.
        overrides: Values by dotted key, which take precedence over those from the model.
        data_only: Whether only the data comes from `config`, and the detector from the model.
    """
    if is_onnx_file(path):
        reject_overrides(overrides, ("model.detector", "val_dataloader.geometry"), path)
        if overrides.get("model.precision") == "bfloat16":  # a graph is float32
            reject_overrides(overrides, ("model.precision",), path)
        return _load_onnx_model_and_source(path, config, data_only)
    model_file = read_model_file(path)
    metadata = model_file.metadata
    if data_only:
        validate_component_types(model_file, path)
        config.model.detector = {"type": "PairDetector", **metadata["detector"]}
        config.val_dataloader.geometry = metadata["geometry"]
        adapt_data_config_to_model(config, metadata["detector"]["classes"], metadata["preparation"])
        apply_overrides(config, overrides)
    source = build_source(config.data)
    # A detector with single-modality branches is built whole, and `modality` selects a branch.
    branch_modality = config.pop("modality", None) if metadata["detector"].get("spares") else None
    adapt_config_to_source(config, source)
    stored = msgspec.convert(metadata, ModelMetadata)
    predictor = TorchPredictor(
        MODELS.build(config.model.detector),
        config.val_dataloader.get("geometry", ()),
        config.model.get("precision", "auto"),
        source.preprocessor,
        stored.image_size,
        stored.threshold,
        pair_record=stored.pair_record,
    )
    _validate_same_model(path, metadata, build_metadata(predictor))
    load_weights(predictor.detector.to(select_device()), model_file, path)
    if branch_modality:
        predictor = predictor.select_modality(branch_modality)
    return predictor, source
