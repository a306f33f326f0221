"""A least-squares fit of one homography and one lens to the matched patches of several pairs.

Shutter lag and parallax move each pair by its own translation, which is fitted too.
"""

from typing import NamedTuple

import numpy as np

from act.calibration.camera_modes import Calibration
from act.calibration.projection import Lens, project_points
from act.structures.pair import make_affine

_LOSS_SCALE = 1.5  # pixels, beyond which a residual loses weight
_MAX_EVALUATION_COUNT = 25

# A larger lens model is accepted if it meets all three bounds relative to the smaller one.
_COEFFICIENT_COUNTS = (2, 4)
_MAX_COST_RATIO = 0.8
_MIN_MAP_DIFFERENCE = 0.5  # root mean square in pixels
_MIN_LENS_MATCH_COUNT = 60


class Matches(NamedTuple):
    """Corresponding points (N, 2) in pixels, and the index (N) of the pair that each is in."""

    rgb_points: np.ndarray
    ir_points: np.ndarray
    pair_indices: np.ndarray

    def select_rows(self, mask: np.ndarray) -> "Matches":
        """Return the matches where `mask` (N) is true."""
        return Matches(*(values[mask] for values in self))


class RigFit(NamedTuple):
    """A calibration, and the translation (P, 2) of each pair in undistorted IR pixels."""

    calibration: Calibration
    translations: np.ndarray

    def compute_residuals(self, matches: Matches) -> np.ndarray:
        """Return the error (N, 2) of each match, in undistorted IR pixels."""
        lens = self.calibration.lens
        ir_points = lens.undistort_points(matches.ir_points) if lens else matches.ir_points
        projected = project_points(matches.rgb_points, np.array(self.calibration.matrix))
        return ir_points - projected - self.translations[matches.pair_indices]

    def compute_cost(self, matches: Matches) -> float:
        """Return the Cauchy loss of the residuals."""
        return float(np.log1p((self.compute_residuals(matches) / _LOSS_SCALE) ** 2).sum())


def fit_rig(initial: RigFit, matches: Matches, coefficient_count: int) -> RigFit:
    """Optimise `initial` with `coefficient_count` lens coefficients, which may be 0.

    The translations absorb any shift that all pairs share, so the result's centre is arbitrary.
    """
    from scipy.optimize import least_squares  # slow to import

    mode = initial.calibration.mode
    unit = np.hypot(*mode.ir_size) / 2
    to_pixels = make_affine(unit, unit, *np.divide(mode.ir_size, 2))
    normalised_matrix = np.linalg.inv(to_pixels) @ np.array(initial.calibration.matrix)

    def build_fit(parameters: np.ndarray) -> RigFit:
        """Every parameter is in units of half the diagonal, so that all have a similar scale."""
        (a, b, c, d, e, f), coefficients, shifts = np.split(parameters, [6, 6 + coefficient_count])
        matrix = to_pixels @ [[1 + a, b, 0], [c, 1 + d, 0], [e, f, 1]] @ normalised_matrix
        return RigFit(
            Calibration.from_array(matrix / matrix[2, 2], mode, coefficients.tolist()),
            initial.translations + unit * shifts.reshape(-1, 2),
        )

    coefficients = (*initial.calibration.distortion, 0, 0, 0, 0)[:coefficient_count]
    result = least_squares(
        lambda parameters: build_fit(parameters).compute_residuals(matches).ravel(),
        np.concatenate([np.zeros(6), coefficients, np.zeros(initial.translations.size)]),
        loss="cauchy",
        f_scale=_LOSS_SCALE,
        ftol=1e-4,
        max_nfev=_MAX_EVALUATION_COUNT,
    )
    return build_fit(result.x)


def select_rig_model(initial: RigFit, matches: Matches) -> RigFit:
    """Fit a homography alone, and add lens coefficients only where they fit clearly better."""
    best = fit_rig(initial, matches, 0)
    if len(matches.pair_indices) < _MIN_LENS_MATCH_COUNT:
        return best
    for coefficient_count in _COEFFICIENT_COUNTS:
        candidate = fit_rig(initial, matches, coefficient_count)
        differences = candidate.compute_residuals(matches) - best.compute_residuals(matches)
        if (
            candidate.compute_cost(matches) < _MAX_COST_RATIO * best.compute_cost(matches)
            and np.sqrt(np.mean(np.sum(differences**2, 1))) > _MIN_MAP_DIFFERENCE
            and Lens(candidate.calibration.distortion, best.calibration.ir_size).is_invertible()
        ):
            best = candidate
    return best
