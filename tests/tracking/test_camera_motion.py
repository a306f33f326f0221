from dataclasses import replace

import numpy as np
import pytest

from act.calibration.projection import project_points
from act.tracking.camera_motion import CameraMotionEstimator
from benchmarks.generated_flights import Flight, MovingVehicle, generate_scene

SCENE = generate_scene((800, 640), [(20, 20)])
FLIGHT = Flight(SCENE, size=(320, 256), seconds=2, fps=15)
POINTS = np.array([(160.0, 128), (260, 60), (280, 200)])


def compute_final_error(frames):
    """Return the error in pixels of the product of all motions, and the number of failures."""
    estimator, product, failure_count = CameraMotionEstimator(), np.eye(3), 0
    for frame in frames:
        motion = estimator.estimate_motion(frame.images, frame.labels.boxes)
        failure_count += motion is None
        product = product if motion is None else motion @ product
    expected = frames[-1].matrix @ np.linalg.inv(frames[0].matrix)
    points = project_points(POINTS, np.linalg.inv(expected))
    return np.abs(project_points(points, product) - POINTS).max(), failure_count


@pytest.fixture(scope="module")
def frames():
    return list(FLIGHT.iter_frames())


@pytest.mark.parametrize("stride", [1, 7])
def test_motion_follows_pan_turn_and_climb(frames, stride):
    error, failure_count = compute_final_error(frames[::stride])
    assert error < 2
    assert failure_count == 0


def test_hovering_camera_does_not_drift_under_noise_and_exposure_changes(frames):
    rng = np.random.default_rng(0)
    image = frames[0].images["ir"][..., :1]
    images = [
        np.uint8(rng.uniform(0.4, 0.9) * image + rng.uniform(0, 12, image.shape)).repeat(3, 2)
        for _ in range(60)
    ]
    error, _ = compute_final_error([frames[0]._replace(images=dict(ir=ir)) for ir in images])
    assert error < 0.3


@pytest.mark.parametrize(
    ("blank_modalities", "expected_failures"), [(["ir"], 0), (["ir", "rgb"], 3)]
)
def test_motion_continues_after_blank_frames(frames, blank_modalities, expected_failures):
    blanks = dict.fromkeys(blank_modalities, np.zeros((256, 320, 3), np.uint8))
    changed = [
        frame._replace(images=frame.images | blanks) if 6 <= index < 9 else frame
        for index, frame in enumerate(frames)
    ]
    error, failure_count = compute_final_error(changed)
    assert error < 2
    assert failure_count == expected_failures


def test_traffic_on_plain_ground_is_not_camera_motion():
    image = np.full((256, 320, 3), 110, np.uint8)
    image[14:26, 8:32] = 255
    origins = np.mgrid[50:300:60, 60:250:50].reshape(2, -1).T
    traffic = [MovingVehicle(0, origin, np.array([30, 0])) for origin in origins]
    scene = SCENE._replace(images=dict(ir=image))
    flight = replace(FLIGHT, scene=scene, traffic=traffic, seconds=0.2, pan=((0.5, 0.5),) * 2)
    estimator = CameraMotionEstimator()
    motions = [estimator.estimate_motion(f.images, f.labels.boxes) for f in flight.iter_frames()]
    assert motions[1:] == [None, None]
