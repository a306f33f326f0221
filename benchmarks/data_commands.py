"""Measure the CPU time of `act check`, `act select` and `act test`, outside their networks.

    python -m benchmarks.data_commands DIRECTORY [--pairs 8000] [--commands check select test]

The generated pairs have 160×128 pixels and 12 boxes. A quarter of them are validation pairs, with
100 detections each in prediction files, and a tenth of the others are labelled. `act select` gets
an embedder that costs nothing. The data is kept in DIRECTORY, for a further run.
"""

import argparse
import contextlib
import io
import os
import shutil
import tempfile
from pathlib import Path
from unittest.mock import patch

import cv2
import numpy as np

from act.active_learning import selection
from act.cli import main as run_cli
from act.formats.images import write_image
from act.runtime.filesystem import write_file
from act.structures import Labels
from tests.helpers.embedders import RandomEmbedder

SIZE = 160, 128
CLASSES = "car", "van", "truck", "bus"
BOX_COUNT, DETECTION_COUNT = 12, 100
PAIRS_PER_FLIGHT = 200


def format_labels(boxes: np.ndarray, classes: np.ndarray, last_fields: np.ndarray) -> bytes:
    """Return DOTA lines that end in `last_fields`."""
    corners = Labels(boxes, classes).corners.reshape(-1, 8).tolist()
    return "".join(
        f"{' '.join(f'{value:.1f}' for value in row)} {CLASSES[class_index]} {field:.5g}\n"
        for row, class_index, field in zip(corners, classes, last_fields, strict=True)
    ).encode()


def write_dataset(root: Path, pair_count: int) -> None:
    """Write the images, the labels, the predictions and dataset.yaml."""
    rng = np.random.default_rng(0)
    validation_stems = []
    for index in range(pair_count):
        stem = f"flight{index // PAIRS_PER_FLIGHT}/{index:05}"
        noise = rng.integers(0, 256, (SIZE[1] // 8, SIZE[0] // 8), np.uint8)
        for modality in ("rgb", "ir"):
            write_image(root / modality / f"{stem}.jpg", cv2.resize(noise, SIZE))
        boxes = rng.uniform((10, 10, 16, 7, 0), (150, 118, 24, 10, 3), (DETECTION_COUNT, 5))
        classes = rng.integers(len(CLASSES), size=DETECTION_COUNT)
        is_evaluated = index < pair_count // 4
        if is_evaluated or index % 10 == 0:
            text = format_labels(boxes[:BOX_COUNT], classes[:BOX_COUNT], np.zeros(BOX_COUNT))
            write_file(root / "labels" / f"{stem}.txt", text)
        if is_evaluated:
            validation_stems.append(stem)
            boxes[:, :2] += rng.normal(0, 1, (DETECTION_COUNT, 2))
            scores = rng.uniform(0.01, 0.5, DETECTION_COUNT)
            scores[:BOX_COUNT] += 0.4
            write_file(root / "predictions" / f"{stem}.txt", format_labels(boxes, classes, scores))
    (root / "val.txt").write_text("\n".join(validation_stems))
    keys = f"rgb: rgb\nir: ir\nlabels: labels\nval: val.txt\nclasses: [{', '.join(CLASSES)}]\n"
    (root / "dataset.yaml").write_text(keys)


def measure_command(arguments: list[object]) -> float:
    """Return the CPU seconds of a command and its worker processes."""
    start_seconds = sum(os.times()[:4])
    with (
        tempfile.TemporaryDirectory() as directory,
        contextlib.redirect_stdout(io.StringIO()),
        patch.object(selection, "SceneEmbedder", RandomEmbedder),
    ):
        assert run_cli([*map(str, arguments), "--out", directory]) == 0
    return sum(os.times()[:4]) - start_seconds


def main() -> None:
    """Run the commands in order, from an empty cache."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--pairs", type=int, default=8000)
    parser.add_argument("--commands", nargs="+", default=["check", "check", "select", "test"])
    options = parser.parse_args()
    root = options.directory / str(options.pairs)
    if not (root / "dataset.yaml").exists():
        write_dataset(root, options.pairs)
    os.environ["ACT_CACHE"] = str(options.directory / "cache")
    shutil.rmtree(options.directory / "cache" / "index", ignore_errors=True)
    arguments = dict(check=[], select=["--count", 50], test=[root / "predictions"])
    for name in options.commands:
        seconds = measure_command([name, *arguments[name], "--data", root / "dataset.yaml"])
        print(f"{name}: {seconds:.1f} s", flush=True)


if __name__ == "__main__":
    main()
