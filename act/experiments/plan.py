"""A sweep's plan file. `act sweep` imports this module at start-up, so it imports nothing slow."""

import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from act.errors import InputError, prefix_errors
from act.formats.text_files import read_text

if TYPE_CHECKING:
    from act.config.resolve import ConfigRequest

_RUN_NAME = re.compile(r"\w[\w.-]*")


class PlannedRun(NamedTuple):
    """A run of a sweep.

    Attributes:
        name: The name of its run directory.
        argv: The arguments of `act train`.
        request: The same arguments, parsed.
    """

    name: str
    argv: list[str]
    request: "ConfigRequest"


def _split_line(line: str) -> list[str]:
    try:
        return shlex.split(line, comments=True)
    except ValueError as error:
        raise InputError(f"{error}: quote arguments as in a POSIX shell") from None


def read_plan(path: Path) -> dict[str, list[str]]:
    """Return the arguments of `act train` by run name, from a file with one run on each line."""
    with prefix_errors(path):
        lines = read_text(path).splitlines()
    plan: dict[str, list[str]] = {}
    for line_number, line in enumerate(lines, 1):
        with prefix_errors(f"{path}, line {line_number}"):
            if not (tokens := _split_line(line)):
                continue
            name, *argv = tokens
            if not argv or name in plan or not _RUN_NAME.fullmatch(name):
                raise InputError(
                    "expected a unique run name (letters, digits, '.', '_', '-'), then the "
                    f"arguments of `act train`, got '{line.strip()}'"
                )
            plan[name] = argv
    if not plan:
        raise InputError(f"{path} lists no runs: write a name and a config on each line")
    return plan
