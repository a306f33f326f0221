"""Conversion between a data file's `homography` and the calibrations that a model stores."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import msgspec
import numpy as np

from act.calibration.camera_modes import Calibration, CameraMode, find_deepest_directory
from act.calibration.preprocessing import PairPreprocessor, ThermalScaling
from act.calibration.projection import project_points
from act.calibration.selection import COMPARISON_PAIR_COUNT, measure_median_offset
from act.datasets.footage import Footage
from act.datasets.sources.data_config import CalibrationEntry, DataConfig, Homography, Matrix
from act.errors import InputError

_MAX_COEFFICIENT_COUNT = 4
_MAX_REPROJECTION_ERROR = 8.0  # in IR pixels
_MAX_OUTSIDE_FRACTION = 0.98  # of the IR image, that the RGB camera does not cover
_PROBE_WIDTH = 128


def fit_homography(rgb_points: np.ndarray, ir_points: np.ndarray) -> np.ndarray:
    """Fit the homography (3, 3) from `rgb_points` to `ir_points`, both (N, 2), by least squares.

    Two or three correspondences determine only a similarity: scale, rotation and translation.

    Raises:
        ValueError: If the points are degenerate or inconsistent.
    """
    if len(rgb_points) >= 4:
        matrix = cv2.findHomography(rgb_points, ir_points)[0]
    else:
        # With points as complex numbers, a similarity is z -> factor * z + shift.
        system = np.column_stack([rgb_points @ [1, 1j], np.ones(len(rgb_points))])
        factor, shift = np.linalg.lstsq(system, ir_points @ [1, 1j])[0]
        matrix = np.array(
            [
                [factor.real, -factor.imag, shift.real],
                [factor.imag, factor.real, shift.imag],
                [0, 0, 1],
            ]
        )
    if matrix is None or len(np.unique(rgb_points, axis=0)) < 2:
        raise ValueError(
            "its points determine no homography: spread them over the image, and not along a line"
        )
    max_error = np.linalg.norm(project_points(rgb_points, matrix) - ir_points, axis=1).max()
    if max_error > _MAX_REPROJECTION_ERROR:
        raise ValueError(
            f"its points disagree by {max_error:.0f} px: check each [x_rgb, y_rgb, x_ir, y_ir]"
        )
    return matrix


def _parse_matrix(rows: Matrix) -> np.ndarray:
    """Return the normalised matrix (3, 3) of a homography, an affine matrix or correspondences."""
    is_rectangular = len({np.size(row) for row in rows}) == 1
    values = np.array(rows, float) if is_rectangular else np.zeros(0)
    is_point_list = values.ndim == 2 and values.shape[1] == 4
    is_matrix = values.shape in ((3, 3), (9,), (2, 3))
    if not np.isfinite(values).all() or not (is_point_list or is_matrix):
        raise ValueError("give three rows of three numbers, or rows of [x_rgb, y_rgb, x_ir, y_ir]")
    if is_point_list:
        matrix = fit_homography(values[:, :2].copy(), values[:, 2:].copy())
    else:
        matrix = np.append(values, [0, 0, 1])[:9].reshape(3, 3)
    if np.linalg.matrix_rank(matrix) < 3 or not matrix[2, 2]:
        raise ValueError("the matrix has no inverse: copy it again from `act check`")
    return matrix / matrix[2, 2]


def _build_calibration(entry: CalibrationEntry, mode: CameraMode) -> Calibration:
    """Build the calibration of `entry` for the images of `mode`, or raise a `ValueError`."""
    if min(*mode.rgb_size, *mode.ir_size) < 1:
        raise ValueError(f"rgb_size and ir_size must be positive, got {mode}")
    calibration = Calibration.from_array(_parse_matrix(entry.matrix), mode, entry.distortion)
    if (lens := calibration.lens) and not (
        len(entry.distortion) <= _MAX_COEFFICIENT_COUNT and lens.is_invertible()
    ):
        raise ValueError(
            f"the distortion {entry.distortion} is not an invertible [k1, k2] or [k1, k2, p1, p2]: "
            "copy it again from `act check`"
        )
    # On a small frame, as a stated size may be too large to allocate.
    probe_size = _PROBE_WIDTH, _PROBE_WIDTH
    probe = calibration.rescale_to(CameraMode(mode.rgb_size, probe_size))
    mask = PairPreprocessor(calibrations=(probe,)).get_frame(*probe.mode).outside_mask
    if mask is not None and mask.mean() > _MAX_OUTSIDE_FRACTION:
        raise ValueError("it leaves no overlap: it must map RGB pixels to IR pixels")
    return calibration


def _infer_mode(
    entry: CalibrationEntry, groups: Sequence[Footage], thermal: ThermalScaling
) -> CameraMode:
    """Return the camera mode of an entry that states no sizes: the only one that it aligns."""
    if not groups:
        raise ValueError(
            "it applies to no pair: name a directory below 'rgb' and 'ir', or state its image "
            "sizes, as [{matrix: ROWS, rgb_size: [W, H], ir_size: [W, H]}]"
        )
    groups_by_mode = {group.mode: group for group in groups}
    if len(groups_by_mode) == 1:
        return groups[0].mode
    matrix = _parse_matrix(entry.matrix)
    aligned_modes = []
    for mode, group in groups_by_mode.items():
        pairs = group.read_samples(PairPreprocessor(thermal=thermal), COMPARISON_PAIR_COUNT)
        calibration = Calibration.from_array(
            matrix, mode, entry.distortion[:_MAX_COEFFICIENT_COUNT]
        )
        if np.isfinite(measure_median_offset(pairs, calibration)):
            aligned_modes.append(mode)
    if len(aligned_modes) == 1:
        return aligned_modes[0]
    first, second, *_ = (
        f"{mode} ({next(iter(group.pairs.values()))[0]})" for mode, group in groups_by_mode.items()
    )
    raise ValueError(
        f"it may be for {first} or for {second}: state its image sizes, as "
        "[{matrix: ROWS, rgb_size: [W, H], ir_size: [W, H]}]"
    )


def _list_entries(value: Homography | CalibrationEntry) -> list[CalibrationEntry]:
    if isinstance(value, CalibrationEntry):
        return [value]
    entries = [item for item in value if isinstance(item, CalibrationEntry)]
    rows = [item for item in value if not isinstance(item, CalibrationEntry)]
    if entries and rows:
        raise ValueError("it has both rows and entries: put the rows in an entry's 'matrix'")
    return entries or [CalibrationEntry(rows)]


def _build_directory_calibrations(
    value: Homography | CalibrationEntry, groups: Sequence[Footage], thermal: ThermalScaling
) -> list[Calibration]:
    """Build the calibrations of one directory, whose pairs are `groups`, or raise `ValueError`."""
    entries = _list_entries(value)
    stated_modes = {(entry.rgb_size, entry.ir_size) for entry in entries}
    remaining_groups = [group for group in groups if group.mode not in stated_modes]
    calibrations: dict[CameraMode, Calibration] = {}
    for entry in entries:
        if entry.rgb_size and entry.ir_size:
            mode = CameraMode(entry.rgb_size, entry.ir_size)
        elif entry.rgb_size or entry.ir_size:
            raise ValueError("it states only one of 'rgb_size' and 'ir_size': give both")
        else:
            mode = _infer_mode(entry, remaining_groups, thermal)
        if mode in calibrations:
            raise ValueError(f"it has two entries for {mode}: remove one")
        calibrations[mode] = _build_calibration(entry, mode)
    return list(calibrations.values())


def _get_values_by_directory(config: DataConfig) -> list[tuple[str, Homography | CalibrationEntry]]:
    """Return each subdirectory that `config.homography` names, or "" for all, with its value."""
    if not isinstance(homography := config.homography, Mapping):
        return [] if homography is None else [("", homography)]
    if "matrix" in homography and homography.keys() <= set(CalibrationEntry.__struct_fields__):
        try:  # a single entry, without the brackets of a list
            return [("", msgspec.convert(homography, CalibrationEntry, strict=False))]
        except msgspec.ValidationError as error:
            raise InputError(f"'homography': {error}: copy it again from `act check`") from None
    return [
        ("" if key in (".", "*") else key.replace("\\", "/").strip("/"), value)
        for key, value in homography.items()
    ]


def build_footage_calibrations(
    config: DataConfig, footage: Sequence[Footage], checks_directories: bool = True
) -> tuple[Calibration, ...]:
    """Build the calibrations of `config.homography`.

    Args:
        config: Its `homography` is for all pairs, or by subdirectory, where "." and "*" mean all.
        footage: The pairs, whose sizes a homography refers to unless it states its own.
        checks_directories: Whether a subdirectory without pairs is taken for a misspelling, if its
            calibration fits the pairs of other subdirectories.
    """
    values = _get_values_by_directory(config)
    subdirectories = [subdirectory for subdirectory, _ in values]
    groups_by_index = defaultdict(list)
    for group in footage:
        groups_by_index[find_deepest_directory(subdirectories, group.subdirectory)].append(group)
    calibrations = []
    for index, (subdirectory, value) in enumerate(values):
        groups = groups_by_index[index]
        try:
            built = _build_directory_calibrations(value, groups, config.thermal or ThermalScaling())
            if (checks_directories and subdirectory and not groups) and any(
                calibration.fits_mode(group.mode) for calibration in built for group in footage
            ):
                raise ValueError("it applies to no pair: name a directory below 'rgb' and 'ir'")
        except ValueError as error:
            key = f"'homography' of {subdirectory}" if subdirectory else "'homography'"
            raise InputError(f"{key}: {error}") from None
        calibrations += [msgspec.structs.replace(item, subdirectory=subdirectory) for item in built]
    return tuple(calibrations)


def describe_calibrations(
    calibrations: Sequence[Calibration], implied_mode: CameraMode | None = None
) -> dict[str, Any]:
    """Return the value of `homography` for each subdirectory, where "." is all of them.

    A subdirectory's only calibration is a bare matrix if it has `implied_mode` and no distortion.
    """
    by_directory = defaultdict(list)
    for calibration in calibrations:
        by_directory[calibration.subdirectory or "."].append(calibration)
    values: dict[str, Any] = {}
    for subdirectory, (first, *others) in by_directory.items():
        if first.mode == implied_mode and not (first.distortion or others):
            values[subdirectory] = first.matrix
            continue
        entries = (
            CalibrationEntry(list(map(list, item.matrix)), list(item.distortion), *item.mode)
            for item in (first, *others)
        )
        values[subdirectory] = msgspec.to_builtins(list(entries))
    return values
