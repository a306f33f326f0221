"""The scene prior of TG-CMIA and CRA."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

_SAMPLES_PER_AXIS = 8
# Homogeneous points (3, 4·8²), from 0 to 1, that sample each cell of the 2×2 grid in turn.
_SAMPLE_POINTS = np.array(
    [
        ((column + (x + 0.5) / _SAMPLES_PER_AXIS) / 2, (row + (y + 0.5) / _SAMPLES_PER_AXIS) / 2, 1)
        for row, column, y, x in np.ndindex(2, 2, _SAMPLES_PER_AXIS, _SAMPLES_PER_AXIS)
    ]
).T


@dataclass(frozen=True)
class ScenePrior:
    """A pair's scene prior (G, d, ρ), estimated without labels. Every number lies in [0, 1].

    Attributes:
        occupancy: (2, 2), rows from the top: how likely each quadrant is to contain objects.
        night: Whether the pair was taken at night.
        rgb_reliability: How informative the RGB image is.
        ir_reliability: How informative the IR image is.
    """

    occupancy: np.ndarray
    night: bool
    rgb_reliability: float
    ir_reliability: float

    def apply_affine(self, inverse_matrix: np.ndarray) -> "ScenePrior":
        """Return the prior of a transformed image. Each new cell averages the old ones it covers.

        Args:
            inverse_matrix: (2, 3), from the new image to the old, in coordinates from 0 to 1.
        """
        cell_indices = (1, 2) @ (inverse_matrix @ _SAMPLE_POINTS >= 0.5)
        samples = self.occupancy.ravel()[cell_indices]
        return replace(self, occupancy=samples.reshape(2, 2, -1).sum(2) / _SAMPLES_PER_AXIS**2)


class PriorEstimator(Protocol):
    """Estimates a pair's prior from its stem and its (H, W, 3) uint8 images, never from labels."""

    def __call__(self, stem: str, rgb: np.ndarray, ir: np.ndarray) -> ScenePrior: ...
