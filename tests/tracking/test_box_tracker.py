import numpy as np
import pytest

from act.structures.pair import make_affine
from act.tracking.box_tracker import BoxTracker
from act.tracking.geometry import select_distinct_boxes, warp_points


def run_tracker(frames, fps=10, camera_steps=None, timestamps=None):
    """Track frames of rows (x, y, class, score), and return each frame's ids and the tracks."""
    tracker, track_ids, tracks = BoxTracker(2, min_score=0.2), [], []
    for index, rows in enumerate(frames):
        rows = np.reshape(rows, (-1, 4))
        update = tracker.update_tracks(
            np.c_[rows[:, :2], np.tile((24, 12, 0), (len(rows), 1))],
            rows[:, 3],
            rows[:, 2].astype(int),
            frame_index=index,
            timestamp=timestamps[index] if timestamps else index / fps,
            motion=make_affine(x=camera_steps[index] if camera_steps else 0),
            image_size=(400, 300),
        )
        track_ids.append(update.track_ids.tolist())
        tracks += update.finished
    return track_ids, sorted(tracks + tracker.finish_tracks())


def test_class_has_highest_sum_of_scores():
    votes = [(0, 0.9), (1, 0.5), (1, 0.5), (0, 0.3), (1, 0.3)]
    _, (track,) = run_tracker([[(50, 50, *vote)] for vote in votes])
    assert track == (1, 1, pytest.approx(0.5), 5, 0, 4, 0, 0.4, True)


def test_oncoming_vehicles_keep_ids_while_hidden():
    frames = [[(100 + 8 * i, 100, 0, 1), (300 - 8 * i, 114, 0, 1)] for i in range(25)]
    frames[9:16] = [[]] * 7
    track_ids, _ = run_tracker(frames)
    assert track_ids[-1] == [1, 2]


def test_vehicle_that_outruns_its_box_passes_parked_row():
    parked = [(x, 114, 0, 1) for x in range(20, 400, 30)]
    track_ids, _ = run_tracker([[(20 + 36 * i, 100, 0, 1), *parked] for i in range(10)], fps=2)
    assert track_ids == [list(range(1, 15))] * 10


def test_parked_vehicles_keep_ids_when_camera_returns():
    steps = [0] * 5 + [-20] * 30 + [20] * 30
    frames = [[(50 + x, y, 0, 1) for y in (100, 114) if x > -50] for x in np.cumsum(steps)]
    track_ids, tracks = run_tracker(frames, camera_steps=steps)
    assert track_ids[-1] == [1, 2]
    assert [track.is_confirmed for track in tracks] == [True, True]


def test_parked_row_keeps_ids_across_gap_in_time():
    rng = np.random.default_rng(0)
    frames = [[(50, y + rng.normal(), 0, 1) for y in range(20, 280, 14)] for _ in range(6)]
    track_ids, _ = run_tracker(frames, timestamps=[0, 0.1, 0.2, 0.3, 0.4, 10])
    assert track_ids[-1] == track_ids[0]


def test_vehicle_that_enters_where_another_left_is_new():
    leaving = [[(330 + 7 * i, 100, 0, 1)] for i in range(10)]
    track_ids, _ = run_tracker([*leaving, *[[]] * 10, *leaving[::-1]])
    assert (track_ids[0], track_ids[-1]) == ([1], [2])


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [("xx........", False), ("x....x....x....x....", False), ("x" * 15 + "." * 60, True)],
)
def test_confirmation_needs_consistent_detections(pattern, expected):
    _, (track,) = run_tracker([[(50, 50, 0, 1)] if mark == "x" else [] for mark in pattern])
    assert track.is_confirmed == expected


@pytest.mark.parametrize(("score", "expected"), [(0.23, False), (0.26, True)])
def test_misses_lower_mean_score_of_track(score, expected):
    # With 5 misses at 0.1, the mean of 16 frames reaches 0.2 from a score of 0.245.
    frames = [[] if index % 3 == 1 else [(50, 50, 0, score)] for index in range(16)]
    assert [track.is_confirmed for track in run_tracker(frames)[1]] == [expected]


def test_two_detections_suffice_at_low_frame_rate():
    _, (track,) = run_tracker([[], [(50, 50, 0, 1)], [(50, 50, 0, 1)]], fps=1)
    assert track.is_confirmed


def test_second_class_of_one_vehicle_has_no_track():
    track_ids, _ = run_tracker([[(50, 50, 0, 0.2), (51, 50, 1, 0.8), (50, 63, 0, 0.1)]])
    assert track_ids == [[0, 1, 2]]


def test_distinct_boxes_exclude_non_finite_ones():
    boxes = np.array([(np.nan, 0, 9, 9, 0), (5, 5, 0, 0, 0)])
    assert select_distinct_boxes(boxes, np.ones(2)).tolist() == [1]


def test_point_behind_camera_is_nan():
    matrix = np.array([[1, 0, 0], [0, 1, 0], [0, -0.01, 1]])
    points, jacobians = warp_points(np.array([(10.0, 50), (10, 150)]), matrix)
    assert np.allclose(points[0], (20, 100))
    assert np.allclose(jacobians[0], [[2, 0.4], [0, 4]])
    assert np.isnan(points[1]).all()
