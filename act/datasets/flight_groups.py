"""Inferring which pairs belong to one flight, from their names and their capture times."""

import math
import re
import statistics
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

from act.datasets.index.camera_names import NamedCapture, parse_dji_name
from act.datasets.index.frame_cache import SampledVideo
from act.datasets.index.image_index import get_subdirectory
from act.formats.videos import read_creation_seconds

type TimeSpan = tuple[float, float]  # a start and an end, in seconds since year 1
type VideoSpans = Mapping[str, TimeSpan] | None  # by video stem

_MAX_CAPTURE_GAP_SECONDS = 600  # a longer interval between two images ends a flight
_MIN_MEDIAN_FLIGHT_LENGTH = 4  # in pairs: shorter groups mean that the names identify no flights


def _parse_dji_stem(stem: str) -> NamedCapture | None:
    """Parse a pair's stem, which lacks the lens and the suffix of a DJI file name."""
    return parse_dji_name(stem, f"{stem}_T.jpg")


def _parse_name_seconds(stem: str) -> float:
    """Return the capture time in a DJI name, or 0."""
    capture = _parse_dji_stem(stem)
    return capture.seconds if capture else 0


def read_video_spans(videos: Mapping[str, SampledVideo]) -> dict[str, TimeSpan]:
    """Return the time span of each video that has a start time in its name or its metadata."""
    return {
        stem: (start, start + video.sample.frame_count / video.sample.fps)
        for stem, video in videos.items()
        # The name is on the clock of the stills' names, and the metadata may be in UTC.
        if (start := _parse_name_seconds(stem) or read_creation_seconds(video.paths[1]))
    }


def _get_natural_sort_key(stem: str) -> list[str]:
    return [token.zfill(24) for token in re.split(r"(\d+)", stem)]


def _group_by_name(stems: Sequence[str]) -> list[list[str]]:
    """Group the sorted stems of one directory by DJI's capture time, or else by their prefix."""
    groups = defaultdict(list)
    previous_seconds = None
    for stem in stems:
        if capture := _parse_dji_stem(stem):
            if (
                previous_seconds is None
                or capture.seconds - previous_seconds > _MAX_CAPTURE_GAP_SECONDS
            ):
                first_stem = stem
            groups[first_stem].append(stem)
            previous_seconds = capture.seconds
        else:
            groups[stem.rstrip("0123456789")].append(stem)
    return list(groups.values())


def _get_still_span(stems: Sequence[str]) -> TimeSpan | None:
    """Return the times in the names of the first and the last of `stems`, if both have one."""
    start, end = _parse_name_seconds(stems[0]), _parse_name_seconds(stems[-1])
    return (start, end) if start and end else None


def _merge_consecutive(
    groups: Sequence[list[str]], video_spans: Mapping[str, TimeSpan]
) -> list[list[str]]:
    """Merge the videos and the stills of a directory that were recorded one after another."""
    flights, timed_groups = [], []
    for group in groups:
        directory = get_subdirectory(group[0])
        if span := video_spans.get(directory):
            timed_groups.append((get_subdirectory(directory), span, group))
        elif span := _get_still_span(group):
            timed_groups.append((directory, span, group))
        else:
            flights.append(group)
    end_by_directory: dict[str, float] = defaultdict(lambda: -math.inf)
    for directory, (start, end), group in sorted(timed_groups, key=lambda row: (row[0], row[1][0])):
        if start - end_by_directory[directory] > _MAX_CAPTURE_GAP_SECONDS:
            flights.append([])
        flights[-1] += group
        end_by_directory[directory] = max(end_by_directory[directory], end)
    return flights


def group_by_flight(stems: Collection[str], video_spans: VideoSpans = None) -> list[list[str]]:
    """Return each flight's stems, in natural order.

    A flight is a subdirectory, further divided by DJI's capture times or by the names' prefixes.
    A video is a subdirectory of frames. A camera splits a long recording into files, so those of
    `video_spans` join the videos and the stills that are near in time.
    """
    stems_by_directory = defaultdict(list)
    for stem in sorted(stems, key=_get_natural_sort_key):
        stems_by_directory[get_subdirectory(stem)].append(stem)
    flights: list[list[str]] = []
    for directory_stems in stems_by_directory.values():
        groups = _group_by_name(directory_stems)
        if statistics.median(map(len, groups)) >= _MIN_MEDIAN_FLIGHT_LENGTH:
            flights += groups
        else:
            flights.append(directory_stems)
    return _merge_consecutive(flights, video_spans) if video_spans else flights
