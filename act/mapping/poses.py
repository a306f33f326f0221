"""The pose of each frame, from the telemetry of both cameras and the command's options."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from act.errors import InputError
from act.mapping.exif import read_still_telemetry
from act.mapping.options import MIN_HEIGHT, MapOptions
from act.mapping.projection import Pose, convert_field_of_view, convert_focal_length
from act.mapping.srt import SrtReader, find_srt_file
from act.mapping.telemetry import Telemetry
from act.structures.flight_records import CameraView

NO_TELEMETRY_PROBLEM = (
    "no GPS position is in the EXIF tags, or in an SRT file beside the video: for a fixed camera, "
    "give --position, --height, --pitch, --yaw and --fov"
)
_METRES_PER_DEGREE = 111_000


class PoseResult(NamedTuple):
    """The pose of one frame, or why it has none.

    Attributes:
        position: The camera's latitude and longitude, which an incomplete pose may have too.
        location: The file that `problem` refers to.
        problem: Why `pose` is None, and the remedy.
        pose: The pose of `camera`.
        camera: The camera whose field of view is known. Boxes are projected from its pixels.
        is_zoomed: Whether a digital zoom was multiplied into the focal length.
        capture_time: The time on the camera's clock, if there is a pose.
    """

    position: tuple[float, float] | None
    location: str
    problem: str = ""
    pose: Pose | None = None
    camera: CameraView | None = None
    is_zoomed: bool = False
    capture_time: datetime | None = None


def _get_first_value(values: Iterable[Any]) -> Any:
    return next((value for value in values if value is not None), None)


def _join_words(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def _compute_height(telemetry: Telemetry, options: MapOptions) -> float | None:
    """Return the height above the ground. An absolute altitude alone does not give one."""
    if options.height is not None:
        return options.height
    if options.ground_altitude is not None:
        altitude, offset = telemetry.absolute_altitude, -options.ground_altitude
    else:
        altitude, offset = telemetry.relative_altitude, options.takeoff_height or 0
    return None if altitude is None else altitude + offset


def _find_optics(
    views: Iterable[tuple[CameraView, Telemetry]], options: MapOptions
) -> tuple[CameraView, float, bool] | None:
    """Return the first usable camera with a known focal length, that in pixels, and `is_zoomed`.

    `options.fov` is that of the first of `views` only.
    """
    for index, (camera, telemetry) in enumerate(views):
        if not camera.is_usable:
            continue
        if options.fov is not None and index == 0:
            return camera, convert_field_of_view(options.fov, camera.size), False
        if telemetry.focal_length:
            zoom = telemetry.digital_zoom or 1
            return (
                camera,
                convert_focal_length(zoom * telemetry.focal_length, camera.size),
                zoom > 1,
            )
    return None


def resolve_pose(
    views: list[tuple[CameraView, Telemetry]], options: MapOptions, location: str
) -> PoseResult:
    """Combine `options` with the telemetry of cameras on one gimbal, the preferred camera first."""
    telemetries = [telemetry for _, telemetry in views]
    recorded = Telemetry(*map(_get_first_value, zip(*telemetries, strict=True)))
    position = options.position or recorded.position
    height = _compute_height(recorded, options)
    pitch = _get_first_value([options.pitch, recorded.pitch])
    yaw = _get_first_value([options.yaw, recorded.yaw])
    optics = _find_optics(views, options)
    if position is None or height is None or pitch is None or yaw is None or optics is None:
        has_unused_altitude = recorded.absolute_altitude is not None
        requirements = [
            (position, "GPS position", "--position"),
            (height, "height above the ground", "--height"),
            (pitch, "gimbal pitch", "--pitch"),
            (yaw, "gimbal yaw", "--yaw"),
            (optics, "field of view", "--fov"),
        ]
        missing = [(name, option) for value, name, option in requirements if value is None]
        if position is height is pitch is yaw is options.fov is None:
            return PoseResult(None, location, NO_TELEMETRY_PROBLEM)
        names, option_names = (_join_words(list(words)) for words in zip(*missing, strict=True))
        if has_unused_altitude:
            option_names = option_names.replace("--height", "--ground-altitude (or --height)")
        problem = f"the telemetry lacks the {names}: give {option_names}"
        return PoseResult(position, location, problem)
    if height < MIN_HEIGHT:
        problem = (
            f"the camera is less than {MIN_HEIGHT} m above the ground: if it was higher, give "
            "--takeoff-height, --ground-altitude or --height"
        )
        return PoseResult(position, location, problem)
    camera, focal_length, is_zoomed = optics
    # At the nadir, a recorded roll is valid only with the recorded yaw.
    roll = (recorded.roll or 0) if options.yaw is None else 0
    resolution = max(telemetry.position_resolution for telemetry in telemetries)
    step = 0 if options.position else resolution * _METRES_PER_DEGREE
    pose = Pose(position, height, yaw, pitch, roll, focal_length, camera.size, step)
    return PoseResult(position, location, "", pose, camera, is_zoomed, recorded.capture_time)


class PoseReader:
    """Reads the pose of each frame. It keeps the SRT files of the current videos open."""

    def __init__(self, options: MapOptions) -> None:
        self.options = options
        self._srt_readers: dict[str, SrtReader | None] = {}

    def _read_view(self, camera: CameraView) -> tuple[Telemetry, str, str]:
        """Return the telemetry of `camera`, its file, and the message of any error."""
        if camera.path is None:
            return Telemetry(), "", ""
        location = camera.path
        try:
            if camera.timestamp is None:
                return read_still_telemetry(camera.path), location, ""
            if camera.path not in self._srt_readers:
                srt_path = find_srt_file(camera.path)
                self._srt_readers[camera.path] = SrtReader(srt_path) if srt_path else None
            if not (reader := self._srt_readers[camera.path]):
                return Telemetry(), location, ""
            location = str(reader.path)
            return reader.read_telemetry(camera.timestamp), location, ""
        except InputError as error:
            return Telemetry(), location, str(error)

    def read_pose(self, cameras: Mapping[str, CameraView]) -> PoseResult:
        """Return the pose of the IR camera. The RGB camera's file supplies what its own lacks."""
        views: list[tuple[CameraView, Telemetry]] = []
        failure = None
        result = PoseResult(None, "")
        for camera in (cameras[name] for name in ("ir", "rgb") if name in cameras):
            telemetry, location, message = self._read_view(camera)
            views.append((camera, telemetry))
            reported_location = result.location if result.position else location
            result = resolve_pose(views, self.options, reported_location)
            if result.pose:
                return result
            if message and not failure:
                failure = location, message
        return result._replace(location=failure[0], problem=failure[1]) if failure else result

    def close_files(self) -> None:
        """Close the SRT files of the current videos."""
        for reader in filter(None, self._srt_readers.values()):
            reader.close()
        self._srt_readers.clear()
