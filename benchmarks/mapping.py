"""The count and the position error of the map on generated surveys, and the cost of mapping.

    python -m benchmarks.mapping surveys    # under pose errors, missed boxes and box noise
    python -m benchmarks.mapping cost       # CPU time and memory of the map and the report

Detections are the true boxes, so no model is needed. Run it from the repository's root.
"""

import itertools
import sys
import time
import tracemalloc
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from act.inference.flights.consumers import build_consumers
from act.inference.flights.options import DEFAULT_FLIGHT_OPTIONS
from act.structures.flight_records import FlightSummary, TrackRecord
from tests.helpers import surveys


def consume_records(directory, records, lifetime=None):
    """Feed the map and the report, and return their CPU seconds. Tracks last `lifetime` frames."""
    consumers = build_consumers(directory, ["car"], DEFAULT_FLIGHT_OPTIONS)
    seconds = 0.0
    for index, record in enumerate(records, 1):
        is_last = lifetime and index % lifetime == 0
        track_ids = record.track_ids.tolist() if is_last else []
        tracks = [
            TrackRecord(track_id, 0, 0.9, lifetime, 0, 0, 0, 0, True) for track_id in track_ids
        ]
        start = time.process_time()
        for consumer in consumers:
            consumer.write_frame(record)
            consumer.write_tracks(record.source, tracks)
        seconds += time.process_time() - start
    start = time.process_time()
    for consumer in consumers:
        consumer.close(FlightSummary())
    return seconds + time.process_time() - start


def measure_surveys(directory):
    layouts = {
        "car park, 80% full": lambda seed: surveys.make_car_park(8, 40, 0.8, seed=seed),
        "car park, full": lambda seed: surveys.make_car_park(8, 40, 1, seed=seed),
        "scattered": lambda seed: surveys.make_car_park(12, 60, 0.04, seed=seed),
    }
    print("layout | pitch | pose errors | count errors in % | median and largest position error")
    for (name, make_layout), pitch, scale in itertools.product(
        layouts.items(), (-90, -45), (0, 1, 2)
    ):
        count_errors, distances = [], []
        for seed in range(10, 13):  # the parameters of merging were chosen on 0 to 2
            vehicles = make_layout(seed)
            cameras = surveys.plan_survey(vehicles, pitch)
            recorded = surveys.add_pose_errors(cameras, scale, seed)
            dropout, noise = (0.1, 1.0) if scale else (0, 0)
            records, indices = zip(
                *surveys.iter_survey_records(
                    directory, vehicles, cameras, recorded, dropout, noise
                ),
                strict=True,
            )
            map_writer, _ = build_consumers(directory, ["car"], DEFAULT_FLIGHT_OPTIONS)
            for record in records:
                map_writer.write_frame(record)
            map_writer.close(FlightSummary())
            flight_map = map_writer.flight_map
            detected_count = len(np.unique(np.concatenate(indices)))
            count_errors.append(f"{100 * (flight_map.vehicle_count / detected_count - 1):+.1f}")
            offset = np.subtract(flight_map.sites[0].origin, surveys.ORIGIN)
            north, east = offset * surveys.METRES_PER_DEGREE
            distances += [
                abs(vehicle.centre + complex(east, north) - complex(*vehicles[truth[index], :2]))
                for record, truth in zip(records, indices, strict=True)
                for index, vehicle in flight_map.still_vehicles.get(record.source, {}).items()
            ]
        print(
            f"{name} | {pitch} | ×{scale} | {' '.join(count_errors)} | "
            f"{np.median(distances):.2f} m, {max(distances):.2f} m"
        )


def iter_video_records(directory, boxes, frame_count, lifetime):
    """Yield the frames of a hovering camera, whose tracks all end after `lifetime` frames."""
    texts = itertools.repeat(surveys.format_subtitle(surveys.Camera()), frame_count)
    surveys.write_subtitles(directory / "video.SRT", texts, 1 / 30)
    rng = np.random.default_rng(0)
    for index in range(frame_count):
        track_ids = 1 + np.arange(len(boxes)) + index // lifetime * len(boxes)
        view = surveys.build_view(directory / "video.mp4", index / 30)
        scores = rng.uniform(0.5, 0.95, len(boxes))
        record = surveys.build_record("video", view, boxes, track_ids, scores=scores)
        record.cameras["rgb"] = view
        yield record


def measure_cost(directory):
    for occupancy in (0.06, 1):
        vehicles = surveys.make_car_park(24, 80, occupancy)
        cameras = surveys.plan_survey(vehicles, height=140)
        recorded = surveys.add_pose_errors(cameras)
        survey = surveys.iter_survey_records(directory, vehicles, cameras, recorded, 0.1, 1)
        records = [record for record, _ in survey]
        boxes = max((record.boxes for record in records), key=len)
        consume_records(directory, records[:3])  # imports
        milliseconds = 1000 * consume_records(directory, records) / len(records)
        print(f"stills with up to {len(boxes)} vehicles: {milliseconds:.1f} ms each")
        seconds = consume_records(directory, iter_video_records(directory, boxes, 300, 150), 150)
        print(f"video with {len(boxes)} vehicles: {1000 * seconds / 300:.1f} ms a frame")
    for frame_count in (600, 6000):
        tracemalloc.start()
        consume_records(directory, iter_video_records(directory, boxes[:30], frame_count, 150), 150)
        print(
            f"{frame_count} frames: {tracemalloc.get_traced_memory()[1] / 1e6:.1f} MB at the peak"
        )
        tracemalloc.stop()


if __name__ == "__main__":
    with TemporaryDirectory() as name:
        dict(surveys=measure_surveys, cost=measure_cost)[sys.argv[1]](Path(name))
