"""Video files. PyAV is imported only when one is opened.

Frames have the layout and dtype that `read_image` gives, and are rotated as the metadata says.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from fractions import Fraction
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from act.errors import InputError
from act.structures.size import get_image_size

if TYPE_CHECKING:
    import av

VIDEO_SUFFIXES = (
    *(".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm"),
    *(".mpg", ".mpeg", ".mts", ".m2ts", ".ts"),
)
_MIN_PAIRING_TOLERANCE_SECONDS = 0.1
_MAX_TIMESTAMP_JITTER_SECONDS = 0.5  # after a longer step backwards, the clock has restarted
_OUTPUT_TIME_BASE = Fraction(1, 90_000)
# B-frames would shift the duration of a video with a variable frame rate.
_H264_OPTIONS = dict(preset="veryfast", crf="21", bf="0")
_BT709 = 1  # FFmpeg's value for the matrix, the primaries and the transfer function


def is_video(path: str) -> bool:
    """Return whether `path` has the suffix of a video."""
    return path.lower().endswith(VIDEO_SUFFIXES)


def read_creation_seconds(path: str) -> float:
    """Return the creation time in a video's metadata in seconds since year 1, or 0."""
    import av

    from act.formats.video_packets import open_container

    try:
        with open(path, "rb") as file, open_container(file) as container:
            creation_time = datetime.fromisoformat(container.metadata["creation_time"])
    except (av.FFmpegError, OSError, KeyError, ValueError):
        return 0
    return (creation_time.replace(tzinfo=None) - datetime.min).total_seconds()


@dataclass(frozen=True)
class VideoFrame:
    """A decoded frame.

    Attributes:
        frame_index: The index from 0. Lost frames keep theirs.
        seconds: The time since the start of the video stream.
        convert: Returns the pixels.
    """

    frame_index: int
    seconds: float
    convert: Callable[[], np.ndarray]

    @cached_property
    def image(self) -> np.ndarray:
        """The pixels. They are converted at the first access, as many frames are skipped."""
        return self.convert()


class VideoReader:
    """A sequential reader of a video file.

    Attributes:
        path: The file.
        fps: The average frame rate.
        frame_count: The number of frames that the container states, or 0 if it states none.
        lost_frame_count: The number of lost or corrupt frames that reading has skipped so far.
    """

    def __init__(self, path: str) -> None:
        import av

        from act.formats.video_decoder import VideoDecoder
        from act.formats.video_packets import build_demuxer, open_container

        self.path = path
        with ExitStack() as stack:
            file = stack.enter_context(open(path, "rb"))
            try:
                demuxer = build_demuxer(stack.enter_context(open_container(file)), file)
            except (av.FFmpegError, OSError):  # an empty file fails to seek
                demuxer = None
            if demuxer is None:
                raise InputError(f"{path}: the file is corrupt or is not a video: replace it")
            self._demuxer = demuxer
            self._decoder = VideoDecoder(demuxer.stream)
            self._resources = stack.pop_all()
        self.fps = demuxer.fps
        self.frame_count = demuxer.frame_count
        self.lost_frame_count = 0
        self._first_lost_index: int | None = None

    def close(self) -> None:
        """Release the decoder and the file."""
        self._resources.close()

    def _record_loss(self, first_index: int, frame_count: int) -> None:
        if not self.lost_frame_count:
            self._first_lost_index = first_index
        self.lost_frame_count += frame_count

    def iter_frames(self, stride: int = 1) -> Iterator[VideoFrame]:
        """Yield the intact frames whose index is a multiple of `stride`. Call this only once.

        `check_complete` then reports the others.
        """
        interval = 1 / self.fps
        next_index, previous_seconds, clock_offset = 0, -interval, 0.0
        follows_loss = False
        for frame in self._decoder.iter_frames(self._demuxer.iter_packets()):
            stored_seconds = None if frame is None else self._demuxer.get_frame_seconds(frame)
            if frame is None or (follows_loss and stored_seconds is None):
                follows_loss = True
                continue
            seconds = previous_seconds + interval
            if stored_seconds is not None:
                if stored_seconds + clock_offset < previous_seconds - _MAX_TIMESTAMP_JITTER_SECONDS:
                    clock_offset = seconds - stored_seconds
                seconds = max(stored_seconds + clock_offset, previous_seconds, 0.0)
            if follows_loss:
                lost_count = max(round((seconds - previous_seconds) * self.fps) - 1, 0)
                self._record_loss(next_index, lost_count)
                next_index += lost_count
            if next_index % stride == 0:
                yield VideoFrame(next_index, seconds, partial(self._decoder.convert_frame, frame))
            next_index, previous_seconds, follows_loss = next_index + 1, seconds, False
        if follows_loss or next_index == 0:
            self._record_loss(next_index, max(self.frame_count - next_index, 1))

    def check_complete(self) -> None:
        """Raise an `InputError` if `iter_frames` has skipped lost or corrupt frames."""
        if self._first_lost_index is None:
            return
        count = f"{max(self.lost_frame_count, 1):,} or more"
        if 0 < self.lost_frame_count <= self.frame_count:
            count = f"{self.lost_frame_count:,} of {self.frame_count:,}"
        raise InputError(
            f"{self.path}: {count} frames are lost or corrupt, from frame "
            f"{self._first_lost_index}, and are skipped: copy the video again"
        )


def iter_frame_pairs(
    rgb: VideoReader, ir: VideoReader, offset: float = 0.0, stride: int = 1
) -> Iterator[tuple[VideoFrame | None, VideoFrame]]:
    """Yield (RGB frame, IR frame) pairs, matched by timestamp.

    The RGB frame is the nearest one. It is None if a lost frame was nearer, or if it is further
    from the IR frame than both one RGB frame interval and 0.1 seconds.

    Args:
        rgb: The RGB video. If it is the same reader as `ir`, each frame is paired with itself.
        ir: The IR video.
        offset: The seconds by which the RGB clock is ahead of the IR clock.
        stride: The step between the indices of the IR frames.
    """
    if rgb is ir:
        yield from ((frame, frame) for frame in ir.iter_frames(stride))
        return
    tolerance = max(1 / rgb.fps, _MIN_PAIRING_TOLERANCE_SECONDS)
    rgb_frames = rgb.iter_frames()
    earlier = later = next(rgb_frames, None)
    spans_loss = rgb.lost_frame_count > 0
    for ir_frame in ir.iter_frames():  # all, so that the stride hides no loss at the end of RGB
        target_seconds = ir_frame.seconds + offset
        while later is not None and later.seconds < target_seconds:
            previous_lost_count = rgb.lost_frame_count
            earlier, later = later, next(rgb_frames, None)
            spans_loss = rgb.lost_frame_count > previous_lost_count
        nearest = min(
            filter(None, (earlier, later)),
            key=lambda frame: abs(frame.seconds - target_seconds),
            default=None,
        )
        max_distance = 0.5 / rgb.fps if spans_loss else tolerance
        is_matched = nearest and abs(nearest.seconds - target_seconds) <= max_distance
        if ir_frame.frame_index % stride == 0:
            yield (nearest if is_matched else None), ir_frame


class VideoWriter:
    """A writer of H.264 in MP4, as browsers play it. All frames get the size of the first."""

    def __init__(self, path: Path, fps: float) -> None:
        self.path = path
        self.fps = fps
        self._output: tuple[av.container.OutputContainer, av.VideoStream] | None = None
        self._frame_duration = max(round(1 / (fps * _OUTPUT_TIME_BASE)), 1)
        self._timestamp = -self._frame_duration  # of the previous frame

    def _open_output(
        self, width: int, height: int
    ) -> "tuple[av.container.OutputContainer, av.VideoStream]":
        import av

        # An absolute path is never taken for a URL.
        options = dict(movflags="faststart")
        container = av.open(os.path.abspath(self.path), "w", "mp4", container_options=options)
        rate = Fraction(self.fps).limit_denominator(1001)
        stream = container.add_stream("libx264", rate, _H264_OPTIONS, time_base=_OUTPUT_TIME_BASE)
        codec = stream.cctx
        codec.width, codec.height, codec.pix_fmt = width, height, "yuv420p"
        codec.time_base = _OUTPUT_TIME_BASE
        codec.colorspace = codec.color_primaries = codec.color_trc = _BT709
        codec.color_range = av.video.reformatter.ColorRange.MPEG
        return container, stream

    @contextmanager
    def _remove_file_on_error(self) -> Iterator[None]:
        """Turn a failure to write into an `InputError`. No player could open the partial file."""
        import av

        try:
            yield
        except (av.FFmpegError, OSError) as error:
            output, self._output = self._output, None
            if output is not None:
                with suppress(av.FFmpegError, OSError):
                    output[0].close()
            with suppress(OSError):
                self.path.unlink()
            raise InputError(
                f"cannot write {self.path} ({error.strerror}): check the disk, or add --no-pictures"
            ) from None

    def _encode_frame(self, frame: "av.VideoFrame | None") -> None:
        """Encode and write `frame`, or with None, the frames that the encoder has delayed."""
        assert self._output is not None
        container, stream = self._output
        for packet in stream.encode(frame):
            packet.duration = self._frame_duration
            container.mux(packet)

    def write(self, image: np.ndarray, seconds: float | None = None) -> None:
        """Append a frame. It is cropped to an even width and height, which the codec requires.

        Args:
            image: (H, W, 3) uint8 RGB.
            seconds: Its time. By default, it is one frame interval after the previous frame.
        """
        import av

        if seconds is None:
            self._timestamp += self._frame_duration
        else:
            self._timestamp = max(round(seconds / _OUTPUT_TIME_BASE), self._timestamp + 1)
        width, height = (max(length // 2 * 2, 2) for length in get_image_size(image))
        with self._remove_file_on_error():
            self._output = self._output or self._open_output(width, height)
            codec = self._output[1].cctx
            image = cv2.resize(image[:height, :width], (codec.width, codec.height))
            frame = av.VideoFrame.from_ndarray(np.asarray(image, np.uint8), "rgb24").reformat(
                format="yuv420p", dst_colorspace="ITU709", dst_color_range="MPEG"
            )
            frame.pts, frame.time_base = self._timestamp, _OUTPUT_TIME_BASE
            self._encode_frame(frame)

    def close(self) -> None:
        """Finish the file."""
        if self._output is not None:
            with self._remove_file_on_error():
                self._encode_frame(None)
                self._output[0].close()
            self._output = None
