"""YOLO: a line `class cx cy w h` or `class x1 y1 x2 y2 ...` for each object.

Coordinates are normalised by the image size. Polygons may also be in pixels.
"""

import itertools
import re
from collections.abc import Sequence

from act.formats.annotations.base import (
    AXIS_ALIGNED,
    AnnotationBuilder,
    ImageAnnotations,
    ImageDetections,
    parse_coordinates,
)
from act.formats.annotations.checksums import has_valid_checksum, join_with_checksum
from act.formats.annotations.text_parser import (
    LINE_SYNTAX_MESSAGE,
    MAX_NORMALISED_COORDINATE,
    Line,
    is_number,
)
from act.structures.size import Size


def is_class_index(field: str) -> bool:
    """Return whether `field` is an integer from 0 to 999, such as "3" or "3.0"."""
    return bool(re.fullmatch(r"\d{1,3}(\.0*)?", field))


def has_normalised_coordinates(fields: list[str]) -> bool:
    """Return whether a line's coordinates are normalised. Further columns may follow them."""
    try:
        coordinates = parse_coordinates(fields[1:])
    except ValueError:
        return False
    if is_class_index(fields[0]) and sum(value % 1 > 0 for value in coordinates[:4]) >= 2:
        coordinates = coordinates[:4]
    return max(map(abs, coordinates), default=0) <= MAX_NORMALISED_COORDINATE


def _has_track_id(fields: list[str]) -> bool:
    """Return whether a line is a class, a rotated box, an optional score and a track ID.

    With the score, it has as many values as a pentagon, whose corners start with no parallelogram.
    """
    if len(fields) not in (10, 11):
        return False
    *values, track_id = parse_coordinates(fields[1:])
    if not track_id.is_integer():
        return False
    if len(fields) == 10:
        return track_id > 1  # 0 and 1 are valid scores
    first, second, third, fourth = map(complex, values[:8:2], values[1:8:2])
    is_parallelogram = abs(first + third - second - fourth) <= 0.02 * abs(third - first)
    return is_parallelogram and 0 <= values[8] <= 1


def _add_object(builder: AnnotationBuilder, fields: list[str], size: Size | None) -> None:
    """Add a line whose coordinates are normalised by `size`, or are in pixels if that is None."""
    if _has_track_id(fields):
        fields = fields[:-1]
    if len(fields) == 10:  # a class, four corners and a score
        builder.set_score(fields[-1])
        fields = fields[:-1]
    name, *values = fields
    is_box = len(values) == 4
    is_polygon = len(values) >= 6 and len(values) % 2 == 0
    if len(values) == 5:
        raise ValueError(
            "the value after 'class cx cy w h' may be a score, a track ID or an angle: remove that "
            f"column, or {LINE_SYNTAX_MESSAGE}"
        )
    if not (is_box or is_polygon):
        raise ValueError(LINE_SYNTAX_MESSAGE)
    if is_class_index(name):
        name = str(int(float(name)))
    elif is_number(name):
        raise ValueError(f"'{name:.40}' is not a class index: {LINE_SYNTAX_MESSAGE}")
    coordinates = parse_coordinates(values)
    if size:
        if max(map(abs, coordinates)) > MAX_NORMALISED_COORDINATE:
            raise ValueError(
                "YOLO coordinates are normalised: write them from 0 to 1, and remove any further "
                "column, such as a track ID"
            )
        coordinates = [value * scale for value, scale in zip(coordinates, itertools.cycle(size))]
    elif is_box:
        raise ValueError(
            f"four values in pixels may start with a centre or a corner: {LINE_SYNTAX_MESSAGE}"
        )
    if is_box:
        builder.add_box(name, (*coordinates, 0), AXIS_ALIGNED)
    else:
        builder.add_polygon(name, coordinates)


def parse_yolo(lines: Sequence[Line], size: Size) -> ImageAnnotations:
    """Parse the lines of the file of an image whose (width, height) is `size`."""
    builder = AnnotationBuilder("line")
    builder.annotations.is_pre_label = has_valid_checksum(lines)
    normalised_count = sum(has_normalised_coordinates(fields) for _, fields in lines)
    if lines and 2 * normalised_count >= len(lines):
        builder.annotations.relative = True
        builder.annotations.size = size
    # A triangle among other polygons is an outline. A file of only triangles has further columns.
    has_only_triangles = all(len(fields) == 7 for _, fields in lines)
    for line_number, fields in lines:
        with builder.record_errors(line_number):
            if has_only_triangles:
                raise ValueError(
                    "six values may be a triangle, or a box with two further columns, such as a "
                    "score and a track ID: remove those columns, or write four corners"
                )
            _add_object(builder, fields, builder.annotations.size)
    return builder.build_annotations()


def format_yolo(detections: ImageDetections) -> str:
    """Return the text of one image's YOLO-OBB file.

    A corner may lie outside 0 to 1. Clipping it would change the box's size and angle.
    """
    corners = (detections.labels.corners / detections.size).reshape(-1, 8)
    lines = [
        f"{class_index} " + " ".join(f"{value:.6f}" for value in row)
        for class_index, row in zip(detections.labels.classes, corners, strict=True)
    ]
    return join_with_checksum(lines)
