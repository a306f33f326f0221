"""Generated flights over vehicles at known positions, and files with their telemetry.

The geometry uses SciPy, OpenCV and shapely, and none of `act.mapping`.
"""

import json
import math
from typing import NamedTuple

import cv2
import numpy as np
import shapely
from PIL import Image
from PIL.ExifTags import GPS, IFD, Base
from scipy.spatial.transform import Rotation

from act.structures import Labels
from act.structures.flight_records import CameraView, FrameRecord

ORIGIN = 48.0, -3.0
# The lengths of a degree of latitude and of longitude at 48° on WGS 84, from a published table.
METRES_PER_DEGREE = 111_190.3, 74_625.4
IMAGE_SIZE = 640, 512
FOCAL_LENGTH = 40  # the 35 mm equivalent
FOCAL_PIXELS = FOCAL_LENGTH * math.hypot(*IMAGE_SIZE) / math.hypot(36, 24)
_BLANK_IMAGE = np.zeros((*IMAGE_SIZE[::-1], 3), np.uint8)


class Camera(NamedTuple):
    """A pose in metres from `ORIGIN`, and in degrees."""

    east: float = 0
    north: float = 0
    height: float = 100
    yaw: float = 0
    pitch: float = -90
    roll: float = 0

    @property
    def position(self):
        return np.add(ORIGIN, np.divide((self.north, self.east), METRES_PER_DEGREE)).tolist()

    def project_points(self, points):
        """Map ground points (..., 2), east and north, to pixels. NaN behind the camera."""
        points = np.asarray(points, float)
        east, north = (points.reshape(-1, 2) - (self.east, self.north)).T
        rotation = Rotation.from_euler("ZYX", (self.yaw, self.pitch, self.roll), degrees=True)
        north_east_down = np.stack([north, east, np.full_like(east, self.height)], 1)
        forward, right, down = rotation.inv().apply(north_east_down).T
        pixels = FOCAL_PIXELS * np.stack([right, down]) / np.where(forward > 0, forward, np.nan)
        return (pixels.T + np.divide(IMAGE_SIZE, 2)).reshape(points.shape)

    def project_vehicles(self, vehicles):
        """Return the image boxes and the indices of the half-visible ground boxes (N, 5)."""
        corners = self.project_points(Labels(vehicles).corners)
        indices = np.flatnonzero(((corners > 0) & (corners < IMAGE_SIZE)).all(2).any(1))
        outlines = shapely.polygons(corners[indices])
        parts = shapely.clip_by_rect(outlines, 0, 0, *IMAGE_SIZE)
        is_visible = shapely.area(parts) > shapely.area(outlines) / 2
        rectangles = (
            cv2.minAreaRect(shapely.get_coordinates(part).astype(np.float32))
            for part in parts[is_visible]
        )
        rows = [(*centre, *size, math.radians(degrees)) for centre, size, degrees in rectangles]
        return np.array(rows, np.float32).reshape(-1, 5), indices[is_visible]


def make_car_park(row_count=6, bay_count=30, occupancy=0.8, jitter=1.0, seed=0):
    """Return ground boxes (N, 5) in bays of 2.6 m. Without `jitter`, they are all the same."""
    rng = np.random.default_rng(seed)
    rows = [
        (2.6 * bay, 17 * (row // 2) + 5.2 * (row % 2), 4.4, 1.8, np.pi / 2)
        for row in range(row_count)
        for bay in range(bay_count)
        if rng.random() < occupancy
    ]
    return rows + jitter * rng.normal(0, (0.15, 0.3, 0.3, 0.05, 0.03), (len(rows), 5))


def plan_survey(vehicles, pitch=-90, height=100, overlap=0.7):
    """Return the cameras of legs to the north and back, whose views cover `vehicles`."""
    step_x, step_y = (1 - overlap) * height * np.divide(IMAGE_SIZE, FOCAL_PIXELS)
    (west, south), (east, north) = vehicles[:, :2].min(0), vehicles[:, :2].max(0)
    lead = height * math.tan(math.radians(90 + pitch))
    cameras = []
    for leg, x in enumerate(np.arange(west, east + step_x, step_x)):
        sign = -1 if leg % 2 else 1
        northings = np.arange(south - step_y, north + step_y, step_y)[::sign]
        cameras += [Camera(x, y - sign * lead, height, 180 * (leg % 2), pitch) for y in northings]
    return cameras


def add_pose_errors(cameras, scale=1.0, seed=0):
    """Return the poses that a drone without RTK records. `scale` multiplies every error.

    Each still has independent errors of 1 m along each axis, 0.5 m in height, 1° in yaw and 0.3°
    in pitch. The flight has a GPS drift of 0.3 m a still, a lag of 1 m along the track, a height
    that is 2 m too great, and a yaw that is off by 2° in each direction of flight.
    """
    rng = np.random.default_rng(seed)
    errors = rng.normal(0, (1, 1, 0.5, 1, 0.3, 0), (len(cameras), 6))
    errors[:, :2] += rng.normal(0, 0.3, (len(cameras), 2)).cumsum(0)
    directions = np.cos(np.radians([camera.yaw for camera in cameras]))
    errors[:, 1:4] += np.stack([-directions, np.full_like(directions, 2), 2 * directions], 1)
    return [Camera(*row) for row in (np.array(cameras) + scale * errors).tolist()]


def _to_sexagesimal(degrees):
    minutes, seconds = divmod(abs(degrees) * 3600, 60)
    return (*divmod(minutes, 60), round(seconds, 4))


def write_still(path, camera, image=None, tags=(), gps=(), **xmp):
    """Write an image with DJI's metadata. `tags`, `gps` and `xmp` replace values; None omits."""
    latitude, longitude = camera.position
    exif = Image.Exif()
    gps_tags = {
        GPS.GPSLatitudeRef: "N" if latitude >= 0 else "S",
        GPS.GPSLatitude: _to_sexagesimal(latitude),
        GPS.GPSLongitudeRef: "E" if longitude >= 0 else "W",
        GPS.GPSLongitude: _to_sexagesimal(longitude),
        GPS.GPSAltitude: camera.height + 250,
        **dict(gps),
    }
    tags = {
        Base.FocalLengthIn35mmFilm: FOCAL_LENGTH,
        Base.DateTimeOriginal: "2026:05:04 10:30:00",
        **dict(tags),
    }
    exif[Base.Orientation] = tags.pop(Base.Orientation, 1)
    for directory, values in ((IFD.GPSInfo, gps_tags), (IFD.Exif, tags)):
        exif[directory] = {key: value for key, value in values.items() if value is not None}
    properties = {
        "RelativeAltitude": f"{camera.height:+.3f}",
        "GimbalYawDegree": f"{camera.yaw:+.2f}",
        "GimbalPitchDegree": f"{camera.pitch:+.2f}",
        "GimbalRollDegree": f"{camera.roll:+.2f}",
        "FlightYawDegree": "+77.00",
        **xmp,
    }
    attributes = "".join(
        f'\n drone-dji:{name}="{value}"' for name, value in properties.items() if value is not None
    )
    packet = f"<x:xmpmeta><rdf:RDF><rdf:Description{attributes}/></rdf:RDF></x:xmpmeta>"
    pixels = _BLANK_IMAGE[:8, :8] if image is None else image
    Image.fromarray(pixels).save(path, exif=exif.tobytes(), xmp=packet.encode(), quality=92)
    return str(path)


def write_subtitles(path, texts, interval=1.0):
    """Write an SRT file with an entry for each of `texts`, `interval` seconds apart."""

    def format_time(index):
        seconds, milliseconds = divmod(round(1000 * index * interval), 1000)
        return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02},{milliseconds:03}"

    with path.open("w", encoding="utf-8") as file:
        for index, text in enumerate(texts):
            file.write(
                f"{index + 1}\n{format_time(index)} --> {format_time(index + 1)}\n{text}\n\n"
            )
    return path


def format_subtitle(camera):
    """Return the subtitle that a Mavic 3T writes for `camera`."""
    latitude, longitude = camera.position
    return (
        '<font size="28">FrameCnt: 1, DiffTime: 33ms\n2026-05-04 10:30:00.070\n'
        f"[focal_len: {FOCAL_LENGTH:.2f}] [dzoom_ratio: 1.00], [latitude: {latitude:.6f}] "
        f"[longitude: {longitude:.6f}] [rel_alt: {camera.height:.3f} abs_alt: 614.419] "
        f"[gb_yaw: {camera.yaw:.1f} gb_pitch: {camera.pitch:.1f} gb_roll: 0.0] </font>"
    )


def build_view(path, timestamp=None, image=_BLANK_IMAGE):
    """Return the view of a camera whose pixels are the reference frame."""
    path = None if path is None else str(path)
    return CameraView(path, IMAGE_SIZE, timestamp, image, lambda boxes: boxes, lambda boxes: boxes)


def build_record(source, view, boxes, track_ids=None, classes=None, scores=None):
    """Return the record of an IR camera. `view.timestamp` makes it a video frame."""
    boxes = np.array(boxes, np.float32).reshape(-1, 5)
    return FrameRecord(
        source,
        None if view.timestamp is None else round(30 * view.timestamp),
        view.timestamp,
        dict(ir=view),
        boxes,
        np.full(len(boxes), 0.9, np.float32) if scores is None else np.array(scores, np.float32),
        np.zeros(len(boxes), int) if classes is None else np.array(classes, int),
        None if track_ids is None else np.array(track_ids, int),
    )


def iter_survey_records(directory, vehicles, cameras, recorded=None, dropout=0.0, noise=0.0):
    """Yield each still's record and the indices of its vehicles, with the poses `recorded`.

    `dropout` is the fraction of boxes that is missed, and `noise` their error in pixels.
    """
    rng = np.random.default_rng(0)
    for index, (camera, pose) in enumerate(zip(cameras, recorded or cameras, strict=True)):
        boxes, indices = camera.project_vehicles(vehicles)
        boxes = boxes + noise * rng.normal(0, (1, 1, 1, 1, 0.03), boxes.shape)
        is_kept = rng.random(len(boxes)) >= dropout
        view = build_view(write_still(directory / f"{index:04}.jpg", pose))
        yield build_record(f"{index:04}", view, boxes[is_kept]), indices[is_kept]


def read_features(directory):
    """Return the east and north (N, 2) and the properties of detections.geojson's features."""
    features = json.loads((directory / "detections.geojson").read_text())["features"]
    positions = np.reshape(
        [feature["geometry"]["coordinates"][::-1] for feature in features], (-1, 2)
    )
    points = ((positions - ORIGIN) * METRES_PER_DEGREE)[:, ::-1]
    return points, [feature["properties"] for feature in features]
