from pathlib import Path

import pytest

from act.errors import InputError
from act.formats.live.locations import is_live_location, redact_urls, resolve_location


def test_existing_directory_is_not_a_device():
    Path("1").mkdir()
    locations = "0", "1", "/dev/video9", "RTSP://camera/1", "flight/rtsp.mp4", "2024", r"C:\a.mp4"
    assert list(map(is_live_location, locations)) == [True, False, True, True, False, False, False]


@pytest.mark.parametrize(
    ("platform", "location", "expected"),
    [
        ("linux", "2", ("/dev/video2", "v4l2")),
        ("darwin", "2", ("2", "avfoundation")),
        ("win32", "video=Boson", ("video=Boson", "dshow")),
        ("linux", " RTSP://camera/Main\r", ("rtsp://camera/Main", None)),
    ],
)
def test_resolve_location(monkeypatch, platform, location, expected):
    monkeypatch.setattr("sys.platform", platform)
    assert resolve_location(location) == expected


@pytest.mark.parametrize("location", ["file:///flight.mp4", "flight.mp4"])
def test_file_is_not_a_live_camera(location):
    with pytest.raises(InputError):
        resolve_location(location)


@pytest.mark.parametrize("scheme", ["", "rtsp:/", "rtsp//"])
def test_parent_directory_of_a_mistyped_url_has_no_password(scheme):
    url = f"{scheme}admin:secret!@camera/cam/realmonitor?channel=1"
    message = redact_urls(f"the directory {Path(url).parent} does not exist", [url])
    assert "secret" not in message and "***@camera" in message
