import pytest
from PIL.ExifTags import Base

from act.errors import InputError
from act.mapping.options import MapOptions
from act.mapping.poses import PoseReader, resolve_pose
from act.mapping.telemetry import Telemetry
from tests.helpers.surveys import (
    FOCAL_PIXELS,
    Camera,
    build_view,
    format_subtitle,
    write_still,
    write_subtitles,
)

COMPLETE = Telemetry((48, -3), 60, 310, 20, -90, 180, 40)


def resolve(telemetry, **options):
    return resolve_pose([(build_view(None), telemetry)], MapOptions(**options), "")


@pytest.mark.parametrize(
    ("missing", "message", "options"),
    [
        (["position"], "GPS position: give --position", dict(position=(1, 2))),
        (["yaw"], "gimbal yaw: give --yaw", dict(yaw=0)),
        (["focal_length"], "field of view: give --fov", dict(fov=60)),
        (
            ["relative_altitude"],
            "height above the ground: give --ground-altitude (or --height)",
            dict(ground_altitude=0),
        ),
        (
            ["relative_altitude", "absolute_altitude", "pitch"],
            "height above the ground and gimbal pitch: give --height and --pitch",
            dict(height=50, pitch=0),
        ),
    ],
)
def test_missing_value_is_named_with_the_option_that_gives_it(missing, message, options):
    telemetry = COMPLETE._replace(**dict.fromkeys(missing))
    result = resolve(telemetry)
    assert (result.pose, result.problem) == (None, f"the telemetry lacks the {message}")
    assert resolve(telemetry, **options).pose


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, 60),
        (dict(height=30), 30),
        (dict(takeoff_height=12), 72),
        (dict(ground_altitude=200), 110),
    ],
)
def test_height_above_the_ground(options, expected):
    assert resolve(COMPLETE, **options).pose.height == expected


def test_camera_below_the_takeoff_point_has_no_pose():
    result = resolve(COMPLETE._replace(relative_altitude=-2.4))
    assert result.pose is None and "--takeoff-height" in result.problem


def test_digital_zoom_multiplies_the_focal_length_but_not_the_option():
    zoomed = COMPLETE._replace(digital_zoom=2)
    assert resolve(zoomed).pose.focal_length == pytest.approx(2 * FOCAL_PIXELS)
    assert resolve(zoomed, fov=90).pose.focal_length == pytest.approx(409.8, abs=0.1)


def test_yaw_option_discards_the_recorded_roll():
    assert resolve(COMPLETE, yaw=5).pose.roll == 0


@pytest.mark.parametrize(
    "options", [dict(position=(100, 10)), dict(height=50, ground_altitude=0)], ids=str
)
def test_invalid_options_are_rejected(options):
    with pytest.raises(InputError):
        MapOptions(**options)


@pytest.mark.parametrize(("ir_focal_length", "expected_camera"), [(58, "ir"), (None, "rgb")])
def test_camera_with_a_focal_length_is_projected(tmp_path, ir_focal_length, expected_camera):
    cameras = {
        name: build_view(
            write_still(
                tmp_path / f"{name}.jpg", Camera(), tags={Base.FocalLengthIn35mmFilm: value}
            )
        )
        for name, value in dict(rgb=24, ir=ir_focal_length).items()
    }
    result = PoseReader(MapOptions()).read_pose(cameras)
    assert result.camera is cameras[expected_camera]
    assert result.pose.focal_length == pytest.approx(FOCAL_PIXELS * (ir_focal_length or 24) / 40)


def test_rgb_subtitles_are_read_at_the_rgb_timestamp(tmp_path):
    write_subtitles(tmp_path / "rgb.srt", [format_subtitle(Camera(height=h)) for h in (50, 60, 70)])
    cameras = dict(rgb=build_view(tmp_path / "rgb.mp4", 1.5), ir=build_view(tmp_path / "ir.mp4", 0))
    reader = PoseReader(MapOptions(fov=60))
    result = reader.read_pose(cameras)
    assert result.camera is cameras["ir"] and result.pose.height == 65
    reader.close_files()


def test_fov_option_does_not_apply_to_rgb_when_the_first_ir_image_is_blank(tmp_path):
    view = build_view(write_still(tmp_path / "a.jpg", Camera()))
    cameras = dict(rgb=view, ir=view._replace(is_usable=False))
    result = PoseReader(MapOptions(fov=30)).read_pose(cameras)
    assert result.camera is view and result.pose.focal_length == FOCAL_PIXELS
