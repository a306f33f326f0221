"""Pairing files by the capture times in their metadata, where that leaves no alternative."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping

from act.formats.images import CaptureTime, read_capture_time
from act.formats.videos import is_video, read_creation_seconds

_TIME_RESOLUTION_SECONDS = 1  # two simultaneous captures may fall on either side of a tick


def read_file_time(path: str) -> CaptureTime:
    """Return the capture time of an image or a video."""
    return CaptureTime(read_creation_seconds(path)) if is_video(path) else read_capture_time(path)


def _find_only_neighbours[Key](
    queries: Mapping[Key, float], candidates: Mapping[Key, float], tolerance: float
) -> dict[Key, Key]:
    """Return the candidate of each query that has exactly one within `tolerance` seconds."""
    keys = sorted(candidates, key=candidates.__getitem__)
    times = sorted(candidates.values())
    neighbours = {}
    for query, seconds in queries.items():
        start = bisect_left(times, seconds - tolerance)
        if bisect_right(times, seconds + tolerance) == start + 1:
            neighbours[query] = keys[start]
    return neighbours


def match_by_time[Key](rgb: Mapping[Key, float], ir: Mapping[Key, float]) -> dict[Key, Key]:
    """Return the RGB key of each IR key, where each is the other's only simultaneous capture.

    Both arguments have times in seconds on one clock, or 0 for an unknown time.
    """
    rgb, ir = ({key: seconds for key, seconds in times.items() if seconds} for times in (rgb, ir))
    are_times_equal = sorted(rgb.values()) == sorted(ir.values())
    tolerance = 0 if are_times_equal else _TIME_RESOLUTION_SECONDS
    ir_keys = _find_only_neighbours(rgb, ir, tolerance)
    return {
        ir_key: rgb_key
        for ir_key, rgb_key in _find_only_neighbours(ir, rgb, tolerance).items()
        if rgb_key in ir_keys
    }


def match_files_by_time(rgb: Mapping[str, str], ir: Mapping[str, str]) -> dict[str, str]:
    """Return the RGB stem of each IR stem, given the paths by stem of files with unrelated names.

    Returns no matches if the clocks may differ: for cameras of two makes, or if at most half of
    the smaller set of files has a match.
    """
    rgb_times, ir_times = (
        {stem: read_file_time(path) for stem, path in paths.items()} for paths in (rgb, ir)
    )
    makes = {time.make.casefold() for time in (*rgb_times.values(), *ir_times.values())} - {""}
    matches = match_by_time(
        {stem: time.seconds for stem, time in rgb_times.items()},
        {stem: time.seconds for stem, time in ir_times.items()},
    )
    return matches if len(makes) < 2 and 2 * len(matches) > min(len(rgb), len(ir)) else {}
