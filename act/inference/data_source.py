"""Combining a trained model with the data of `--data`, so that both preprocess pairs alike."""

from collections.abc import Mapping
from typing import Any

import msgspec

from act.calibration.preprocessing import PairPreprocessor
from act.datasets.build import build_source
from act.datasets.source import PairSource
from act.datasets.sources.inherited_homography import inherit_homography
from act.inference.predictor import Predictor

IMAGE_KEYS = "type", "root", "rgb", "ir", "thermal", "homography"


def _merge_preprocessors(
    trained: PairPreprocessor, configured: PairPreprocessor, has_thermal_scaling: bool
) -> PairPreprocessor:
    """Override the model's `trained` preprocessor with the settings that the data states."""
    calibrations = configured.calibrations if len(trained.modalities) == 2 else ()
    return msgspec.structs.replace(
        trained,
        thermal=configured.thermal if has_thermal_scaling else trained.thermal,
        calibrations=calibrations or trained.calibrations,
        border=configured.border or trained.border,
    )


def adapt_predictor_to_data(
    predictor: Predictor, configured: PairPreprocessor, data_config: Mapping[str, Any]
) -> Predictor:
    """Derive a predictor that follows `configured`, the preprocessor of `data_config`."""
    if len(configured.modalities) == 1:
        predictor = predictor.select_modality(configured.modalities[0])
    return predictor.replace_preprocessor(
        _merge_preprocessors(predictor.preprocessor, configured, bool(data_config.get("thermal")))
    )


def add_model_homography(data_config: Mapping[str, Any], predictor: Predictor) -> Mapping[str, Any]:
    """Return `data_config` with the model's calibrations, unless it has a `homography`.

    A source reads its labels as it is built, and needs each pair's reference frame for that.
    """
    if data_config.get("homography") or len(predictor.modalities) == 1:
        return data_config
    homography = inherit_homography(data_config, predictor.preprocessor.calibrations)
    return dict(data_config, homography=homography) if homography else data_config


def build_image_source(data_config: Mapping[str, Any]) -> PairSource:
    """Build the source of `data_config`. A user's labels, lists and videos are not opened."""
    if data_config["type"] == "PairFolders":
        image_config = {key: data_config[key] for key in IMAGE_KEYS if key in data_config}
        data_config = dict(image_config, labels=None, train=None, val=None, frame_rate=0)
    return build_source(data_config)


def build_source_for_model(
    data_config: Mapping[str, Any], predictor: Predictor, with_labels: bool
) -> tuple[PairSource, Predictor]:
    """Build a source, and derive a predictor that has the same preprocessor.

    That preprocessor follows the data config, and the model's training where the config is silent.

    Args:
        data_config: A config's `data`.
        predictor: The model, which is not modified.
        with_labels: Whether label files and split lists are opened.
    """
    source = (build_source if with_labels else build_image_source)(data_config)
    predictor = adapt_predictor_to_data(predictor, source.preprocessor, data_config)
    return source.replace_preprocessor(predictor.preprocessor), predictor
