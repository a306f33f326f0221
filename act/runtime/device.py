"""Device selection and mixed precision. Boxes, sampling grids and weights are always float32."""

import os
from pathlib import Path

import torch

from act.errors import InputError


def is_gpu_present() -> bool:
    """Return whether Linux lists an NVIDIA device that CUDA_VISIBLE_DEVICES does not hide."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return not is_hidden and any(Path("/dev").glob("nvidia[0-9]*"))


def select_device() -> torch.device:
    """Return the GPU if there is one, or else the CPU. An unusable GPU is an error."""
    if not (is_gpu_present() or torch.cuda.is_available()):
        return torch.device("cpu")
    try:
        torch.ones(1, device="cuda").add(1).item()
    except (RuntimeError, AssertionError) as error:
        raise InputError(
            f"a GPU is present, but torch {torch.__version__} cannot use it "
            f"({str(error).splitlines()[0]}): install a torch build that supports its driver "
            "(docs/install.md), or set CUDA_VISIBLE_DEVICES= to run on the CPU"
        ) from None
    return torch.device("cuda")


def should_use_bfloat16(device: torch.device, precision: str) -> bool:
    """Resolve `precision`. "auto" selects bfloat16 where `device` supports it natively."""
    if precision not in ("auto", "bfloat16", "float32"):
        raise InputError(f"model.precision must be auto, bfloat16 or float32, got '{precision}'")
    if precision != "auto":
        return precision == "bfloat16"
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def enable_autocast(device: torch.device, precision: str, cache: bool = True) -> torch.autocast:
    """Return the autocast context for `precision`. `cache` keeps cast weights within it."""
    return torch.autocast(
        device.type, torch.bfloat16, should_use_bfloat16(device, precision), cache
    )
