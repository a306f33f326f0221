"""The read stage of prediction: finding pairs of image or video files, and reading their frames."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from act.datasets.index.camera_names import parse_camera_name
from act.datasets.index.file_search import find_files, index_by_stem
from act.datasets.index.image_index import get_subdirectory
from act.datasets.index.issues import IssueCollector
from act.datasets.index.pairing import PairPaths, find_pairs, match_pairs
from act.errors import InputError
from act.formats.images import IMAGE_SUFFIXES
from act.formats.videos import VIDEO_SUFFIXES, VideoReader, is_video, iter_frame_pairs
from act.inference.frames import Capture, InputFrame, load_frame
from act.inference.predictor import Predictor
from act.runtime.parallel import map_prefetched

type InputPair = tuple[str, PairPaths]  # a stem, and the paths of its RGB and its IR file
type _FilesByModality = Mapping[str, Sequence[tuple[str, str]]]  # stems and paths


def _list_media_files(modality: str, location: str) -> list[tuple[str, str]]:
    is_pattern = "*" in location or "?" in location
    if not (is_pattern or os.path.exists(os.path.expanduser(location))):
        raise InputError(f"{location} does not exist: give --{modality} a file or a directory")
    if not (files := find_files(Path.cwd(), location, IMAGE_SUFFIXES + VIDEO_SUFFIXES)):
        raise InputError(f"{location} contains no images or videos: check --{modality}")
    return files


def _pair_two_files(files: _FilesByModality) -> list[InputPair]:
    """Pair one RGB file with one IR file, even if their names do not match."""
    _, rgb_path = files["rgb"][0]
    ir_stem, ir_path = files["ir"][0]
    if is_video(rgb_path) != is_video(ir_path) or os.path.samefile(rgb_path, ir_path):
        raise InputError(f"{rgb_path} and {ir_path} are not a pair: give two images, or two videos")
    rgb_capture, ir_capture = (parse_camera_name("", path) for path in (rgb_path, ir_path))
    if rgb_capture and ir_capture and rgb_capture.lens == "T" and ir_capture.lens != "T":
        raise InputError(f"{rgb_path} is thermal by its name, and {ir_path} is not: swap them")
    matches = match_pairs(dict(files["rgb"]), dict(files["ir"]), IssueCollector())
    return list(matches.items()) or [(ir_stem, (rgb_path, ir_path))]


def find_inputs(locations: Mapping[str, str], issues: IssueCollector) -> list[InputPair]:
    """Find the pairs of images, and then the pairs of videos.

    Args:
        locations: A file, a directory or a pattern for each of the model's modalities.
        issues: Receives a warning for each unpaired file.
    """
    files = {
        modality: _list_media_files(modality, location) for modality, location in locations.items()
    }
    if len(locations) == 2 and all(
        os.path.isfile(os.path.expanduser(location)) for location in locations.values()
    ):
        return _pair_two_files(files)
    pairs: list[InputPair] = []
    pairing_error = InputError(
        f"{' and '.join(locations.values())} contain no pair: give images for both, or videos"
    )
    for selects_videos in (False, True):
        paths_by_modality = {
            modality: index_by_stem(
                [(stem, path) for stem, path in entries if is_video(path) == selects_videos], issues
            )
            for modality, entries in files.items()
        }
        if not all(paths_by_modality.values()):
            for paths in paths_by_modality.values():
                issues.add_warning("unpaired", paths.values())
            continue
        try:
            pairs += find_pairs(paths_by_modality, issues).items()
        except InputError as error:
            pairing_error = error
    if not pairs:
        raise pairing_error
    return pairs


def report_input_error(issues: IssueCollector, paths: PairPaths, error: Exception) -> None:
    """Record a pair's `error` under the one of `paths` that it names, or else under the IR path."""
    message = str(error)
    path = next((path for path in paths if path in message), paths[1])
    if isinstance(error, OSError):
        issues.add_error(error.filename or path, f"cannot open it ({error.strerror}): check it")
    else:
        issues.add_error("skipped", message if path in message else f"{path}: {message}")


def read_stills(
    predictor: Predictor,
    pairs: Iterable[InputPair],
    issues: IssueCollector,
    subdirectory: str | None = None,
) -> Iterator[InputFrame]:
    """Yield pairs of image files in order, decoded and preprocessed in background threads.

    Args:
        predictor: The model whose preprocessing is applied.
        pairs: The stems and paths.
        issues: Receives the error of each unreadable pair, which is skipped.
        subdirectory: The subdirectory whose homography is used (default: each pair's own).
    """

    def load_pair(pair: InputPair) -> InputFrame | None:
        stem, (rgb_path, ir_path) = pair
        captures = dict(rgb=Capture(rgb_path, rgb_path), ir=Capture(ir_path, ir_path))
        try:
            return load_frame(predictor, captures, subdirectory or get_subdirectory(stem), stem)
        except (InputError, OSError) as error:
            report_input_error(issues, (rgb_path, ir_path), error)
            return None

    return filter(None, map_prefetched(load_pair, pairs, predictor.thread_count))


class VideoPairReader:
    """An open pair of videos, in which each IR frame takes the RGB frame nearest in time.

    Args:
        stem: The pair's name.
        paths: The RGB and the IR video. For a single camera, both are the same path.
        offset: The time in the RGB video, in seconds, of the first IR frame.
        frame_stride: Only IR frames whose index is a multiple of this are read.

    Attributes:
        fps: The rate of the frames that are read.
        frame_count: Their number according to the container, or None if it states none.
    """

    def __init__(
        self, stem: str, paths: PairPaths, offset: float = 0.0, frame_stride: int = 1
    ) -> None:
        self.stem = stem
        self.paths = paths
        self.offset = offset
        self.frame_stride = frame_stride
        with ExitStack() as stack:
            videos = {
                path: stack.enter_context(closing(VideoReader(path)))
                for path in dict.fromkeys(paths)
            }
            self._open_videos = stack.pop_all()
        self._rgb, self._ir = videos[paths[0]], videos[paths[1]]
        self.fps = self._ir.fps / frame_stride
        self.frame_count = self._ir.frame_count // frame_stride or None

    def close(self) -> None:
        """Close the videos."""
        self._open_videos.close()

    def _iter_captures(self, issues: IssueCollector) -> Iterator[dict[str, Capture]]:
        rgb_path, ir_path = self.paths
        has_paired_frame = False
        for rgb, ir in iter_frame_pairs(self._rgb, self._ir, self.offset, self.frame_stride):
            if rgb is None:
                issues.add_warning("lone_frames", [ir_path], 1)
                continue
            has_paired_frame = True
            yield dict(
                rgb=Capture(rgb.image, rgb_path, rgb.frame_index, rgb.seconds),
                ir=Capture(ir.image, ir_path, ir.frame_index, ir.seconds),
            )
        for video in (self._rgb, self._ir):
            try:
                video.check_complete()
            except InputError as error:
                report_input_error(issues, self.paths, error)
        if not (has_paired_frame or self._rgb.lost_frame_count or self._ir.lost_frame_count):
            error_message = f"{ir_path}: no frame has an RGB frame at its time: check --offset"
            report_input_error(issues, self.paths, InputError(error_message))

    def read_frames(
        self, predictor: Predictor, issues: IssueCollector, subdirectory: str | None = None
    ) -> Iterator[InputFrame]:
        """Yield the frames in order, preprocessed in a background thread.

        Lost and corrupt frames are skipped, and `issues` receives an error that counts them. The
        other arguments are those of `read_stills`.
        """
        subdirectory = subdirectory or get_subdirectory(self.stem)

        def load_pair(captures: dict[str, Capture]) -> InputFrame:
            name = f"{self.stem}/{captures['ir'].frame_index:06}"
            return load_frame(predictor, captures, subdirectory, name)

        return map_prefetched(load_pair, self._iter_captures(issues), 1)
