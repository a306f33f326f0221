"""Decoding video packets to images with PyAV, without the frames that a loss has corrupted."""

from collections.abc import Iterable, Iterator

import av
import numpy as np
from av.video.frame import PictureType
from av.video.reformatter import VideoReformatter

from act.formats.limits import MAX_IMAGE_PIXELS
from act.runtime.parallel import get_cpu_count

_MAX_DECODING_THREADS = 8  # each holds a frame
_MAX_DISPLAY_BITS = 10  # deeper samples are measurements, which are scaled as in stills
_MAX_CONSECUTIVE_B_FRAMES = 16
# These decoders flag no corrupt frames, and only fail on them with FFmpeg's `explode`.
_CODECS_WITHOUT_ERROR_FLAGS = ("mjpeg",)


def _view_plane(frame: av.VideoFrame, index: int) -> np.ndarray:
    """Return the samples (H, W) of a plane of 9 to 16 bits."""
    plane = frame.planes[index]
    samples = np.frombuffer(plane, ">u2" if frame.format.is_big_endian else "<u2")
    return samples.reshape(plane.height, -1)[:, : plane.width]


def _is_greyscale(frame: av.VideoFrame) -> bool:
    """Return whether a frame of 9 to 16 bits has no chroma planes, or only neutral ones."""
    if not frame.format.name.startswith("yuv"):
        return frame.format.name.startswith("gray")
    neutral_value = 1 << frame.format.components[0].bits - 1
    return all((_view_plane(frame, index) == neutral_value).all() for index in (1, 2))


class VideoDecoder:
    """The decoder of one video stream."""

    def __init__(self, stream: av.VideoStream) -> None:
        self._codec = stream.cctx
        self._codec.thread_type = "AUTO"
        self._codec.thread_count = min(get_cpu_count(), _MAX_DECODING_THREADS)
        self._codec.options["max_pixels"] = MAX_IMAGE_PIXELS
        if self._codec.name in _CODECS_WITHOUT_ERROR_FLAGS:
            self._codec.options["err_detect"] = "explode"
        self._display_matrix = self._codec.coded_side_data.get("display_matrix")
        self._reformatter = VideoReformatter()

    def _drain_frames(self) -> list[av.VideoFrame | None]:
        """Return the delayed frames, or [None] if one is corrupt, and reset the decoder."""
        try:
            return list(self._codec.decode(None))
        except av.FFmpegError:
            return [None]
        finally:
            self._codec.flush_buffers()

    def _decode_packets(
        self, packets: Iterable[av.Packet | None]
    ) -> Iterator[av.VideoFrame | None]:
        """Yield frames, and None at each loss, after which decoding resumes at a keyframe."""
        has_seen_keyframe = needs_keyframe = False
        for packet in packets:
            if packet is None:
                for frame in self._drain_frames():
                    # The lost frames may precede any delayed one in presentation order.
                    yield from (None, frame)
                yield None
                needs_keyframe = True
            elif packet.is_keyframe or not needs_keyframe:
                has_seen_keyframe |= packet.is_keyframe
                needs_keyframe = False
                try:
                    yield from self._codec.decode(packet)
                except av.FFmpegError:
                    # A recording of a live stream starts with packets that cannot be decoded.
                    if has_seen_keyframe:
                        self._codec.flush_buffers()
                        needs_keyframe = True
                        yield None
        yield from self._drain_frames()

    def iter_frames(self, packets: Iterable[av.Packet | None]) -> Iterator[av.VideoFrame | None]:
        """Yield the intact frames in presentation order, and None wherever frames may be missing.

        A frame in which the decoder concealed an error is omitted, with those predicted from it.
        """
        pending: list[av.VideoFrame | None] = []  # B-frames also refer to the next other frame
        is_corrupt = False
        for frame in self._decode_packets(packets):
            if frame is not None:
                has_error = frame.is_corrupt or bool(frame.decode_error_flags)
                is_corrupt = has_error or (is_corrupt and not frame.key_frame)
            pending = [None] if is_corrupt else [*pending, frame]
            is_b_frame = frame is not None and frame.pict_type == PictureType.B
            if not is_b_frame or len(pending) > _MAX_CONSECUTIVE_B_FRAMES:
                yield from pending
                pending = []
        yield from pending

    def _apply_display_matrix(self, image: np.ndarray) -> np.ndarray:
        """Rotate and mirror `image` as a player does, to the nearest multiple of 90°."""
        if self._display_matrix is None:
            return image
        matrix = np.frombuffer(self._display_matrix, np.int32).reshape(3, 3)[:2, :2]
        if abs(matrix[0, 1]) > abs(matrix[0, 0]):
            image, matrix = image.swapaxes(0, 1), matrix[::-1]
        x_step, y_step = np.where(matrix.diagonal() < 0, -1, 1)
        return image[::y_step, ::x_step]

    def convert_frame(self, frame: av.VideoFrame) -> np.ndarray:
        """Return the pixels of `frame` as `read_image` returns those of a still."""
        bit_depth = frame.format.components[0].bits
        if frame.format.name.startswith("grayf32"):
            image = frame.to_ndarray()
        elif 8 < bit_depth <= 16 and _is_greyscale(frame):
            image = _view_plane(frame, 0).astype(np.uint16)
        else:
            pixel_format = "rgb48le" if bit_depth > _MAX_DISPLAY_BITS else "rgb24"
            image = self._reformatter.reformat(frame, format=pixel_format).to_ndarray()
        return np.ascontiguousarray(self._apply_display_matrix(image))
