import csv
import json

import cv2
import numpy as np
import pytest

from act import Detector
from act.formats.annotations.jsonl import read_json_lines
from act.formats.images import write_image
from benchmarks.generated_flights import Flight, MovingVehicle, generate_scene
from benchmarks.stand_in_predictor import StandInPredictor
from tests.helpers.runs import run_cli
from tests.helpers.videos import write_video


class FlickeringPredictor(StandInPredictor):
    """Takes every vehicle for a van in the first frame, in which it also has a false detection."""

    classes = "car", "van"
    pair_count = 0

    def _detect_shapes(self, pair):
        detections = super()._detect_shapes(pair)
        self.pair_count += 1
        if self.pair_count == 1:
            detections = detections.select([*range(len(detections.scores)), 0])
            detections.classes[:] = 1
            detections.boxes[-1, :2] = 20
        return detections


@pytest.fixture(scope="module")
def images():
    """Twelve frames of a pan over two parked vehicles, while a third drives east."""
    traffic = [MovingVehicle(0, np.array([170, 190]), np.array([60, 0]))]
    scene = generate_scene((400, 320), [(180, 130), (220, 130)])
    flight = Flight(scene, traffic, (256, 192), 1.2, 10, ((0.45, 0.5), (0.55, 0.5)), 0, 1, 0)
    return [frame.images["ir"] for frame in flight.iter_frames(["ir"])]


@pytest.fixture
def run_predict(monkeypatch, tmp_path):
    monkeypatch.setattr("act.api.load_predictor", lambda *_, **__: FlickeringPredictor())
    inputs = "--rgb", tmp_path / "rgb", "--ir", tmp_path / "ir", "--out", tmp_path / "out"
    return lambda *options: run_cli("predict", "model", *inputs, "--no-adapt", *options)


def write_videos(directory, images, stem):
    for modality, scale in (("rgb", 2), ("ir", 1)):
        (directory / modality).mkdir(exist_ok=True)
        frames = [cv2.resize(image, None, fx=scale, fy=scale) for image in images]
        write_video(directory / modality / f"{stem}.avi", frames, 10)


def read_rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def test_videos_have_final_classes_unique_ids_and_counts(run_predict, images, tmp_path, capsys):
    for stem in "ab":
        write_videos(tmp_path, images, stem)
    assert run_predict("--drawn-on", "rgb", "--line", "road=300,380,300,200") == 0
    assert "Vehicles in video: 6 (car 6)\nroad, left to right: 2 (car 2)" in capsys.readouterr().out
    directory = tmp_path / "out"
    tracks = [(row["source"], row["track_id"]) for row in read_rows(directory / "tracks.csv")]
    assert tracks == list(zip("aaabbb", "123567", strict=True))

    expected = [(1, "car"), (2, "car"), (3, "car"), (None, "van")]
    detections = json.loads((directory / "a.jsonl").read_text().splitlines()[0])["detections"]
    assert [(entry["track_id"], entry["class"]) for entry in detections] == expected
    assert all(frame.is_pre_label for frame in read_json_lines(str(directory / "a.jsonl")))
    rows = read_rows(directory / "detections.csv")[:4]
    assert [(int(row["track_id"] or 0) or None, row["class"]) for row in rows] == expected
    assert (rows[3]["x"], rows[3]["y"], rows[3]["frame"]) == ("40.0", "40.0", "0")


def test_misplaced_regions_are_reported(run_predict, images, tmp_path, capsys):
    write_videos(tmp_path, images[:2], "a")
    assert run_predict("--line", "0,100,512,100", "--zone", "late=0,0,9,9@5", "--print-json") == 0
    output = capsys.readouterr()
    assert [json.loads(line)["frame"] for line in output.out.splitlines()] == [0, 1]
    assert "line 'line_1' leaves the 256×192 IR image" in output.err
    assert "zone 'late' is not counted" in output.err


def test_stills_have_detections_without_tracks(run_predict, images, tmp_path, capsys):
    for modality in ("rgb", "ir"):
        write_image(tmp_path / modality / "-1.png", images[0])
    assert run_predict("--line", "0,0,9,9") == 0
    assert "--line has no effect without a video" in capsys.readouterr().out
    rows = read_rows(tmp_path / "out" / "detections.csv")
    assert [tuple(row.values())[:5] for row in rows] == [("'-1", "", "", "", "van")] * 4
    assert not (tmp_path / "out" / "tracks.csv").exists()


def test_tracked_results_convert_to_supervision(images):
    supervision = pytest.importorskip("supervision")
    detector = Detector(FlickeringPredictor(), adapt=False)
    *_, result = detector.track(zip(images, images, strict=True), fps=10)
    detections = result.to_supervision()
    assert sorted(detections.tracker_id) == [1, 2, 3]
    assert detections["class_name"].tolist() == ["car"] * 3
    assert np.allclose(detections.box_area, result.boxes[:, 2:4].prod(1))
    assert np.array_equal(detections[supervision.config.ORIENTED_BOX_COORDINATES], result.corners)
    assert result.plot().shape[1] >= 2 * 256
    assert detector(images[0] // 2, images[0] // 2).to_supervision().is_empty()
