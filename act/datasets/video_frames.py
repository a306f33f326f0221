"""Video frames as pairs of a data set: their stems, and the frames that labels refer to.

A frame's stem is VIDEO_STEM/INDEX, as in the output of `act predict`. It depends neither on the
sampling rate nor on the other videos.
"""

import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping

from act.datasets.index.export_names import ExportNameResolver
from act.datasets.index.file_search import PairIdResolver
from act.datasets.index.frame_cache import SampledVideo
from act.datasets.index.issues import IssueCollector
from act.datasets.index.pairing import PairPaths

# The last index in a name, after a directory separator or its replacement in a flat name.
_FRAME_NAME = re.compile(r"(.*(?:[/\\]|__))(\d{6,9})((?:[._][^/\\]*)?)")
_MAX_GAP_SECONDS = 10  # between an evaluation frame and a training frame
_MAX_GAP_FRACTION = 1 / 15  # of the video's length, so that a short one keeps training frames
_MAX_VIEW_FRACTION = 0.5  # of the video's length: a longer view is that of a fixed camera


def format_frame_stem(video_stem: str, frame_index: int) -> str:
    """Return the stem of a video's frame."""
    return f"{video_stem}/{frame_index:06}"


def list_frame_pairs(videos: Mapping[str, SampledVideo]) -> dict[str, PairPaths]:
    """Return the image files of all frames of `videos`, by stem."""
    return {
        format_frame_stem(stem, index): paths
        for stem, video in videos.items()
        for index, paths in video.frames.items()
    }


def find_named_frames(
    names: Iterable[str], video_stems: Collection[str], issues: IssueCollector
) -> dict[str, set[int]]:
    """Return the indices of the frames that `names`, of label files or images, refer to.

    `issues` receives an error for a name that matches several videos.
    """
    # Frame 0 represents each video, so that a name is resolved as the label index resolves it.
    first_frames = {format_frame_stem(stem, 0): stem for stem in video_stems}
    resolver = ExportNameResolver(PairIdResolver(dict.fromkeys(first_frames, ()), first_frames))
    indices = defaultdict(set)
    for match in filter(None, map(_FRAME_NAME.fullmatch, names)):
        prefix, index, suffix = match.groups()
        try:
            if frame := resolver.find_any_pair(f"{prefix}000000{suffix}"):
                indices[first_frames[frame.stem]].add(int(index))
        except ValueError:
            issues.add_error(f"'{match[0]}'", "the name matches several videos: add its directory")
    return dict(indices)


def find_whole_video_frames(videos: Mapping[str, SampledVideo], stems: Iterable[str]) -> set[str]:
    """Return the frames of those `videos` whose frames are all in `stems`."""
    frame_sets = (set(list_frame_pairs({stem: video})) for stem, video in videos.items())
    return set().union(*filter(set(stems).issuperset, frame_sets))


def _get_leaking_range(video: SampledVideo, index: int) -> tuple[float, float]:
    """Return the first and the last frame that would leak the frame `index` to another split."""
    sample = video.sample
    gap = min(_MAX_GAP_SECONDS * sample.fps, _MAX_GAP_FRACTION * sample.frame_count)
    boundaries = [0, *sample.view_starts[1:], sample.frame_count]
    start, end = boundaries[bisect_right(boundaries, index) - 1 :][:2]
    if end - start > _MAX_VIEW_FRACTION * sample.frame_count:
        return index - gap, index + gap
    return min(start, index - gap), max(end - 1, index + gap)


def find_leaking_frames(videos: Mapping[str, SampledVideo], stems: Collection[str]) -> set[str]:
    """Return the other frames that are near a frame of `stems`, or are in its view."""
    leaking_stems: set[str] = set()
    for video_stem, video in videos.items():
        indices = list(video.frames)
        frame_stems = [format_frame_stem(video_stem, index) for index in indices]
        for index, stem in zip(indices, frame_stems, strict=True):
            if stem in stems:
                first, last = _get_leaking_range(video, index)
                leaking_stems.update(
                    frame_stems[bisect_left(indices, first) : bisect_right(indices, last)]
                )
    return leaking_stems.difference(stems)
