"""The map and the report, through `act predict`."""

import cv2
import numpy as np
import pytest
from PIL.ExifTags import Base

from act.structures import Labels
from benchmarks.stand_in_predictor import StandInPredictor
from tests.helpers.runs import run_cli
from tests.helpers.surveys import (
    IMAGE_SIZE,
    Camera,
    format_subtitle,
    read_features,
    write_still,
    write_subtitles,
)
from tests.helpers.videos import write_video

VEHICLES = np.array([(-12, 8, 4.6, 2, 0.3), (3, -6, 4.6, 2, 1.2), (20, 15, 4.6, 2, 2.5)])


def render_view(camera, scale=1):
    image = np.full((IMAGE_SIZE[1], IMAGE_SIZE[0], 3), 60, np.uint8)
    corners = camera.project_points(Labels(VEHICLES).corners)
    cv2.fillPoly(image, np.int32(np.rint(corners - 0.5)), (255, 255, 255))
    return cv2.resize(image, None, fx=scale, fy=scale)


@pytest.fixture
def run_predict(monkeypatch, tmp_path):
    monkeypatch.setattr("act.api.load_predictor", lambda *_, **__: StandInPredictor())
    (card := tmp_path / "card").mkdir()
    arguments = "--rgb", card, "--ir", card, "--out", tmp_path / "out"
    return lambda *options: run_cli("predict", "model", *arguments, "--no-adapt", *options)


def assert_vehicles_are_mapped(directory):
    points, _ = read_features(directory)
    assert points[points[:, 0].argsort()] == pytest.approx(VEHICLES[:, :2], abs=0.3)


@pytest.mark.parametrize("ir_focal_length", [40, None])
def test_stills_are_mapped_in_either_cameras_pixels(run_predict, tmp_path, capsys, ir_focal_length):
    for index, camera in enumerate([Camera(), Camera(east=-95, yaw=90, pitch=-45)]):
        prefix = tmp_path / "card" / f"DJI_000{index}"
        tags = {Base.FocalLengthIn35mmFilm: ir_focal_length}
        write_still(f"{prefix}_T.JPG", camera, render_view(camera), tags)
        write_still(f"{prefix}_W.JPG", camera, render_view(camera, 2))
    assert run_predict("--drawn-on", "rgb", "--no-pictures") == 0
    assert "Distinct vehicles in stills: 3 (car 3)" in capsys.readouterr().out
    assert_vehicles_are_mapped(tmp_path / "out")
    assert (tmp_path / "out" / "report.html").read_text().count("<polygon") == 3


def test_video_is_mapped_with_the_options_that_its_subtitles_need(run_predict, tmp_path):
    cameras = [Camera(north=index / 2, yaw=-30) for index in range(8)]
    for lens in "TV":
        write_video(tmp_path / "card" / f"DJI_0001_{lens}.avi", map(render_view, cameras), 5)
    texts = (format_subtitle(camera).partition("[gb_yaw")[0] for camera in cameras)
    write_subtitles(tmp_path / "card" / "DJI_0001_T.SRT", texts, 0.2)
    assert run_predict("--pitch", "-90", "--yaw", "-30", "--no-pictures", "--no-report") == 0
    assert_vehicles_are_mapped(tmp_path / "out")
    assert not (tmp_path / "out" / "report.html").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--position", "-120.5", "-33.5"], "a latitude within ±90"),
        (["--position", "nan", "0"], "a latitude within ±90"),
        (["--pitch", "90"], "--pitch"),
    ],
)
def test_invalid_option_is_named(run_predict, capsys, options, message):
    assert run_predict(*options) in (1, 2)
    assert message in capsys.readouterr().err
