"""The checksums that tell a model's unedited output from labels that a person has corrected.

Each is stored in the label file, so it is valid in any copy. It covers the objects and not the
bytes, so a tool that saves the same objects again does not invalidate it.
"""

import zlib
from collections.abc import Iterable

from act.formats.annotations.text_parser import Line

CHECKSUM_KEY = "act_checksum"  # in JSON and XML
_DIGIT_COUNT = 8


def compute_checksum(objects: Iterable[Iterable[object]]) -> str:
    """Return decimal digits that depend on the fields of each of `objects`."""
    text = "\n".join(" ".join(map(str, fields)) for fields in objects)
    return f"{zlib.crc32(text.encode(errors='replace')) % 10**_DIGIT_COUNT:0{_DIGIT_COUNT}}"


def compute_polygon_checksum(objects: Iterable[tuple[object, Iterable[Iterable[float]]]]) -> str:
    """Return the checksum of each object's class name and (x, y) corners, to 0.01 pixels."""
    return compute_checksum(
        (name, *(f"{value:z.2f}" for corner in corners for value in corner))
        for name, corners in objects
    )


def join_with_checksum(lines: list[str]) -> str:
    """Return the text of a file whose `lines` end in a decimal fraction.

    Other tools accept no comment or further field in these formats, so the checksum is appended to
    the last number, as insignificant digits. A file without lines stays empty.
    """
    if not lines:
        return ""
    text = "\n".join(lines) + "000"  # so that the number still rounds to its value
    return text + compute_checksum(map(str.split, text.split("\n"))) + "\n"


def has_valid_checksum(lines: Iterable[Line]) -> bool:
    """Return whether `lines` are those of an unedited result of `join_with_checksum`."""
    rows = [fields for _, fields in lines]
    if not rows or len(rows[-1][-1]) <= _DIGIT_COUNT:
        return False
    *fields, number = rows[-1]
    rows[-1] = [*fields, number[:-_DIGIT_COUNT]]
    return compute_checksum(rows) == number[-_DIGIT_COUNT:]
