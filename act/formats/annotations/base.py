"""The values that all annotation readers return, and that all annotation writers take."""

import math
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import Any, NamedTuple, Self

import cv2
import msgspec
import numpy as np

from act.errors import InputError
from act.formats.limits import MAX_BOXES_PER_IMAGE
from act.structures import Labels
from act.structures.size import Size

# The columns of `ImageAnnotations.rows`. Columns 0 to 4 are (cx, cy, w, h, degrees clockwise), in
# the pixels of the annotated image.
NAME_COLUMN = 5  # an index into `ImageAnnotations.names`
FLAGS_COLUMN = 6  # a combination of the bits below
LOCATION_COLUMN = 7  # the object's location in its file, such as a line number
SCORE_COLUMN = 8  # a model's confidence, or NaN
COLUMN_COUNT = 9

DIFFICULT = 1
CROWD = 2
AXIS_ALIGNED = 4
UNITLESS = 8  # the format does not define the angle's unit, so it may be in radians

MODEL_LABEL_TAG = "model-labelled"  # marks the files that a model wrote
NO_GEOMETRY_MESSAGE = "the object has no geometry: add a box or a polygon"

_MAX_COORDINATE = 1e6
_MAX_SCORE = 0.999999999
_FALSE_VALUES = frozenset({"", "0", "false", "none", "no"})
_TRUE_VALUES = frozenset({"1", "2", "true", "yes"})


class ImageAnnotations(msgspec.Struct, array_like=True, gc=False):
    """The objects of one image, with the raw class names and the coordinates of their file.

    Attributes:
        image: The image's name, if the file annotates several images.
        location_unit: What the locations of `rows` and `errors` count, such as "line".
        size: The (width, height) of the annotated image, if it is known.
        relative: Whether the file has normalised coordinates, which were multiplied by `size`.
        names: The raw class names, in the order of their first occurrence.
        name_suffixes: For each of `names`, the field that follows it in a DOTA line, or "". That is
            the difficult flag or the name's last word. A name recurs for each of its suffixes.
        rows: The bytes of an (N, COLUMN_COUNT) float32 array, with one row for each object.
        errors: The location and the message of each error. Location 0 is the whole file.
        is_pre_label: Whether the file shows that a model wrote the objects, and nobody edited them.
        image_path: The image's path, if a file for a single image states it.
        is_submitted: Whether the file shows that a person has finished the image, even if empty.
    """

    image: str = ""
    location_unit: str = "line"
    size: Size | None = None
    relative: bool = False
    names: list[str] = []
    name_suffixes: list[str] = []
    rows: bytes = b""
    errors: list[tuple[int, str]] = []
    is_pre_label: bool = False
    image_path: str = ""
    is_submitted: bool = False

    def __len__(self) -> int:
        return len(self.rows) // (4 * COLUMN_COUNT)

    def format_location(self, path: str, number: int = 0) -> str:
        """Describe location `number` of the file `path`, or the image if `number` is 0."""
        if number:
            return f"{path}, {self.location_unit} {number}"
        return f"{path}, image {self.image}" if self.image else path


def _is_coordinate(value: Any) -> bool:
    try:
        return abs(float(value)) < _MAX_COORDINATE
    except (TypeError, ValueError):
        return False


def parse_coordinates(values: Sequence[Any]) -> list[float]:
    """Convert `values` to finite floats, or raise a `ValueError` that names an invalid one."""
    try:
        coordinates = list(map(float, values))
        # One comparison for all values, since this runs for every object of a data set.
        if sum(map(abs, coordinates)) < _MAX_COORDINATE * max(len(coordinates), 1):
            return coordinates
    except (TypeError, ValueError):
        pass
    invalid = next((value for value in values if not _is_coordinate(value)), None)
    if invalid in (None, ""):
        raise ValueError("a value is missing: write numbers such as 12.5")
    raise ValueError(f"'{invalid!s:.40}' is not a valid coordinate: write numbers such as 12.5")


def is_difficult_flag(value: str) -> bool:
    """Return whether `parse_difficult_flag` accepts `value`."""
    try:
        parse_difficult_flag(value)
    except ValueError:
        return False
    return True


def parse_difficult_flag(value: object) -> int:
    """Return `DIFFICULT` or 0 for a boolean as annotation tools write it."""
    text = str(value).strip().lower().removesuffix(".0")
    if text in _FALSE_VALUES:
        return 0
    if text in _TRUE_VALUES:
        return DIFFICULT
    raise ValueError(f"difficult must be 0 or 1, got '{value!s:.40}'")


class AnnotationBuilder:
    """A builder of one image's `ImageAnnotations`. Add each object within `record_errors`.

    Args:
        location_unit: What the numbers passed to `record_errors` count, such as "line".
        image: The image's name, if the file annotates several images.
        size: The raw width and height that the file states.
    """

    def __init__(self, location_unit: str, image: str = "", size: Sequence[Any] = ()) -> None:
        self.annotations = ImageAnnotations(image, location_unit)
        self._name_indices: dict[tuple[str, str], int] = {}
        self._rows: list[tuple[float, ...]] = []
        self._number = 0
        self._score = math.nan
        self._name_suffix = ""
        with suppress(ValueError):  # tools that do not know the size omit it, or write anything
            width, height = map(round, parse_coordinates(size))
            if min(width, height) > 0:
                self.annotations.size = (width, height)

    def record_errors(self, number: int) -> Self:
        """Return the context for the object at location `number`.

        A `ValueError` within the context is recorded as that object's error, and suppressed.
        """
        self._number = number
        self._score = math.nan
        self._name_suffix = ""
        return self

    def __enter__(self) -> None:
        if len(self._rows) + len(self.annotations.errors) >= MAX_BOXES_PER_IMAGE:
            raise InputError(
                f"an image has over {MAX_BOXES_PER_IMAGE:,} objects: split it into tiles"
            )

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> bool:
        if not isinstance(error, ValueError):
            return False
        self.annotations.errors.append((self._number, str(error)))
        return True

    def set_score(self, value: object) -> None:
        """Set the score of the next object, unless `value` is None or empty."""
        if value in (None, ""):
            return
        (self._score,) = parse_coordinates([value])
        if not 0 <= self._score <= 1:
            raise ValueError(f"the score must be from 0 to 1, got {self._score:g}")

    def set_name_suffix(self, suffix: str) -> None:
        """Set the next object's entry of `ImageAnnotations.name_suffixes`."""
        self._name_suffix = suffix

    def add_box(self, name: str | None, box: Sequence[float], flags: int = 0) -> None:
        """Add an object of the class `name`, as (cx, cy, w, h, degrees clockwise)."""
        if not (name := (name or "").strip()):
            raise ValueError("the object has no class: add its name")
        if box[2] < 0 or box[3] < 0:
            raise ValueError(
                f"the box has a negative size, {box[2]:g}×{box[3]:g}: correct or remove it"
            )
        name_index = self._name_indices.setdefault(
            (name, self._name_suffix), len(self._name_indices)
        )
        self._rows.append((*box, name_index, flags, self._number, self._score))

    def add_xyxy_box(
        self, name: str | None, corners: Sequence[float], degrees: float = 0, flags: int = 0
    ) -> None:
        """Add the box between two opposite corners, rotated clockwise about its centre."""
        left, top, right, bottom = corners
        centre = (left + right) / 2, (top + bottom) / 2
        box = (*centre, abs(right - left), abs(bottom - top), degrees)
        self.add_box(name, box, flags if degrees else flags | AXIS_ALIGNED)

    def add_polygon(self, name: str | None, coordinates: Sequence[float], flags: int = 0) -> None:
        """Add the minimum-area rectangle around the polygon x1, y1, x2, y2, ..."""
        if len(coordinates) % 2 or not coordinates:
            raise ValueError(
                f"the polygon has {len(coordinates)} coordinates: write x and y of each corner"
            )
        centre, size, degrees = cv2.minAreaRect(np.array(coordinates, np.float32).reshape(-1, 2))
        self.add_box(name, (*centre, *size, degrees), flags)

    def build_annotations(self) -> ImageAnnotations:
        """Return the objects and the errors that were added."""
        self.annotations.names = [name for name, _ in self._name_indices]
        self.annotations.name_suffixes = [suffix for _, suffix in self._name_indices]
        self.annotations.rows = np.array(self._rows, np.float32).tobytes()
        return self.annotations


class ImageDetections(NamedTuple):
    """The detections of one image, in its pixels.

    Attributes:
        labels: The N boxes and their class indices.
        scores: (N,) confidences.
        classes: The class names, in the order of their indices.
        size: The image's (width, height).
    """

    labels: Labels
    scores: np.ndarray
    classes: Sequence[str]
    size: Size

    def iter_rows(self) -> Iterator[tuple[list[float], list[list[float]], str, float]]:
        """Yield each detection's (cx, cy, w, h, radians), 4×2 corners, class name and score."""
        boxes = self.labels.boxes.astype(float).tolist()
        corners = self.labels.corners.astype(float).round(4).tolist()
        names = (self.classes[class_index] for class_index in self.labels.classes)
        scores = (float(format_score(score)) for score in self.scores.tolist())
        return zip(boxes, corners, names, scores, strict=True)


def format_score(score: float) -> str:
    """Return `score` as a decimal fraction that is read back as the same float32.

    Rounding would create ties, which change the mAP. The result is below 1, so that it is still a
    score with a checksum's digits appended.
    """
    return f"{Decimal(f'{min(score, _MAX_SCORE):.8e}'):f}"


def format_class_name(name: str) -> str:
    """Replace the separators in `name` by underscores, so that it is one field of a text line."""
    return "_".join(re.findall(r'[^\s;,|"]+', name)) or "_"


@lru_cache(maxsize=4096)
def normalise_class_name(name: str) -> str:
    """Return a form of `name` that is independent of case, word separators and Unicode form."""
    return re.sub(r"[_-]+", "_", format_class_name(unicodedata.normalize("NFKC", name).casefold()))
