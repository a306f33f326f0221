"""DJI's and Autel's file names: their lenses, counters and times, and the stems that they yield."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

_DJI_NAME = re.compile(
    r"(?:^|/)(DJI_(?:(\d{14})_)?(\d{4}))_([VWTZS]|WIDE|THRM|ZOOM|SCRN)(_[^/]*)?\.\w+$",
    re.IGNORECASE,
)
_AUTEL_NAME = re.compile(r"(?:^|/)((MAX|IRX|MIX)_(\d{4,6}))(_[^/]*)?\.\w+$", re.IGNORECASE)
_AUTEL_LENSES = dict(MAX="V", IRX="T", MIX="S")  # MIX is a blend of both cameras


class NamedCapture(NamedTuple):
    """A file that a camera has named, such as DJI_20240101120000_0001_T.JPG or IRX_0001.JPG.

    Attributes:
        directory: The subdirectory, with a trailing slash, or "".
        counter: The sequence number.
        seconds: The capture time since year 1. It is 0 for names without a time.
        lens_name: As in the name: V (visible), W or WIDE, T or THRM, Z or ZOOM, S or SCRN (screen),
            or Autel's MAX, IRX or MIX.
        suffix: The text between the lens and the file's extension, such as "_frame0001".
        stem: The subdirectory and the name, up to the counter.
        file_stem: The stem that the file search gave the file.
        path: The file's path.
    """

    directory: str
    counter: int
    seconds: float
    lens_name: str
    suffix: str
    stem: str
    file_stem: str
    path: str

    @property
    def lens(self) -> str:
        """The lens as DJI's upper-case letter."""
        return _AUTEL_LENSES.get(self.lens_name.upper(), self.lens_name[0].upper())

    @property
    def is_autel(self) -> bool:
        """Whether the name is Autel's."""
        return self.lens_name.upper() in _AUTEL_LENSES


def parse_dji_name(stem: str, path: str) -> NamedCapture | None:
    """Parse the name of the file `path`, whose stem is `stem`. Return None if it is not DJI's."""
    if "dji_" not in path.lower() or not (match := _DJI_NAME.search(path)):
        return None
    name, timestamp, counter, lens_name, suffix = match.groups("")
    try:
        capture_time = datetime.strptime(timestamp, "%Y%m%d%H%M%S") if timestamp else datetime.min
    except ValueError:
        return None
    directory = stem[: stem.rfind("/") + 1]
    seconds = (capture_time - datetime.min).total_seconds()
    return NamedCapture(
        directory, int(counter), seconds, lens_name, suffix, directory + name.upper(), stem, path
    )


def parse_camera_name(stem: str, path: str) -> NamedCapture | None:
    """Parse a name as `parse_dji_name` does. Return None if it is neither DJI's nor Autel's."""
    if "x_" not in path.lower() or not (match := _AUTEL_NAME.search(path)):
        return parse_dji_name(stem, path)
    name, lens_name, counter, suffix = match.groups("")
    directory = stem[: stem.rfind("/") + 1]
    return NamedCapture(
        directory, int(counter), 0, lens_name, suffix, directory + name.upper(), stem, path
    )


def parse_camera_names(files: Mapping[str, str]) -> list[NamedCapture]:
    """Return the captures among `files`, which maps stems to paths."""
    return [capture for stem, path in files.items() if (capture := parse_camera_name(stem, path))]


def select_lenses(captures: Sequence[NamedCapture], modality: str) -> list[NamedCapture]:
    """Return the captures that serve as `modality`. For RGB, V takes precedence over W.

    Z serves only in a directory without V and W, since one homography cannot fit both views.
    """
    if modality == "ir":
        return [capture for capture in captures if capture.lens == "T"]
    wide_directories = {capture.directory for capture in captures if capture.lens in "VW"}
    visible_names = {(capture.stem, capture.suffix) for capture in captures if capture.lens == "V"}
    return [
        capture
        for capture in captures
        if capture.lens == "V"
        or (capture.lens == "W" and (capture.stem, capture.suffix) not in visible_names)
        or (capture.lens == "Z" and capture.directory not in wide_directories)
    ]


def find_unique_captures(captures: Collection[NamedCapture]) -> list[NamedCapture]:
    """Return the captures that have only one file. A video's extracted frames have several."""
    file_counts = Counter(capture.stem for capture in captures)
    return [capture for capture in captures if file_counts[capture.stem] == 1]


def assign_stems(captures: Collection[NamedCapture], used_stems: Iterable[str]) -> dict[str, str]:
    """Return a distinct stem for the path of each capture, which is none of `used_stems`.

    It is the name without the lens, and without the suffix if the capture has only one file.
    """
    unique_captures = set(find_unique_captures(captures))
    reserved_stems = {*used_stems, *(capture.file_stem for capture in captures)}
    stems = {}
    for capture in captures:
        stem = capture.stem if capture in unique_captures else capture.stem + capture.suffix
        stems[capture.path] = capture.file_stem if stem in reserved_stems else stem
        reserved_stems.add(stem)
    return stems
