"""The prior file: JSON Lines with a header, and then one pair's scene prior on each line."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, BinaryIO, Literal

import cv2
import msgspec
import numpy as np
from filelock import FileLock
from mmrotate.registry import TASK_UTILS

from act.errors import InputError, prefix_errors
from act.formats.text_files import read_text
from act.runtime.filesystem import create_parent_directory
from act.structures.scene_prior import ScenePrior
from act.version import __version__

FORMAT_VERSION = 1
DEFAULT_MODEL = "Qwen/Qwen3-VL-2B-Instruct"
_THUMBNAIL_TOLERANCE = 3  # grey levels: far more than image decoders differ by

_Probability = Annotated[float, msgspec.Meta(ge=0, le=1)]


class MissingPriorError(InputError):
    """A pair has no prior from the model that its config names."""

    def __str__(self) -> str:
        return f"{self.args[0]}: run `act prior` with this config"


class _Header(msgspec.Struct, rename={"act_version": "act"}):
    format: Literal["scene priors"]
    version: int
    act_version: str
    model: str
    prompts: dict[str, str]


class _Entry(msgspec.Struct, rename={"thumbnail": "look"}):
    stem: str
    thumbnail: Annotated[bytes, msgspec.Meta(min_length=32, max_length=32)]
    occupancy: tuple[tuple[_Probability, _Probability], tuple[_Probability, _Probability]]
    night: bool
    rgb_reliability: _Probability
    ir_reliability: _Probability


def _make_thumbnail(rgb: np.ndarray, ir: np.ndarray) -> np.ndarray:
    """Return 4×4 grey levels of each image, (32) uint8, to distinguish pairs with the same stem."""
    thumbnails = [cv2.resize(image, (4, 4), interpolation=cv2.INTER_AREA) for image in (rgb, ir)]
    return np.array(thumbnails).mean(3).round().astype(np.uint8).ravel()


@TASK_UTILS.register_module()
class ModelPrior:
    """A `PriorEstimator` that looks up the priors that `act prior` stored in a file.

    A pair without a stored prior raises `MissingPriorError`: there is no fallback estimator.

    Args:
        model: The vision-language model's hub name or directory.
        file: The prior file. By default it is in `work_dirs/priors/`, and named after `model`.
    """

    def __init__(self, model: str = DEFAULT_MODEL, file: str | None = None) -> None:
        self.model = model.rstrip("/")
        name = re.sub(r"[^\w.-]+", "_", self.model).strip("._")[-120:]
        self.path = Path(file or f"work_dirs/priors/{name}.jsonl")
        self._load_file()

    def _load_file(self) -> None:
        self._header: _Header | None = None
        self._entries: dict[str, list[_Entry]] = defaultdict(list)
        self._truncated_line = ""  # the last line, if its writer was interrupted
        with prefix_errors(self.path):
            text = read_text(self.path) if self.path.exists() else ""
        lines = re.split(r"\r\n?|\n", text)
        for line_number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                self._load_line(line)
            except msgspec.DecodeError:
                if line_number < len(lines) or self._header is None:
                    raise InputError(
                        f"{self.path}, line {line_number}, is not from `act prior`: remove that "
                        "line, or name another file"
                    ) from None
                self._truncated_line = line

    def _load_line(self, line: str) -> None:
        if self._header:
            entry = msgspec.json.decode(line, type=_Entry, strict=False)
            self._entries[entry.stem].append(entry)
            return
        header = msgspec.json.decode(line, type=_Header, strict=False)
        if header.version > FORMAT_VERSION:
            raise InputError(
                f"{self.path} was written by a newer ACT ({header.act_version}): upgrade ACT"
            )
        if header.model != self.model:
            raise InputError(
                f"{self.path} is from {header.model}, not {self.model}: name that model, or "
                "another file"
            )
        self._header = header

    def find_prior(self, stem: str, rgb: np.ndarray, ir: np.ndarray) -> ScenePrior | None:
        """Return the stored prior that matches the stem and both images, or None."""
        thumbnail = _make_thumbnail(rgb, ir).astype(int)
        for entry in self._entries.get(stem, ()):
            difference = np.abs(thumbnail - np.frombuffer(entry.thumbnail, np.uint8)).max()
            if difference <= _THUMBNAIL_TOLERANCE:
                return ScenePrior(
                    np.array(entry.occupancy),
                    entry.night,
                    entry.rgb_reliability,
                    entry.ir_reliability,
                )
        return None

    def __call__(self, stem: str, rgb: np.ndarray, ir: np.ndarray) -> ScenePrior:
        if (prior := self.find_prior(stem, rgb, ir)) is None:
            alternatives = "--prior pixels needs no model"
            if self.model != DEFAULT_MODEL:
                alternatives += f", and --prior {DEFAULT_MODEL} fits a laptop"
            raise MissingPriorError(
                f"{self.path} has no scene prior from {self.model} for '{stem}' ({alternatives})"
            )
        return prior

    @contextmanager
    def open_for_append(self, prompts: dict[str, str]) -> Iterator[None]:
        """Lock the file, reload it, and open it for `add_prior`.

        Another process that calls this waits for the lock, and then sees the new lines.

        Args:
            prompts: The prompts of the new priors. They must equal those in the file's header.
        """
        # Resolved, so that every link to the file has the same lock.
        lock = FileLock(f"{create_parent_directory(self.path).resolve()}.lock")
        with lock, self.path.open("ab", buffering=0) as file:
            self._file: BinaryIO = file
            self._load_file()
            if self._header and self._header.prompts != prompts:
                raise InputError(f"{self.path} was made with other prompts: name another file")
            file.truncate(self.path.stat().st_size - len(self._truncated_line.encode()))
            if not self._header:
                header = _Header("scene priors", FORMAT_VERSION, __version__, self.model, prompts)
                self._append_line(header)
            elif not self.path.read_bytes().endswith(b"\n"):
                file.write(b"\n")
            yield

    def _append_line(self, record: _Header | _Entry) -> None:
        line = msgspec.json.encode(record)
        self._file.write(line + b"\n")
        self._load_line(line.decode())

    def add_prior(self, stem: str, rgb: np.ndarray, ir: np.ndarray, prior: ScenePrior) -> None:
        """Write a pair's prior to the file at once. Call it within `open_for_append`."""
        entry = _Entry(
            stem,
            _make_thumbnail(rgb, ir).tobytes(),
            prior.occupancy.tolist(),
            prior.night,
            prior.rgb_reliability,
            prior.ir_reliability,
        )
        self._append_line(entry)


def get_vlm_prior_config(config: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return the arguments of a training config's `ModelPrior`, or None if it has none."""
    prior = dict(config.get("train_dataloader", {}).get("dataset", {}).get("prior") or {})
    return prior if prior.pop("type", None) == ModelPrior.__name__ else None
