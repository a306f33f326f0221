from datetime import datetime

import numpy as np
import pytest
from PIL import Image
from PIL.ExifTags import GPS, Base

from act.errors import InputError
from act.formats.images import read_image
from act.mapping.exif import read_still_telemetry
from act.mapping.projection import Pose, project_to_ground
from act.mapping.telemetry import Telemetry
from tests.helpers.surveys import Camera, write_still


def test_dji_metadata_is_read(tmp_path):
    camera = Camera(height=42.5, yaw=-106.5, pitch=-32.5, roll=1.5)
    path = write_still(tmp_path / "a.jpg", camera, tags={Base.DigitalZoomRatio: 2})
    expected = Telemetry((48, -3), 42.5, 292.5, -106.5, -32.5, 1.5, 40, 2)
    assert read_still_telemetry(path) == expected._replace(
        capture_time=datetime(2026, 5, 4, 10, 30)
    )


@pytest.mark.parametrize("suffix", [".jpg", ".tif", ".png"])
def test_southern_position_is_read_from_each_format(tmp_path, suffix):
    gps = {GPS.GPSLatitudeRef: "S", GPS.GPSLatitude: (33, 51, 36), GPS.GPSLongitudeRef: "E"}
    path = write_still(tmp_path / f"a{suffix}", Camera(), gps=gps)
    assert read_still_telemetry(path).position == pytest.approx((-33.86, 3))


def test_xmp_elements_give_the_position_without_gps_tags(tmp_path):
    packet = (
        b"<rdf:Description xmlns:drone-dji='http://www.dji.com/drone-dji/1.0/'>"
        b"<drone-dji:GpsLatitude>+12.5</drone-dji:GpsLatitude>"
        b"<drone-dji:GpsLongtitude>-45.25</drone-dji:GpsLongtitude>"
        b"<drone-dji:RelativeAltitude>nan</drone-dji:RelativeAltitude></rdf:Description>"
    )
    Image.new("RGB", (8, 8)).save(tmp_path / "a.jpg", xmp=packet)
    assert read_still_telemetry(str(tmp_path / "a.jpg")) == Telemetry((12.5, -45.25))


@pytest.mark.parametrize(
    "gps",
    [
        {GPS.GPSStatus: "V"},
        {GPS.GPSLongitudeRef: None},
        {GPS.GPSLatitude: (0, 0, 0), GPS.GPSLongitude: (0, 0, 0)},
    ],
    ids=["void", "no hemisphere", "no fix"],
)
def test_invalid_position_is_absent(tmp_path, gps):
    assert read_still_telemetry(write_still(tmp_path / "a.jpg", Camera(), gps=gps)).position is None


@pytest.mark.parametrize("orientation", [1, 3, 6, 8])
def test_orientation_does_not_move_a_point_on_the_ground(tmp_path, orientation):
    image = np.zeros((32, 48, 3), np.uint8)
    image[:8, 40:] = 255  # 20 px to the right of the centre, and 12 px above it
    path = write_still(tmp_path / "a.jpg", Camera(), image, {Base.Orientation: orientation})
    decoded = read_image(path)[..., 0]
    y, x = np.argwhere(decoded > 127).mean(0) + 0.5
    pose = Pose((0, 0), 100, 0, -90, read_still_telemetry(path).roll, 100, decoded.shape[::-1])
    boxes, _ = project_to_ground(np.array([(x, y, 2, 1, 0)]), pose)
    assert boxes.centres[0] == pytest.approx(20 + 12j)


def test_mirrored_image_is_rejected(tmp_path):
    path = write_still(tmp_path / "a.jpg", Camera(), tags={Base.Orientation: 2})
    with pytest.raises(InputError, match="mirrors"):
        read_still_telemetry(path)
