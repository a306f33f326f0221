"""Pairs of stills and of videos, grouped by camera mode, and samples of their images."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

import numpy as np

from act.calibration.camera_modes import CameraMode
from act.calibration.estimation import ESTIMATION_PAIR_COUNT, measure_contrast
from act.calibration.preprocessing import PairPreprocessor
from act.calibration.registration import ImagePair, resize_to_width
from act.datasets.budget import sample_evenly
from act.datasets.index.file_search import find_files, index_by_stem
from act.datasets.index.frame_cache import SampledVideo
from act.datasets.index.image_index import ImageIndex, get_subdirectory
from act.datasets.index.issues import IssueCollector
from act.datasets.index.pairing import PairPaths, find_pairs
from act.datasets.video_frames import list_frame_pairs
from act.errors import InputError
from act.formats.images import read_image, read_image_size
from act.formats.videos import VideoReader, is_video, iter_frame_pairs
from act.structures.size import Size, get_image_size

_MAX_SAMPLE_WIDTH = 2560  # of RGB. It bounds the memory of a sample.
_MIN_RELATIVE_CONTRAST = 0.3  # of a sampled RGB image, to the best one
_MAX_SAMPLED_VIDEO_COUNT = 3
_MAX_DECODED_FRAME_COUNT = 3600  # of all sampled videos, which are decoded from their start
_UNKNOWN_LENGTH_STRIDE = 10  # for a video that states no frame count


@dataclass(frozen=True, eq=False)
class Footage:
    """The pairs of one camera mode in one subdirectory.

    Attributes:
        mode: Their image sizes.
        subdirectory: The directory below the image directory, or "".
        pairs: The paths of each pair of stills or of videos, by stem.
        frames: The image files of frames of the videos, by stem. With them, no video is decoded.
    """

    mode: CameraMode
    subdirectory: str
    pairs: Mapping[str, PairPaths]
    frames: Mapping[str, PairPaths] = field(default_factory=dict)

    @property
    def video_count(self) -> int:
        """The number of `pairs` that are videos."""
        return sum(is_video(ir_path) for _, ir_path in self.pairs.values())

    @property
    def sample_capacity(self) -> int:
        """The number of samples that the group can give to an estimate."""
        return (
            ESTIMATION_PAIR_COUNT
            if self.video_count
            else min(len(self.pairs), ESTIMATION_PAIR_COUNT)
        )

    def _iter_images(self, count: int, offset: float) -> Iterator[ImagePair]:
        """Yield up to `count` pairs: of stills, or of video frames if there are no stills."""
        stills = [paths for paths in self.pairs.values() if not is_video(paths[1])]
        stills = stills or list(self.frames.values())
        for rgb_path, ir_path in sample_evenly(stills, count):
            with suppress(InputError, OSError):  # whoever reads all pairs reports it
                yield read_image(rgb_path), read_image(ir_path)
        if stills:
            return
        videos = sample_evenly(list(self.pairs.values()), _MAX_SAMPLED_VIDEO_COUNT)
        for paths in videos:
            with suppress(InputError, OSError):
                span = _MAX_DECODED_FRAME_COUNT // len(videos)
                yield from _sample_video(paths, math.ceil(count / len(videos)), span, offset)

    def read_samples(
        self, preprocessor: PairPreprocessor, count: int, offset: float = 0.0
    ) -> list[ImagePair]:
        """Return up to `count` evenly spaced pairs, unwarped, as (H, W, 3) uint8.

        Unreadable pairs and those with relatively little contrast are omitted, and a large RGB
        image is downscaled. `offset` is that of `iter_frame_pairs`.
        """
        samples = []
        for rgb, ir in self._iter_images(count, offset):
            if (get_image_size(rgb), get_image_size(ir)) == self.mode:
                rgb = preprocessor.to_uint8(rgb, "rgb")
                rgb = resize_to_width(rgb, min(rgb.shape[1], _MAX_SAMPLE_WIDTH))
                samples.append((rgb, preprocessor.to_uint8(ir, "ir")))
        contrasts = np.array([measure_contrast(rgb) for rgb, _ in samples])
        is_detailed = contrasts >= _MIN_RELATIVE_CONTRAST * contrasts.max(initial=0)
        return [samples[index] for index in np.flatnonzero(is_detailed)]


def _sample_video(paths: PairPaths, count: int, span: int, offset: float) -> Iterator[ImagePair]:
    """Yield up to `count` pairs of frames, evenly spaced among the first `span`."""
    with closing(VideoReader(paths[0])) as rgb, closing(VideoReader(paths[1])) as ir:
        stride = max(min(ir.frame_count, span) // count, 1)
        frame_pairs = iter_frame_pairs(
            rgb, ir, offset, stride if ir.frame_count else _UNKNOWN_LENGTH_STRIDE
        )
        images = ((first.image, second.image) for first, second in frame_pairs if first)
        yield from islice(images, count)


def _read_size(path: str) -> Size:
    if not is_video(path):
        return read_image_size(path)
    with closing(VideoReader(path)) as video:
        for frame in video.iter_frames():
            return get_image_size(frame.image)
    raise InputError(f"{path}: the video has no intact frame: copy it again")


def group_footage(
    pairs: Mapping[str, PairPaths], get_sizes: Callable[[str], tuple[Size, Size]] | None = None
) -> list[Footage]:
    """Group `pairs` by camera mode and subdirectory. Those of unreadable sizes are omitted.

    `get_sizes` returns the sizes of a stem's two images. By default, the files are opened.
    """
    groups: dict[tuple[CameraMode, str], dict[str, PairPaths]] = defaultdict(dict)
    for stem, paths in pairs.items():
        with suppress(InputError, OSError):
            mode = CameraMode(*(get_sizes(stem) if get_sizes else map(_read_size, paths)))
            groups[mode, get_subdirectory(stem)][stem] = paths
    return [Footage(*key, members) for key, members in groups.items()]


def group_indexed_stills(
    image_index: ImageIndex, frame_stems: Collection[str] = ()
) -> list[Footage]:
    """Group the valid pairs of a data set, whose sizes its index caches, except `frame_stems`."""
    stems = [stem for stem in image_index.paths if stem not in frame_stems]
    image_index.probe_images(stems)
    pairs = {stem: image_index.paths[stem] for stem in stems if image_index.is_valid(stem)}
    return group_footage(pairs, image_index.get_sizes)


def group_sampled_videos(videos: Mapping[str, SampledVideo]) -> list[Footage]:
    """Group `videos` by the sizes of their frames."""

    def read_sizes(stem: str) -> tuple[Size, Size]:
        rgb_path, ir_path = next(iter(videos[stem].frames.values()))
        return read_image_size(rgb_path), read_image_size(ir_path)

    return [
        replace(group, frames=list_frame_pairs({stem: videos[stem] for stem in group.pairs}))
        for group in group_footage(
            {stem: video.paths for stem, video in videos.items()}, read_sizes
        )
    ]


def find_media_pairs(
    root: Path,
    locations: Mapping[str, str],
    suffixes: tuple[str, ...],
    issues: IssueCollector | None = None,
) -> dict[str, PairPaths]:
    """Return the pairs of files with `suffixes`, at each modality's location. It may find none.

    Two single files form a pair whatever their names. `issues` receives the unpaired files.
    """
    issues = issues or IssueCollector()
    files: dict[str, dict[str, str]] = {}
    with suppress(InputError):
        for modality, location in locations.items():
            entries = find_files(root, location, suffixes)  # a single file may have any suffix
            files[modality] = index_by_stem(
                [(stem, path) for stem, path in entries if path.lower().endswith(suffixes)], issues
            )
        stems = {path: stem for paths in files.values() for stem, path in paths.items()}
        are_files = all((root / location).is_file() for location in locations.values())
        if are_files and len(stems) == 2:
            rgb_path, ir_path = stems
            return {stems[ir_path]: (rgb_path, ir_path)}
        if files and all(files.values()):
            return find_pairs(files, issues)
    issues.add_warning("unpaired", (path for paths in files.values() for path in paths.values()))
    return {}
