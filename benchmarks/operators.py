"""Compare ACT's fallback operators with MMCV's compiled ones, in results and in CPU time.

    python benchmarks/operators.py

Both run through MMCV's Python wrappers, on one thread and on the same inputs, whose sizes are those
of a 640×512 image. The compiled ones run in the environment that `scripts/benchmark.sh cpu`
installs, so this file must also run on Python 3.10.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

DEFAULT_PYTHON = Path(__file__).parents[1] / "work_dirs/baselines/mmrotate/bin/python"


def generate_tensor(*shape: int, seed: int = 0) -> torch.Tensor:
    """Return values from 0 to 1 that do not depend on the version of torch or NumPy."""
    return torch.from_numpy(np.random.RandomState(seed).rand(*shape)).float()


def generate_boxes(count: int) -> torch.Tensor:
    """Return rotated boxes (count, 5) of 16 to 112 px, some of which cross the image's border."""
    scale = torch.tensor([640, 512, 96, 96, 3.14])
    return generate_tensor(count, 5) * scale + torch.tensor([0, 0, 16, 16, -1.57])


def build_cases() -> dict[str, tuple[Callable[..., torch.Tensor], list[torch.Tensor]]]:
    """Return each operator as a function of its differentiable inputs, and those inputs."""
    from mmcv import ops
    from mmrotate.models.utils import ORConv2d

    boxes = generate_boxes(8000)
    corners = torch.cat([boxes[:, :2] - boxes[:, 2:4] / 2, boxes[:, :2] + boxes[:, 2:4] / 2], 1)
    scores = torch.from_numpy(np.random.RandomState(0).permutation(8000)).float()
    rotated_rois, rois = (torch.nn.functional.pad(rows[:512], (1, 0)) for rows in (boxes, corners))
    stride_4, stride_8 = generate_tensor(1, 256, 128, 160), generate_tensor(1, 256, 64, 80)
    offsets, weight = 4 * generate_tensor(1, 18, 64, 80) - 2, generate_tensor(256, 256, 3, 3) - 0.5
    tap_indices = ORConv2d(256, 32, arf_config=(1, 8)).indices
    clustered_corners = corners[:100].repeat(80, 1) + 12 * generate_tensor(8000, 4, seed=2)
    return {
        "nms": (lambda: ops.nms(corners, scores, 0.8)[1], []),
        "nms_clustered": (lambda: ops.nms(clustered_corners, scores, 0.8)[1], []),
        "roi_align": (lambda features: ops.roi_align(features, rois, 7, 1 / 4), [stride_4]),
        "roi_align_rotated": (
            lambda features: ops.roi_align_rotated(features, rotated_rois, 7, 1 / 4, 2, True, True),
            [stride_4],
        ),
        "deform_conv": (
            lambda *inputs: ops.deform_conv2d(*inputs, 1, 1),
            [stride_8, offsets, weight],
        ),
        "rotated_feature_align": (
            lambda features: ops.rotated_feature_align(features, boxes[: 64 * 80], 1 / 8),
            [stride_8],
        ),
        "active_rotated_filter": (
            lambda filters: ops.active_rotated_filter(filters, tap_indices),
            [generate_tensor(32, 256, 1, 3, 3)],
        ),
    }


def measure_operators(repeat_count: int) -> dict[str, np.ndarray]:
    """Return each operator's median CPU times, its output and its gradients, by "operator/key"."""
    torch.set_num_threads(1)
    results = {}
    for name, (function, inputs) in build_cases().items():
        inputs = [tensor.requires_grad_() for tensor in inputs]
        output_gradient = generate_tensor(*function(*inputs).shape, seed=1)  # also a warm-up
        forward_times, total_times = [], []
        for _ in range(repeat_count):
            start_time = time.process_time()
            output = function(*inputs)
            forward_times.append(time.process_time() - start_time)
            gradients = torch.autograd.grad(output, inputs, output_gradient) if inputs else ()
            total_times.append(time.process_time() - start_time)
        results[f"{name}/times"] = np.array([*map(statistics.median, (forward_times, total_times))])
        for index, values in enumerate([output, *gradients]):
            results[f"{name}/values{index}"] = values.detach().numpy()
    return results


def compare_operators(compiled: dict[str, np.ndarray], fallback: dict[str, np.ndarray]) -> dict:
    """Return each operator's times in ms, and the largest relative L2 error of its values."""
    return {
        name: dict(
            mmcv_forward_ms=round(1000 * compiled[f"{name}/times"][0], 1),
            act_forward_ms=round(1000 * fallback[f"{name}/times"][0], 1),
            mmcv_with_backward_ms=round(1000 * compiled[f"{name}/times"][1], 1),
            act_with_backward_ms=round(1000 * fallback[f"{name}/times"][1], 1),
            relative_error=max(
                float(np.linalg.norm(fallback[key] - values) / np.linalg.norm(values))
                for key, values in compiled.items()
                if key.startswith(f"{name}/values")
            ),
        )
        for name in dict.fromkeys(key.partition("/")[0] for key in compiled)
    }


def main() -> None:
    """Measure both implementations, and update benchmarks/results/operators.json."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default=DEFAULT_PYTHON, help="a Python with a compiled MMCV")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--out", help="only measure the installed MMCV, and write this .npz file")
    arguments = parser.parse_args()
    if arguments.out:
        np.savez(arguments.out, **measure_operators(arguments.repeats))
        return

    if not Path(arguments.python).is_file():
        parser.error(
            f"{arguments.python} does not exist: run `bash scripts/benchmark.sh cpu` first"
        )

    from stored_results import merge_results

    import act.modules  # noqa: F401

    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "compiled.npz"
        options = f"--repeats={arguments.repeats}", f"--out={path}"
        subprocess.run([arguments.python, __file__, *options], check=True)
        compiled = dict(np.load(path))
    merge_results("operators", compare_operators(compiled, measure_operators(arguments.repeats)))


if __name__ == "__main__":
    main()
