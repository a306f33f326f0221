"""The record of what was changed for a pair, and its counts in a command's output."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

import numpy as np

from act.calibration.projection import project_boxes, warp_perspective
from act.structures.size import get_image_size

_DESCRIPTIONS = dict(
    registered="RGB was registered to IR again",
    unregistered="RGB matched IR under no homography",
    rescaled="the images were rescaled to the ground resolution of training",
    rgb_alone="RGB was used alone",
    ir_alone="IR was used alone",
    inverted="IR was inverted",
    palette_undone="IR was converted from false colours to grey",
    degraded="one image was unusable, and this model cannot run on the other alone",
)


class Adaptation(NamedTuple):
    """What was done for one pair. The default is nothing.

    Attributes:
        rgb_matrix: The homography (3, 3) by which the RGB image was registered again.
        modality: The only camera that was used, if the other's image was unusable.
        is_unregistered: Whether the RGB image shows a scene that does not match the IR image.
        scale: The factor by which both images were resized.
        is_inverted: Whether the IR image was inverted.
        is_palette_undone: Whether a false-colour IR image was converted to grey.
        is_degraded: Whether one image is unusable, and the model has no branch for the other
            alone. Most vehicles may then be missed.
    """

    rgb_matrix: np.ndarray | None = None
    modality: Literal["rgb", "ir"] | None = None
    is_unregistered: bool = False
    scale: float = 1.0
    is_inverted: bool = False
    is_palette_undone: bool = False
    is_degraded: bool = False

    def register_images(self, images: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
        """Return a pair's RGB and IR `images` as they line up with its detections."""
        if self.rgb_matrix is None:
            return tuple(images)
        rgb, ir = images
        return warp_perspective(rgb, self.rgb_matrix, get_image_size(ir)), ir

    def can_locate_boxes(self, modality: str) -> bool:
        """Return whether the position of the detected boxes in the image of `modality` is known."""
        return not (self.is_unregistered and modality == "rgb")

    def to_modality(self, boxes: np.ndarray, modality: str) -> np.ndarray:
        """Move detected boxes (N, 5) to where the preprocessed image of `modality` shows them."""
        if self.rgb_matrix is None or modality != "rgb":
            return boxes
        return project_boxes(boxes, np.linalg.inv(self.rgb_matrix))

    def count_changes(self) -> Counter[str]:
        """Return 1 or 0 under each name that output files count."""
        flags = dict(
            registered=self.rgb_matrix is not None,
            unregistered=self.is_unregistered,
            rescaled=self.scale != 1,
            rgb_alone=self.modality == "rgb",
            ir_alone=self.modality == "ir",
            inverted=self.is_inverted,
            palette_undone=self.is_palette_undone,
            degraded=self.is_degraded,
        )
        return Counter({name: int(flag) for name, flag in flags.items()})


def format_changes(counts: Mapping[str, int]) -> Iterator[str]:
    """Yield a line for each non-zero sum of `Adaptation.count_changes`."""
    for name, description in _DESCRIPTIONS.items():
        if count := counts.get(name):
            yield f"In {count:,} {'pair' if count == 1 else 'pairs'}, {description}."
