import cv2
import msgspec
import numpy as np
import pytest
from numpy.testing import assert_allclose

from act.calibration.camera_modes import Calibration, CameraMode, find_calibration
from act.calibration.preprocessing import PairPreprocessor
from act.calibration.projection import Lens
from tests.helpers.aerial_images import make_aerial_pair
from tests.helpers.runs import ROOT
from tests.helpers.scenes import compute_centroid, make_labels, make_pair

MODE = CameraMode((800, 600), (320, 256))
MATRIX = np.array([[0.8, 0, -160], [0, 0.8, -112], [0, 0, 1]])
CALIBRATION = Calibration.from_array(MATRIX, MODE, (0.15, -0.02, 0.004, -0.003))


def test_undistort_points_scales_corner_by_sum_of_radial_coefficients():
    points = np.array([[80.0, 60], [40, 30]])
    assert_allclose(Lens((0.2, 0.05), (80, 60)).undistort_points(points), [[90, 67.5], [40, 30]])


def test_distant_points_stay_outside_distorted_image():
    points = np.stack([np.linspace(400, 4000, 50), np.full(50, 128)], 1)
    lens = Lens((0.2, -0.1), (320, 256))
    assert lens.distort_points(points)[:, 0].min() > 320
    assert_allclose(lens.undistort_points(lens.distort_points(points)), points, atol=0.01)


def test_folding_lens_is_not_invertible():
    assert Lens((0.5,), (640, 512)).is_invertible()
    assert not Lens((-0.6,), (640, 512)).is_invertible()


@pytest.mark.parametrize("ir_scale", [1, 2])
def test_lens_maps_pixels_and_boxes_equally(ir_scale):
    labels = make_labels((230, 170, 20, 10, 0.5, 0))
    rgb = make_pair(labels, labels, MODE.rgb_size).rgb
    ir = np.zeros((256 * ir_scale, 320 * ir_scale, 3), np.uint8)
    warped, _, frame = PairPreprocessor(calibrations=(CALIBRATION,))(rgb, ir)
    boxes = frame.from_image(labels.boxes, "rgb")
    assert np.linalg.norm(boxes[0, :2] / ir_scale - (24, 24)) > 10  # the homography's position
    assert_allclose(compute_centroid(warped), boxes[0, :2], atol=0.3)
    assert_allclose(frame.to_image(boxes, "rgb")[0, :2], (230, 170), atol=0.3)
    assert_allclose(frame.to_image(boxes, "ir"), boxes, atol=1e-4)


def test_find_calibration_prefers_exact_sizes_to_equal_aspect_ratios():
    double = Calibration.from_resize(CameraMode((800, 600), (640, 512)))
    video = Calibration.from_resize(CameraMode((1920, 1080), (640, 512)))
    calibrations = CALIBRATION, double, video
    assert find_calibration(calibrations, double.mode, "a") is double
    assert find_calibration(calibrations, CameraMode((960, 540), (320, 256)), "a") is video
    assert find_calibration(calibrations, CameraMode((500, 500), (320, 256)), "a") is None


def test_standalone_example_warps_as_preprocessor_does():
    script = (ROOT / "examples" / "onnx_runtime.py").read_text()
    definitions = script[script.index("PADDING_COLOUR") : script.index("model_path, *")]
    exec(definitions, namespace := dict(cv2=cv2, np=np))
    rgb, ir = make_aerial_pair(0)
    ir = ir[:256, :320]
    calibration = Calibration.from_array(np.diag([0.4, 0.4, 1]), MODE, CALIBRATION.distortion)
    actual = namespace["warp_to_ir_frame"](rgb, ir, msgspec.to_builtins(calibration))
    assert_allclose(actual, PairPreprocessor(calibrations=(calibration,))(rgb, ir)[:2], atol=3)
