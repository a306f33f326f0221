import cv2
import numpy as np
import pytest

from act.calibration.projection import project_points
from act.calibration.registration import estimate_homography, measure_alignment
from act.formats.images import read_image
from tests.helpers.aerial_images import CONTROL_POINTS, make_aerial_pair


def test_estimate_homography_returns_none_for_unrelated_images():
    rgb, _ = make_aerial_pair(0)
    _, ir = make_aerial_pair(1)
    assert estimate_homography([(rgb, ir[:256, :320])]) is None


def test_estimate_homography_registers_real_cameras(shared):
    root = shared / "data" / "atr_umod"
    pairs = []
    for stem in (root / "train.txt").read_text().split()[::120]:
        rgb, ir = (read_image(root / modality / f"{stem}.jpg") for modality in ("rgb", "ir"))
        pairs.append(
            (cv2.resize(rgb[:480], (1600, 1200)), cv2.resize(ir[80:336, 160:480], (640, 512)))
        )
    points = 2 * CONTROL_POINTS
    expected = project_points(points, np.array([[0.8, 0, -320], [0, 0.8, -160], [0, 0, 1]]))
    actual = project_points(points, estimate_homography(pairs))
    # The bound is the offset between the two cameras, upscaled by 2.
    assert np.linalg.norm(actual - expected, axis=1).mean() < 6


def test_measure_alignment_accepts_small_offset():
    rgb, ir = make_aerial_pair(0)
    assert measure_alignment(rgb, np.roll(ir, (3, 4), (0, 1))) == (pytest.approx(5, abs=0.3), False)


def test_measure_alignment_flags_large_offset():
    rgb, ir = make_aerial_pair(0)
    assert measure_alignment(rgb, np.roll(ir, 20, 1)) == (pytest.approx(20, abs=0.5), True)


def test_measure_alignment_does_not_flag_dark_image():
    _, ir = make_aerial_pair(0)
    dark_rgb = np.random.default_rng(0).integers(0, 30, ir.shape, np.uint8)
    assert measure_alignment(dark_rgb, ir) == (None, False)
