"""Finding files, and resolving the names in lists and label files to pairs.

A pair's stem is its path below the image directory, without the suffix.
"""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Final, NamedTuple

from act.datasets.index.camera_names import parse_camera_name
from act.datasets.index.issues import IssueCollector
from act.errors import InputError, escape_control_characters
from act.formats.annotations.reader import LABEL_SUFFIXES
from act.formats.images import IMAGE_SUFFIXES
from act.formats.text_files import read_list

type FileList = Sequence[tuple[str, str]]  # each file's stem and path

MODALITIES: Final = ("rgb", "ir")
# Written by macOS, a NAS, ACT and Windows.
_SKIPPED_DIRECTORIES = (
    "__MACOSX",
    "@eaDir",
    "work_dirs",
    "$RECYCLE.BIN",
    "System Volume Information",
)
_WILDCARD_REGEXES = {"**/": "((?:[^/]+/)*)", "*": "([^/]*)", "?": "([^/])"}


def _normalise_name(name: str) -> str:
    """Return `name` printable and in NFC. macOS decomposes accents, and other systems do not."""
    if name.isascii() and name.isprintable():
        return name
    return escape_control_characters(unicodedata.normalize("NFC", name))


def _walk_files(top: str, subdirectory: str = "", ancestors: tuple[str, ...] = ()) -> Iterator[str]:
    """Yield the paths of the files below `top`, relative to it. Links are followed, except cycles.

    `top` and a non-empty `subdirectory` end in a separator.
    """
    if (real_path := os.path.realpath(top + subdirectory)) in ancestors:
        return
    with os.scandir(top + subdirectory) as scan:
        entries = [(entry.name, entry.is_dir()) for entry in scan if entry.name[0] != "."]
    for name, is_directory in sorted(entries):
        if not is_directory:
            yield subdirectory + name
        elif name not in _SKIPPED_DIRECTORIES:
            yield from _walk_files(top, f"{subdirectory}{name}/", (*ancestors, real_path))


def _compile_pattern(components: Sequence[str]) -> re.Pattern[str]:
    """Compile the path components of a glob pattern, with a capture group for each wildcard.

    The last component also matches in subdirectories, and may itself be a directory.
    """
    *directories, last_component = components
    if directories[-1:] != ["**"]:
        directories.append("**")
    tokens = re.split(r"(\*\*/|\*+|\?)", "/".join([*directories, last_component]))
    # A run of asterisks without a slash is equivalent to one asterisk.
    regex = "".join(
        _WILDCARD_REGEXES.get(token.rstrip("*") or token[:1], re.escape(token)) for token in tokens
    )
    return re.compile(regex + "(?:/(.*))?", re.IGNORECASE)


def _join_captures(match: re.Match[str], end: int) -> str:
    """Join the text that the wildcards matched before the position `end`, with "/" or "_"."""
    stem = ""
    previous_stop = 0
    for start, stop in match.regs[1:]:
        if start < min(stop, end):
            if stem and not stem.endswith("/") and (literal := match.string[previous_stop:start]):
                stem += "/" if "/" in literal else "_"
            stem += match.string[start : min(stop, end)]
            previous_stop = stop
    return stem.rstrip("/")


def find_files(root: Path, location: str, suffixes: tuple[str, ...]) -> list[tuple[str, str]]:
    """Return the stem and the path of each file at `location`.

    Args:
        root: The directory that a relative `location` starts from.
        location: A file, a directory, which is searched recursively, or a glob pattern. With a
            pattern, the stem is the text that the wildcards matched.
        suffixes: The lower-case suffixes of the files to search for.
    """
    top = root / os.path.expanduser(location.replace("\\", "/"))
    if top.is_file():
        return [(_normalise_name(top.stem), str(top))]
    pattern_components: list[str] = []
    while not top.is_dir() and re.search("[*?]", str(top)):
        pattern_components.insert(0, top.name)
        top = top.parent
    if not top.is_dir():
        raise InputError(f"the directory {top} does not exist: check its name, and --data-root")
    pattern = _compile_pattern(pattern_components) if pattern_components else None
    prefix = os.path.join(top, "")
    files = []
    for path in _walk_files(prefix):
        if path.lower().endswith(suffixes):
            suffix_start = path.rindex(".")
            stem = path[:suffix_start]
            if pattern is not None:
                if not (match := pattern.fullmatch(path)):
                    continue
                stem = _join_captures(match, suffix_start) or stem
            files.append((_normalise_name(stem), prefix + path))
    return files


def _is_autel_temperature_file(path: str, other_path: str) -> bool:
    """Return whether `path` is the TIFF file that Autel saves beside the JPEG `other_path`."""
    base, suffix = os.path.splitext(path.lower())
    capture = parse_camera_name("", path)
    return (
        capture is not None
        and capture.lens_name.upper() == "IRX"
        and suffix in (".tif", ".tiff")
        and other_path.lower() == f"{base}.jpg"
    )


def index_by_stem(files: FileList, issues: IssueCollector) -> dict[str, str]:
    """Return the path of each stem, and report a stem with two files as an error."""
    paths: dict[str, str] = {}
    for stem, path in files:
        if (first_path := paths.setdefault(stem, path)) == path:
            continue
        if _is_autel_temperature_file(first_path, path):
            paths[stem] = path
            issues.add_warning("other_lenses", [first_path])
        elif _is_autel_temperature_file(path, first_path):
            issues.add_warning("other_lenses", [path])
        else:
            issues.add_error(f"{first_path} and {path}", "two files share a stem: remove one")
    return paths


def read_list_entries(path: Path) -> dict[str, str]:
    """Return the names in a list file by location, as `PairIdResolver.resolve_names` takes them."""
    return {f"{path}, line {number}": name for number, name in read_list(path).items()}


def _convert_to_stem(name: str) -> str:
    """Return `name` normalised, with forward slashes, and without an image or label suffix."""
    name = _normalise_name(name).replace("\\", "/").removeprefix("./")
    has_suffix = name.lower().endswith(IMAGE_SUFFIXES + LABEL_SUFFIXES)
    return name[: name.rindex(".")] if has_suffix else name


class PairMatch(NamedTuple):
    """The pair that a name refers to. `modality` is set if it names only one of the two images."""

    stem: str
    modality: str | None = None


class PairIdResolver:
    """A lookup of pairs by stem or by either image's name, with any number of its directories.

    Args:
        pairs: The RGB and the IR path of each stem, or no paths.
        frame_stems: The frames of videos. Their index alone is not a name, as a still may have it.
    """

    def __init__(
        self, pairs: Mapping[str, Sequence[str]], frame_stems: Collection[str] = ()
    ) -> None:
        self.pairs = pairs
        self.frame_stems = frame_stems

    @cached_property
    def subdirectories(self) -> dict[str, list[str]]:
        """The stems below each subdirectory, at any depth."""
        stems_by_directory = defaultdict(list)
        for stem in self.pairs:
            directory = stem
            while directory := directory.rpartition("/")[0]:
                stems_by_directory[directory].append(stem)
        return dict(stems_by_directory)

    @cached_property
    def _matches_by_path_suffix(self) -> dict[str, list[PairMatch]]:
        """The pairs whose stem or image path ends in each sequence of case-folded components."""
        matches = defaultdict(list)
        for stem, paths in self.pairs.items():
            image_names = zip(MODALITIES, map(_convert_to_stem, paths), strict=False)
            max_depth = stem.count("/") + 2  # includes the image directory
            min_depth = 2 if stem in self.frame_stems else 1
            for modality, name in [(None, stem), *image_names]:
                components = name.casefold().split("/")
                for depth in range(min_depth, min(len(components), max_depth) + 1):
                    matches["/".join(components[-depth:])].append(PairMatch(stem, modality))
        return dict(matches)

    def find_pair(self, name: str, candidates: Collection[str] | None = None) -> PairMatch | None:
        """Return the pair that matches the most trailing components of `name`, if any.

        Args:
            name: A stem, or the name or path of an image or a label file.
            candidates: The stems to consider. By default, all.

        Raises:
            ValueError: If `name` matches several pairs equally.
        """
        candidates = self.pairs if candidates is None else candidates
        if name in candidates or (name := _convert_to_stem(name)) in candidates:
            return PairMatch(name)
        components = name.casefold().split("/")
        for start in range(len(components)):
            matches = [
                match
                for match in self._matches_by_path_suffix.get("/".join(components[start:]), ())
                if match.stem in candidates
                # The directories of `name` must not contradict those of the pair.
                and (not start or set(match.stem.casefold().split("/")[:-1]) <= set(components))
            ]
            if len(stems := sorted({match.stem for match in matches})) > 1:
                raise ValueError(f"'{name}' may be '{stems[0]}' or '{stems[1]}': add its directory")
            if matches:
                return matches[0] if len(matches) == 1 else PairMatch(stems[0])
        return None

    def resolve_names(
        self,
        entries: Mapping[str, str],
        issues: IssueCollector,
        candidates: Collection[str] | None = None,
        no_match_message: str = "the name is not a pair: add its images, or remove the entry",
    ) -> list[str]:
        """Return the stems that a list refers to, in its order and without duplicates.

        Args:
            entries: For each location in the list, the name of a pair or of a subdirectory.
            issues: Receives an error for each ambiguous or unmatched name.
            candidates: The stems to consider. By default, all.
            no_match_message: The error for an unmatched name.
        """
        candidates = self.pairs if candidates is None else candidates
        stems: list[str] = []
        for location, name in entries.items():
            try:
                match = self.find_pair(name, candidates)
            except ValueError as error:
                issues.add_error(location, str(error))
                continue
            if match:
                stems.append(match.stem)
            elif directory_stems := self.subdirectories.get(_convert_to_stem(name).rstrip("/")):
                stems += [stem for stem in directory_stems if stem in candidates]
            else:
                issues.add_error(f"{location} ('{name:.200}')", no_match_message)
        return list(dict.fromkeys(stems))
