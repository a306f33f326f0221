import csv
import itertools
import tracemalloc
from dataclasses import replace

import numpy as np

from act.inference.flights.options import FlightOptions
from act.inference.flights.sink import FlightSink
from act.mapping.options import MapOptions
from act.structures import Labels
from benchmarks.generated_flights import (
    Flight,
    GeneratedFrame,
    MovingVehicle,
    build_record,
    compute_idf1,
    generate_scene,
    perturb_labels,
)
from tests.helpers import surveys


def read_rows(path):
    with path.open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_generated_flight_has_exact_counts_and_one_class_for_each_track(tmp_path):
    parked = [(x, y) for x in range(320, 480, 28) for y in (280, 295, 310)]
    traffic = [MovingVehicle(0, np.array([x, 350]), np.array([40, 0])) for x in (280, 320, 360)]
    traffic.append(MovingVehicle(0, np.array([440, 366]), np.array([-50, 0])))
    pan = (0.44, 0.5), (0.56, 0.5)
    flight = Flight(generate_scene((800, 640), parked), traffic, (320, 256), 3, 15, pan, 25, 1.15)
    options = FlightOptions(line=("=gate=200,140,200,210",), zone=("lot=60,70,300,132",))
    sink = FlightSink(tmp_path, ["car", '=van, "new"'], "ir", options)
    rng, vehicle_ids = np.random.default_rng(0), []
    for index, frame in enumerate(flight.iter_frames(["ir"])):
        labels, detected_ids = perturb_labels(frame, 2, rng)
        sink.write_frame(build_record(index, frame, labels, np.full(len(labels), 0.5)))
        vehicle_ids += detected_ids.tolist()
    sink.close()

    detections = read_rows(tmp_path / "detections.csv")
    track_ids = [int(row["track_id"] or 0) for row in detections]
    assert compute_idf1(np.array(vehicle_ids), np.array(track_ids)) > 0.99
    assert {row["class"] for row in detections if row["track_id"]} == {"car"}
    assert len(read_rows(tmp_path / "tracks.csv")) == 22
    counts = {tuple(row.values())[1:4]: row["count"] for row in read_rows(tmp_path / "counts.csv")}
    assert counts["", "vehicles", '\'=van, "new"'] == "0"
    assert {key: count for key, count in counts.items() if count != "0"} == {
        ("", "vehicles", "car"): "22",
        ("'=gate", "right_to_left", "car"): "3",
        ("'=gate", "left_to_right", "car"): "1",
        ("lot", "vehicles", "car"): "18",
        ("lot", "max_occupancy", "car"): "18",
        ("lot", "max_total_occupancy", ""): "18",
    }
    assert len(read_rows(tmp_path / "events.csv")) == 4 + 2 * 18
    assert "=gate, right to left: 3 (car 3)" in sink.summary.messages


def test_subtitles_of_a_dark_rgb_video_give_the_pose(tmp_path):
    surveys.write_subtitles(tmp_path / "rgb.SRT", [surveys.format_subtitle(surveys.Camera())])
    rgb, ir = (surveys.build_view(tmp_path / name, 0) for name in ("rgb.mp4", "ir.mp4"))
    record = surveys.build_record("video", ir, [(320, 256, 34, 14, 0)])
    sink = FlightSink(tmp_path, ["car"], "ir", FlightOptions(mapping=MapOptions(fov=60)))
    sink.write_frame(replace(record, cameras=dict(rgb=rgb._replace(is_usable=False), ir=ir)))
    sink.close()
    assert surveys.read_features(tmp_path)[0].tolist() == [[0, 0]]
    assert "colour" not in (tmp_path / "report.html").read_text("utf-8")


def test_idf1_of_a_switch_worked_by_hand():
    # Three of the six detections are in their vehicle's best track, and one has no track.
    assert compute_idf1(np.array([0, 0, 0, 1, 1, 1]), np.array([1, 1, 2, 1, 2, 0])) == 6 / 11


def test_memory_does_not_grow_with_finished_tracks(tmp_path):
    sink = FlightSink(tmp_path, ["car"], "ir", FlightOptions(line=("100,0,100,400",)))
    images = dict(ir=np.zeros((400, 200, 3), np.uint8))
    sizes = []
    for index in range(70):  # 20 vehicles enter and leave in every 4 frames
        centres = itertools.product(range(index * 20 % 80, 200, 80), range(10, 400, 20))
        boxes = np.array([(*centre, 24, 12, 0) for centre in centres], np.float32)
        frame = GeneratedFrame(index / 4, images, None, None, None)
        labels = Labels(boxes, np.zeros(len(boxes), int))
        sink.write_frame(build_record(index, frame, labels, np.ones(len(boxes))))
        if index == 25:
            tracemalloc.start()
        if index in (45, 69):
            sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    sink.close()
    assert sink.summary.track_counts[0] > 300
    assert sizes[1] - sizes[0] < 20_000
