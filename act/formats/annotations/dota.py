"""DOTA: a line `x1 y1 x2 y2 x3 y3 x4 y4 class [difficult or score]` for each object, in pixels."""

import re
from collections.abc import Sequence

from act.formats.annotations.base import (
    AnnotationBuilder,
    ImageAnnotations,
    ImageDetections,
    format_class_name,
    format_score,
    is_difficult_flag,
    parse_coordinates,
    parse_difficult_flag,
)
from act.formats.annotations.checksums import has_valid_checksum, join_with_checksum
from act.formats.annotations.text_parser import (
    LINE_SYNTAX_MESSAGE,
    MAX_NORMALISED_COORDINATE,
    Line,
    is_number,
    iter_lines,
)

# A last field of 0 or 1 is the difficult flag in labels, and the score in predictions, so it is
# stored as both. Any other number from 0 to 1 is a score.
_FLAG_OR_SCORE = ("0", "1", "0.0", "1.0")
_SCORE = re.compile(r"(?![01]\.0$)(0?\.\d+|1\.0+|\d(\.\d*)?e-\d+)", re.IGNORECASE)
# A line as ACT 0.4.0 wrote it, without a checksum.
_LEGACY_PREDICTION = re.compile(r"(-?\d+\.\d\d ){8}\S+ [01]\.\d{6}")


def _add_object(builder: AnnotationBuilder, fields: list[str]) -> None:
    if len(fields) < 9:
        raise ValueError(LINE_SYNTAX_MESSAGE)
    corners = parse_coordinates(fields[:8])
    if 0 < max(map(abs, corners)) <= MAX_NORMALISED_COORDINATE:
        raise ValueError("the corners seem to be relative to the image size: write them in pixels")
    name_fields = fields[8:]  # several, if the class name has spaces
    last_field = ""
    if len(name_fields) > 1 and (is_number(fields[-1]) or fields[-1].lower() in ("true", "false")):
        last_field = name_fields.pop()
    is_score = bool(_SCORE.fullmatch(last_field))
    if is_score or last_field in _FLAG_OR_SCORE:
        builder.set_score(last_field)
    flags = 0
    if not is_score:
        # Only the class names tell a flag from a name's last word, so the loader validates it.
        builder.set_name_suffix(last_field)
        flags = parse_difficult_flag(last_field) if is_difficult_flag(last_field) else 0
    builder.add_polygon(" ".join(name_fields), corners, flags)


def _is_pre_label(lines: Sequence[Line]) -> bool:
    if has_valid_checksum(lines):
        return True
    is_legacy = all(_LEGACY_PREDICTION.fullmatch(" ".join(fields)) for _, fields in lines)
    return is_legacy and any(float(fields[-1]) % 1 for _, fields in lines)  # else difficult flags


def parse_dota(lines: Sequence[Line]) -> ImageAnnotations:
    """Parse the lines of one image's file."""
    builder = AnnotationBuilder("line")
    builder.annotations.is_pre_label = _is_pre_label(lines)
    for line_number, fields in lines:
        with builder.record_errors(line_number):
            _add_object(builder, fields)
    return builder.build_annotations()


def read_dota_results(path: str, class_name: str, builders: dict[str, AnnotationBuilder]) -> None:
    """Read one class's `Task1_CLASS.txt`, whose lines are `image score x1 y1 ... x4 y4`.

    Args:
        path: The file.
        class_name: The class of all its detections.
        builders: Each image's builder by image name. The detections are added to these, and
            missing builders are inserted.
    """
    for line_number, fields in iter_lines(path):
        image = " ".join(fields[:-9])
        if image not in builders:
            builders[image] = AnnotationBuilder("line", image)
        builder = builders[image]
        with builder.record_errors(line_number):
            if not image:
                raise ValueError("write 'image score x1 y1 x2 y2 x3 y3 x4 y4'")
            builder.set_score(fields[-9])
            builder.add_polygon(class_name, parse_coordinates(fields[-8:]))


def format_dota(detections: ImageDetections) -> str:
    """Return the text of one image's file, with the score in the column of the difficult flag."""
    class_fields = {name: format_class_name(name) for name in detections.classes}
    lines = [
        " ".join(
            [*(f"{x:.4f} {y:.4f}" for x, y in corners), class_fields[name], format_score(score)]
        )
        for _, corners, name, score in detections.iter_rows()
    ]
    return join_with_checksum(lines)
