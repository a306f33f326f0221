"""Pairing RGB with IR images, by stem, camera file name or capture time, and never by order."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence

from act.datasets.index.camera_names import (
    NamedCapture,
    assign_stems,
    find_unique_captures,
    parse_camera_names,
    parse_dji_name,
    select_lenses,
)
from act.datasets.index.capture_times import match_by_time, match_files_by_time, read_file_time
from act.datasets.index.issues import IssueCollector
from act.errors import InputError

__all__ = ["PairPaths", "find_pairs", "find_single_images", "match_pairs", "parse_dji_name"]

type PairPaths = tuple[str, str]  # RGB and IR. With one modality, both are its file.
type _Matches = dict[NamedCapture, NamedCapture]  # the RGB capture of each IR capture

_MAX_TIME_DIFFERENCE_SECONDS = 5  # between the two images of a pair
_COUNTER_OFFSETS = (-1, 1, -2, 2)  # RGB minus IR. A zoom image may have the counter between them.


def _get_time_difference(first: NamedCapture, second: NamedCapture) -> float:
    """Return the seconds between two captures, or 0 if the time of either is unknown."""
    return abs(first.seconds - second.seconds) if first.seconds and second.seconds else 0


def _match_by_key(
    rgb: Iterable[NamedCapture],
    ir: Iterable[NamedCapture],
    get_key: Callable[[NamedCapture], Hashable],
) -> _Matches:
    """Match each IR capture with a simultaneous RGB capture of the same directory and key."""
    pending = defaultdict(list)
    for capture in rgb:
        pending[capture.directory, get_key(capture)].append(capture)
    matches = {}
    for thermal in ir:
        candidates = pending[thermal.directory, get_key(thermal)]
        ranked_candidates = [
            (capture.lens, difference, capture)
            for capture in candidates
            if (difference := _get_time_difference(capture, thermal))
            <= _MAX_TIME_DIFFERENCE_SECONDS
        ]
        if ranked_candidates:
            matches[thermal] = min(ranked_candidates)[-1]
            candidates.remove(matches[thermal])
    return matches


def _match_by_offset(
    rgb: Sequence[NamedCapture], ir: Sequence[NamedCapture], offset: int
) -> _Matches:
    """Match captures of equal suffixes whose RGB counter is the IR counter plus `offset`."""
    return _match_by_key(
        rgb,
        ir,
        lambda capture: (capture.counter + offset * (capture.lens == "T"), capture.suffix.lower()),
    )


def _match_equal_counters(rgb: Sequence[NamedCapture], ir: Sequence[NamedCapture]) -> _Matches:
    """Match by counter and suffix. The suffixes of unique captures may differ, except in number."""
    matches = _match_by_offset(rgb, ir, 0)
    matched = {*matches, *matches.values()}
    remaining_rgb, remaining_ir = (
        [capture for capture in find_unique_captures(captures) if capture not in matched]
        for captures in (rgb, ir)
    )
    remaining = _match_by_key(remaining_rgb, remaining_ir, lambda capture: capture.counter)
    for thermal, visible in remaining.items():
        numbers = {tuple(re.findall(r"\d+", capture.suffix)) for capture in (thermal, visible)}
        if len(numbers - {()}) < 2:
            matches[thermal] = visible
    return matches


def _match_consecutive_counters(
    rgb: Sequence[NamedCapture], ir: Sequence[NamedCapture]
) -> _Matches:
    """Match the captures of one directory in which each file has its own counter.

    One offset applies to all: that with the most pairs, weighted by their proximity in time.
    Returns no matches if the order of the lenses is ambiguous.
    """

    def score_matches(matches: _Matches) -> tuple[float, bool]:
        weights = (1 / (1 + _get_time_difference(*pair)) for pair in matches.items())
        # Counters start at 1, so the first image of a pair usually has an odd one.
        first_counters = (min(capture.counter for capture in pair) for pair in matches.items())
        return sum(weights), min(first_counters, default=0) % 2 == 1

    matches = max(
        (_match_by_offset(rgb, ir, offset) for offset in _COUNTER_OFFSETS), key=score_matches
    )
    # 0002_T, 0003_W, 0004_T, 0005_W may be two pairs, or three of which the outer files are lost.
    _, starts_at_odd_counter = score_matches(matches)
    if not starts_at_odd_counter and any(
        thermal.counter < visible.counter and not (thermal.seconds and visible.seconds)
        for thermal, visible in matches.items()
    ):
        return {}
    return matches


def _match_directory(rgb: Sequence[NamedCapture], ir: Sequence[NamedCapture]) -> _Matches:
    """Match the captures of one directory by their counters, or by time if more pairs result."""
    # DJI's equal counters need no confirmation, so no file is opened.
    if not any(capture.is_autel for capture in ir) and (matches := _match_equal_counters(rgb, ir)):
        return matches
    rgb, ir = (
        [
            capture._replace(seconds=capture.seconds or read_file_time(capture.path).seconds)
            for capture in captures
        ]
        for captures in (rgb, ir)
    )
    counter_matches = _match_equal_counters(rgb, ir) or _match_consecutive_counters(rgb, ir)
    time_matches = match_by_time(
        {capture: capture.seconds for capture in find_unique_captures(rgb)},
        {capture: capture.seconds for capture in find_unique_captures(ir)},
    )
    return max(counter_matches, time_matches, key=len)


def _match_captures(rgb: Sequence[NamedCapture], ir: Sequence[NamedCapture]) -> _Matches:
    """Match the captures within each directory."""
    directories: dict[str, tuple[list[NamedCapture], ...]] = defaultdict(lambda: ([], []))
    for modality_index, captures in enumerate((rgb, ir)):
        for capture in captures:
            directories[capture.directory][modality_index].append(capture)
    matches: _Matches = {}
    for visible, thermal in filter(all, directories.values()):
        matches |= _match_directory(visible, thermal)
    return matches


def _match_unrelated_names(
    rgb: Mapping[str, str], ir: Mapping[str, str], paired_stems: Iterable[str]
) -> dict[str, PairPaths]:
    """Pair files by capture time, in each directory in which none of their names pair."""
    paired_directories = {posixpath.dirname(stem) for stem in paired_stems}
    rgb_paths, ir_paths = set(rgb.values()), set(ir.values())
    # A file in both locations is IR if 'ir' selects a part of 'rgb', and else of no known modality.
    modality_paths = (
        rgb_paths - ir_paths,
        ir_paths if ir_paths < rgb_paths else ir_paths - rgb_paths,
    )
    directories: dict[str, tuple[dict[str, str], ...]] = defaultdict(lambda: ({}, {}))
    for modality_index, paths in enumerate((rgb, ir)):
        for stem, path in paths.items():
            directory = posixpath.dirname(stem)
            if directory not in paired_directories and path in modality_paths[modality_index]:
                directories[directory][modality_index][stem] = path
    return {
        ir_stem: (rgb[rgb_stem], ir[ir_stem])
        for visible, thermal in filter(all, directories.values())
        for ir_stem, rgb_stem in match_files_by_time(visible, thermal).items()
    }


def _find_other_lens_stems(
    captures: Sequence[NamedCapture], selected: Sequence[NamedCapture]
) -> set[str]:
    """Return the file stems of the other modality's captures that lie beside `selected` ones.

    Elsewhere, such a name is taken for an image that was renamed after its partner.
    """
    modalities = {(capture.directory, capture.lens == "T") for capture in selected}
    return {
        capture.file_stem
        for capture in captures
        if (capture.directory, capture.lens != "T") in modalities
    }


def find_single_images(
    files: Mapping[str, str], modality: str, issues: IssueCollector
) -> dict[str, PairPaths]:
    """Pair each image of one modality with itself.

    Args:
        files: The path of each image, by stem.
        modality: "rgb" or "ir".
        issues: Receives a warning for each image of another lens, which is omitted.

    Raises:
        InputError: If all of `files` are of other lenses.
    """
    captures = parse_camera_names(files)
    selected = select_lenses(captures, modality)
    if not selected:  # IR images that were renamed after their partners
        captures = [capture for capture in captures if capture.lens_name.upper() != "MAX"]
    omitted = {capture.path: None for capture in sorted(set(captures) - set(selected))}
    if omitted:
        issues.add_warning("other_lenses", omitted)
    # Stored splits and checkpoints name single _WIDE, _THRM and Autel images by their whole stem.
    renamed = [capture for capture in selected if len(capture.lens_name) == 1]
    stems = {path: stem for stem, path in files.items() if path not in omitted}
    if not stems:
        raise InputError(
            f"no image is {modality.upper()}: the name of {next(iter(omitted))} states another "
            f"lens. Give '{modality}' the files of its own camera, or correct their names"
        )
    used_stems = set(stems.values()) - {capture.file_stem for capture in renamed}
    stems |= assign_stems(renamed, used_stems)
    return dict(sorted((stem, (path, path)) for path, stem in stems.items()))


def match_pairs(
    rgb: Mapping[str, str], ir: Mapping[str, str], issues: IssueCollector
) -> dict[str, PairPaths]:
    """Return the pairs, sorted by stem. A DJI pair has its thermal image's stem, without `_T`.

    Args:
        rgb: The path of each RGB image, by stem.
        ir: The path of each IR image, by stem.
        issues: Receives a warning for each image that is in no pair.
    """
    rgb_captures, ir_captures = parse_camera_names(rgb), parse_camera_names(ir)
    visible, thermal = select_lenses(rgb_captures, "rgb"), select_lenses(ir_captures, "ir")
    selected_paths = {capture.path for capture in (*visible, *thermal)}
    other_lens_paths = {capture.path for capture in (*rgb_captures, *ir_captures)} - selected_paths
    excluded_stems = _find_other_lens_stems(rgb_captures, visible)
    excluded_stems |= _find_other_lens_stems(ir_captures, thermal)
    pairs = {
        stem: (path, ir[stem])
        for stem, path in rgb.items()
        if ir.get(stem, path) != path and stem not in excluded_stems
    }
    visible, thermal = (
        [capture for capture in captures if capture.file_stem not in pairs]
        for captures in (visible, thermal)
    )
    stems = assign_stems(thermal, pairs)
    for ir_capture, rgb_capture in _match_captures(visible, thermal).items():
        pairs[stems[ir_capture.path]] = rgb_capture.path, ir_capture.path
    rgb_candidates, ir_candidates = (
        {stem: path for stem, path in paths.items() if path not in other_lens_paths}
        for paths in (rgb, ir)
    )
    pairs |= _match_unrelated_names(rgb_candidates, ir_candidates, pairs)

    paired_paths = {path for paths in pairs.values() for path in paths}
    unused_paths = [path for path in (*rgb.values(), *ir.values()) if path not in paired_paths]
    issues.add_warning("unpaired", (path for path in unused_paths if path not in other_lens_paths))
    if unused_lens_paths := [path for path in unused_paths if path in other_lens_paths]:
        issues.add_warning("other_lenses", unused_lens_paths)
    return dict(sorted(pairs.items()))


def find_pairs(
    files: Mapping[str, Mapping[str, str]], issues: IssueCollector
) -> dict[str, PairPaths]:
    """Return the pairs by stem, or raise if there are none.

    Args:
        files: For one modality or for both, the path of each image by stem.
        issues: Receives a warning for each image that is in no pair.
    """
    if len(files) == 1:
        ((modality, paths),) = files.items()
        return find_single_images(paths, modality, issues)
    if pairs := match_pairs(files["rgb"], files["ir"], issues):
        return pairs
    rgb_path = next(iter(files["rgb"].values()))
    ir_path = next((path for path in files["ir"].values() if path != rgb_path), None)
    examples = f"{rgb_path} and {ir_path}" if ir_path else rgb_path
    raise InputError(
        f"no images pair up, such as {examples}: give both images of a pair one "
        "stem, or set 'rgb' and 'ir' to patterns whose * matches the shared text, such as "
        "frames/*_rgb.jpg"
    )
