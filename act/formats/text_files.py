"""Size-limited reading of files, and lists with one name on each line."""

import os
from collections.abc import Iterable
from pathlib import Path

from act.errors import InputError, prefix_errors
from act.formats.limits import MAX_TEXT_BYTES
from act.runtime.filesystem import write_file


def format_open_error(error: OSError) -> str:
    """Return the message for a file that cannot be opened. The caller adds the path."""
    return f"the file cannot be opened ({error.strerror}): check its permissions"


def read_bytes(path: str | os.PathLike[str], max_bytes: int) -> bytes:
    """Read a file of at most `max_bytes`. The caller adds the path to an error."""
    if (byte_count := os.path.getsize(path)) > max_bytes:
        raise InputError(
            f"the file has {byte_count / 2**20:.0f} MB, and the limit is {max_bytes // 2**20} MB: "
            "split it"
        )
    with open(path, "rb") as file:
        return file.read()


def read_text(path: str | os.PathLike[str], max_bytes: int = MAX_TEXT_BYTES) -> str:
    """Read a UTF-8 file of at most `max_bytes`. The caller adds the path to an error."""
    try:
        return read_bytes(path, max_bytes).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise InputError("the file is not UTF-8 text: save it as UTF-8") from None


def read_list(path: Path) -> dict[int, str]:
    """Return the names by line number, without comments (#), quotes or trailing separators."""
    if not path.is_file():
        raise InputError(f"{path} does not exist: it should be a list, with one name a line")
    with prefix_errors(path):
        lines = read_text(path).splitlines()
    return {
        line_number: name
        for line_number, line in enumerate(map(str.strip, lines), 1)
        if not line.startswith("#") and (name := line.rstrip(",;\t ").strip('"').strip())
    }


def _quote_name(name: str) -> str:
    """Quote `name` if `read_list` would otherwise take it for a comment, or strip its ends."""
    return f'"{name}"' if name[0] in "# " or name[-1] in ",; " else name


def write_list(path: Path, names: Iterable[str]) -> None:
    """Write `names` in the format of `read_list`."""
    write_file(path, "".join(f"{_quote_name(name)}\n" for name in names).encode())
