"""CRA's offset heads, which predict a box's offset from its regions in two modalities.

`act.models.semi_supervised.cra` defines the offset Δ.
"""

import torch
import torch.nn.functional as F
from mmrotate.registry import MODELS
from torch import Tensor, nn

from act.ops import rotate_vectors, rotated_roi_align


def compute_box_size(boxes: Tensor) -> Tensor:
    """Compute √(w·h) (N, 1) of `boxes` (N, 5), which is the unit of an offset's dx and dy."""
    return (boxes[:, 2:3] * boxes[:, 3:4]).sqrt()


@MODELS.register_module()
class OffsetMlp(nn.Module):
    """An MLP on the two modalities' RoIAlign features of a box. Its initial output is zero.

    Args:
        channels, stride: Those of one modality's feature map.
        size: The side length of a region, in samples.
        hidden: The width of the last hidden layer.
    """

    def __init__(self, channels: int, stride: int, size: int = 7, hidden: int = 256) -> None:
        super().__init__()
        self.stride = stride
        self.size = size
        reduced_channels = hidden // 4
        output_layer = nn.Linear(hidden, 4)
        nn.init.zeros_(output_layer.weight)
        nn.init.zeros_(output_layer.bias)
        self.layers = nn.Sequential(
            nn.Linear(2 * channels, reduced_channels),
            nn.LayerNorm(reduced_channels),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(reduced_channels * size * size, hidden),
            nn.LayerNorm(hidden),
            nn.ReLU(),
            output_layer,
        )

    def extract_regions(self, feature_map: Tensor, boxes: Tensor, image_indices: Tensor) -> Tensor:
        """Sample regions (N, C, `size`, `size`) that fill `boxes` (N, 5), in input pixels."""
        return rotated_roi_align(feature_map, boxes, image_indices, self.stride, self.size)

    def forward(self, source_regions: Tensor, target_regions: Tensor, boxes: Tensor) -> Tensor:
        """Predict the offsets (N, 4) of `boxes` from the source to the target modality."""
        regions = torch.cat([source_regions, target_regions], 1)
        output = self.layers(regions.permute(0, 2, 3, 1)).float()
        # A region is sampled in its box's frame, so it does not show that frame's angle or scale.
        # The MLP therefore predicts in that frame, and the box maps the shift to the image's axes.
        shifts = output[:, :2] * boxes[:, 2:4] / compute_box_size(boxes)
        dx, dy = rotate_vectors(shifts[:, :1], shifts[:, 1:], boxes[:, 4:])
        return torch.cat([dx, dy, output[:, 2:]], 1)


@MODELS.register_module()
class OffsetCorrelation(nn.Module):
    """A soft argmax of the cross-correlation between the two modalities around a box.

    A small object is a poor landmark, but the ground around it has the same offset. The predicted
    offsets leave w and h unchanged.

    Args:
        channels, stride: Those of one modality's feature map.
        size: The side length of the axis-aligned search window, in cells of the feature map.
        reach: The search radius, in cells.
        width: The channel count of the correlated embeddings.
    """

    search_indices: Tensor

    def __init__(
        self, channels: int, stride: int, size: int = 17, reach: int = 3, width: int = 32
    ) -> None:
        super().__init__()
        self.stride = stride
        self.size = size
        self.search_radius = reach
        self.own = nn.Linear(channels, width)  # embeds the source modality
        self.other = nn.Linear(channels, width)  # embeds the target modality
        self.log_sharpness = nn.Parameter(torch.tensor(3.5))
        # For each cell of the template and each shift, the index of the search window's cell.
        cell_indices = torch.arange(size * size).view(size, size)
        template_size = size - 2 * reach
        shift_count = 2 * reach + 1
        search_indices = (
            cell_indices[:template_size, :template_size].reshape(-1, 1)
            + cell_indices[:shift_count, :shift_count].flatten()
        )
        self.register_buffer("search_indices", search_indices, persistent=False)

    def extract_regions(self, feature_map: Tensor, boxes: Tensor, image_indices: Tensor) -> Tensor:
        """Sample search windows (N, C, `size`, `size`) around the centres of `boxes` (N, 5)."""
        sizes = torch.full_like(boxes[:, 2:4], self.size * self.stride)
        windows = F.pad(torch.cat([boxes[:, :2], sizes], 1), (0, 1))
        return rotated_roi_align(
            feature_map, windows, image_indices, self.stride, self.size, samples=1
        )

    def forward(self, source_regions: Tensor, target_regions: Tensor, boxes: Tensor) -> Tensor:
        """Predict the offsets (N, 4) of `boxes` from the source to the target modality."""
        radius = self.search_radius
        template = self.own(source_regions[..., radius:-radius, radius:-radius].permute(0, 2, 3, 1))
        window = self.other(target_regions.permute(0, 2, 3, 1))
        with torch.autocast(boxes.device.type, enabled=False):
            template = F.normalize(template.float(), dim=-1)
            window = F.normalize(window.float(), dim=-1)
            # The cosine of every template cell with every window cell, averaged for each shift.
            cosines = template.flatten(1, 2) @ window.flatten(1, 2).transpose(1, 2)
            correlations = cosines.gather(2, self.search_indices.expand(len(boxes), -1, -1)).mean(1)
            weights = (correlations * self.log_sharpness.exp()).softmax(1)
            steps = torch.arange(-radius, radius + 1.0, device=boxes.device) * self.stride
            shifts = weights @ torch.cartesian_prod(steps, steps).flip(1)
        return F.pad(shifts / compute_box_size(boxes), (0, 2))
