"""A data file for a directory that has none, such as a memory card."""

import re
from collections.abc import Mapping
from itertools import count, product
from pathlib import Path
from typing import Any

from act.datasets.footage import find_media_pairs
from act.datasets.index.file_search import find_files
from act.datasets.sources.calibration_file import format_homography, quote_string
from act.errors import InputError
from act.formats.images import IMAGE_SUFFIXES
from act.formats.videos import VIDEO_SUFFIXES
from act.runtime.filesystem import write_text_atomically

_RGB_NAME = re.compile(r"rgb|vis(ible|ual)?|colou?r|eo", re.IGNORECASE)
_IR_NAME = re.compile(r"ir|tir|lwir|infrared|thermal", re.IGNORECASE)


def _list_locations(stems: list[str], name_pattern: re.Pattern[str]) -> list[str]:
    """Return the directories and the patterns that select files by the name of their camera."""
    directories: dict[str, set[str]] = {}
    patterns = set()
    for stem in stems:
        *parents, name = stem.split("/")
        for depth, parent in enumerate(parents, 1):
            if any(map(name_pattern.fullmatch, re.split("[-_ ]", parent))):
                directories.setdefault(parent, set()).add("/".join(parents[:depth]))
        if (match := re.search("[-_]([a-zA-Z]+)$", name)) and name_pattern.fullmatch(match[1]):
            patterns.add(f"*{match[0]}.*")
    patterns |= {
        paths.pop() if len(paths) == 1 else f"**/{name}" for name, paths in directories.items()
    }
    return sorted(patterns)


def find_card_locations(directory: Path) -> dict[str, str]:
    """Return the "rgb" and "ir" locations that pair the most stills, or else videos, of a card."""
    has_media = False
    for suffixes in (IMAGE_SUFFIXES, VIDEO_SUFFIXES):
        stems = [stem for stem, _ in find_files(directory, ".", suffixes)]
        has_media |= bool(stems)
        named = product(_list_locations(stems, _RGB_NAME), _list_locations(stems, _IR_NAME))
        candidates = [dict(rgb=rgb, ir=ir) for rgb, ir in [(".", "."), *named]]
        pair_counts = [len(find_media_pairs(directory, item, suffixes)) for item in candidates]
        if max(pair_counts):
            best = candidates[pair_counts.index(max(pair_counts))]
            return {modality: str(directory / location) for modality, location in best.items()}
    if not has_media:
        raise InputError(f"{directory} contains no images or videos: give a card or a data file")
    raise InputError(
        f"no RGB and IR files in {directory} pair up by their names: give each camera's directory "
        "or pattern as --rgb and --ir, or only one of them for a single camera"
    )


def find_other_videos(directory: Path, locations: Mapping[str, str]) -> list[str]:
    """Return the videos of a card that are at none of `locations`."""

    def list_videos(location: str) -> list[str]:
        return [path for _, path in find_files(directory, location, VIDEO_SUFFIXES)]

    included = {Path(path) for location in locations.values() for path in list_videos(location)}
    return [path for path in list_videos(".") if Path(path) not in included]


def format_data_file(locations: Mapping[str, str], homography: Mapping[str, Any]) -> list[str]:
    """Return the lines of a data file. `homography` is from `describe_calibrations`."""
    return [
        *(f"{modality}: {quote_string(location)}" for modality, location in locations.items()),
        *format_homography(homography),
        "# labels: labels  # a directory or a file, relative to this file",
        "# classes: [car, van]",
    ]


def write_data_file(directory: Path, lines: list[str]) -> Path:
    """Write a data file and return its path. Another one, which may have been edited, is kept."""
    content = "".join(f"{line}\n" for line in lines)
    paths = (directory / f"dataset{f'_{index}' if index > 1 else ''}.yaml" for index in count(1))
    path = next(
        path for path in paths if not path.exists() or path.read_text("utf-8", "replace") == content
    )
    write_text_atomically(path, content)
    return path
