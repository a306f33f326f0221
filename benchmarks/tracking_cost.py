"""Measure what tracks, counts, the map and the report add to `act predict`, on generated flights.

    python benchmarks/tracking_cost.py time [DATA_ROOT MODEL]
    python benchmarks/tracking_cost.py memory

`time` compares the CPU time of the sink with that of the rest of the command, after MODEL is
loaded, on an ordinary flight and on a full car park. Without MODEL, a stand-in detects 500 white
rectangles. `memory` compares the peak memory for two videos, of which one is ten times as long.
Results are merged into benchmarks/results/tracking.json.
"""

import argparse
import csv
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
import stand_in_predictor
from generated_flights import Flight, MovingVehicle, Scene, generate_scene, plan_traffic
from stored_results import merge_results
from tracking import OPTIONS, build_flight

import act.tracking.video_tracker  # noqa: F401  (its import is no cost for each frame)
from act.api import load_predictor
from act.formats.videos import VideoWriter
from act.inference.file_prediction import PredictionRequest, predict_files
from act.inference.flights.sink import FlightSink
from act.inference.predictor import Predictor
from act.runtime.process import configure_allocator

SUBTITLE = (
    "{number}\n{start} --> {end}\n[focal_len: 24.00] [latitude: 47.123456] [longitude: 8.123456] "
    "[rel_alt: 100.0 abs_alt: 500.0] [gb_yaw: 0.0 gb_pitch: -90.0 gb_roll: 0.0]\n\n"
)


def format_subtitle_time(seconds: float) -> str:
    """Format a time below one hour as SRT does."""
    return f"00:{seconds // 60:02.0f}:{seconds % 60:06.3f}".replace(".", ",")


def write_flight(flight: Flight, directory: Path) -> dict[str, str]:
    """Write the videos of `flight`, with a constant pose as telemetry, and return their paths."""
    paths = {modality: directory / f"{modality}.mp4" for modality in ("rgb", "ir")}
    with (
        closing(VideoWriter(paths["rgb"], flight.fps)) as rgb,
        closing(VideoWriter(paths["ir"], flight.fps)) as ir,
    ):
        for frame in flight.iter_frames():
            rgb.write(frame.images["rgb"])
            ir.write(frame.images["ir"])
    subtitles = "".join(
        SUBTITLE.format(
            number=number,
            start=format_subtitle_time(start),
            end=format_subtitle_time(start + 1 / flight.fps),
        )
        for number, start in enumerate(flight.timestamps, 1)
    )
    for path in paths.values():
        path.with_suffix(".srt").write_text(subtitles)
    return {modality: str(path) for modality, path in paths.items()}


def build_car_park(flight: Flight) -> Flight:
    """Return a slow pan over rows of copies of the small vehicles of `flight`, over 500 in view."""
    labels = flight.scene.labels
    lengths = labels.boxes[:, 2:4].max(1)
    templates = np.flatnonzero((labels.classes >= 0) & (lengths > 18) & (lengths < 25))
    origins = np.mgrid[600:1320:17, 480:1060:31].reshape(2, -1).T
    indices = np.random.default_rng(0).choice(templates, len(origins))
    parked = [MovingVehicle(*row, np.array([0, 1])) for row in zip(indices, origins, strict=True)]
    hover = dict(pan=((0.5, 0.5),) * 2, turn_degrees=0, climb_ratio=1, tilt=0)
    frame = next(replace(flight, traffic=parked, size=(720, 576), **hover).iter_frames())
    scene = Scene(frame.images, frame.labels)
    return replace(flight, scene=scene, traffic=(), **hover | dict(pan=((0.46, 0.5), (0.54, 0.5))))


def measure_time(flight: Flight, predictor: Predictor) -> dict:
    """Return the CPU milliseconds for each frame, in the sink and in the rest of the command."""
    sink_seconds = 0.0

    def add_timer(method: Callable) -> Callable:
        def call_method(*arguments: object) -> object:
            nonlocal sink_seconds
            previous_seconds, start = sink_seconds, time.thread_time()
            result = method(*arguments)
            sink_seconds = previous_seconds + time.thread_time() - start  # calls may be nested
            return result

        return call_method

    names = "write_frame", "finish_video", "close"
    methods = {name: add_timer(getattr(FlightSink, name)) for name in names}
    with tempfile.TemporaryDirectory() as name, patch.multiple(FlightSink, **methods):
        request = PredictionRequest(
            output_directory=Path(name, "out"),
            model_name="model",
            flight_options=OPTIONS,
            **write_flight(flight, Path(name)),
        )
        start = time.process_time()
        summary = predict_files(predictor, request)
        other_seconds = time.process_time() - start - sink_seconds
        has_map = Path(name, "out", "detections.geojson").exists()
    return dict(
        detections_per_frame=round(summary.detection_count / summary.pair_count),
        sink_ms=round(1000 * sink_seconds / summary.pair_count, 1),
        other_ms=round(1000 * other_seconds / summary.pair_count, 1),
        added_percent=round(100 * sink_seconds / other_seconds, 1),
        has_map=has_map,
    )


def measure_memory(seconds: float) -> dict:
    """Return the peak memory of the command with a stand-in detector, over constant traffic."""
    scene = generate_scene((320, 256), [(20, 20)])
    traffic = plan_traffic(scene, 4, seconds, np.random.default_rng(0))
    flight = Flight(scene, traffic, (256, 192), seconds, 4, ((0.5, 0.5),) * 2, 0, 1, 0)
    with tempfile.TemporaryDirectory() as name:
        options = [f"--{key}={path}" for key, path in write_flight(flight, Path(name)).items()]
        options += [f"--out={name}/out", "--zone=50,50,200,150", "--no-adapt"]
        process = psutil.Popen([sys.executable, stand_in_predictor.__file__, "0", *options])
        peak_bytes = 0  # `ru_maxrss` would include this process's memory before the exec
        while process.poll() is None:
            peak_bytes = max(peak_bytes, process.memory_info().rss)
            time.sleep(0.05)
        with Path(name, "out", "tracks.csv").open() as file:
            track_count = len(list(csv.DictReader(file)))
    return dict(tracks=track_count, peak_megabytes=round(peak_bytes / 2**20, 1))


def main() -> None:
    """Run one measurement."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("measurement", choices=["time", "memory"])
    parser.add_argument("data_root", type=Path, nargs="?")
    parser.add_argument("model", type=Path, nargs="?")
    parser.add_argument("--frames", type=int, default=100)
    arguments = parser.parse_args()
    configure_allocator()
    if arguments.measurement == "memory":
        frame_counts = arguments.frames, 10 * arguments.frames
        results = {f"{count} frames": measure_memory(count / 4) for count in frame_counts}
    elif not arguments.model:
        centres = [(x, y) for x in range(60, 900, 31) for y in range(60, 720, 19) if y // 19 % 10]
        scene, pan = generate_scene((960, 768), np.array(centres)), ((0.48, 0.5), (0.52, 0.5))
        flight = Flight(scene, (), (640, 512), arguments.frames / 30, 30, pan, 0, 1, 0)
        results = {"stand-in": measure_time(flight, stand_in_predictor.StandInPredictor())}
    else:
        flight = build_flight(arguments.data_root, 0, seconds=arguments.frames / 30, fps=30)
        model_name = "/".join(arguments.model.resolve().parts[-2:])
        results = {
            f"{model_name}, {name}": measure_time(case, load_predictor(arguments.model))
            for name, case in (("flight", flight), ("car park", build_car_park(flight)))
        }
    merge_results("tracking", results, arguments.measurement)


if __name__ == "__main__":
    main()
