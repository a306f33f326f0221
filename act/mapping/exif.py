"""The telemetry of a still, from its EXIF tags and DJI's XMP properties."""

import math
import re
from collections.abc import Callable, Mapping
from typing import Any

from PIL import Image, JpegImagePlugin, PngImagePlugin
from PIL.ExifTags import GPS, IFD, Base

from act.errors import InputError
from act.mapping.telemetry import Telemetry, parse_capture_time, validate_position

# An attribute, as cameras write it, or an element, as ExifTool does.
_XMP_PROPERTY = re.compile(r""":(\w+)\s*(?:=\s*["']|>)\s*([^"'<\s]+)""")
# The clockwise rotation that decoding applies, by EXIF orientation.
_ROTATIONS = {3: 180, 6: 90, 8: -90}
_MIRRORING_ORIENTATIONS = (2, 4, 5, 7)
# Unlike `Image.open`, these do not warn of large images.
_PARSERS: dict[bytes, Callable[..., Image.Image]] = {
    b"\xff\xd8": JpegImagePlugin.JpegImageFile,
    b"\x89P": PngImagePlugin.PngImageFile,
}


def _parse_number(value: Any) -> float | None:
    try:
        number = float(value)
    except (TypeError, ValueError):
        return None
    return number if math.isfinite(number) else None


def _parse_positive_number(value: Any) -> float | None:
    """Parse a tag for which 0 means unknown."""
    number = _parse_number(value)
    return number if number and number > 0 else None


def _parse_coordinate(parts: Any, hemisphere: Any) -> float | None:
    """Convert degrees, minutes and seconds. Without a `hemisphere`, the sign is unknown."""
    sign = dict(N=1, E=1, S=-1, W=-1).get(str(hemisphere or "")[:1].upper())
    if not (sign and isinstance(parts, tuple)):
        return None
    return _parse_number(sign * sum(float(part) / 60**index for index, part in enumerate(parts)))


def _parse_position(gps: Mapping[int, Any], xmp: Mapping[str, str]) -> tuple[float, float] | None:
    if gps.get(GPS.GPSStatus) == "V" or xmp.get("gpsstatus") == "Invalid":  # V is void
        return None
    return validate_position(
        _parse_coordinate(gps.get(GPS.GPSLatitude), gps.get(GPS.GPSLatitudeRef)),
        _parse_coordinate(gps.get(GPS.GPSLongitude), gps.get(GPS.GPSLongitudeRef)),
    ) or validate_position(
        _parse_number(xmp.get("gpslatitude")),
        _parse_number(xmp.get("gpslongitude", xmp.get("gpslongtitude"))),  # DJI's spelling
    )


def _parse_absolute_altitude(gps: Mapping[int, Any], xmp: Mapping[str, str]) -> float | None:
    if (altitude := _parse_number(gps.get(GPS.GPSAltitude))) is None:
        return _parse_number(xmp.get("absolutealtitude"))
    return -altitude if gps.get(GPS.GPSAltitudeRef) in (1, b"\1") else altitude


def _read_metadata(path: str) -> tuple[dict[int, Any], dict[int, Any], dict[str, str]]:
    """Return the EXIF tags, the GPS tags, and the XMP properties by lower-case name."""
    with open(path, "rb") as file:
        signature = file.read(2)
        file.seek(0)
        exif, packet = Image.Exif(), b""
        if signature in (b"II", b"MM"):  # TIFF, whose samples Pillow may not support
            exif.load_from_fp(file)
            packet = exif.get(Base.XMLPacket, b"")
        elif signature in _PARSERS:
            image = _PARSERS[signature](file)
            # PNG's override of `getexif` would decode the pixels.
            exif, packet = Image.Image.getexif(image), image.info.get("xmp", b"")
        tags, gps = {**exif, **exif.get_ifd(IFD.Exif)}, exif.get_ifd(IFD.GPSInfo)
    text = packet.decode(errors="replace") if isinstance(packet, bytes) else str(packet)
    return tags, gps, {name.lower(): value for name, value in _XMP_PROPERTY.findall(text)}


def read_still_telemetry(path: str) -> Telemetry:
    """Return the telemetry of the image that `read_image` decodes from `path`.

    Raises:
        InputError: If the metadata is corrupt, or the image is mirrored. The caller adds the path.
    """
    try:
        tags, gps, xmp = _read_metadata(path)
        position = _parse_position(gps, xmp)
    except Exception:  # the parser raises many exception types for corrupt bytes
        raise InputError("the EXIF metadata is corrupt: use the camera's original file") from None
    orientation = tags.get(Base.Orientation)
    if position and orientation in _MIRRORING_ORIENTATIONS:
        raise InputError("the EXIF orientation mirrors the image: use the camera's original file")
    roll = _parse_number(xmp.get("gimbalrolldegree"))
    return Telemetry(
        position=position,
        relative_altitude=_parse_number(xmp.get("relativealtitude")),
        absolute_altitude=_parse_absolute_altitude(gps, xmp),
        yaw=_parse_number(xmp.get("gimbalyawdegree")),
        pitch=_parse_number(xmp.get("gimbalpitchdegree")),
        roll=None if roll is None else roll - _ROTATIONS.get(orientation or 1, 0),
        focal_length=_parse_positive_number(tags.get(Base.FocalLengthIn35mmFilm)),
        digital_zoom=_parse_positive_number(tags.get(Base.DigitalZoomRatio)),
        capture_time=parse_capture_time(str(tags.get(Base.DateTimeOriginal))),
    )
