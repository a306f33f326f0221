import tracemalloc

import numpy as np
import pytest
from PIL.ExifTags import GPS, Base
from scipy.spatial import KDTree

from act.mapping.map_writer import MapWriter
from act.mapping.options import MapOptions
from act.structures.flight_records import FlightSummary, TrackRecord
from tests.helpers.surveys import (
    Camera,
    add_pose_errors,
    build_record,
    build_view,
    format_subtitle,
    iter_survey_records,
    make_car_park,
    plan_survey,
    read_features,
    write_still,
    write_subtitles,
)

CENTRE_BOX = 320, 256, 34, 14, 0


def write_map(directory, records, tracks=(), **options):
    """Map `records`, and return the messages."""
    writer = MapWriter(directory, ["car", "van"], MapOptions(**options))
    for record in records:
        writer.write_frame(record)
    writer.write_tracks("video", tracks)
    writer.close(summary := FlightSummary())
    return summary.messages


def make_track(track_id, is_confirmed=True):
    return TrackRecord(track_id, 1, 0.8, 90, 0, 89, 0, 3, is_confirmed)


def test_feature_matches_a_case_worked_by_hand(tmp_path):
    # Looking east from 100 m, 7.577 px are 1 m. The box points right and down, to the south-west.
    view = build_view(write_still(tmp_path / "a.jpg", Camera(yaw=90)))
    box = 320 + 75.77, 256 - 151.54, 37.9, 15.2, np.radians(30)
    write_map(tmp_path, [build_record("site/a", view, [box], classes=[1])])
    points, (properties,) = read_features(tmp_path)
    assert points[0] == pytest.approx((20, -10), abs=0.02)
    expected = {"class": "van", "score": 0.9, "length": 5, "heading": 30, "source": "site/a"}
    assert {name: properties[name] for name in expected} == expected


@pytest.mark.parametrize(
    ("pitch", "layout"),
    [(-90, dict(occupancy=1, jitter=0)), (-45, dict(occupancy=0.7)), (-60, dict(occupancy=0.1))],
    ids=["identical cars in every bay", "oblique", "sparse"],
)
def test_survey_with_exact_poses_has_each_vehicle_once(tmp_path, pitch, layout):
    vehicles = make_car_park(**layout)
    survey = iter_survey_records(tmp_path, vehicles, plan_survey(vehicles, pitch))
    messages = write_map(tmp_path, (record for record, _ in survey))
    points, properties = read_features(tmp_path)
    assert len(points) == len(vehicles) < sum(item["detections"] for item in properties) / 5
    assert KDTree(points).query(vehicles[:, :2])[0].max() < 0.05
    assert messages[0] == f"Distinct vehicles in stills: {len(points)} (car {len(points)})"


@pytest.mark.parametrize(("pitch", "occupancy"), [(-90, 0.8), (-45, 0.8), (-90, 0.1)])
def test_survey_with_pose_errors_and_missed_boxes_is_counted(tmp_path, pitch, occupancy):
    vehicles = make_car_park(occupancy=occupancy)
    cameras = plan_survey(vehicles, pitch)
    survey = iter_survey_records(tmp_path, vehicles, cameras, add_pose_errors(cameras), 0.1, 1)
    write_map(tmp_path, (record for record, _ in survey))
    assert len(read_features(tmp_path)[0]) == pytest.approx(len(vehicles), rel=0.01)


def test_neighbours_in_adjacent_stills_without_overlap_stay_distinct(tmp_path):
    vehicles = np.array([(41, 0, 4.4, 1.8, np.pi / 2), (43.6, 0, 4.4, 1.8, np.pi / 2)])
    survey = iter_survey_records(tmp_path, vehicles, [Camera(), Camera(east=84.5)])
    write_map(tmp_path, (record for record, _ in survey))
    assert read_features(tmp_path)[0][:, 0] == pytest.approx([41, 43.6], abs=0.05)


@pytest.mark.parametrize(
    ("metadata", "expected_classes"),
    [
        ({}, ["van"]),
        (dict(tags={Base.DateTimeOriginal: "2026:05:05 10:30:00"}), ["car", "van"]),
        (dict(gps={GPS.GPSLatitudeRef: "S", GPS.GPSLongitude: (177, 0, 0)}), ["car", "van"]),
    ],
    ids=["same flight", "next day", "other hemisphere"],
)
def test_stills_merge_only_at_one_time_and_site(tmp_path, metadata, expected_classes):
    first = build_view(write_still(tmp_path / "a.jpg", Camera()))
    second = build_view(write_still(tmp_path / "b.jpg", Camera(), **metadata))
    records = [
        build_record("a", first, [CENTRE_BOX], classes=[0], scores=[0.5]),
        build_record("b", second, [CENTRE_BOX], classes=[1]),
    ]
    write_map(tmp_path, records)
    assert [item["class"] for item in read_features(tmp_path)[1]] == expected_classes


def test_tracks_have_their_ground_speed_and_heading(tmp_path):
    cameras = [
        Camera(north=index / 6, height=100 + index / 9, yaw=index / 3) for index in range(90)
    ]
    write_subtitles(tmp_path / "video.SRT", map(format_subtitle, cameras), 1 / 30)
    rng = np.random.default_rng(0)
    records = []
    for index, camera in enumerate(cameras):
        # Parked, driving west at 9 m/s, and unconfirmed.
        vehicles = [(5, 9, 4, 2, 1), (15 - 0.3 * index, 2, 4, 2, 0), (0, 20, 4, 2, 0)]
        boxes, indices = camera.project_vehicles(np.array(vehicles))
        boxes[:, :2] += rng.normal(0, 1, (3, 2))
        view = build_view(tmp_path / "video.MP4", index / 30)
        records.append(build_record("video", view, boxes, indices + 1))
    write_map(tmp_path, records, [make_track(1), make_track(2), make_track(3, False)])
    points, (parked, driving) = read_features(tmp_path)
    assert points.ravel() == pytest.approx([5, 9, 15 - 9 * driving["time"], 2], abs=0.1)
    assert (parked["speed"], driving["speed"]) == pytest.approx((0, 9), abs=0.1)
    assert (parked["heading"], driving["heading"]) == pytest.approx((32.7, 270), abs=0.3)
    assert (driving["class"], driving["track_id"], driving["source"]) == ("van", 2, "video")


def test_coarse_gps_gives_positions_but_no_speed(tmp_path):
    texts = [f"GPS(48.000{index},-3.0000,0.0M) BAROMETER:80.0M" for index in range(3)]
    write_subtitles(tmp_path / "video.SRT", texts)
    views = (build_view(tmp_path / "video.MP4", index / 2) for index in range(5))
    records = (build_record("video", view, [CENTRE_BOX], [1]) for view in views)
    messages = write_map(tmp_path, records, [make_track(1)], pitch=-90, yaw=0, fov=60)
    assert read_features(tmp_path)[1][0]["speed"] is None
    assert "no speed is measured" in messages[-1]


def test_frames_without_a_pose_and_rays_near_the_horizon_are_reported(tmp_path):
    level = build_view(write_still(tmp_path / "a.jpg", Camera(pitch=-5)))
    incomplete = build_view(write_still(tmp_path / "b.jpg", Camera(), GimbalYawDegree=None))
    records = [build_record("a", level, [CENTRE_BOX]), build_record("b", incomplete, [CENTRE_BOX])]
    total, horizon_warning, yaw_warning = write_map(tmp_path, records)
    assert total == "Detections in stills without a position: 2 (car 2)"
    assert "1 detection is not on the map" in horizon_warning and "horizon" in horizon_warning
    assert "b.jpg" in yaw_warning and yaw_warning.endswith("gimbal yaw: give --yaw")
    assert not read_features(tmp_path)[1]


def test_flight_without_detections_has_an_empty_map(tmp_path):
    write_subtitles(tmp_path / "video.SRT", [format_subtitle(Camera())] * 2)
    records = [
        build_record("a", build_view(write_still(tmp_path / "a.jpg", Camera())), []),
        *(
            build_record("video", build_view(tmp_path / "video.MP4", time), [], [])
            for time in (0, 1)
        ),
    ]
    assert write_map(tmp_path, records) == []
    assert read_features(tmp_path)[1] == []


def test_video_without_telemetry_has_no_map(tmp_path):
    record = build_record("video", build_view(tmp_path / "video.mp4", 0), [CENTRE_BOX], [1])
    (message,) = write_map(tmp_path, [record], [make_track(1)])
    assert message.startswith("There is no map") and not list(tmp_path.iterdir())


def test_memory_does_not_grow_with_the_length_of_a_video(tmp_path):
    def measure_peak(frame_count, is_traced=True):
        write_subtitles(tmp_path / "video.SRT", [format_subtitle(Camera())] * frame_count, 0.2)
        views = (build_view(tmp_path / "video.MP4", index / 5) for index in range(frame_count))
        records = (build_record("video", view, [CENTRE_BOX] * 20, range(1, 21)) for view in views)
        if is_traced:
            tracemalloc.start()
        write_map(tmp_path, records, [make_track(1)])
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    measure_peak(1, is_traced=False)  # imports
    assert measure_peak(300) < measure_peak(30) + 40_000  # the SRT file alone has 75 kB
