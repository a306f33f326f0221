"""A pure-torch `mmcv._ext`, for an MMCV that was installed without its compiled operators.

Only the standard library is imported at the top, so `import act` stays fast and can install the
fallback in spawned workers too. MMCV's Python wrappers fix the operators' names, their argument
order and their keyword arguments.
"""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor

_EXTENSION_NAME = "mmcv._ext"


def _compute_gradients(
    function: Callable[..., Tensor], inputs: list[Tensor], output_gradient: Tensor | None = None
) -> tuple[Tensor, ...]:
    """Run `function` on `inputs` again, and backpropagate `output_gradient` to each of them."""
    import torch

    with torch.enable_grad():
        inputs = [tensor.detach().requires_grad_() for tensor in inputs]
        return torch.autograd.grad(function(*inputs), inputs, output_gradient)


def box_iou_rotated(a: Tensor, b: Tensor, out: Tensor, mode_flag: int, aligned: bool) -> None:
    """Write the IoU of boxes (N, 5) and (M, 5) to `out`, or their IoF if `mode_flag` is 1.

    `out` has N·M elements, or N if `aligned`.
    """
    from act import ops

    compute_overlaps = ops.aligned_iou if aligned else ops.pairwise_iou
    out.copy_(compute_overlaps(a, b, over_first=mode_flag == 1).reshape(out.shape))


def diff_iou_rotated_sort_vertices_forward(
    vertices: Tensor, is_valid: Tensor, valid_counts: Tensor
) -> Tensor:
    """Order the vertices of each intersection. MMCV computes the differentiable IoU from that."""
    from act import ops

    return ops.sort_polygon_vertices(vertices, is_valid)


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    """Return the indices of the axis-aligned boxes (N, 4) that NMS keeps.

    `offset` is 1 if the right and bottom coordinates are inclusive, and otherwise 0.
    """
    from act import ops

    boxes = boxes.float() + boxes.new_tensor([0, 0, offset, offset])
    return ops.axis_aligned_nms(boxes, scores.float(), iou_threshold)


def nms_rotated(
    boxes: Tensor,
    scores: Tensor,
    order: Tensor,
    sorted_boxes: Tensor,
    labels: Tensor,
    iou_threshold: float,
    multi_label: bool,
) -> Tensor:
    """Return the indices of the boxes (N, 5 or 6) that NMS keeps, per label if `multi_label`."""
    from act import ops

    return ops.rotated_nms(boxes[:, :5], scores, iou_threshold, labels if multi_label else None)


def _compute_focal_losses(
    logits: Tensor, classes: Tensor, weight: Tensor, gamma: float, alpha: float
) -> Tensor:
    from torch.nn.functional import one_hot
    from torchvision.ops import sigmoid_focal_loss

    targets = one_hot(classes, logits.shape[1] + 1)[:, :-1].to(logits)
    losses = sigmoid_focal_loss(logits, targets, alpha, gamma)
    return losses * weight[classes, None] if len(weight) else losses


def sigmoid_focal_loss_forward(
    logits: Tensor, classes: Tensor, weight: Tensor, out: Tensor, gamma: float, alpha: float
) -> None:
    """Write the focal loss of each of the `logits` (N, C) to `out`.

    In `classes` (N), the index C is the background. `weight` is empty, or has one value per class.
    """
    out.copy_(_compute_focal_losses(logits, classes, weight, gamma, alpha))


def sigmoid_focal_loss_backward(
    logits: Tensor, classes: Tensor, weight: Tensor, out: Tensor, gamma: float, alpha: float
) -> None:
    """Write the gradient of the summed focal loss with respect to `logits` (N, C) to `out`."""

    def compute_loss(logits: Tensor) -> Tensor:
        return _compute_focal_losses(logits, classes, weight, gamma, alpha).sum()

    out.copy_(_compute_gradients(compute_loss, [logits])[0])


def _pool_rotated_rois(
    features: Tensor,
    rois: Tensor,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
    clockwise: bool,
) -> Tensor:
    import torch

    from act import ops

    centres, sizes = (rois[:, 1:5].float() * spatial_scale).chunk(2, 1)
    if not aligned:  # Mask R-CNN's convention
        centres, sizes = centres + 0.5, sizes.clamp(min=1)
    boxes = torch.cat([centres, sizes, rois[:, 5:] if clockwise else -rois[:, 5:]], 1)
    shape = pooled_height, pooled_width
    return ops.adaptive_roi_align(features, boxes, rois[:, 0].long(), shape, sampling_ratio)


def roi_align_rotated_forward(features: Tensor, rois: Tensor, out: Tensor, **settings: Any) -> None:
    """Write the bins of `rois` (N, 6), each an image index and a rotated box, to `out`."""
    out.copy_(_pool_rotated_rois(features, rois, **settings))


def roi_align_rotated_backward(
    output_gradient: Tensor, rois: Tensor, out: Tensor, **settings: Any
) -> None:
    """Write the gradient of the features to `out`. It does not depend on their values."""
    pool = partial(_pool_rotated_rois, rois=rois, **settings)
    out.copy_(_compute_gradients(pool, [out], output_gradient)[0])


def _pool_axis_aligned_rois(
    features: Tensor,
    rois: Tensor,
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> Tensor:
    import torch

    if pool_mode != 1:
        _make_operator_stub("roi_align with pool_mode=max")()
    image_indices, top_left, bottom_right = rois.float().split([1, 2, 2], 1)
    sizes = (bottom_right - top_left).clamp(min=0 if aligned else 1 / spatial_scale)
    rois = torch.cat([image_indices, top_left + sizes / 2, sizes, 0 * image_indices], 1)
    return _pool_rotated_rois(
        features, rois, aligned_height, aligned_width, spatial_scale, sampling_ratio, aligned, True
    )


def roi_align_forward(
    features: Tensor, rois: Tensor, out: Tensor, argmax_y: Tensor, argmax_x: Tensor, **settings: Any
) -> None:
    """Write the bins of `rois` (N, 5), each an image index and two corners, to `out`."""
    out.copy_(_pool_axis_aligned_rois(features, rois, **settings))


def roi_align_backward(
    output_gradient: Tensor,
    rois: Tensor,
    argmax_y: Tensor,
    argmax_x: Tensor,
    out: Tensor,
    **settings: Any,
) -> None:
    """Write the gradient of the features to `out`. It does not depend on their values."""
    pool = partial(_pool_axis_aligned_rois, rois=rois, **settings)
    out.copy_(_compute_gradients(pool, [out], output_gradient)[0])


def _run_deform_conv(features: Tensor, offsets: Tensor, weight: Tensor, **settings: Any) -> Tensor:
    from act import ops

    stride, padding, dilation = (
        (settings[f"{name}H"], settings[f"{name}W"]) for name in ("d", "pad", "dilation")
    )
    return ops.deform_conv(features, offsets, weight, stride, padding, dilation)


def deform_conv_forward(
    features: Tensor, weight: Tensor, offsets: Tensor, out: Tensor, *_: Tensor, **settings: Any
) -> None:
    """Write the deformable convolution of `features` to `out`."""
    out.copy_(_run_deform_conv(features, offsets, weight, **settings))


def deform_conv_backward_input(
    features: Tensor,
    offsets: Tensor,
    output_gradient: Tensor,
    features_out: Tensor,
    offsets_out: Tensor,
    weight: Tensor,
    *_: Tensor,
    **settings: Any,
) -> None:
    """Write the gradients of `features` and `offsets` to `features_out` and `offsets_out`."""
    convolve = partial(_run_deform_conv, weight=weight.detach(), **settings)
    gradients = _compute_gradients(convolve, [features, offsets], output_gradient)
    features_out.copy_(gradients[0])
    offsets_out.copy_(gradients[1])


def deform_conv_backward_parameters(
    features: Tensor,
    offsets: Tensor,
    output_gradient: Tensor,
    out: Tensor,
    *_: Tensor,
    **settings: Any,
) -> None:
    """Write the gradient of the weight to `out`. It does not depend on the weight's values."""
    convolve = partial(_run_deform_conv, features.detach(), offsets.detach(), **settings)
    out.copy_(_compute_gradients(convolve, [out], output_gradient)[0])


def _align_features(features: Tensor, boxes: Tensor, spatial_scale: float, points: int) -> Tensor:
    import torch

    from act import ops

    # MMCV's kernel reads a centre as (y, x), and stock R3Det's weights are trained with that.
    y, x, others = boxes.reshape(len(features), *features.shape[2:], 5).split([1, 1, 3], -1)
    boxes = torch.cat([x, y, others], -1).float()
    return ops.align_features(features, boxes, 1 / spatial_scale, with_corners=points == 5)


def rotated_feature_align_forward(
    features: Tensor, boxes: Tensor, out: Tensor, **settings: Any
) -> None:
    """Write R3Det's aligned features to `out`. `boxes` has one box for each position."""
    out.copy_(_align_features(features, boxes, **settings))


def rotated_feature_align_backward(
    output_gradient: Tensor, boxes: Tensor, out: Tensor, **settings: Any
) -> None:
    """Write the gradient of the features to `out`. It does not depend on their values."""
    align = partial(_align_features, boxes=boxes, **settings)
    out.copy_(_compute_gradients(align, [out], output_gradient)[0])


def _compute_filter_indices(weight: Tensor, indices: Tensor) -> Tensor:
    from act import ops

    return ops.compute_filter_indices(indices.flatten(0, 2).T, weight.shape[1])


def active_rotated_filter_forward(weight: Tensor, indices: Tensor, out: Tensor) -> None:
    """Write the R rotations of each filter of `weight` (O, C, orientations, k, k) to `out`.

    `indices` (orientations, k, k, R) has each tap's index in each rotation.
    """
    filters = weight.flatten(1).index_select(1, _compute_filter_indices(weight, indices))
    out.copy_(filters.view_as(out))


def active_rotated_filter_backward(output_gradient: Tensor, indices: Tensor, out: Tensor) -> None:
    """Add the gradient of the weight to `out`."""
    gradients = output_gradient.reshape(len(out), -1)
    out.view(len(out), -1).index_add_(1, _compute_filter_indices(out, indices), gradients)


_OPERATORS = (
    *(box_iou_rotated, diff_iou_rotated_sort_vertices_forward, nms, nms_rotated),
    *(sigmoid_focal_loss_forward, sigmoid_focal_loss_backward),
    *(roi_align_forward, roi_align_backward, roi_align_rotated_forward, roi_align_rotated_backward),
    *(deform_conv_forward, deform_conv_backward_input, deform_conv_backward_parameters),
    *(rotated_feature_align_forward, rotated_feature_align_backward),
    *(active_rotated_filter_forward, active_rotated_filter_backward),
)


def _make_operator_stub(name: str) -> Callable[..., None]:
    """Return a function that raises when called. MMCV looks every operator up at import."""
    if name.startswith("__"):
        raise AttributeError(name)

    def raise_not_implemented(*args: object, **kwargs: object) -> None:
        raise NotImplementedError(
            f"MMCV's compiled operator '{name}' is not installed, and ACT has no fallback for it: "
            "install an MMCV build with compiled operators"
        )

    return raise_not_implemented


def install_fallback() -> None:
    """Register the fallback as `mmcv._ext`, unless MMCV is absent or has compiled operators."""
    mmcv = importlib.util.find_spec("mmcv")
    if mmcv is None or _EXTENSION_NAME in sys.modules:
        return
    if PathFinder.find_spec(_EXTENSION_NAME, mmcv.submodule_search_locations) is not None:
        return
    spec = ModuleSpec(_EXTENSION_NAME, loader=PathFinder())  # type: ignore[arg-type]
    module = importlib.util.module_from_spec(spec)
    operators = {operator.__name__: operator for operator in _OPERATORS}
    vars(module).update(operators, __getattr__=_make_operator_stub)
    sys.modules[_EXTENSION_NAME] = module
