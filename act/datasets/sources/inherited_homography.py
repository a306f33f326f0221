"""The `homography` of a data file that has none, from the calibrations of the model under test."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from msgspec.structs import replace

from act.calibration.camera_modes import Calibration, CameraMode
from act.calibration.preprocessing import PairPreprocessor, ThermalScaling
from act.calibration.resolver import CalibrationResolver, CameraGroup
from act.datasets.footage import Footage
from act.datasets.sources.data_config import parse_data_config
from act.datasets.sources.data_footage import get_data_locations, sample_data_footage
from act.datasets.sources.homography import describe_calibrations


def inherit_homography(
    data: Mapping[str, Any], calibrations: Sequence[Calibration]
) -> dict[str, Any]:
    """Return the calibration of each subdirectory of `data`, chosen as prediction chooses it.

    Nothing is estimated, as a score must not depend on an unreviewed estimate. The result is empty
    if no pair needs one of `calibrations`, as in images that were registered beforehand.
    """
    is_user_data = data.get("type") == "PairFolders" and "root" in data
    if not (calibrations and is_user_data and len(get_data_locations(data)) == 2):
        return {}
    preprocessor = PairPreprocessor(
        thermal=parse_data_config(dict(thermal=data.get("thermal"))).thermal or ThermalScaling(),
        # No subdirectory is named ".", so a plain resize competes with the model's default too.
        calibrations=tuple(
            replace(calibration, subdirectory=calibration.subdirectory or ".")
            for calibration in calibrations
        ),
    )
    footage: dict[tuple[CameraMode, str], Footage] = {}
    for group in sample_data_footage(data):  # videos share the calibration of stills like them
        footage.setdefault((group.mode, group.subdirectory), group)
    groups = [
        CameraGroup(group.mode, group.subdirectory, partial(group.read_samples, preprocessor))
        for group in footage.values()
    ]
    results = CalibrationResolver(preprocessor, can_estimate=False).resolve_groups(groups)
    choices = [
        (group, result.calibrations)
        for group, result in zip(groups, results, strict=True)
        if isinstance(result, PairPreprocessor)
    ]
    if not any(chosen for _, chosen in choices):
        return {}
    return describe_calibrations(
        [
            replace(
                chosen[0].rescale_to(group.mode) if chosen else Calibration.from_resize(group.mode),
                subdirectory=group.subdirectory,
            )
            for group, chosen in choices
        ]
    )
