"""Every use of a private torch API, each with a feature check and a public fallback."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

_ONEDNN_OPERATORS = (
    "_reorder_convolution_weight",
    "_convolution_pointwise",
    "_convolution_pointwise_",
    "_is_mkldnn_bf16_supported",
)


class ConvSettings(NamedTuple):
    """The settings of a 2D convolution, in the order in which oneDNN's operators take them."""

    padding: list[int]
    stride: list[int]
    dilation: list[int]
    groups: int


def clone_tensors(tensors: Sequence[Tensor]) -> Sequence[Tensor]:
    """Copy `tensors`, in a few kernel launches for each dtype where torch can."""
    if not hasattr(torch, "_foreach_copy_"):
        return [tensor.clone() for tensor in tensors]
    copies = [torch.empty_like(tensor) for tensor in tensors]
    for dtype in {tensor.dtype for tensor in tensors}:
        torch._foreach_copy_(
            [copy for copy in copies if copy.dtype == dtype],
            [tensor for tensor in tensors if tensor.dtype == dtype],
        )
    return copies


def get_tensor_version(tensor: Tensor) -> object:
    """Return a value that changes when `tensor` is modified in place.

    This is autograd's version counter, or else the tensor's sum. An inference tensor gives None.
    """
    if tensor.is_inference():
        return None
    return tensor._version if hasattr(tensor, "_version") else tensor.double().sum().item()


def backpropagate_softmax_(gradient: Tensor, probabilities: Tensor) -> None:
    """Overwrite the `gradient` (N, M) of a row-wise softmax's output with that of its input."""
    if hasattr(torch, "_softmax_backward_data"):
        torch._softmax_backward_data(
            gradient, probabilities, 1, gradient.dtype, grad_input=gradient
        )
    else:
        expectation = (gradient.float() * probabilities).sum(1, keepdim=True)
        gradient.copy_((gradient - expectation) * probabilities)


def _supports_onednn(weight: Tensor) -> bool:
    if not (
        weight.is_cpu
        and torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        and all(hasattr(torch.ops.mkldnn, name) for name in _ONEDNN_OPERATORS)
    ):
        return False
    return weight.dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported()


def pack_conv_weight(weight: Tensor, settings: ConvSettings, input_shape: Sequence[int]) -> Tensor:
    """Return `weight` in oneDNN's layout for `input_shape`, or unchanged if oneDNN cannot run."""
    if not _supports_onednn(weight):
        return weight
    return torch.ops.mkldnn._reorder_convolution_weight(weight, *settings, list(input_shape))


def run_fused_conv(
    inputs: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    settings: ConvSettings,
    relu: bool,
    shortcut: Tensor | None = None,
) -> Tensor:
    """Convolve `inputs` (B, C, H, W), add `shortcut`, and apply a ReLU if `relu` is set.

    oneDNN does all three in one pass, without gradients, and may write the result over `shortcut`.

    Args:
        weight: The result of `pack_conv_weight`. An ordinary tensor selects the public operators.
    """
    if not weight.is_mkldnn:
        padding, stride, dilation, groups = settings
        output = F.conv2d(inputs, weight, bias, stride, padding, dilation, groups)
        if shortcut is not None:
            output.add_(shortcut)
        return output.relu_() if relu else output
    arguments = (inputs, weight, bias, *settings)
    activation = "relu" if relu else None
    if shortcut is None:
        return torch.ops.mkldnn._convolution_pointwise(*arguments, activation or "none", [], "")
    return torch.ops.mkldnn._convolution_pointwise_.binary(
        shortcut.to(inputs.dtype), *arguments, "add", None, activation, [], None
    )
