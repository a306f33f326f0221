"""What a drone records about one image, independent of the file format."""

import re
from datetime import datetime
from typing import NamedTuple

_DATE_TIME = re.compile(r"(\d{4})[-.:](\d\d?)[-.:](\d\d?) +(\d\d?):(\d\d):(\d\d)")


class Telemetry(NamedTuple):
    """The recorded values of one camera's image. A value that the file lacks is None.

    Attributes:
        position: The WGS 84 latitude and longitude, in degrees.
        relative_altitude: The height above the take-off point, in metres.
        absolute_altitude: The altitude above sea level or the ellipsoid, in metres.
        yaw: The gimbal's direction in degrees, clockwise from north.
        pitch: The gimbal's pitch in degrees: -90 is straight down.
        roll: The gimbal's roll in degrees, clockwise as seen from behind the camera.
        focal_length: The 35 mm equivalent in millimetres, without `digital_zoom`.
        digital_zoom: The factor by which the centre of the image was enlarged.
        capture_time: The time on the camera's clock, which has no time zone.
        position_resolution: The step of the last digit of `position`, in degrees. 0 if unknown.
    """

    position: tuple[float, float] | None = None
    relative_altitude: float | None = None
    absolute_altitude: float | None = None
    yaw: float | None = None
    pitch: float | None = None
    roll: float | None = None
    focal_length: float | None = None
    digital_zoom: float | None = None
    capture_time: datetime | None = None
    position_resolution: float = 0


def parse_capture_time(text: str) -> datetime | None:
    """Return the first date and time in `text`, as EXIF and the SRT dialects write them."""
    if not (match := _DATE_TIME.search(text)):
        return None
    year, month, day, hour, minute, second = map(int, match.groups())
    try:
        return datetime(year, month, day, hour, minute, second)
    except ValueError:
        return None


def validate_position(
    latitude: float | None, longitude: float | None
) -> tuple[float, float] | None:
    """Return the position, or None if it is incomplete, out of range, or the 0, 0 of no GPS fix."""
    if latitude is None or longitude is None or latitude == longitude == 0:
        return None
    return (latitude, longitude) if abs(latitude) <= 90 and abs(longitude) <= 180 else None
