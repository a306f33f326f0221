import math

import numpy as np
import pytest

from act.calibration.projection import Lens
from act.mapping.projection import (
    Pose,
    convert_field_of_view,
    convert_focal_length,
    estimate_errors,
    project_to_ground,
)
from tests.helpers.surveys import FOCAL_PIXELS, IMAGE_SIZE, Camera


def make_pose(yaw=0, pitch=-90, roll=0, focal_length=1000):
    return Pose((0, 0), 100, yaw, pitch, roll, focal_length, IMAGE_SIZE)


def make_boxes(*centres):
    return np.array([(*centre, 20, 10, 0) for centre in centres], np.float32)


@pytest.mark.parametrize(
    ("pose", "pixel", "expected"),
    [
        (make_pose(), (420, 56), 10 + 20j),  # 10 px are 1 m, and up is north
        (make_pose(yaw=90), (420, 56), 20 - 10j),
        (make_pose(yaw=180, roll=180), (420, 56), 10 + 20j),  # as DJI records some nadir stills
        (make_pose(yaw=90, pitch=-45), (320, 256), 100),
        (make_pose(yaw=90, pitch=-45), (420, 256), 100 - 14.142j),  # a tenth of the slant range
        (make_pose(yaw=90, pitch=-45), (320, 356), 81.818),  # 100 m · (1 - 0.1) / (1 + 0.1)
    ],
)
def test_position_matches_a_case_worked_by_hand(pose, pixel, expected):
    boxes, _ = project_to_ground(make_boxes(pixel), pose)
    assert boxes.centres[0] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("pitch", [-90, -70, -45])
def test_positions_match_an_independent_camera_model(pitch):
    camera = Camera(east=7, north=-3, yaw=-106.6, pitch=pitch, roll=12)
    points = np.random.default_rng(0).uniform(-200, 200, (3000, 2))
    pixels = camera.project_points(points)
    is_visible = ((pixels > 0) & (pixels < IMAGE_SIZE)).all(1)
    pose = make_pose(camera.yaw, pitch, camera.roll, FOCAL_PIXELS)
    boxes, _ = project_to_ground(make_boxes(*pixels[is_visible]), pose, 7 - 3j)
    assert len(boxes.centres) > 50
    assert boxes.centres == pytest.approx(points[is_visible] @ (1, 1j), abs=0.01)


def test_long_axis_is_that_on_the_ground_and_not_in_the_image():
    # At 20° below the horizon, a van that points away is shorter than it is wide in the image.
    vehicle = np.array([(0, 275, 5, 2, np.pi / 2)])
    image_boxes, _ = Camera(pitch=-20).project_vehicles(vehicle)
    boxes, _ = project_to_ground(image_boxes, make_pose(pitch=-20, focal_length=FOCAL_PIXELS))
    assert (abs(boxes.axes[0].imag), boxes.widths[0]) == pytest.approx((5, 2), abs=0.05)


def test_rays_near_and_above_the_horizon_get_no_position():
    rows = [256 + 1000 * math.tan(math.radians(degrees)) for degrees in (-11, 0, 9.5, 10.5)]
    boxes, indices = project_to_ground(make_boxes(*((320, y) for y in rows)), make_pose(pitch=0))
    assert indices.tolist() == [3]
    assert boxes.centres[0] == pytest.approx(100j / math.tan(math.radians(10.5)), abs=0.01)


def test_lens_distortion_is_removed():
    undistort = Lens((0.1,), IMAGE_SIZE).undistort_points
    boxes, _ = project_to_ground(make_boxes((480, 128)), make_pose(), undistort=undistort)
    assert boxes.centres[0] == pytest.approx((16 + 12.8j) * (1 + 0.1 * 0.5**2))


def test_box_at_the_edge_is_truncated():
    boxes, _ = project_to_ground(make_boxes((10, 99), (15, 99), (99, 507)), make_pose())
    assert boxes.is_truncated.tolist() == [True, False, True]


def test_focal_lengths_match_the_data_sheet():
    # The Mavic 3T's thermal camera has a lens of 9.1 mm and pixels of 12 µm: 40 mm, or 56.8°.
    assert convert_focal_length(40, (640, 512)) == pytest.approx(9.1 / 0.012, rel=2e-3)
    assert convert_field_of_view(56.8, (640, 512)) == pytest.approx(9.1 / 0.012, rel=2e-3)
    # Video is the full width of the sensor.
    assert convert_focal_length(24, (4000, 2250)) == convert_focal_length(24, (4000, 3000))


def test_error_estimate_matches_a_case_worked_by_hand():
    # At 45°: GPS 2.5 m, yaw 3.49 m, height 2 m, and pitch 1.75 m.
    assert estimate_errors(np.array([100]), make_pose()) == pytest.approx(5.05, abs=0.01)
