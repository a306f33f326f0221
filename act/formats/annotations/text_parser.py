"""Tokenisation of the line-based formats: DOTA, YOLO and VEDAI."""

import re
from collections.abc import Iterator

from act.formats.text_files import read_text

type Line = tuple[int, list[str]]  # a line number, from 1, and the line's fields

# A malformed line may have been meant for either format, so its error names both.
LINE_SYNTAX_MESSAGE = (
    "write 'x1 y1 x2 y2 x3 y3 x4 y4 class [difficult or score]' in pixels (DOTA), or "
    "'class cx cy w h' or 'class x1 y1 x2 y2 x3 y3 x4 y4' in normalised coordinates (YOLO)"
)
MAX_NORMALISED_COORDINATE = 1.5  # above 1, since a corner may lie outside the image

_MIN_FIELD_COUNT = 5
_SEPARATOR = re.compile(r"[;|\s]+|,\s+")
_NUMBER = re.compile(r"[-+]?[.,]?\d[\d.,]*(e[-+]?\d+)?|nan|-?inf", re.IGNORECASE)
_COMMENT = re.compile(r"#|['\"]?(imagesource|gsd|acquisition dates?)['\"]?\s*:", re.IGNORECASE)

_CLASS_COLUMN = r"(class|category|label|name|cls|id)(id|name|index)?"
_CORNER_COLUMNS = "x1y1x2y2x3y3x4y4|x0y0x1y1x2y2x3y3"
_BOX_COLUMNS = (
    r"(c?x|xc|xcent(er|re)|cent(er|re)x)(c?y|yc|ycent(er|re)|cent(er|re)y)w(idth)?h(eight)?"
)
# Column names count as a header only in the order in which the columns are read.
_HEADER = re.compile(
    rf"({_CORNER_COLUMNS}){_CLASS_COLUMN}(difficulty?|score|conf(idence)?)?"
    rf"|{_CLASS_COLUMN}({_CORNER_COLUMNS}|{_BOX_COLUMNS})(score|conf(idence)?)?|yoloobb|sep="
)


def _split_fields(line: str) -> list[str]:
    fields = _SEPARATOR.split(line)
    # Commas separate fields only where nothing else does: elsewhere they may be decimal marks.
    if len(fields) < _MIN_FIELD_COUNT:
        fields = line.split(",")
    return [stripped for field in fields if (stripped := field.strip(' \t";,|'))]


def _is_header(fields: list[str]) -> bool:
    return bool(_HEADER.fullmatch(re.sub(r"[_<>-]", "", "".join(fields).lower())))


def iter_lines(path: str) -> Iterator[Line]:
    """Yield the lines of a text file, except blank lines, comments and column headers."""
    for line_number, line in enumerate(map(str.strip, read_text(path).splitlines()), 1):
        if not line or _COMMENT.match(line):
            continue
        fields = _split_fields(line)
        if fields and not _is_header(fields):
            yield line_number, fields


def is_number(field: str) -> bool:
    """Return whether `field` is meant as a number, even an invalid one such as "1,5" or "nan"."""
    return bool(_NUMBER.fullmatch(field))
