"""The telemetry of a video, from the SRT subtitle file beside it."""

import re
from collections.abc import Generator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from act.errors import InputError
from act.formats.text_files import format_open_error
from act.mapping.telemetry import Telemetry, parse_capture_time, validate_position

_TIMESTAMP = r"(\d+):(\d\d?):(\d\d?)[,.](\d{1,3})"
_TIME_RANGE = re.compile(rf"\s*{_TIMESTAMP}\s*-->\s*{_TIMESTAMP}")
_NUMBER = r"[-+]?\d+(?:\.\d+)?"
_DECIMAL = r"[-+]?\d+\.\d+"
# "[key: 1.5]", "BAROMETER(1.5)" or "H 1.5m". The delimiter excludes a truncated value, and one
# with a decimal comma.
_FIELD = re.compile(rf"(?<![\w.])([a-z_]+) *[:( ] *({_NUMBER})(?=[\s\])m]|,\D)", re.IGNORECASE)
_GPS_TUPLE = re.compile(
    rf"(?:GPS|RTK) *\( *(?:([EW]): *)?({_DECIMAL}) *, *(?:([NS]): *)?({_DECIMAL}) *"
    rf"(?:, *({_NUMBER}) *([mM])? *)?\)"
)
_GIMBAL_TUPLE = re.compile(rf"G\.PRY *\( *({_NUMBER})[^,]*, *({_NUMBER})[^,]*, *({_NUMBER})[^,]*\)")
_FIELD_KEYS = dict(
    relative_altitude=("rel_alt", "barometer", "hb", "h"),
    absolute_altitude=("abs_alt", "altitude"),
    yaw=("gb_yaw",),
    pitch=("gb_pitch",),
    roll=("gb_roll",),
    focal_length=("focal_len",),
    digital_zoom=("dzoom_ratio",),
)
_MAX_INTERPOLATION_SECONDS = 2
_TIME_TOLERANCE_SECONDS = 0.1


def _parse_gps_tuple(match: re.Match[str]) -> tuple[str, str, str | None]:
    """Return the texts of the latitude, the longitude and the absolute altitude in GPS(...)."""
    east_west, first, north_south, second, third, unit = match.groups()
    if east_west and north_south:  # Autel
        latitude = ("-" if north_south == "S" else "") + second.lstrip("+-")
        return latitude, ("-" if east_west == "W" else "") + first.lstrip("+-"), third
    # The Matrice 300 appends a length. Older models append the number of satellites.
    return (first, second, None) if unit else (second, first, None)


def parse_srt_entry(text: str) -> Telemetry:
    """Parse the text of one subtitle, in any of DJI's dialects or in Autel's."""
    fields = {key.lower(): value for key, value in _FIELD.findall(text)}
    latitude = fields.get("latitude")
    longitude = fields.get("longitude", fields.get("longtitude"))  # DJI's spelling
    if match := _GPS_TUPLE.search(text):
        latitude, longitude, altitude = _parse_gps_tuple(match)
        if altitude:
            fields["abs_alt"] = altitude
    if match := _GIMBAL_TUPLE.search(text):
        fields["gb_pitch"], fields["gb_roll"], fields["gb_yaw"] = match.groups()
    values: dict[str, Any] = {
        name: float(fields[key])
        for name, keys in _FIELD_KEYS.items()
        for key in reversed(keys)
        if key in fields
    }
    # Integers are in fixed point: "focal_len : 240" is 24 mm, and "dzoom_ratio: 10000" is 1.
    if values.get("focal_length", 0) >= 100 and "." not in fields["focal_len"]:
        values["focal_length"] /= 10
    if values.get("digital_zoom", 0) >= 1000:
        values["digital_zoom"] /= 10_000
    for name in ("focal_length", "digital_zoom"):
        if values.get(name, 0) <= 0:
            values.pop(name, None)
    if latitude and longitude:
        values["position"] = validate_position(float(latitude), float(longitude))
        digit_count = max(len(number.partition(".")[2]) for number in (latitude, longitude))
        values["position_resolution"] = 10.0**-digit_count
    return Telemetry(**values, capture_time=parse_capture_time(text))


def _interpolate_angle(first: float, second: float, fraction: float) -> float:
    return first + fraction * ((second - first + 180) % 360 - 180)


def _interpolate_telemetry(first: Telemetry, second: Telemetry, fraction: float) -> Telemetry:
    """Return `first`, with the pose values that both have moved by `fraction` towards `second`."""
    values: dict[str, Any] = {}
    if first.position and second.position:
        latitude, longitude = (
            _interpolate_angle(start, end, fraction)
            for start, end in zip(first.position, second.position, strict=True)
        )
        values["position"] = latitude, longitude
    # A gimbal that passes the nadir adds 180° to both yaw and roll, which is the same orientation.
    is_flipped = 90 < ((second.roll or 0) - (first.roll or 0)) % 360 < 270
    angle_names = () if is_flipped else ("yaw", "pitch", "roll")
    for name in ("relative_altitude", "absolute_altitude", *angle_names):
        if (start := getattr(first, name)) is None or (end := getattr(second, name)) is None:
            continue
        if name in angle_names:
            values[name] = _interpolate_angle(start, end, fraction)
        else:
            values[name] = start + fraction * (end - start)
    return first._replace(**values)


@dataclass
class _Entry:
    """One subtitle. Its text is parsed only if a frame needs it."""

    start: float
    end: float
    text: str = ""

    @cached_property
    def telemetry(self) -> Telemetry:
        return parse_srt_entry(self.text)


def _parse_timestamp(hours: str, minutes: str, seconds: str, milliseconds: str) -> float:
    return 3600 * int(hours) + 60 * int(minutes) + int(seconds) + int(milliseconds) / 1000


def _iter_entries(path: Path) -> Generator[_Entry, None, None]:
    """Yield the entries one by one, as an hour of video has 30 MB of them."""
    entry = None
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            for line in file:
                if match := _TIME_RANGE.match(line):
                    if entry:
                        yield entry
                    parts = match.groups()
                    entry = _Entry(_parse_timestamp(*parts[:4]), _parse_timestamp(*parts[4:]))
                elif entry:
                    entry.text += line
    except OSError as error:
        raise InputError(format_open_error(error)) from None
    if not entry:
        raise InputError("the SRT file has no subtitle in UTF-8: use the drone's original file")
    yield entry


def find_srt_file(video_path: str) -> Path | None:
    """Return the SRT file that has the directory and the stem of a video, if there is one."""
    candidates = (Path(video_path).with_suffix(suffix) for suffix in (".SRT", ".srt", ".Srt"))
    return next((path for path in candidates if path.is_file()), None)


class SrtReader:
    """The telemetry in the SRT file `path`, for increasing timestamps. Memory use is constant."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._entries = _iter_entries(path)
        self._current: _Entry | None = None
        self._next: _Entry | None = None
        self._error: str | None = None

    def _advance_to(self, timestamp: float) -> None:
        """Make `_current` the last entry that starts by `timestamp`, or else the first entry."""
        if not self._current:
            self._current, self._next = next(self._entries), next(self._entries, None)
        while self._next and self._next.start <= timestamp:
            if self._next.start < self._current.start:
                raise InputError(
                    f"the SRT file's times restart after {self._current.start:.1f} s: give each "
                    "video its own SRT file"
                )
            self._current, self._next = self._next, next(self._entries, None)

    def read_telemetry(self, timestamp: float) -> Telemetry:
        """Return the telemetry at `timestamp` seconds, interpolated between two entries.

        Raises:
            InputError: If the file is invalid, or has no entry there. The caller adds the path.
        """
        if not self._error:
            try:
                self._advance_to(timestamp)
            except InputError as error:
                self._error = str(error)
        if self._error or not (current := self._current):
            raise InputError(self._error)
        following = self._next
        if following and current.start < timestamp:
            interval = following.start - current.start
            if interval <= _MAX_INTERPOLATION_SECONDS:
                fraction = (timestamp - current.start) / interval
                return _interpolate_telemetry(current.telemetry, following.telemetry, fraction)
        if max(current.start - timestamp, timestamp - current.end) > _TIME_TOLERANCE_SECONDS:
            raise InputError("the SRT file has no entry for that time: use the complete file")
        return current.telemetry

    def close(self) -> None:
        """Close the file."""
        self._entries.close()
