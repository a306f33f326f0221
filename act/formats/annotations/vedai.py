"""VEDAI: a line for each object, with its class and its corners as x1 x2 x3 x4 y1 y2 y3 y4."""

import re

from act.formats.annotations.base import (
    NO_GEOMETRY_MESSAGE,
    AnnotationBuilder,
    ImageAnnotations,
    parse_coordinates,
)
from act.formats.annotations.text_parser import iter_lines

_IMAGE_ID = re.compile(r"\d{8}")


def _add_object(builder: AnnotationBuilder, fields: list[str], is_combined: bool) -> None:
    if len(fields) == 5:
        raise ValueError(NO_GEOMETRY_MESSAGE)
    expected_count = 15 if is_combined else 14
    if len(fields) != expected_count:
        raise ValueError(
            f"a VEDAI line has {expected_count} values, got {len(fields)}: download the file again"
        )
    name = fields[12] if is_combined else fields[3]
    coordinates = parse_coordinates(fields[4:12] if is_combined else fields[6:])
    corners = zip(coordinates[:4], coordinates[4:], strict=True)
    builder.add_polygon(name.lstrip("0"), [value for corner in corners for value in corner])


def read_vedai(path: str) -> list[ImageAnnotations]:
    """Read one image's file, or the combined file, whose lines start with an image ID."""
    builders: dict[str, AnnotationBuilder] = {}
    for line_number, fields in iter_lines(path):
        image = fields[0] if _IMAGE_ID.fullmatch(fields[0]) else ""
        if image not in builders:
            builders[image] = AnnotationBuilder("line", image)
        with builders[image].record_errors(line_number):
            _add_object(builders[image], fields, is_combined=bool(image))
    return [builder.build_annotations() for builder in builders.values()] or [ImageAnnotations()]
