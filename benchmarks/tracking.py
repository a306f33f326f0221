"""Measure tracks and counts on generated flights over real stills.

    python benchmarks/tracking.py accuracy DATA_ROOT
    python benchmarks/tracking.py model DATA_ROOT MODEL

DATA_ROOT is ATR-UMOD, whose validation pairs are the ground. `accuracy` tracks the true boxes with
dropout and noise, and `model` the detections of MODEL. Results are merged into
benchmarks/results/tracking.json.
"""

import argparse
import csv
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely
from generated_flights import (
    Flight,
    GeneratedFrame,
    Scene,
    build_record,
    compute_idf1,
    perturb_labels,
    plan_traffic,
    tile_scenes,
)
from scipy.optimize import linear_sum_assignment
from stored_results import merge_results

from act.calibration.projection import project_points
from act.config.resolve import ConfigRequest, read_config
from act.datasets.build import build_source
from act.inference.flights.options import FlightOptions
from act.inference.flights.sink import FlightSink
from act.structures import Labels

CLASS_NAMES = "car", "van", "truck", "freight_car"
LINES = (330, 20, 470, 490), (60, 330, 620, 260)
ZONE = 300, 130, 600, 160, 590, 440, 330, 400
OPTIONS = FlightOptions(
    line=tuple(",".join(map(str, line)) for line in LINES), zone=(",".join(map(str, ZONE)),)
)
MIN_MATCH_IOU = 0.3

# Returns the boxes, their scores, and the id of each one's vehicle, or -1.
type Detect = Callable[[GeneratedFrame], tuple[Labels, np.ndarray, np.ndarray]]


class FlightResult(NamedTuple):
    """The vehicle ids in view and detected, the latter's final track ids, and counts.csv."""

    visible_ids: np.ndarray
    detected_ids: np.ndarray
    track_ids: np.ndarray
    counts: Counter[tuple[str, str]]


def build_flight(data_root: Path, seed: int, **settings: float) -> Flight:
    """Return a flight over nine random validation pairs that have vehicles, with six lanes."""
    request = ConfigRequest(
        Path(__file__).parents[1] / "configs/atr_umod/supervised_compact_10pct.py",
        None,
        {"data.root": str(data_root.absolute())},
    )
    source = build_source(read_config(request, data_only=True).data)
    rng = np.random.default_rng(seed)
    stems = [stem for stem in source.stems("val") if len(source.labels(stem)[1].objects) >= 8]
    scenes = [
        Scene(dict(zip(("rgb", "ir"), source.images(stem), strict=True)), source.labels(stem)[1])
        for stem in rng.choice(stems, 9, replace=False)
    ]
    scene = tile_scenes(scenes, 3)
    return Flight(scene, plan_traffic(scene, 6, settings["seconds"], rng), **settings)


def track_flight(
    frames: Iterable[GeneratedFrame], detect: Detect, min_score: float = 0.5
) -> FlightResult:
    """Feed the sink of `act predict`, and read its files."""
    visible_ids, detected_ids = [], []
    with tempfile.TemporaryDirectory() as directory:
        sink = FlightSink(Path(directory), CLASS_NAMES, "ir", OPTIONS, min_score)
        for frame_index, frame in enumerate(frames):
            labels, scores, vehicle_ids = detect(frame)
            sink.write_frame(build_record(frame_index, frame, labels, scores))
            visible_ids.append(frame.vehicle_ids)
            detected_ids.append(vehicle_ids)
        sink.close()
        with Path(directory, "detections.csv").open() as file:
            track_ids = [int(row["track_id"] or 0) for row in csv.DictReader(file)]
    counts: Counter[tuple[str, str]] = Counter()
    for row in sink.summary.counts:
        counts[row.region, row.measure] += row.value
    ids = np.concatenate(visible_ids), np.concatenate(detected_ids), np.array(track_ids)
    return FlightResult(*ids, counts)


def compute_true_counts(flight: Flight) -> dict[str, int]:
    """Count with shapely, in the scene's pixels, from the paths of vehicles in view."""
    paths: dict[int, list[np.ndarray]] = {}
    for timestamp in flight.timestamps:
        labels, vehicle_ids = flight.find_visible_vehicles(timestamp)
        for vehicle_id in vehicle_ids:
            paths.setdefault(vehicle_id, []).append(labels.boxes[vehicle_id, :2])
    to_scene = np.linalg.inv(flight.compute_camera_matrix(0))
    *lines, zone = (project_points(np.reshape(v, (-1, 2)), to_scene) for v in (*LINES, ZONE))
    shapes = [shapely.multipoints(path).convex_hull for path in paths.values()]
    return dict(
        vehicles=len(paths),
        crossings=int(sum(shapely.intersects(shapes, shapely.LineString(v)).sum() for v in lines)),
        zone_vehicles=int(shapely.intersects(shapes, shapely.Polygon(zone)).sum()),
    )


def measure_accuracy(data_root: Path, flight_count: int, fps: float) -> dict:
    """Return the IDF1 of each flight, and the counted and true totals of all flights."""
    scores, counted, expected = [], Counter(), Counter()
    for seed in range(flight_count):
        flight, rng = (
            build_flight(data_root, seed, seconds=15, fps=fps),
            np.random.default_rng(seed),
        )

        def detect(frame: GeneratedFrame, rng: np.random.Generator = rng) -> tuple:
            labels, vehicle_ids = perturb_labels(frame, len(CLASS_NAMES), rng)
            return labels, np.full(len(labels), 0.8), vehicle_ids

        result = track_flight(flight.iter_frames(["ir"]), detect)
        scores.append(round(compute_idf1(result.detected_ids, result.track_ids), 4))
        counted.update(
            vehicles=result.counts["", "vehicles"],
            crossings=sum(count for (_, name), count in result.counts.items() if "_to_" in name),
            zone_vehicles=result.counts["zone_1", "vehicles"],
        )
        expected.update(compute_true_counts(flight))
    return dict(idf1=scores, counted=counted, expected=expected)


def match_vehicles(frame: GeneratedFrame, detected: Labels) -> np.ndarray:
    """Return the id of the vehicle that each of the `detected` boxes overlaps, or -1."""
    boxes, truths = (shapely.polygons(labels.corners) for labels in (detected, frame.labels))
    overlaps = shapely.area(shapely.intersection(boxes[:, None], truths))
    ious = overlaps / (shapely.area(boxes)[:, None] + shapely.area(truths) - overlaps)
    vehicle_ids = np.full(len(detected), -1)
    for row, column in zip(*linear_sum_assignment(ious, maximize=True), strict=True):
        if ious[row, column] >= MIN_MATCH_IOU:
            vehicle_ids[row] = frame.vehicle_ids[column]
    return vehicle_ids


def measure_model(data_root: Path, model: Path, flight_count: int, fps: float) -> dict:
    """Return each flight's count, and its vehicles that are detected in half of their frames."""
    from act import Detector

    detector = Detector.load(model, adapt=False)

    def detect(frame: GeneratedFrame) -> tuple:
        result = detector(**frame.images)
        labels = Labels(result.boxes, result.classes)
        return labels, result.scores, match_vehicles(frame, labels)

    counted, expected, visible_counts = [], [], []
    for seed in range(flight_count):
        flight = build_flight(data_root, seed, seconds=10, fps=fps)
        result = track_flight(flight.iter_frames(), detect, detector.threshold)
        detected, visible = Counter(result.detected_ids), Counter(result.visible_ids)
        counted.append(result.counts["", "vehicles"])
        expected.append(sum(2 * detected[key] >= count for key, count in visible.items()))
        visible_counts.append(len(visible))
    return dict(counted=counted, detected_in_half=expected, in_view=visible_counts)


def main() -> None:
    """Run one measurement."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("measurement", choices=["accuracy", "model"])
    parser.add_argument("data_root", type=Path)
    parser.add_argument("model", type=Path, nargs="?")
    parser.add_argument("--flights", type=int, default=5)
    parser.add_argument("--fps", type=float, default=30)
    arguments = parser.parse_args()
    if arguments.measurement == "accuracy":
        result = measure_accuracy(arguments.data_root, arguments.flights, arguments.fps)
    else:
        result = measure_model(
            arguments.data_root, arguments.model, arguments.flights, arguments.fps
        )
    merge_results("tracking", {f"{arguments.fps:g} fps": result}, arguments.measurement)


if __name__ == "__main__":
    main()
