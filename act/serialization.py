"""Models and checkpoints: versioned safetensors files with JSON metadata.

This is the only module that reads and writes them. `docs/runs.md` describes the formats.
"""

import json
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from act.calibration.preprocessing import PairPreprocessor
from act.config.comparison import to_json
from act.errors import InputError
from act.runtime.filesystem import write_atomically
from act.structures.pair_record import PairRecord
from act.structures.size import Size
from act.version import __version__

FORMAT_VERSIONS = {"model": 5, "checkpoint": 5}
CORRUPT_FILE_MESSAGE = (
    "is corrupt, or is not an ACT model or checkpoint: give a file from `act train`"
)
type Tensors = dict[str, Tensor]


class ModelFile(NamedTuple):
    """The content of a model or a checkpoint."""

    metadata: dict[str, Any]
    tensors: Tensors


class ModelMetadata(msgspec.Struct):
    """The metadata that both formats have: the detector's config, and a `Predictor`'s settings."""

    detector: dict[str, Any]
    geometry: list[dict[str, Any]]
    preprocessor: PairPreprocessor = msgspec.field(name="preparation")
    image_size: Size | None = msgspec.field(name="frame")
    threshold: float | None
    pair_record: PairRecord


def filter_by_prefix(prefix: str, tensors: Tensors) -> Tensors:
    """Return the tensors whose names start with `prefix`, with that prefix removed."""
    return {
        name.removeprefix(prefix): tensor
        for name, tensor in tensors.items()
        if name.startswith(prefix)
    }


def get_detector_tensors(model_file: ModelFile) -> Tensors:
    """Return the deployed detector's state dict: a model's tensors, or a checkpoint's teacher."""
    is_checkpoint = model_file.metadata["format"] == "checkpoint"
    return filter_by_prefix("model.teacher." if is_checkpoint else "", model_file.tensors)


def _compute_checksum(tensors: Tensors) -> int:
    """Return the CRC-32 of the tensors in name order. safetensors detects only truncation."""
    checksum = 0
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].numpy().ravel().data, checksum)
    return checksum


def write_model_file(path: Path, file_format: str, model_file: ModelFile) -> None:
    """Replace `path` atomically. `file_format` is "model" or "checkpoint"."""
    tensors, addresses = {}, set()
    for name, tensor in model_file.tensors.items():
        tensor = tensor.detach().cpu().contiguous()
        # safetensors refuses two names for one tensor, which RTMDet's shared layers have.
        tensors[name] = tensor.clone() if tensor.data_ptr() in addresses else tensor
        addresses.add(tensors[name].data_ptr())
    metadata = dict(
        model_file.metadata,
        format=file_format,
        version=FORMAT_VERSIONS[file_format],
        act=__version__,
        checksum=_compute_checksum(tensors),
    )
    try:
        with write_atomically(path) as temporary_path:
            save_file(tensors, temporary_path, {"act": json.dumps(metadata)})
    except (SafetensorError, OSError) as error:
        raise InputError(f"cannot write {path} ({error}): free some space, then --resume") from None


def _upgrade_metadata(metadata: dict[str, Any]) -> None:
    """Add the keys that older format versions lack, in place."""
    if metadata["version"] == 1:  # it supported only 8-bit pairs of equal size
        metadata["preparation"] = to_json(PairPreprocessor())
    if metadata["version"] < 3:
        metadata.update(frame=None, threshold=None, scored_at=metadata.get("step"))
    if metadata["version"] < 5:
        metadata["pair_record"] = to_json(PairRecord())


def read_model_file(path: Path) -> ModelFile:
    """Read and validate a model or a checkpoint of any format version. Tensors are on the CPU."""
    if not path.is_file():
        raise InputError(f"{path} is not a file: give a run's model.safetensors or its checkpoint")
    try:
        with safe_open(path, "pt") as file:
            metadata = json.loads((file.metadata() or {})["act"])
            if metadata["version"] > FORMAT_VERSIONS[metadata["format"]]:
                raise InputError(
                    f"{path} was written by a newer ACT ({metadata['act']}): upgrade ACT"
                )
            _upgrade_metadata(metadata)
            # Both conversions only validate types.
            detector_config = msgspec.convert(metadata, ModelMetadata).detector
            msgspec.convert(detector_config["classes"], list[str])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if metadata["version"] >= 3 and metadata["checksum"] != _compute_checksum(tensors):
            raise InputError(f"{path} is corrupt, as its checksum does not match: copy it again")
        return ModelFile(metadata, tensors)
    except (SafetensorError, KeyError, TypeError, ValueError, RecursionError):
        raise InputError(f"{path} {CORRUPT_FILE_MESSAGE}") from None
