"""A small generated data set with every property that ACT addresses.

It has day and night scenes, a label set for each modality, offsets that differ by object, and rare
classes. The ground, paint, illumination, scale and thermal polarity vary by scene, so a few
labelled pairs do not cover the distribution, and unlabelled pairs add information.

The order of the random draws determines the images, and so every result on the demo set.
"""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from act.errors import InputError
from act.formats.images import write_image
from act.formats.text_files import write_list
from act.runtime.filesystem import create_parent_directory
from act.structures import Labels

WIDTH, HEIGHT = 256, 192
_DAY_SUBSET_COUNT = 3
_DAY_SUBSET_SIZE = 8
_MIN_DAY_BRIGHTNESS = 60  # the mean RGB value


class _Panel(NamedTuple):
    """A rectangle on a vehicle, such as a window. All values are relative to the entire vehicle."""

    start: float  # along the length, from the rear
    end: float
    width: float
    rgb_gain: float
    ir_gain: float


class _VehicleType(NamedTuple):
    probability: float
    size: tuple[int, int]  # length and width in pixels
    panels: list[_Panel]


_VEHICLE_TYPES = {
    "car": _VehicleType(
        probability=0.64,
        size=(24, 12),
        panels=[
            _Panel(0.12, 0.26, 0.8, 0.3, 0.6),
            _Panel(0.55, 0.72, 0.8, 0.3, 0.6),
            _Panel(0.78, 1, 0.8, 1, 1.4),
        ],
    ),
    "van": _VehicleType(
        probability=0.2,
        size=(30, 14),
        panels=[_Panel(0.05, 0.7, 0.6, 1.3, 0.8), _Panel(0.78, 0.9, 0.85, 0.3, 1.4)],
    ),
    "truck": _VehicleType(
        probability=0.16,
        size=(42, 16),
        panels=[_Panel(0.04, 0.66, 0.75, 0.55, 0.5), _Panel(0.7, 0.77, 1, 0.15, 1.5)],
    ),
}
CLASSES = list(_VEHICLE_TYPES)

# The maximum count, and the minimum and maximum (length, width) in pixels.
_CLUTTER_TYPES = (
    (2, (500, 20), (500, 45)),  # roads
    (3, (35, 30), (80, 60)),  # roofs
    (24, (8, 5), (40, 18)),  # distractors of a vehicle's size
)


def _fill_box(image: np.ndarray, box: np.ndarray, colour: np.ndarray | float) -> None:
    corners = Labels(np.array([box], np.float32), np.zeros(1, int)).corners[0]
    fixed_point_corners = np.rint((corners - 0.5) * 16).astype(np.int32)
    value = np.clip(np.broadcast_to(colour, 3), 0, 255).tolist()
    cv2.fillConvexPoly(image, fixed_point_corners, value, cv2.LINE_AA, shift=4)


def _generate_ground(rng: np.random.Generator, colour: np.ndarray | float) -> np.ndarray:
    """Return an image (H, W, 3) uint8 of `colour`, with noise at three resolutions."""
    layers = [rng.normal(0, rng.uniform(2, 14), (size, size)) for size in (4, 16, 64)]
    texture = sum(
        cv2.resize(layer, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC) for layer in layers
    )
    return np.clip(np.atleast_3d(texture) + np.broadcast_to(colour, 3), 0, 255).astype(np.uint8)


def _add_clutter(rgb: np.ndarray, ir: np.ndarray, rng: np.random.Generator) -> None:
    for max_count, min_size, max_size in _CLUTTER_TYPES:
        for _ in range(rng.integers(max_count, endpoint=True)):
            centre = rng.random(2) * (WIDTH, HEIGHT)
            box = np.array([*centre, *rng.uniform(min_size, max_size), rng.uniform(0, np.pi)])
            _fill_box(rgb, box, rng.uniform(60, 180) + rng.normal(0, 18, 3))
            _fill_box(ir, box, rng.uniform(50, 190))


def _draw_vehicle(
    image: np.ndarray,
    box: np.ndarray,
    vehicle_type: _VehicleType,
    colour: np.ndarray | float,
    is_thermal: bool,
) -> None:
    _fill_box(image, box, colour)
    length, width, angle = box[2:]
    heading = np.array([np.cos(angle), np.sin(angle)])
    for panel in vehicle_type.panels:
        centre = box[:2] + heading * length * ((panel.start + panel.end) / 2 - 0.5)
        size = length * (panel.end - panel.start), width * panel.width
        gain = panel.ir_gain if is_thermal else panel.rgb_gain
        _fill_box(image, np.array([*centre, *size, angle]), colour * gain)


def _add_vehicles(
    rgb: np.ndarray, ir: np.ndarray, rng: np.random.Generator, is_night: bool, scale: float
) -> tuple[Labels, Labels]:
    """Draw non-overlapping vehicles into both images, and return the RGB and the IR labels."""
    # By day, vehicles may be colder than the ground, or equally warm.
    ir_intensity = rng.uniform(140, 200) if is_night else rng.uniform(35, 190)
    camera_offset = rng.uniform(-2.5, 2.5, 2)
    vehicle_types = list(_VEHICLE_TYPES.values())
    probabilities = [vehicle_type.probability for vehicle_type in vehicle_types]
    boxes: list[np.ndarray] = []
    classes, offsets, visibility = [], [], []
    for _ in range(rng.integers(6, 16)):
        class_index = rng.choice(len(CLASSES), p=probabilities)
        vehicle_type = vehicle_types[class_index]
        size = np.multiply(vehicle_type.size, scale * rng.uniform(0.92, 1.08, 2))
        centre = rng.uniform(16, (WIDTH - 16, HEIGHT - 16))
        box = np.array([*centre, *size, rng.uniform(0, 2 * np.pi)])
        if any(np.hypot(*(box - other)[:2]) < (box[2] + other[2]) / 2 + 4 for other in boxes):
            continue
        offset = [*(camera_offset + rng.uniform(-1, 1, 2)), 0, 0, 0]
        is_visible = not is_night or rng.random() < 0.7
        if is_visible:
            _draw_vehicle(rgb, box, vehicle_type, rng.uniform(60, 240, 3), is_thermal=False)
        intensity = ir_intensity * rng.uniform(0.85, 1.15)
        _draw_vehicle(ir, box + offset, vehicle_type, intensity, is_thermal=True)
        boxes.append(box)
        classes.append(class_index)
        offsets.append(offset)
        visibility.append(is_visible)
    labels = Labels(np.array(boxes, np.float32), np.array(classes))
    ir_labels = Labels(labels.boxes + np.array(offsets, np.float32), labels.classes)
    return labels[np.array(visibility)], ir_labels


def generate_scene(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, Labels, Labels]:
    """Return an RGB and an IR image, both (HEIGHT, WIDTH, 3) uint8, and the labels of each.

    At night, some vehicles are visible and labelled in IR only.
    """
    is_night = rng.random() < 0.35
    scale = rng.uniform(0.75, 1.15)
    rgb = _generate_ground(rng, rng.uniform(70, 160) + rng.normal(0, 20, 3))
    ir = _generate_ground(rng, rng.uniform(70, 130))
    _add_clutter(rgb, ir, rng)
    rgb_labels, ir_labels = _add_vehicles(rgb, ir, rng, is_night, scale)
    gain = rng.uniform(0.04, 0.25) if is_night else rng.uniform(0.8, 1.1)
    rgb = cv2.GaussianBlur(rgb, (0, 0), rng.uniform(0.3, 1.8)) * gain + rng.normal(0, 3, rgb.shape)
    ir = cv2.GaussianBlur(ir, (0, 0), rng.uniform(0.6, 2.0)) + rng.normal(0, 3, (HEIGHT, WIDTH, 1))
    rgb, ir = (np.clip(image, 0, 255).astype(np.uint8) for image in (rgb, ir))
    return rgb, ir, rgb_labels, ir_labels


def _write_dota_labels(path: Path, labels: Labels) -> None:
    lines = (
        " ".join(f"{value:.2f}" for value in corners.ravel()) + f" {CLASSES[class_index]} 0\n"
        for corners, class_index in zip(labels.corners, labels.classes, strict=True)
    )
    create_parent_directory(path).write_text("".join(lines), "utf-8")


def write_synthetic_dataset(
    directory: Path, train: int = 200, val: int = 60, seed: int = 0
) -> None:
    """Write generated scenes in the layout of `PairFolders`, with DOTA labels.

    The lists `labelled/day_N.txt` are three subsets of eight bright pairs, which simulate a team
    that labels only daytime images.

    Args:
        directory: The output directory, which must be empty or absent.
        train: The number of training pairs.
        val: The number of validation pairs.
        seed: The seed of the scenes.
    """
    if directory.exists() and any(directory.iterdir()):
        raise InputError(f"{directory} is not empty: choose a new directory")
    directory.mkdir(parents=True, exist_ok=True)
    stems = [f"{number:04}" for number in range(train + val)]
    day_stems = []
    for number, stem in enumerate(stems):
        rgb, ir, rgb_labels, ir_labels = generate_scene(np.random.default_rng([seed, number]))
        if number < train and rgb.mean() > _MIN_DAY_BRIGHTNESS:
            day_stems.append(stem)
        for modality, image, labels in (("rgb", rgb, rgb_labels), ("ir", ir, ir_labels)):
            write_image(directory / modality / f"{stem}.jpg", image)
            _write_dota_labels(directory / f"labels_{modality}" / f"{stem}.txt", labels)
    write_list(directory / "train.txt", stems[:train])
    write_list(directory / "val.txt", stems[train:])
    (directory / "labelled").mkdir()
    for index in range(_DAY_SUBSET_COUNT):
        subset = day_stems[_DAY_SUBSET_SIZE * index : _DAY_SUBSET_SIZE * (index + 1)]
        write_list(directory / "labelled" / f"day_{index}.txt", subset)
