"""Sampling a pair of videos into image files in the cache, so that it is decoded only once."""

import math
import os
import shutil
from collections.abc import Collection, Iterable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
from filelock import FileLock

from act.datasets.index.cache import compute_digest, get_cache_directory, get_file_signature
from act.datasets.index.file_search import MODALITIES
from act.datasets.index.near_duplicates import PairSummary, find_view_starts
from act.datasets.index.pairing import PairPaths
from act.errors import InputError
from act.formats.images import write_image
from act.formats.text_files import format_open_error
from act.formats.videos import VideoFrame, VideoReader, iter_frame_pairs
from act.runtime.filesystem import write_file
from act.runtime.parallel import track_progress

# Other caches expire with any change to the code, but decoding a long video takes too long.
_CACHE_VERSION = 1
_TIMESTAMP_TOLERANCE_SECONDS = 1e-3  # containers round timestamps


class VideoSample(msgspec.Struct):
    """The frames of a pair of videos at one sampling rate. Indices are those of the IR video.

    Attributes:
        fps: The IR video's frame rate.
        frame_count: Its number of frames.
        indices: The sampled frames, without near-duplicates.
        view_starts: The first frame of each run that shares a view.
        duplicate_count: The number of sampled frames that were near-duplicates.
        unpaired_count: The number of IR frames that have no RGB frame at their time.
        errors: A message for each video that has lost frames.
        unavailable_indices: The frames that were required, and turned out not to exist.
        ctimes: The videos' ctimes. A new copy of a corrupt video may differ only in that.
    """

    fps: float
    frame_count: int = 0
    indices: list[int] = []
    view_starts: list[int] = []
    duplicate_count: int = 0
    unpaired_count: int = 0
    errors: list[str] = []
    unavailable_indices: set[int] = set()
    ctimes: list[int] = []


class SampledVideo(NamedTuple):
    """A pair of videos, and the image files of its sampled and its required frames, by index."""

    paths: PairPaths
    sample: VideoSample
    frames: dict[int, PairPaths]


def _is_stored(path: Path) -> bool:
    """Return whether a frame's file has content. After a power loss, it may be empty."""
    return path.exists() and path.stat().st_size > 0


class _FrameStore:
    """The frames of one pair of videos, as `directory`/MODALITY/`name`/INDEX.SUFFIX."""

    def __init__(self, directory: Path, name: str, paths: PairPaths, offset: float) -> None:
        self.paths = paths
        self.offset = offset
        self._is_single = paths[0] == paths[1]
        modalities = ("single", "single") if self._is_single else MODALITIES
        self._directories = [directory / modality / name for modality in modalities]

    def list_frames(self) -> dict[int, PairPaths]:
        """Return the stored pairs by frame index."""
        rgb, ir = (
            {int(path.stem): str(path) for path in filter(_is_stored, directory.glob("[0-9]*"))}
            for directory in self._directories
        )
        return {index: (rgb[index], ir[index]) for index in sorted(rgb.keys() & ir.keys())}

    def write_frame(self, rgb: VideoFrame, ir: VideoFrame) -> None:
        """Store a pair of frames under the IR frame's index."""
        for directory, frame in dict(zip(self._directories, (rgb, ir), strict=True)).items():
            suffix = ".jpg" if frame.image.dtype == np.uint8 else ".tif"  # JPEG has only 8 bits
            # A file that is written again would invalidate everything that is cached about it.
            if not _is_stored(path := directory / f"{ir.frame_index:06}{suffix}"):
                write_image(path, frame.image)

    def open_videos(self, stack: ExitStack) -> tuple[VideoReader, VideoReader]:
        """Return the RGB and the IR reader, which `stack` closes."""
        try:
            readers = {
                path: stack.enter_context(closing(VideoReader(path)))
                for path in dict.fromkeys(self.paths)
            }
        except OSError as error:
            raise InputError(f"{error.filename}: {format_open_error(error)}") from None
        return readers[self.paths[0]], readers[self.paths[1]]

    def iter_frame_pairs(
        self, rgb: VideoReader, ir: VideoReader
    ) -> Iterable[tuple[VideoFrame | None, VideoFrame]]:
        """Return the result of `iter_frame_pairs`, with a progress bar."""
        from rich.markup import escape

        title = f"Sampling {escape(ascii(os.path.basename(ir.path)))}"
        return track_progress(iter_frame_pairs(rgb, ir, self.offset), title, ir.frame_count or None)


def _sample_frames(store: _FrameStore, rate: float, required: Collection[int]) -> VideoSample:
    """Store the first pair in each interval of 1 / `rate` seconds, and the frames `required`."""
    with ExitStack() as stack:
        readers = store.open_videos(stack)
        sample = VideoSample(readers[1].fps)
        previous_interval, previous_summary = -1, None
        descriptors = []
        for rgb, ir in store.iter_frame_pairs(*readers):
            sample.frame_count = ir.frame_index + 1
            if rgb is None:
                sample.unpaired_count += 1
                continue
            if ir.frame_index in required:
                store.write_frame(rgb, ir)
            interval = math.floor((ir.seconds + _TIMESTAMP_TOLERANCE_SECONDS) * rate)
            if interval == previous_interval:
                continue
            previous_interval, summary = interval, PairSummary(rgb.image, ir.image)
            if previous_summary and previous_summary.is_near_duplicate(summary):
                sample.duplicate_count += 1
                continue
            previous_summary = summary
            store.write_frame(rgb, ir)
            sample.indices.append(ir.frame_index)
            descriptors.append(summary.view_descriptor)
        for reader in dict.fromkeys(readers):
            try:
                reader.check_complete()
            except InputError as error:
                sample.errors.append(str(error))
    sample.view_starts = [sample.indices[start] for start in find_view_starts(descriptors)]
    return sample


def _extract_frames(store: _FrameStore, indices: Collection[int]) -> None:
    """Store those of the frames `indices` that exist. Decoding stops after the last."""
    last_index = max(indices)
    with ExitStack() as stack:
        for rgb, ir in store.iter_frame_pairs(*store.open_videos(stack)):
            if rgb and ir.frame_index in indices:
                store.write_frame(rgb, ir)
            if ir.frame_index >= last_index:
                break


def _update_store(
    store: _FrameStore, sample_path: Path, rate: float, required: set[int]
) -> SampledVideo:
    """Decode the videos if their sample at `sample_path`, or any of its frames, is missing."""
    sample = None
    with suppress(OSError, msgspec.DecodeError):
        sample = msgspec.json.decode(sample_path.read_bytes(), type=VideoSample)
    ctimes = [get_file_signature(path)[2] for path in store.paths]
    if sample and (sample.errors or sample.unavailable_indices) and sample.ctimes != ctimes:
        sample = None
    if is_new := sample is None:
        sample = _sample_frames(store, rate, required)
        sample.ctimes = ctimes
    expected = required.union(sample.indices) - sample.unavailable_indices
    frames = store.list_frames()
    if (missing := expected - frames.keys()) and not is_new:
        _extract_frames(store, missing)
        frames = store.list_frames()
    if is_new or missing:
        sample.unavailable_indices |= expected - frames.keys()
        write_file(sample_path, msgspec.json.encode(sample))
    return SampledVideo(
        store.paths, sample, {index: frames[index] for index in frames if index in expected}
    )


def sample_video(
    stem: str, paths: PairPaths, rate: float, offset: float = 0.0, required: Collection[int] = ()
) -> SampledVideo:
    """Return the frames of a pair of videos as image files, from the cache if possible.

    Args:
        stem: The pair's stem.
        paths: The RGB and the IR video. For a single camera, both are the same path.
        rate: The number of frames that are sampled for each second of video.
        offset: The time in the RGB video, in seconds, of the first IR frame.
        required: The indices of further frames, such as those that have labels.

    Raises:
        InputError: If a video cannot be opened.
        OSError: If the cache cannot be written.
    """
    name = stem.rpartition("/")[2]
    parent = get_cache_directory() / "frames" / compute_digest(*map(os.path.realpath, paths), name)
    # Without the ctime, which a change of permissions or another mount of a card may change.
    signatures = [get_file_signature(path)[:2] for path in paths]
    directory = parent / compute_digest(_CACHE_VERSION, signatures)
    parent.mkdir(0o700, parents=True, exist_ok=True)
    with FileLock(parent / ".lock"):  # every process of a distributed run builds the source
        for stale_directory in set(parent.glob("[!.]*")) - {directory}:
            shutil.rmtree(stale_directory, ignore_errors=True)
        directory /= f"offset_{offset:g}"
        store = _FrameStore(directory, name, paths, offset)
        return _update_store(store, directory / f"rate_{rate:g}.json", rate, set(required))
