"""Measure `act predict`, `act.Detector` and the ONNX file on real pairs.

    python benchmarks/deployment.py RUN_DIRECTORY [--only agreement speed video mosaic]

The run must be a finished one on ATR-UMOD. Each section takes minutes, and is then merged into
benchmarks/results/deployment.json.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import cached_property
from itertools import batched
from pathlib import Path

import numpy as np
from stored_results import merge_results

import act
from act.config.loading import read_config_file
from act.datasets.build import build_source
from act.formats.images import write_image
from act.formats.videos import VideoWriter
from act.runtime.process import configure_allocator
from act.structures import IGNORED, Labels, Pair
from act.structures.batch import PairBatch
from act.transforms.compose import Compose

MODALITIES = ("rgb", "ir")
IMAGE_SIZE = (640, 512)
TIMED_PAIR_COUNT = 200
WARMUP_PAIR_COUNT = 3
VIDEO_FRAME_COUNTS = (30, 300)
VIDEO_PAIR_COUNT = 30  # a longer video repeats these pairs
TILE_SIDE_LENGTH = 500
MOSAIC_GRID = (8, 6)  # columns and rows
IGNORED_CLASS_NAME = "other"
# On Linux a child's peak memory starts at its parent's, so a small process starts each command.
LAUNCHER_SOURCE = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


def run_command(*argv: object) -> int:
    """Run `act` with the arguments `argv`, and return its peak memory in megabytes."""
    command = [sys.executable, "-c", LAUNCHER_SOURCE, sys.executable, "-m", "act", *map(str, argv)]
    return round(int(subprocess.check_output(command)) / 1024)


def time_call(function: Callable, *arguments: object, **keywords: object) -> float:
    """Return the duration of one call of `function`, in seconds."""
    start_time = time.perf_counter()
    function(*arguments, **keywords)
    return time.perf_counter() - start_time


def stack_grid(images: list[np.ndarray], column_count: int) -> np.ndarray:
    """Join `images` of one size into a grid, in row-major order."""
    return np.vstack([np.hstack(row) for row in batched(images, column_count)])


class DeploymentBenchmark:
    """The measurements of one run's model. All files are written to `temporary_directory`."""

    def __init__(self, run_directory: Path, temporary_directory: Path) -> None:
        self.config_path = run_directory / "config.py"
        self.model_path = run_directory / "model.safetensors"
        self.temporary_directory = temporary_directory
        self.source = build_source(read_config_file(self.config_path, custom_imports=False).data)
        self.stems = self.source.stems("val")

    @cached_property
    def onnx_path(self) -> Path:
        """The exported model."""
        path = self.temporary_directory / "model.onnx"
        run_command("export", self.model_path, "--out", path)
        return path

    def measure_agreement(self) -> dict[str, float]:
        """Return the mAP of `act test`, and that of `act predict` with each backend."""
        return {
            "act test": self._compute_map(self.config_path, self.model_path),
            "act predict": self._compute_prediction_map(self.config_path, self.model_path),
            "ONNX Runtime": self._compute_prediction_map(self.config_path, self.onnx_path),
        }

    def measure_speed(self) -> dict[str, float]:
        """Return the seconds that each interface takes for `TIMED_PAIR_COUNT` pairs.

        "bare" is the network and NMS, on tensors in memory. "Python" is `act.Detector`. Both have
        the default allocator, as in a user's program, whereas commands configure it.
        """
        detector = act.Detector.load(self.model_path)
        predictor = detector.predictor
        stems = self.stems[:TIMED_PAIR_COUNT]
        transform = Compose(predictor.geometry)
        pairs = (transform(Pair(stem, *self.source.images(stem)), None) for stem in stems)
        batches = [PairBatch.stack([pair]).to(predictor.device) for pair in pairs]
        rgb_paths, ir_paths = zip(*map(self.source.get_paths, stems), strict=True)
        warmup_paths = rgb_paths[:WARMUP_PAIR_COUNT], ir_paths[:WARMUP_PAIR_COUNT]

        def run_network(refine: bool = True) -> None:
            for batch in batches:
                predictor.network.predict(batch.rgb, batch.ir, detector.threshold, refine)

        detector(*warmup_paths)
        seconds = {
            "bare": time_call(run_network),
            "Python": time_call(detector, rgb_paths, ir_paths),
            "command": self._time_predict_command(stems),
            "command, one pair": self._time_predict_command(stems[:1]),
        }
        if predictor.detector.closeups:
            seconds["bare, without close-ups"] = time_call(run_network, refine=False)
            seconds["Python, score 0"] = time_call(detector, rgb_paths, ir_paths, score=0)
        if predictor.detector.spares:
            seconds["Python, IR alone"] = time_call(detector, ir=ir_paths)
        seconds["Python, ONNX"] = time_call(act.Detector.load(self.onnx_path), rgb_paths, ir_paths)
        seconds["bare"] = (seconds["bare"] + time_call(run_network)) / 2
        seconds_per_pair = (seconds["command"] - seconds["command, one pair"]) / (len(stems) - 1)
        seconds["command, once started"] = seconds_per_pair * len(stems)

        configure_allocator()  # last, because it cannot be undone
        detector(*warmup_paths)
        seconds["Python, allocator configured"] = time_call(detector, rgb_paths, ir_paths)
        return {name: round(value, 2) for name, value in seconds.items()}

    def measure_video_memory(self) -> dict[int, int]:
        """Return the peak megabytes of `act predict` on two videos, by their frame count."""
        peak_megabytes = {}
        for frame_count in VIDEO_FRAME_COUNTS:
            rgb_path, ir_path = (self._write_video(name, frame_count) for name in MODALITIES)
            options = "--rgb", rgb_path, "--ir", ir_path, "--out", self._create_directory()
            peak_megabytes[frame_count] = run_command("predict", self.model_path, *options)
        return peak_megabytes

    def measure_mosaic(self) -> dict[str, float]:
        """Return the mAP on separate crops, and on one mosaic of them, which needs tiling."""
        column_count, row_count = MOSAIC_GRID
        crop_x, crop_y = ((length - TILE_SIDE_LENGTH) // 2 for length in IMAGE_SIZE)
        stem_indices = np.linspace(0, len(self.stems) - 1, column_count * row_count, dtype=int)
        tiles = []
        labels = Labels()
        for tile_index, stem_index in enumerate(stem_indices):
            stem = self.stems[stem_index]
            pair = Pair(stem, *self.source.images(stem), *self.source.labels(stem))
            tile = pair.apply_crop(crop_x, crop_y, TILE_SIDE_LENGTH, TILE_SIDE_LENGTH)
            tiles.append(tile)
            row, column = divmod(tile_index, column_count)
            labels += tile.ir_labels.apply_translation(
                TILE_SIDE_LENGTH * column, TILE_SIDE_LENGTH * row
            )
        rgb = stack_grid([tile.rgb for tile in tiles], column_count)
        ir = stack_grid([tile.ir for tile in tiles], column_count)
        mosaic_data_path = self._write_dataset([Pair("mosaic", rgb, ir, labels, labels)])
        return {
            "apart": self._compute_map(self._write_dataset(tiles), self.model_path),
            "mosaic": self._compute_prediction_map(mosaic_data_path, self.model_path),
        }

    def _create_directory(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.temporary_directory))

    def _compute_map(self, data_path: Path, evaluated_path: Path) -> float:
        """Return the mAP of `act test` for a model file or a directory of predictions."""
        output_directory = self._create_directory()
        run_command("test", data_path, evaluated_path, "--out", output_directory)
        return round(json.loads((output_directory / "metrics.json").read_text())["mAP"], 4)

    def _compute_prediction_map(self, data_path: Path, model_path: Path) -> float:
        """Return the mAP of the files that `act predict` writes for the validation split."""
        output_directory = self._create_directory()
        options = "--split", "val", "--score", 0, "--no-pictures", "--out", output_directory
        run_command("predict", model_path, "--data", data_path, *options)
        return self._compute_map(data_path, output_directory)

    def _time_predict_command(self, stems: list[str]) -> float:
        """Return the seconds of `act predict` on two directories with the images of `stems`."""
        options = ["--out", self._create_directory()]
        for modality_index, modality in enumerate(MODALITIES):
            directory = self._create_directory()
            for stem in stems:
                image_path = Path(self.source.get_paths(stem)[modality_index])
                (directory / f"{stem}{image_path.suffix}").symlink_to(image_path)
            options += [f"--{modality}", directory]
        return time_call(run_command, "predict", self.model_path, *options)

    def _write_video(self, modality: str, frame_count: int) -> Path:
        path = self._create_directory() / "flight.mp4"
        writer = VideoWriter(path, fps=10)
        stems = self.stems[:VIDEO_PAIR_COUNT]
        for frame_index in range(frame_count):
            images = self.source.images(stems[frame_index % len(stems)])
            writer.write(images[MODALITIES.index(modality)])
        writer.close()
        return path

    def _format_dota_labels(self, labels: Labels) -> str:
        lines = []
        for corners, class_index in zip(labels.corners, labels.classes, strict=True):
            is_ignored = class_index == IGNORED
            class_name = IGNORED_CLASS_NAME if is_ignored else self.source.classes[class_index]
            lines.append(f"{' '.join(map(str, corners.ravel()))} {class_name}\n")
        return "".join(lines)

    def _write_dataset(self, pairs: list[Pair]) -> Path:
        """Write `pairs` as the validation split of a data set, and return its data file."""
        directory = self._create_directory()
        (directory / "labels").mkdir()
        for pair in pairs:
            write_image(directory / "rgb" / f"{pair.stem}.png", pair.rgb)
            write_image(directory / "ir" / f"{pair.stem}.png", pair.ir)
            label_path = directory / "labels" / f"{pair.stem}.txt"
            label_path.write_text(self._format_dota_labels(pair.ir_labels))
        data_config = dict(
            rgb="rgb",
            ir="ir",
            labels="labels",
            classes=self.source.classes,
            ignore=[IGNORED_CLASS_NAME],
            val=[pair.stem for pair in pairs],
        )
        data_path = directory / "data.yaml"
        data_path.write_text(json.dumps(data_config))
        return data_path


SECTIONS = dict(
    agreement=DeploymentBenchmark.measure_agreement,
    speed=DeploymentBenchmark.measure_speed,
    video=DeploymentBenchmark.measure_video_memory,
    mosaic=DeploymentBenchmark.measure_mosaic,
)


def main() -> None:
    """Measure the requested sections, and store each as it finishes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run_directory", type=Path)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        benchmark = DeploymentBenchmark(arguments.run_directory, Path(temporary_directory))
        for section in arguments.only:
            merge_results("deployment", {section: SECTIONS[section](benchmark)})


if __name__ == "__main__":
    main()
