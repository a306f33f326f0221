"""Computing the pixels of deferred pairs, as batched tensor operations on any device."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from act.structures.size import Size
from act.transforms.deferred import PastedPixels, PixelFunction
from act.transforms.windows import ResidentImages


class OperationGroup(NamedTuple):
    """One call of a `PixelFunction`, for all images of a batch that drew it.

    Attributes:
        function: The function.
        inputs, outputs: The indices of its N input images, and of those that it replaces.
        parameters: (N, K) float32.
    """

    function: PixelFunction
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    parameters: np.ndarray


def _upload(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    return torch.as_tensor(values).to(device, non_blocking=device.type == "cuda")


def _paste_pixels(canvases: Tensor, pastes: PastedPixels) -> Tensor:
    indices, colours, opacities = (_upload(array, canvases.device) for array in pastes)
    pixels = canvases.view(-1, 3)
    blended = pixels.index_select(0, indices).float().lerp_(colours.float(), opacities[:, None])
    return pixels.index_put((indices,), blended.round_().byte()).view_as(canvases)


def _resample_images(images: Tensor, matrices: Tensor, size: Size) -> Tensor:
    """Sample `images` (N, 3, H, W) at `matrices` (N, 2, 3) · (column, row, 1), from −1 to 1."""
    column_step, row_step, origin = matrices[..., None, None].unbind(2)
    columns, rows = (torch.arange(length, device=images.device) for length in size)
    # This is several times as fast as `affine_grid` on a CPU.
    grid = (origin + row_step * rows[:, None]) + column_step * columns
    return F.grid_sample(images.float(), grid.permute(0, 2, 3, 1), align_corners=False)


def _quantise_images(images: Tensor) -> Tensor:
    """Round `images` (N, 3, H, W) in place, and return them as uint8 with the channels last."""
    # On a CPU this takes half as long as a direct conversion.
    return torch.stack(images.round_().short().byte().unbind(1), -1).permute(0, 3, 1, 2)


def _render_view(images: Tensor, groups: Sequence[OperationGroup]) -> Tensor:
    """Return `images` (N, 3, H, W) after the operations of `groups`, as uint8."""
    if not (groups or images.is_floating_point()):
        return images
    # Replacing items of a list saves scattering each result into the batch.
    image_list = list(images.to(torch.float32, memory_format=torch.contiguous_format))
    for function, inputs, outputs, parameters in groups:
        selected = torch.stack([image_list[index] for index in inputs])
        results = function(selected, _upload(parameters, images.device))
        for index, result in zip(outputs, results, strict=True):
            image_list[index] = result
    return _quantise_images(torch.stack(image_list))


@dataclass(frozen=True)
class ImagePlan:
    """Everything that determines the pixels of B pairs, in one or more photometric views.

    Images are indexed with all RGB images first. Small arrays stay in NumPy, because a loader
    worker transfers each tensor through its own shared memory.

    Attributes:
        size: The output's (width, height).
        windows: The result of `copy_windows`, or the table of `locate_windows`.
        canvas_size: The (width, height) to which the windows are padded.
        pastes: The pasted pixels, whose coordinates are distinct flat indices of canvas pixels.
        matrices: (2·B, 2, 3) float32, from an output's (column, row, 1) to its canvas, which
            spans −1 to 1.
        is_exact: Whether each output is its canvas, but for flips. Nothing is then interpolated.
        views: The photometric operations of each view.
    """

    size: Size
    windows: Tensor | np.ndarray
    canvas_size: Size
    pastes: PastedPixels | None
    matrices: np.ndarray
    is_exact: bool
    views: list[list[OperationGroup]]

    def render_views(
        self, device: torch.device, resident_images: ResidentImages | None = None
    ) -> list[Tensor]:
        """Return each view's RGB and IR images, (2, B, 3, H, W) uint8. The host does not wait."""
        canvases = _upload(self.windows, device)
        if isinstance(self.windows, np.ndarray):
            assert resident_images is not None, "the plan was made for resident images"
            canvases = resident_images.gather_windows(canvases, self.canvas_size)
        if self.pastes:
            canvases = _paste_pixels(canvases, self.pastes)
        images = self._apply_geometry(canvases)
        return [_render_view(images, groups).unflatten(0, (2, -1)) for groups in self.views]

    def _apply_geometry(self, canvases: Tensor) -> Tensor:
        if not self.is_exact:
            matrices = _upload(self.matrices, canvases.device)
            return _resample_images(canvases.permute(0, 3, 1, 2), matrices, self.size)
        is_flipped = self.matrices.diagonal(axis1=1, axis2=2)[:, ::-1] < 0  # rows, then columns
        flipped = [
            canvas.flip(np.flatnonzero(axes).tolist()) if axes.any() else canvas
            for canvas, axes in zip(canvases, is_flipped, strict=True)
        ]
        return torch.stack(flipped).permute(0, 3, 1, 2)
