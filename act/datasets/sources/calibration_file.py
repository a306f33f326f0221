"""Calibration files: any data file, and the files that `act check` and `act predict` write."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from act.calibration.camera_modes import Calibration
from act.calibration.preprocessing import PairPreprocessor, ThermalScaling
from act.datasets.footage import Footage
from act.datasets.index.file_search import MODALITIES
from act.datasets.sources.data_config import parse_data_config, read_data_file
from act.datasets.sources.data_footage import find_data_footage, get_data_locations
from act.datasets.sources.homography import build_footage_calibrations, describe_calibrations
from act.errors import InputError, prefix_errors
from act.formats.images import IMAGE_SUFFIXES
from act.formats.videos import VIDEO_SUFFIXES
from act.runtime.filesystem import write_text_atomically

CALIBRATION_FILE_NAME = "calibration.yaml"


def quote_string(text: str) -> str:
    """Return `text` as a YAML scalar on one line."""
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=2**30).strip()


def format_homography(values: Mapping[str, Any]) -> list[str]:
    """Return the lines of a data file for the result of `describe_calibrations`."""
    if list(values) == ["."]:
        return [f"homography: {json.dumps(values['.'])}"]
    lines = (f"  {quote_string(name)}: {json.dumps(value)}" for name, value in values.items())
    return ["homography:", *lines] if values else []


def write_calibration_file(path: Path, calibrations: Sequence[Calibration]) -> None:
    """Write `calibrations` with their image sizes, as the `homography` key of a data file."""
    lines = [
        "# Give this file to `act predict` as --calibration, or copy the key into a data file.",
        *format_homography(describe_calibrations(calibrations)),
    ]
    write_text_atomically(path, "".join(f"{line}\n" for line in lines))


def _build_data_calibrations(
    data: Mapping[str, Any], footage: Sequence[Footage]
) -> tuple[Calibration, ...]:
    """Build the calibrations of a config's `data`, whose subdirectories need not exist."""
    config = parse_data_config({key: data.get(key) for key in ("homography", "thermal")})
    return build_footage_calibrations(config, footage, checks_directories=False)


def build_video_preprocessor(
    data: Mapping[str, Any], videos: Sequence[Footage]
) -> PairPreprocessor:
    """Build the preprocessor of a config's `data` that has only `videos`, and so has no source."""
    modalities = tuple(name for name in MODALITIES if name in get_data_locations(data))
    thermal = parse_data_config(dict(thermal=data.get("thermal"))).thermal or ThermalScaling()
    calibrations = _build_data_calibrations(data, videos) if len(modalities) == 2 else ()
    return PairPreprocessor(modalities, thermal, calibrations)


def read_calibration_file(path: Path, footage: Sequence[Footage] = ()) -> tuple[Calibration, ...]:
    """Read the `homography` of a data file or a calibration file.

    A homography that states no image sizes refers to those of the file's own stills, or else of
    its videos, or else of `footage`.
    """
    data = read_data_file(path)
    if not data.get("homography"):
        raise InputError(f"{path} has no 'homography': add the one that `act check` estimates")
    with prefix_errors(path):
        own_footage = find_data_footage(data, IMAGE_SUFFIXES) or find_data_footage(
            data, VIDEO_SUFFIXES
        )
        return _build_data_calibrations(data, own_footage or footage)
