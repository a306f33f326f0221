"""Generated flights with known truth: a moving camera over a planar scene, with pasted vehicles."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np

from act.calibration.projection import project_boxes, project_points
from act.structures import Labels
from act.structures.flight_records import CameraView, FrameRecord
from act.structures.pair import make_affine, to_opencv_matrix
from act.structures.size import Size, get_image_size

_SPRITE_MARGIN = 2  # in pixels


class Scene(NamedTuple):
    """Aligned images (H, W, 3) by modality, and the vehicles that are parked in them."""

    images: Mapping[str, np.ndarray]
    labels: Labels


class MovingVehicle(NamedTuple):
    """A copy of the scene's vehicle `label_index`, which passes `origin` at time 0."""

    label_index: int
    origin: np.ndarray
    velocity: np.ndarray


class GeneratedFrame(NamedTuple):
    """A frame, and the vehicles whose centres are in it. `matrix` maps the scene to the frame."""

    timestamp: float
    images: dict[str, np.ndarray]
    labels: Labels
    vehicle_ids: np.ndarray
    matrix: np.ndarray


def generate_scene(size: Size, centres: np.ndarray, seed: int = 0) -> Scene:
    """Return a texture of grey rectangles, with a white 24×12 vehicle at each of `centres`."""
    rng = np.random.default_rng(seed)
    image = np.full((*size[::-1], 3), 110, np.uint8)
    for _ in range(size[0] * size[1] // 500):
        corners = cv2.boxPoints((rng.uniform(0, size), rng.uniform(8, 40, 2), rng.uniform(0, 180)))
        cv2.fillConvexPoly(image, corners.astype(np.int32), [rng.uniform(50, 170)] * 3, cv2.LINE_AA)
    boxes = np.array([(x, y, 24, 12, 0) for x, y in centres], np.float32).reshape(-1, 5)
    for x, y in boxes[:, :2].astype(int):
        image[y - 6 : y + 6, x - 12 : x + 12] = 255
    return Scene(dict(rgb=image, ir=image), Labels(boxes, np.zeros(len(boxes), np.int64)))


def tile_scenes(scenes: Sequence[Scene], column_count: int) -> Scene:
    """Join scenes of one size into a grid."""
    width, height = get_image_size(scenes[0].images["ir"])
    rows = [scenes[i : i + column_count] for i in range(0, len(scenes), column_count)]
    images = {
        modality: np.vstack([np.hstack([scene.images[modality] for scene in row]) for row in rows])
        for modality in scenes[0].images
    }
    labels = Labels()
    for index, scene in enumerate(scenes):
        row_index, column_index = divmod(index, column_count)
        labels += scene.labels.apply_translation(column_index * width, row_index * height)
    return Scene(images, labels)


def plan_traffic(
    scene: Scene, lane_count: int, seconds: float, rng: np.random.Generator
) -> list[MovingVehicle]:
    """Fill straight lanes with vehicles at 1 to 4 lengths a second, for `seconds`.

    Each lane is the best of 200 random ones at avoiding parked vehicles. Lanes may cross.
    """
    size = np.array(get_image_size(scene.images["ir"]))
    boxes = scene.labels.boxes
    length = np.median(boxes[:, 2:4].max(1))
    templates = np.flatnonzero((scene.labels.classes >= 0) & (boxes[:, 2:4].max(1) < 2 * length))
    vehicles, lanes = [], []
    for _ in range(lane_count):
        points = rng.uniform(0.3, 0.7, (200, 2)) @ (size * (1, 1j))
        directions = np.exp(1j * rng.uniform(0, 2 * np.pi, 200))
        obstacles = np.concatenate([boxes[:, :2] @ (1, 1j), *lanes])
        distances = np.abs(((obstacles - points[:, None]) / directions[:, None]).imag)
        best = (distances < 0.7 * length).sum(1).argmin()
        point, direction = points[best], directions[best]
        speed, reach = rng.uniform(1, 4) * length, np.hypot(*size)
        lanes.append(point + direction * np.arange(-reach, reach, length))
        position = reach
        while (position := position - rng.uniform(2.5, 9) * length) > -reach - speed * seconds:
            origin, velocity = point + direction * position, direction * speed
            vectors = (np.array([value.real, value.imag]) for value in (origin, velocity))
            vehicles.append(MovingVehicle(int(rng.choice(templates)), *vectors))
    return vehicles


@dataclass(frozen=True)
class Flight:
    """A camera that pans, turns, tilts and climbs over `scene`, and vibrates.

    Attributes:
        scene: The ground.
        traffic: The moving vehicles. Their ids follow those of the scene's labels.
        size: The frames' (width, height).
        seconds: The duration.
        fps: The frame rate.
        pan: The camera's centre at the start and at the end, as fractions of the scene's size.
        turn_degrees: The change of yaw.
        climb_ratio: The last height over the first.
        tilt: The last difference of scale between the bottom and the top of the frame.
    """

    scene: Scene
    traffic: Sequence[MovingVehicle] = ()
    size: Size = (640, 512)
    seconds: float = 10
    fps: float = 30
    pan: tuple[tuple[float, float], tuple[float, float]] = ((0.3, 0.4), (0.7, 0.6))
    turn_degrees: float = 40
    climb_ratio: float = 1.3
    tilt: float = 0.1

    @property
    def timestamps(self) -> np.ndarray:
        """The time of each frame, in seconds."""
        return np.arange(round(self.seconds * self.fps)) / self.fps

    def compute_camera_matrix(self, timestamp: float) -> np.ndarray:
        """Return the homography from the scene to the frame at `timestamp`."""
        progress = (1 - np.cos(np.pi * timestamp / self.seconds)) / 2
        start, end = np.multiply(self.pan, get_image_size(self.scene.images["ir"]))
        vibration = 1.5 * np.sin(np.array([23, 31]) * timestamp)
        x, y = start + progress * (end - start) + vibration
        angle, scale = self.turn_degrees * progress, self.climb_ratio ** (0.5 - progress)
        matrix = np.r_[cv2.getRotationMatrix2D((0, 0), angle, scale), [(0, 0, 1)]]
        perspective = np.eye(3)
        perspective[2, 1] = -self.tilt * progress / self.size[1]
        centring = make_affine(x=self.size[0] / 2, y=self.size[1] / 2)
        return centring @ perspective @ matrix @ make_affine(x=-x, y=-y)

    def compute_scene_labels(self, timestamp: float) -> Labels:
        """Return every vehicle at `timestamp`, in the scene's pixels, in the order of their ids."""
        if not self.traffic:
            return self.scene.labels
        indices, origins, velocities = map(np.array, zip(*self.traffic, strict=True))
        templates = self.scene.labels[indices].apply_affine(np.eye(3))
        headings = np.arctan2(velocities[:, 1], velocities[:, 0])
        boxes = np.c_[origins + timestamp * velocities, templates.boxes[:, 2:4], headings]
        return self.scene.labels + Labels(boxes.astype(np.float32), templates.classes)

    def find_visible_vehicles(self, timestamp: float) -> tuple[Labels, np.ndarray]:
        """Return `compute_scene_labels`, and the ids of the vehicles whose centres are in view."""
        labels = self.compute_scene_labels(timestamp)
        centres = project_points(labels.boxes[:, :2], self.compute_camera_matrix(timestamp))
        return labels, np.flatnonzero(((centres >= 0) & (centres < self.size)).all(1))

    def _paste_vehicle(
        self, images: dict[str, np.ndarray], label_index: int, box: np.ndarray, matrix: np.ndarray
    ) -> None:
        """Draw the scene's vehicle `label_index` at the scene's `box` into a frame's `images`."""
        template = self.scene.labels[label_index : label_index + 1].apply_affine(np.eye(3)).boxes
        padding = 0, 0, 2 * _SPRITE_MARGIN, 2 * _SPRITE_MARGIN, 0
        sources = Labels(template + padding).corners[0]
        targets = project_points(Labels(box[None] + padding).corners[0], matrix)
        left, top = np.floor(targets.min(0)).clip(0).astype(int)
        right, bottom = np.minimum(np.ceil(targets.max(0)), self.size).astype(int)
        targets = (targets - (left, top)).astype(np.float32)
        warp = to_opencv_matrix(cv2.getPerspectiveTransform(sources, targets))
        alpha = np.zeros((bottom - top, right - left), np.float32)
        cv2.fillConvexPoly(alpha, np.rint(16 * (targets - 0.5)).astype(np.int32), 1, shift=4)
        alpha = cv2.blur(alpha, (3, 3))
        for modality, image in images.items():
            sprite = cv2.warpPerspective(self.scene.images[modality], warp, alpha.shape[::-1])
            region = image[top:bottom, left:right]
            region[:] = cv2.blendLinear(sprite, region, alpha, 1 - alpha)

    def iter_frames(self, modalities: Sequence[str] = ("rgb", "ir")) -> Iterator[GeneratedFrame]:
        """Yield the frames in order, with the images of `modalities`."""
        for timestamp in self.timestamps:
            matrix = self.compute_camera_matrix(timestamp)
            images = {
                modality: cv2.warpPerspective(
                    image, to_opencv_matrix(matrix), self.size, borderMode=cv2.BORDER_REPLICATE
                )
                for modality, image in self.scene.images.items()
                if modality in modalities
            }
            labels, vehicle_ids = self.find_visible_vehicles(timestamp)
            for vehicle_id in vehicle_ids[vehicle_ids >= len(self.scene.labels)]:
                label_index = self.traffic[vehicle_id - len(self.scene.labels)].label_index
                self._paste_vehicle(images, label_index, labels.boxes[vehicle_id], matrix)
            boxes = project_boxes(labels.boxes[vehicle_ids], matrix)
            visible = Labels(boxes, labels.classes[vehicle_ids])
            yield GeneratedFrame(float(timestamp), images, visible, vehicle_ids, matrix)


def perturb_labels(
    frame: GeneratedFrame, class_count: int, rng: np.random.Generator, dropout: float = 0.1
) -> tuple[Labels, np.ndarray]:
    """Return a frame's labels as a detector might, and their vehicle ids.

    A fraction `dropout` is missing, and 20% get a random class. The noise has a deviation of 1 px
    in the centre, 7% in each side, and 5° in the angle.
    """
    is_kept = rng.random(len(frame.labels)) >= dropout
    labels = frame.labels[is_kept]
    noise = rng.normal(0, (1, 1, 0.07, 0.07, np.radians(5)), labels.boxes.shape)
    noise[:, 2:4] *= labels.boxes[:, 2:4]
    random_classes = rng.integers(class_count, size=len(labels))
    classes = np.where(rng.random(len(labels)) < 0.2, random_classes, labels.classes.clip(0))
    return Labels((labels.boxes + noise).astype(np.float32), classes), frame.vehicle_ids[is_kept]


def build_record(
    frame_index: int, frame: GeneratedFrame, labels: Labels, scores: np.ndarray
) -> FrameRecord:
    """Return the record of `frame`, with `labels` and `scores` as its detections."""
    cameras = {
        modality: CameraView(None, get_image_size(image), frame.timestamp, image, np.copy, np.copy)
        for modality, image in frame.images.items()
    }
    return FrameRecord(
        "flight", frame_index, frame.timestamp, cameras, labels.boxes, scores, labels.classes
    )


def compute_idf1(vehicle_ids: np.ndarray, track_ids: np.ndarray) -> float:
    """Return the IDF1 of detections with true `vehicle_ids` and `track_ids`, of which 0 is none."""
    from scipy.optimize import linear_sum_assignment

    has_track = track_ids > 0
    cells = [np.unique(ids[has_track], return_inverse=True)[1] for ids in (vehicle_ids, track_ids)]
    overlaps = np.zeros([indices.max() + 1 for indices in cells])
    np.add.at(overlaps, tuple(cells), 1)
    matched_count = overlaps[linear_sum_assignment(overlaps, maximize=True)].sum()
    return float(2 * matched_count / (len(vehicle_ids) + has_track.sum()))
