import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose

from act.cli import main
from tests.helpers.aerial_images import (
    get_camera_matrix,
    make_aerial_pair,
    make_camera_pair,
    write_pairs,
)
from tests.helpers.datasets import (
    count_warnings,
    get_first_error,
    load_source,
    run_check,
    write_data_file,
    write_file,
    write_images,
    write_labels,
)
from tests.helpers.videos import write_video


def run_full_check(path, tmp_path):
    return run_check(path, "--out", tmp_path / "out", quick=False)


def test_proposed_lens_maps_rgb_labels_to_ir_corner(tmp_path):
    write_pairs(tmp_path, {seed: make_camera_pair(seed, k1=0.2) for seed in range(2)})
    path = write_data_file(tmp_path, labels=None, homography=get_camera_matrix())
    report = run_full_check(path, tmp_path)
    assert count_warnings(report)["lens_distortion"] == 2

    vector = np.array([-64, -48])  # from the IR image's centre
    undistorted = (80, 64) + vector * (1 + 0.2 * (vector @ vector) / (80**2 + 64**2))
    x, y = (undistorted + np.array([40, 22])) / 0.6
    write_labels(tmp_path / "labels", "dota.txt", {"0": [("car", (x, y, 12, 6, 0))]}, (400, 300))
    path = write_data_file(tmp_path, homography=report["estimates"], drawn_on="rgb")
    assert_allclose(load_source(path).labels("0")[1].boxes[0, :2], (16, 16), atol=1)


@pytest.mark.parametrize("shifts", [(8, 8, -8, -8), (8, 8, 8, -8)])
def test_no_homography_is_proposed_for_shutter_lag(tmp_path, shifts):
    rgb, ir = (image[:128, :160] for image in make_aerial_pair(0))
    write_pairs(tmp_path, {index: (rgb, np.roll(ir, x, 1)) for index, x in enumerate(shifts)})
    report = run_full_check(write_data_file(tmp_path, labels=None), tmp_path)
    assert report["estimates"] == {}
    assert report["offsets"]["varying"]


def write_two_thermal_sizes(root):
    rgb, ir = make_camera_pair(0)
    write_pairs(root, dict(small=make_camera_pair(1), large=(rgb, cv2.resize(ir, (320, 256)))))


def test_bare_matrix_refers_to_thermal_size_that_it_aligns(tmp_path):
    write_two_thermal_sizes(tmp_path)
    source = load_source(write_data_file(tmp_path, labels=None, homography=get_camera_matrix()))
    source.validate(["large"])
    expected = get_camera_matrix(-80, -44, 1.2)
    assert_allclose(source.image_index.get_frame("large").matrices["rgb"], expected)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({}, "state its image sizes"),
        (dict(rgb_size=[400, 300]), "give both"),
        (dict(rgb_size=[400, 300], ir_size=[0, 128]), "must be positive"),
        (dict(rgb_size=[400, 300], ir_size=[160, 128], distortion=[-2]), "not an invertible"),
        (dict(distorsion=[0.1]), "distortion: [K1, K2]"),
    ],
)
def test_invalid_calibration_entry_error_names_cause(tmp_path, entry, message):
    write_images(tmp_path, ["a"], (400, 300), (160, 128))
    write_images(tmp_path, ["b"], (400, 300), (320, 256))
    homography = [dict(entry, matrix=get_camera_matrix())]
    assert message in get_first_error(write_data_file(tmp_path, labels=None, homography=homography))


def test_card_gets_data_file_for_its_stills_and_its_video(tmp_path):
    card = tmp_path / "my: card"
    for lens, image in zip("VT", make_camera_pair(0), strict=True):
        write_file(card / "DCIM" / f"DJI_0001_{lens}.JPG", image)
    for lens, image in zip("VT", make_camera_pair(1, y=-4, rgb_height=226), strict=True):
        write_video(card / "DCIM" / f"DJI_0002_{lens}.avi", [image], 4)
    report = run_full_check(card, tmp_path)
    assert [(mode["pairs"], mode["videos"]) for mode in report["modes"]] == [(1, 0), (0, 1)]
    stills, video = load_source(tmp_path / "out" / "dataset.yaml").preprocessor.calibrations
    assert_allclose(stills.project_points(np.array([200, 150])), (80, 68), atol=0.5)
    assert_allclose(video.project_points(np.array([200, 150])), (80, 86), atol=0.5)


@pytest.mark.parametrize(
    "names",
    [
        ("Visible/{}.jpg", "Thermal/{}.png"),
        ("{}/rgb/0.jpg", "{}/ir/0.jpg"),
        ("frames/{}_rgb.jpg", "frames/{}_ir.png"),
    ],
)
def test_card_layout_is_detected(tmp_path, names):
    for name in names:
        for index in range(2):
            write_file(tmp_path / name.format(index), np.zeros((32, 40, 3), np.uint8))
    assert run_check(tmp_path)["pairs"] == 2


def test_check_keeps_edited_data_file(tmp_path, capsys):
    write_images(tmp_path, ["0"])
    edited = write_file(tmp_path / "out" / "dataset.yaml", "labels: mine")
    arguments = f"--rgb={tmp_path}/rgb", f"--ir={tmp_path}/ir", f"--out={tmp_path}/out"
    assert main(["check", *arguments]) == 0
    assert f"act select --data {tmp_path}/out/dataset_2.yaml" in capsys.readouterr().out
    assert edited.read_text() == "labels: mine"


def test_unlabelled_data_fails_only_if_no_calibration_can_be_estimated(tmp_path):
    write_images(tmp_path, ["0"], rgb=(400, 300))
    path = write_data_file(tmp_path, labels=None)
    assert run_check(path)["problems"] == []
    assert "set 'homography'" in run_full_check(path, tmp_path)["problems"][0]


def test_card_reports_videos_outside_its_still_directories(tmp_path, capsys):
    for modality, image in zip(("rgb", "ir"), make_aerial_pair(0), strict=True):
        write_file(tmp_path / "card" / modality / "0.png", image)
    write_file(tmp_path / "card" / "video" / "clip.mp4", "not opened")
    assert main(["check", str(tmp_path / "card"), "--quick"]) == 0
    assert "1 videos are outside 'rgb' and 'ir'" in capsys.readouterr().out
