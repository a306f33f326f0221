"""The calibration of one camera mode, and the lookup of the one that applies to a pair."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from act.calibration.projection import Lens, project_points
from act.structures.pair import make_affine
from act.structures.size import Size, format_size, has_same_aspect_ratio

MatrixRow = tuple[float, float, float]


class CameraMode(NamedTuple):
    """The (width, height) of both images. A rig's stills and its video usually differ in them."""

    rgb_size: Size
    ir_size: Size

    def __str__(self) -> str:
        return f"RGB {format_size(self.rgb_size)} with IR {format_size(self.ir_size)}"


class Calibration(
    msgspec.Struct, frozen=True, omit_defaults=True, rename={"subdirectory": "folder"}
):
    """The map from RGB pixels to IR pixels, for one camera mode of one rig.

    Attributes:
        subdirectory: The subdirectory to whose pairs it applies, or "" for all.
        matrix: The homography from RGB pixels to IR pixels without `distortion`.
        rgb_size: The (width, height) of the RGB images to which `matrix` refers.
        ir_size: The (width, height) of the IR images to which `matrix` refers.
        distortion: The `Lens.coefficients` of the IR image relative to the RGB image.
    """

    subdirectory: str
    matrix: tuple[MatrixRow, MatrixRow, MatrixRow]
    rgb_size: Size
    ir_size: Size
    distortion: tuple[float, ...] = ()

    @classmethod
    def from_array(
        cls, matrix: np.ndarray, mode: CameraMode, distortion: Iterable[float] = ()
    ) -> "Calibration":
        """Return the calibration of all subdirectories that has the homography `matrix` (3, 3)."""
        rows: Any = tuple(map(tuple, matrix.tolist()))
        return cls("", rows, *mode, tuple(distortion))

    @classmethod
    def from_resize(cls, mode: CameraMode) -> "Calibration":
        """Return the calibration of two cameras that have the same view."""
        return cls.from_array(make_affine(*np.divide(mode.ir_size, mode.rgb_size)), mode)

    @property
    def mode(self) -> CameraMode:
        """The image sizes to which `matrix` refers."""
        return CameraMode(self.rgb_size, self.ir_size)

    @property
    def lens(self) -> Lens | None:
        """The distortion of the IR image, if it has any."""
        return Lens(self.distortion, self.ir_size) if self.distortion else None

    def fits_mode(self, mode: CameraMode) -> bool:
        """Return whether the images of `mode` differ from the calibrated ones only by scale."""
        return all(map(has_same_aspect_ratio, mode, self.mode))

    def rescale_to(self, mode: CameraMode) -> "Calibration":
        """Return this calibration for the resized images of `mode`, in all subdirectories."""
        to_calibrated_rgb = make_affine(*np.divide(self.rgb_size, mode.rgb_size))
        from_calibrated_ir = make_affine(*np.divide(mode.ir_size, self.ir_size))
        matrix = from_calibrated_ir @ np.array(self.matrix) @ to_calibrated_rgb
        return self.from_array(matrix, mode, self.distortion)

    def round_values(self) -> "Calibration":
        """Return this calibration with only the digits that a data file needs."""
        rows = tuple(tuple(float(f"{value:.7g}") for value in row) for row in self.matrix)
        distortion = tuple(round(value, 5) for value in self.distortion)
        return msgspec.structs.replace(self, matrix=rows, distortion=distortion)

    def project_points(self, rgb_points: np.ndarray) -> np.ndarray:
        """Map points (..., 2) from RGB pixels to IR pixels."""
        return project_points(rgb_points, np.array(self.matrix), self.lens)


def contains_directory(directory: str, subdirectory: str) -> bool:
    """Return whether `directory` is or contains `subdirectory`.

    Both are relative paths with forward slashes, and "" is the root.
    """
    return not directory or f"{subdirectory}/".startswith(f"{directory}/")


def find_deepest_directory(directories: Sequence[str], subdirectory: str) -> int | None:
    """Return the index of the deepest of `directories` that is or contains `subdirectory`."""
    ancestors = [name for name in directories if contains_directory(name, subdirectory)]
    return directories.index(max(ancestors, key=len)) if ancestors else None


def select_by_directory(
    calibrations: Sequence[Calibration], subdirectory: str
) -> list[Calibration]:
    """Return the calibrations of `subdirectory` and of its parents, the deepest first."""
    selected = (
        calibration
        for calibration in calibrations
        if contains_directory(calibration.subdirectory, subdirectory)
    )
    return sorted(selected, key=lambda calibration: -len(calibration.subdirectory))


def find_calibration(
    calibrations: Sequence[Calibration], mode: CameraMode, subdirectory: str
) -> Calibration | None:
    """Return the deepest calibration that fits `mode`. At one depth, exact sizes take priority."""
    return max(
        (
            calibration
            for calibration in select_by_directory(calibrations, subdirectory)
            if calibration.fits_mode(mode)
        ),
        key=lambda calibration: (
            len(calibration.subdirectory),
            calibration.rgb_size == mode.rgb_size,
            calibration.ir_size == mode.ir_size,
        ),
        default=None,
    )


def find_rgb_calibration(calibrations: Sequence[Calibration], rgb_size: Size) -> Calibration | None:
    """Return the deepest calibration that fits an RGB image which has no IR counterpart."""
    return max(
        (
            calibration
            for calibration in calibrations
            if has_same_aspect_ratio(rgb_size, calibration.rgb_size)
        ),
        key=lambda calibration: (len(calibration.subdirectory), calibration.rgb_size == rgb_size),
        default=None,
    )
