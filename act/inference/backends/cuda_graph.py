"""Capturing a forward pass as a CUDA graph."""

from collections.abc import Callable

import torch
from torch import Tensor

type Network = Callable[[Tensor, Tensor], list[Tensor]]


class CudaGraphRunner:
    """The forward pass of `network` as a CUDA graph, for batches of the shape of `rgb` and `ir`.

    At batch size 1, launching the kernels takes longer than running them.
    """

    def __init__(self, network: Network, rgb: Tensor, ir: Tensor) -> None:
        self.inputs = torch.zeros_like(rgb), torch.zeros_like(ir)
        self.graph = torch.cuda.CUDAGraph()
        capture_stream = torch.cuda.Stream()
        capture_stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(capture_stream):  # libraries must initialise before the capture
            network(*self.inputs)
        torch.cuda.current_stream().wait_stream(capture_stream)
        with torch.cuda.graph(self.graph, stream=capture_stream, capture_error_mode="thread_local"):
            self.outputs = network(*self.inputs)
        # The capture ran on zeros, so verify that the graph reproduces the result for real inputs.
        torch.testing.assert_close(self(rgb, ir), network(rgb, ir), rtol=0.02, atol=0.02)

    def __call__(self, rgb: Tensor, ir: Tensor) -> list[Tensor]:
        """Replay the graph. The next call overwrites the returned tensors."""
        for static_input, images in zip(self.inputs, (rgb, ir), strict=True):
            static_input.copy_(images)
        self.graph.replay()
        return self.outputs
