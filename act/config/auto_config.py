"""Adapting a config to its data: what the source dictates, and the defaults of `--data`."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
import numpy as np
import psutil
from mmengine.config import Config

from act.calibration.camera_modes import Calibration
from act.calibration.preprocessing import PairPreprocessor
from act.config.loading import CONFIG_DIRECTORY
from act.config.viewpoint import is_nadir_view
from act.datasets.build import DataSplits
from act.datasets.index.class_map import DEFAULT_IGNORED_NAMES
from act.datasets.source import PairSource
from act.datasets.sources.inherited_homography import inherit_homography
from act.datasets.sources.pair_folders import PairFolders
from act.errors import InputError
from act.transforms.registration import remove_registration

DEFAULT_CONFIG = CONFIG_DIRECTORY / "_base_" / "act_plus_compact.py"
_BASE_OBJECT_COUNT = 700  # the labelled objects of the data that `DEFAULT_CONFIG` was tuned on
_BYTES_PER_PIXEL = 6  # of a decoded pair: two images of three channels


def adapt_config_to_source(config: Config, source: PairSource) -> None:
    """Set the detector's classes, and its modality if the config or `source` has only one."""
    config.model.detector.classes = source.classes
    if isinstance(source, PairFolders) and not config.data.get("classes"):
        # Stored explicitly, so that the run's config keeps its meaning when labels are added.
        config.data.update(classes=source.classes, ignore=source.class_map.ignore)
    modality, available_modalities = config.get("modality"), source.preprocessor.modalities
    if len(available_modalities) == 1:
        if modality not in (None, *available_modalities):
            raise InputError(
                f"'modality' is '{modality}', but the data has only '{available_modalities[0]}' "
                f"images: add the key '{modality}' to the data"
            )
        modality = available_modalities[0]
    adapt_config_to_modality(config, modality)
    _validate_backbone_modality(config.model.detector.backbone, modality, available_modalities)


def _validate_backbone_modality(
    backbone: Mapping[str, Any], modality: str | None, available_modalities: Sequence[str]
) -> None:
    """Raise if the config `backbone` would receive an image that is not of `modality`."""
    backbone_modality = backbone.get("modality")
    if modality in (None, backbone_modality):
        return
    if backbone_modality:
        raise InputError(
            f"'modality' or the data selects '{modality}', but model.detector.backbone.modality "
            f"is '{backbone_modality}': make them equal"
        )
    if len(available_modalities) == 2:
        unused_modality = "rgb" if modality == "ir" else "ir"
        raise InputError(
            f"'modality' is '{modality}', but the custom backbone {backbone['type']} takes both "
            f"images: set model.detector.backbone.type=TwoStreams to use one branch, or "
            f"data.{unused_modality}=None to give the {modality} image to both of its inputs"
        )


def adapt_config_to_modality(config: Config, modality: str | None) -> None:
    """Reduce a built-in two-stream backbone to `modality`, and remove what needs both images.

    With a `modality` of None, `config` is unchanged.
    """
    from act.models.streams import build_single_stream_config  # imports torch

    backbone = config.model.detector.backbone
    if modality and backbone.type in ("TwoStreams", "ExchangingStreams"):
        if backbone.type == "ExchangingStreams":
            backbone = dict(frozen_statistics=True) | dict(backbone, strides=(8, 16, 32))
        config.model.detector.backbone = build_single_stream_config(backbone, modality)
        config.model.update(auxiliary=None, alignment=None)
        config.model.detector.pop("spares", None)
        if geometry := config.val_dataloader.get("geometry"):
            config.val_dataloader.geometry = remove_registration(geometry)


def adapt_to_initial_detector(config: Config, initial: Mapping[str, Any]) -> None:
    """Take the backbone depth and the RoI crop size of `initial`, the detector of `--init`."""
    from act.models.networks.build import SHALLOW_PREFIX  # both import torch
    from act.ops.roi_crop import DEFAULT_CROP_SIZE

    backbone, roi_head = config.model.detector.backbone, config.model.detector.get("closeups")
    initial_name = initial.get("backbone", {}).get("name")
    name = backbone.get("name")
    if initial_name == f"{SHALLOW_PREFIX}{name}" or name == f"{SHALLOW_PREFIX}{initial_name}":
        backbone.name = initial_name
    if roi_head and "crop_size" in roi_head and "closeups" in initial:
        roi_head.crop_size = tuple(initial["closeups"].get("crop_size", DEFAULT_CROP_SIZE))


def adapt_data_config_to_model(
    config: Config, classes: list[str], preprocessing: Mapping[str, Any]
) -> None:
    """Fill in the keys that a data file omits from a stored model's metadata.

    Args:
        config: The config, whose `data` is changed in place.
        classes: The model's class names.
        preprocessing: The model's `PairPreprocessor`, as JSON.
    """
    config.data.setdefault("thermal", preprocessing["thermal"])
    set_default_homography(config, msgspec.convert(preprocessing, PairPreprocessor).calibrations)
    set_default_classes(config, classes)


def set_default_homography(config: Config, calibrations: Sequence[Calibration]) -> None:
    """Give a model's `calibrations` to the data of `config`, if it needs them and has none."""
    if "homography" not in config.data and (
        homography := inherit_homography(config.data, calibrations)
    ):
        config.data.homography = homography


def set_default_classes(config: Config, classes: list[str]) -> None:
    """Give a model's `classes` to the data of `config`, unless that names its own."""
    if not config.data.get("classes"):
        config.data.update(
            classes=classes, ignore=[*config.data.get("ignore", ()), *DEFAULT_IGNORED_NAMES]
        )


def _find_transform(
    geometry: Sequence[Mapping[str, Any]], type_name: str
) -> tuple[int, Mapping[str, Any]]:
    """Return the index and the config of the first transform of type `type_name`."""
    index = [transform["type"] for transform in geometry].index(type_name)
    return index, geometry[index]


def _compute_scale(box_sizes: np.ndarray, base_scale: float) -> float:
    """Return the image scale nearest to `base_scale` that makes the median object 16 to 32 px.

    The detector is most accurate in that range. `box_sizes` is (N, 2), in image pixels.
    """
    median_size = float(np.median(np.sqrt(box_sizes.prod(1))))
    scale = np.clip(base_scale, 16 / median_size, 32 / median_size)
    return round(float(np.clip(scale, 0.05, 3)), 2)


def _compute_crop_size(box_sizes: np.ndarray, scale: float, base_crop_size: int) -> int:
    """Return the network's input side length, a multiple of 16 px that fits 98% of the objects."""
    object_length = np.percentile(box_sizes[:, 0], 98) * scale
    return int(np.clip(16 * round(object_length / 16), base_crop_size, 256))


def _compute_schedule(
    object_count: int, base_schedule: Mapping[str, Any], device_factor: int
) -> dict[str, int]:
    """Lengthen the run with the square root of `object_count`, at most threefold.

    It is never shortened: with few labels, more is left to learn from the unlabelled pairs.
    """
    base_epochs = base_schedule["epochs"]
    base_step_count = base_epochs * base_schedule["epoch_steps"]
    data_factor = float(np.clip(math.sqrt(object_count / _BASE_OBJECT_COUNT), 1, 3))
    step_count = base_step_count * data_factor * device_factor
    epochs = round(base_epochs * step_count / base_step_count)
    return {
        "train_cfg.epochs": epochs,
        "train_cfg.epoch_steps": 50 * round(step_count / epochs / 50),
    }


def _get_image_sizes(source: PairSource, stems: Sequence[str]) -> np.ndarray:
    """Return the width and the height (N, 2) of each pair's reference frame."""
    file_source = source.file_source
    assert file_source is not None, "a data file describes image files"
    return np.array([file_source.image_index.get_sizes(stem)[1] for stem in stems])


def compute_default_overrides(
    base: Config, source: PairSource, splits: DataSplits, gpu: bool, nadir: bool | None = None
) -> dict[str, Any]:
    """Adapt a recipe to the object sizes, the viewpoint, the amount of data and the machine.

    Only the labels of `splits.labelled` are read.

    Args:
        base: `DEFAULT_CONFIG`, with any preset.
        source: The data, whose images must be files.
        splits: The pairs of the run.
        gpu: Whether training runs on a GPU, which doubles the batch size and the step count.
        nadir: Whether the camera looks straight down. None infers it.

    Returns:
        Overrides by dotted key.
    """
    base_dataset = base.train_dataloader.dataset
    train_resize_index, train_resize = _find_transform(base_dataset.geometry, "ResizePair")
    val_resize_index, val_resize = _find_transform(base.val_dataloader.geometry, "ResizePair")
    base_crop_size = train_resize["size"][0]
    device_factor = 2 if gpu else 1

    labels = [source.labels(stem)[1] for stem in splits.labelled]
    image_sizes = _get_image_sizes(source, splits.labelled)
    box_sizes = np.concatenate([pair_labels.objects.boxes[:, 2:4] for pair_labels in labels])
    scale = _compute_scale(box_sizes, val_resize["scale"])
    crop_size = _compute_crop_size(box_sizes, scale, base_crop_size)
    # Larger crops come in smaller batches, which keeps the pixels of a step constant.
    area_ratio = (base_crop_size / crop_size) ** 2
    crop_count = max(round(base_dataset.labelled_pairs * area_ratio), 4) * device_factor

    pixel_count = float(np.median(image_sizes.prod(1)))
    pair_count = len(splits.labelled) + len(splits.unlabelled)
    decoded_gb = _BYTES_PER_PIXEL * pixel_count * pair_count / 2**30
    # If the images do not stay in memory, decoding one for each crop would cost too much.
    crops_per_pair = 1 if decoded_gb < 2 else int(np.clip(pixel_count // 8e4, 1, crop_count // 2))
    memory_gb = psutil.virtual_memory().total / 2**30
    dataset_overrides: dict[str, Any] = {
        "labelled_pairs": crop_count,
        "unlabelled_pairs": crop_count,
        "crop.side": (round(0.78 * crop_size / scale), round(1.3 * crop_size / scale)),
        f"geometry.{train_resize_index}.size": (crop_size, crop_size),
        "closeups.scale": scale,
        "crops_per_pair": crops_per_pair,
        "cache_gb": round(min(memory_gb / (32 if gpu else 4), 4), 1),
    }
    if len(source.preprocessor.modalities) == 1:  # `DegradeOneModality` needs both
        dataset_overrides["strong_view"] = [dict(type="DistortRgb"), dict(type="DistortIr")]
    if is_nadir_view(labels, image_sizes[:, 1].tolist()) if nadir is None else nadir:
        index, rotation = _find_transform(base_dataset.geometry, "TurnPair")
        dataset_overrides[f"geometry.{index}"] = dict(rotation, degrees=180, probability=1)
        dataset_overrides["closeups.vertical_flip"] = True

    # The hooks that run the detector on full images each have a budget of input pixels.
    input_pixel_count = pixel_count * scale**2
    return {
        **{f"train_dataloader.dataset.{key}": value for key, value in dataset_overrides.items()},
        f"val_dataloader.geometry.{val_resize_index}.scale": scale,
        **_compute_schedule(len(box_sizes), base.train_cfg, device_factor),
        "default_hooks.mining.most_pairs": int(np.clip(1e8 / input_pixel_count, 10, 200)),
        "default_hooks.scouting.most_pairs": int(np.clip(1e9 / input_pixel_count, 20, 2000)),
    }
