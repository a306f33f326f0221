import json
import os
import shutil
import signal

import cv2
import numpy as np
import pytest
from lxml import etree

from act.datasets.sources.pair_folders import PairFolders
from act.formats.images import read_image, write_image
from act.formats.videos import VideoReader
from act.inference.writers import ResultCounter
from tests.helpers.datasets import write_images
from tests.helpers.predictors import write_clock_video
from tests.helpers.runs import TINY_CONFIG, run_cli
from tests.helpers.scenes import CLASSES
from tests.helpers.videos import write_video


def run_predict(model, rgb, ir, output_directory, *options):
    return run_cli("predict", model, "--rgb", rgb, "--ir", ir, "--out", output_directory, *options)


def read_corners(path):
    return np.loadtxt(path, usecols=range(8), ndmin=2)


def read_json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture(scope="module")
def still_outputs(model, demo, tmp_path_factory):
    directory = tmp_path_factory.mktemp("still_outputs")
    formats = "--format", "yolo", "X-AnyLabeling", "cvat"
    data = "--data", TINY_CONFIG, "--data-root", demo, "--split", "val"
    assert run_cli("predict", model, *data, "--out", directory, "--score", 0, *formats) == 0
    return directory


@pytest.mark.parametrize("subdirectory", [".", "labels", "xanylabeling"])
def test_predictions_have_map_of_model(still_outputs, model, demo, tmp_path, subdirectory):
    predictions = still_outputs / subdirectory
    assert run_cli("test", TINY_CONFIG, predictions, "--data-root", demo, "--out", tmp_path) == 0
    actual = json.loads((tmp_path / "metrics.json").read_text())["mAP"]
    expected = json.loads((model.parent / "metrics.json").read_text())["mAP"]
    assert actual == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("labels", ["labels", "yolo", "xanylabeling", "cvat.xml"])
def test_predictions_load_as_labels(still_outputs, demo, labels):
    source = PairFolders(demo, labels=str(still_outputs / labels), classes=CLASSES)
    lines = (still_outputs / "labels" / "0012.txt").read_text().splitlines()
    names = [CLASSES[index] for index in source.labels("0012")[1].classes]
    assert names
    assert names == [line.split()[8] for line in lines]


def test_annotated_image_shows_both_modalities(still_outputs):
    assert read_image(still_outputs / "pictures" / "0012.jpg").shape[1] >= 2 * 256


def test_drawn_on_selects_pixel_coordinates(model, demo, tmp_path):
    enlarged_rgb = cv2.resize(read_image(demo / "rgb" / "0012.jpg"), None, fx=2, fy=2)
    write_image(tmp_path / "visible.png", enlarged_rgb)
    paths = tmp_path / "visible.png", demo / "ir" / "0012.jpg"
    corners = {}
    for modality in ("ir", "rgb"):
        options = "--score", 0, "--drawn-on", modality
        assert run_predict(model, *paths, tmp_path / modality, *options) == 0
        corners[modality] = read_corners(tmp_path / modality / "labels" / "0012.txt")
    assert len(corners["ir"])
    assert np.allclose(corners["rgb"], 2 * corners["ir"], atol=0.02)


def test_predict_reports_invalid_files_and_continues(model, demo, tmp_path, capsys):
    data = shutil.copytree(demo, tmp_path / "data")
    (data / "rgb" / "0003.jpg").write_text("not an image")
    (data / "ir" / "0005.jpg").unlink()
    write_image(data / "rgb" / "0007.jpg", np.zeros((50, 200, 3), np.uint8))
    assert run_predict(model, data / "rgb", data / "ir", tmp_path / "out") == 1
    errors = capsys.readouterr().err
    assert all(name in errors for name in ("rgb/0003.jpg", "rgb/0005.jpg", "0007.jpg"))
    assert len(list((tmp_path / "out" / "labels").iterdir())) == 12


def test_predict_rejects_non_empty_output_directory(still_outputs, model, demo, capsys):
    assert run_predict(model, demo / "rgb", demo / "ir", still_outputs) == 1
    assert "not empty" in capsys.readouterr().err


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_leaves_valid_files(model, demo, tmp_path, monkeypatch, signal_number):
    def count_and_signal(counter, result):
        counter.pair_count += 1
        if counter.pair_count == 2:
            os.kill(os.getpid(), signal_number)

    monkeypatch.setattr(ResultCounter, "write_result", count_and_signal)
    previous_handler = signal.signal(
        signal_number, lambda *_: None
    )  # it may be inherited as ignored
    status = run_predict(model, demo / "rgb", demo / "ir", tmp_path, "--format", "cvat")
    signal.signal(signal_number, previous_handler)
    assert status == 128 + signal_number
    pair_count = json.loads((tmp_path / "predictions.json").read_text())["pairs"]
    assert len(etree.parse(tmp_path / "cvat.xml").findall("image")) == pair_count < 15
    assert len(list((tmp_path / "labels").iterdir())) == pair_count


def test_predict_ignores_labels_of_data_file(model, demo, tmp_path):
    data_path = tmp_path / "data.yaml"
    data_path.write_text(f"rgb: {demo}/rgb\nir: {demo}/ir\nlabels: absent\n")
    assert run_cli("predict", model, "--data", data_path, "--out", tmp_path / "out") == 0
    assert len(list((tmp_path / "out" / "pictures").iterdir())) == 15


@pytest.fixture(scope="module")
def video_outputs(model, tmp_path_factory):
    directory = tmp_path_factory.mktemp("videos")
    rgb = write_clock_video(directory / "a.avi", 12, 2)
    ir = write_clock_video(directory / "b.avi", 4, 2)
    output_directory = directory / "out %d"  # FFmpeg could take this for a frame-number pattern
    assert run_predict(model, rgb, ir, output_directory, "--score", 0, "--format", "cvat") == 0
    return output_directory


def test_json_lines_list_paired_frames(video_outputs):
    lines = read_json_lines(video_outputs / "b.jsonl")
    frame_indices = [(line["frame"], line["rgb_frame"]) for line in lines]
    assert frame_indices == [(index, 3 * index) for index in range(8)]


def test_annotated_video_has_ir_rate_and_length(video_outputs):
    video = VideoReader(str(video_outputs / "b.mp4"))
    assert (video.fps, len(list(video.iter_frames()))) == (4, 8)


@pytest.mark.parametrize("labels", ["b.jsonl", "cvat.xml"])
def test_video_predictions_load_as_labels(video_outputs, labels):
    source = PairFolders(video_outputs, labels=labels, classes=CLASSES)
    detections = read_json_lines(video_outputs / "b.jsonl")[3]["detections"]
    assert len(source.labels("b/000003")[1]) == len(detections) > 0


def test_extracted_frames_keep_16_bits(plus_model, tmp_path):
    image = np.arange(48 * 64, dtype=np.uint16).reshape(48, 64)
    ir = write_video(tmp_path / "a.mkv", [image] * 2, 9, "ffv1", "gray16le")
    options = "--ir", ir, "--format", "yolo", "--out", tmp_path / "out"
    assert run_cli("predict", plus_model, *options) == 0
    assert np.array_equal(read_image(tmp_path / "out" / "ir" / "a" / "000001.tif"), image)


def test_predict_reports_truncated_video_and_keeps_start(model, tmp_path, capsys):
    rgb = write_clock_video(tmp_path / "a.avi", 20, 5)
    ir = write_clock_video(tmp_path / "b.avi", 20, 5)
    ir.write_bytes(ir.read_bytes()[: ir.stat().st_size // 2])
    assert run_predict(model, rgb, ir, tmp_path / "out") == 1
    assert "of 100 frames are lost or corrupt" in capsys.readouterr().err
    assert 10 < len(read_json_lines(tmp_path / "out" / "b.jsonl")) < 70


def test_predict_rejects_non_video_file(model, tmp_path, capsys):
    rgb = write_clock_video(tmp_path / "a.avi", 4, 1)
    (tmp_path / "b.avi").write_text("no video")
    assert run_predict(model, rgb, tmp_path / "b.avi", tmp_path / "out") == 1
    assert "not a video" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "exit_status", "message"),
    [
        ("--rgb rgb --ir ir --data-root .", 2, "--data-root needs --data"),
        ("--rgb rgb --ir ir --cfg-options data.homography=[1]", 2, "--cfg-options needs --data"),
        ("--rgb rgb --ir ir --every 2", 0, "--every 2 has no effect"),
        ("--rgb rgb --ir ir --offset 1.5", 0, "--offset 1.5 has no effect"),
        ("--ir video.avi --offset 1.5", 0, "--offset 1.5 has no effect"),
        ("--rgb rgb --ir ir --folder day", 0, "--folder day has no effect"),
        ("--ir ir --drawn-on rgb", 1, "--drawn-on rgb has no effect"),
        ("--data data.yaml --cfg-options modality=ir", 1, "modality has no effect"),
        ("--data data.yaml --cfg-options data.homografy=1", 1, "data.homografy has no effect"),
        ("--data data.yaml --cfg-options data.rgb=None data.homography=[1]", 1, "on one modality"),
    ],
)
def test_predict_reports_option_without_effect(
    plus_model, tmp_path, monkeypatch, capsys, options, exit_status, message
):
    monkeypatch.chdir(tmp_path)
    write_images(tmp_path, "0", (64, 48), (64, 48))
    write_clock_video(tmp_path / "video.avi", 4, 1)
    (tmp_path / "data.yaml").write_text("rgb: rgb\nir: ir\n")
    assert run_cli("predict", plus_model, "--out", "out", *options.split()) == exit_status
    output = capsys.readouterr()
    assert message in (output.err if exit_status else output.out)
    assert (tmp_path / "out").exists() == (exit_status == 0)


def test_evaluation_of_model_reports_drawn_on(model, demo, capsys):
    assert run_cli("test", TINY_CONFIG, model, "--data-root", demo, "--drawn-on", "rgb") == 0
    assert "--drawn-on has no effect" in capsys.readouterr().out
