"""A thread that decodes one live camera as fast as it sends, and reconnects when it is lost."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import av
import numpy as np

from act.errors import InputError
from act.formats.live.locations import URL_SCHEMES, resolve_location
from act.formats.video_decoder import VideoDecoder

_OPEN_TIMEOUT_SECONDS = 8
_READ_TIMEOUT_SECONDS = 3
_FRAME_TIMEOUT_SECONDS = 15  # for packets without a frame, as before the first keyframe
_MIN_RETRY_SECONDS, _MAX_RETRY_SECONDS = 0.1, 2.0
_MAX_BACKLOG_SECONDS = 2.0
_MAX_CLOCK_DRIFT = 0.01  # in seconds per second
_URL_OPTIONS = dict(
    protocol_whitelist=",".join([*URL_SCHEMES, "tls", "crypto", "httpproxy"]),
    fflags="nobuffer",  # discard the packets that arrive while the stream is analysed
    analyzeduration="500000",  # in microseconds
)


class LiveFrame(NamedTuple):
    """A decoded frame. Its times are those of `time.monotonic`.

    Attributes:
        timestamp: When it would have arrived with the connection's least delay.
        arrival_time: When it was decoded.
        convert: Returns the pixels, as `VideoFrame.image`.
    """

    timestamp: float
    arrival_time: float
    convert: Callable[[], np.ndarray]


class StreamClock:
    """Maps the timestamps of one connection to the local clock, without the network's jitter."""

    def __init__(self) -> None:
        self._offset = math.inf
        self._arrival_time = 0.0

    def convert_timestamp(self, stream_time: float, arrival_time: float) -> float:
        """Return the local time of the next frame, which is at most its `arrival_time`."""
        allowance = _MAX_CLOCK_DRIFT * (arrival_time - self._arrival_time)
        self._offset = min(arrival_time - stream_time, self._offset + allowance)
        self._arrival_time = arrival_time
        return stream_time + self._offset


def _describe_error(error: Exception) -> str:
    """Return the cause of `error`. The text of a library's exception may contain the URL."""
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, av.ExitError | TimeoutError):
        return "it does not answer"
    return getattr(error, "strerror", None) or type(error).__name__


class LiveCamera:
    """A camera that passes each frame to `on_frame`, from its own thread, until it is closed.

    Args:
        name: The camera's name in messages.
        location: A URL or a device.
        on_frame: Receives the frames.
        on_status: Receives a message when the camera is lost, and when it is back.

    Attributes:
        start_error: Why the first connection gave no frame, once it has failed. It is not retried.
    """

    def __init__(
        self,
        name: str,
        location: str,
        on_frame: Callable[[LiveFrame], None],
        on_status: Callable[[str], None],
    ) -> None:
        self.name = name
        self.start_error: str | None = None
        self._location, self._device_format = resolve_location(location)
        self._on_frame = on_frame
        self._on_status = on_status
        self._last_frame_time = 0.0
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._run_connections, daemon=True)
        self._thread.start()

    def _filter_packets(self, packets: Iterable[av.Packet]) -> Iterator[av.Packet]:
        """Yield the non-empty `packets`, until the camera is closed or gives no more frames."""
        self._last_frame_time = time.monotonic()
        for packet in packets:
            if self._stop_event.is_set():
                return
            if time.monotonic() - self._last_frame_time > _FRAME_TIMEOUT_SECONDS:
                raise InputError(f"it sends no intact frame in {_FRAME_TIMEOUT_SECONDS} s")
            if packet.size:
                yield packet

    def _iter_frames(self) -> Iterator[LiveFrame]:
        """Yield the intact frames of one connection."""
        is_rtsp = self._location.startswith("rtsp")
        options = _URL_OPTIONS | (dict(rtsp_flags="prefer_tcp") if is_rtsp else {})
        with av.open(
            self._location,
            "r",
            self._device_format,
            container_options={} if self._device_format else options,
            timeout=(_OPEN_TIMEOUT_SECONDS, _READ_TIMEOUT_SECONDS),
        ) as container:
            if not container.streams.video or not container.streams.video[0].cctx:
                raise InputError("it has no video that FFmpeg can decode")
            if container.duration and not is_rtsp:
                raise InputError("it is a recording, which must be downloaded first")
            stream = container.streams.video[0]
            decoder, clock = VideoDecoder(stream), StreamClock()
            stream.cctx.thread_type = "SLICE"  # each frame thread would add a frame of lag
            has_timestamps = stream.cctx.name != "mjpeg"  # FFmpeg would assume 25 frames/s
            packets = self._filter_packets(container.demux(stream))
            for frame in filter(None, decoder.iter_frames(packets)):
                timestamp = self._last_frame_time = now = time.monotonic()
                if has_timestamps and frame.time is not None:
                    timestamp = clock.convert_timestamp(frame.time, now)
                if now - timestamp > _MAX_BACKLOG_SECONDS:
                    raise InputError(f"it is {now - timestamp:.1f} s behind")
                yield LiveFrame(timestamp, now, partial(decoder.convert_frame, frame))

    def _run_connections(self) -> None:
        has_started = is_lost = False
        retry_seconds = 0.0
        while not self._stop_event.wait(retry_seconds):
            cause = "it has ended"
            try:
                with av.logging.Capture():  # FFmpeg's log, if a program enables it, has the URL
                    for frame in self._iter_frames():
                        if is_lost:
                            self._on_status(f"{self.name} is back.")
                        has_started, is_lost, retry_seconds = True, False, 0.0
                        self._on_frame(frame)
            except Exception as error:  # a traceback could show the URL
                cause = _describe_error(error)
            if not has_started:
                self.start_error = cause
                return
            if not (is_lost or self._stop_event.is_set()):
                self._on_status(f"{self.name} is lost ({cause}): reconnecting.")
            is_lost = True
            retry_seconds = min(max(2 * retry_seconds, _MIN_RETRY_SECONDS), _MAX_RETRY_SECONDS)

    def close(self) -> None:
        """Disconnect. This may wait for a timeout."""
        self._stop_event.set()
        self._thread.join()
