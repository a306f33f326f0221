from contextlib import closing
from datetime import datetime

import pytest

from act.errors import InputError
from act.mapping.srt import SrtReader, parse_srt_entry
from act.mapping.telemetry import Telemetry
from tests.helpers.surveys import write_subtitles

POSITION = 12.3456, -45.6789
TIME = datetime(2026, 5, 4, 10, 30, 15)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            '<font size="28">FrameCnt: 7, DiffTime: 33ms\n2026-05-04 10:30:15.070\n'
            "[focal_len: 162.00] [dzoom_ratio: 2.00], [latitude: 12.3456] [longitude: -45.6789] "
            "[rel_alt: 70.5 abs_alt: 614.5] [gb_yaw: -10.5 gb_pitch: -80.0 gb_roll: 1.5] </font>",
            Telemetry(POSITION, 70.5, 614.5, -10.5, -80, 1.5, 162, 2, TIME),
        ),
        (
            "2026-05-04 10:30:15,531,716\n[shutter : 1/500.0] [focal_len : 240] [dzoom_ratio: "
            "15000, delta:0] [latitude : 12.3456] [longtitude : -45.6789] [altitude: 27.5] "
            "[Drone: Yaw:5.0, Pitch:1.0, Roll:2.0]",
            Telemetry(POSITION, None, 27.5, focal_length=24, digital_zoom=1.5, capture_time=TIME),
        ),
        (
            "2026.05.04 10:30:15\nGPS(12.3456,-45.6789,0.0M) BAROMETER:79.5M",
            Telemetry(POSITION, 79.5, capture_time=TIME),
        ),
        (
            "HOME(-45.0001,12.0001) 2026.05.04 10:30:15\nGPS(-45.6789,12.3456,16) BAROMETER:19.5",
            Telemetry(POSITION, 19.5, capture_time=TIME),
        ),
        (
            "F/5.6, SS 320, ISO 100, EV 0, RTK (-45.6789, 12.3456, 15), D 9.10m, H 85.50m, "
            "H.S 1.00m/s, V.S 0.00m/s, F.PRY (1.0°, 2.0°, 3.0°), G.PRY (-24.5°, 0.0°, 120.5°)",
            Telemetry(POSITION, 85.5, None, 120.5, -24.5, 0),
        ),
        ("GPS(W: 45.6789, N: 12.3456, 174.5m)", Telemetry(POSITION, None, 174.5)),
    ],
    ids=["Mavic 3T", "Mavic Air 2", "Matrice 300", "Mavic Pro", "Phantom 4 RTK", "Autel"],
)
def test_dialect_is_parsed(text, expected):
    assert parse_srt_entry(text + "\n") == expected._replace(position_resolution=1e-4)


@pytest.mark.parametrize(
    "text",
    [
        "[latitude: 0.000000] [longitude: 0.000000]\n",
        "[latitude: 12,345600] [longitude: 45,678900]\n",
        "[latitude: 12.345600] [longitude: -4",
        "GPS(12.3456,145.6789,16)\n",
        "GPS (n/a, n/a, 0)\n",
    ],
    ids=["no fix", "decimal comma", "truncated", "out of range", "not available"],
)
def test_invalid_position_is_absent(text):
    assert parse_srt_entry(text).position is None


def format_entry(longitude=1.0, yaw=0, roll=0):
    return f"[latitude: 5.0] [longitude: {longitude}] [gb_yaw: {yaw} gb_roll: {roll}]"


def test_pose_is_interpolated_along_the_shorter_arc(tmp_path):
    entries = [format_entry(179.9, yaw=170), format_entry(-179.7, yaw=-170)]
    with closing(SrtReader(write_subtitles(tmp_path / "a.SRT", entries))) as reader:
        telemetry = reader.read_telemetry(0.75)
    assert telemetry.position[1] % 360 == pytest.approx(180.2)
    assert telemetry.yaw % 360 == pytest.approx(185)


def test_gimbal_flip_is_not_interpolated(tmp_path):
    entries = [format_entry(yaw=10), format_entry(yaw=-170, roll=180)]
    with closing(SrtReader(write_subtitles(tmp_path / "a.SRT", entries))) as reader:
        telemetry = reader.read_telemetry(0.5)
    assert (telemetry.yaw, telemetry.roll) == (10, 0)


def test_bom_and_crlf_are_read_and_times_after_the_end_are_not(tmp_path):
    path = write_subtitles(tmp_path / "a.SRT", [format_entry(1.0), format_entry(2.0)])
    path.write_text(path.read_text(), "utf-8-sig", newline="\r\n")
    with closing(SrtReader(path)) as reader:
        assert reader.read_telemetry(1.9).position == (5, 2)
        with pytest.raises(InputError, match="no entry for that time"):
            reader.read_telemetry(2.5)


@pytest.mark.parametrize(
    ("convert", "message"),
    [
        (lambda text: text.encode("utf-16"), "no subtitle in UTF-8"),
        (lambda text: 2 * text.encode(), "times restart after 1.0 s"),
    ],
)
def test_invalid_file_is_an_error_for_every_later_frame(tmp_path, convert, message):
    path = write_subtitles(tmp_path / "a.SRT", [format_entry()] * 2)
    path.write_bytes(convert(path.read_text()))
    with closing(SrtReader(path)) as reader:
        for timestamp in (1.2, 1.4):
            with pytest.raises(InputError, match=message):
                reader.read_telemetry(timestamp)
