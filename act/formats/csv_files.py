"""CSV files in which a user's text stays text."""

import csv
import io
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

from act.errors import escape_control_characters
from act.runtime.filesystem import RecordFile

_FORMULA_PREFIXES = ("=", "+", "-", "@")


@lru_cache(maxsize=1024)
def escape_csv_text(text: str) -> str:
    """Return `text` on one line, with an apostrophe before what a spreadsheet would evaluate."""
    escaped = escape_control_characters(text)
    return f"'{escaped}" if text.lstrip().startswith(_FORMULA_PREFIXES) else escaped


def format_csv_rows(rows: Iterable[Iterable[object]]) -> bytes:
    """Return `rows` in UTF-8. Strings are escaped, and None is an empty cell."""
    output = io.StringIO()
    csv.writer(output, lineterminator="\n").writerows(
        [escape_csv_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows
    )
    return output.getvalue().encode()


def build_csv_file(path: Path, columns: Sequence[str]) -> RecordFile:
    """Return a file with the header `columns`, to which `format_csv_rows` can be appended."""
    return RecordFile(path, format_csv_rows([columns]))
