"""The newest pair of frames of two live cameras."""

import math
import statistics
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import ExitStack, closing
from functools import partial

from act.errors import InputError, prefix_errors
from act.formats.live.camera import LiveCamera, LiveFrame

# A camera is lost after this time without a frame, or this many of its frame intervals if longer.
_MIN_SILENCE_SECONDS, _SILENCE_INTERVAL_COUNT = 0.15, 2.5
_MIN_PAIRING_TOLERANCE_SECONDS = 0.1
_POLL_SECONDS = 0.02


class _FrameQueue:
    """The frames of one camera that may still be paired, of which the last is always kept."""

    def __init__(self) -> None:
        self.frames: deque[LiveFrame] = deque()
        self.taken_frame: LiveFrame | None = None
        self._intervals: deque[float] = deque(maxlen=7)

    @property
    def interval(self) -> float:
        return statistics.median_low(self._intervals or [0])

    def append_frame(self, frame: LiveFrame) -> None:
        if self.frames:
            self._intervals.append(frame.timestamp - self.frames[-1].timestamp)
        self.frames.append(frame)

    def is_alive(self, now: float) -> bool:
        timeout = max(_MIN_SILENCE_SECONDS, _SILENCE_INTERVAL_COUNT * self.interval)
        return bool(self.frames) and now - self.frames[-1].arrival_time <= timeout

    def find_nearest_frame(self, timestamp: float) -> LiveFrame:
        return min(self.frames, key=lambda frame: abs(frame.timestamp - timestamp))


class FramePairer:
    """Pairs the frames of `modalities` by time, and drops all but the newest pair.

    `offset` is the time in seconds by which RGB frames arrive later than the IR frames of the
    same instant.
    """

    def __init__(self, modalities: Iterable[str], offset: float = 0.0) -> None:
        self._queues = {modality: _FrameQueue() for modality in modalities}
        self._offset = offset
        self._taken_timestamp = -math.inf

    def _get_alive_queues(self, now: float) -> tuple[dict[str, _FrameQueue], float]:
        """Return the queues of the cameras that are not lost, and the last time that all have."""
        queues = {name: queue for name, queue in self._queues.items() if queue.is_alive(now)}
        return queues, min((q.frames[-1].timestamp for q in queues.values()), default=-math.inf)

    def add_frame(self, modality: str, frame: LiveFrame) -> None:
        """Add the next frame of a camera."""
        if modality == "rgb":
            frame = frame._replace(timestamp=frame.timestamp - self._offset)
        self._queues[modality].append_frame(frame)
        _, timestamp = self._get_alive_queues(frame.arrival_time)
        for queue in self._queues.values():
            while len(queue.frames) > 1 and queue.frames[1].timestamp <= timestamp:
                queue.frames.popleft()

    def take_frames(self, now: float) -> dict[str, LiveFrame]:
        """Return the newest pair by modality, without a lost camera. It is empty if none is new.

        The first result has all cameras.
        """
        queues, timestamp = self._get_alive_queues(now)
        if timestamp <= self._taken_timestamp:
            return {}
        tolerance = max(_MIN_PAIRING_TOLERANCE_SECONDS, *(q.interval for q in queues.values()))
        frames = {
            modality: frame
            for modality, queue in queues.items()
            if abs((frame := queue.find_nearest_frame(timestamp)).timestamp - timestamp)
            <= tolerance
        }
        is_incomplete = len(frames) < len(self._queues) and self._taken_timestamp == -math.inf
        if is_incomplete or any(frames[name] is queues[name].taken_frame for name in frames):
            return {}
        self._taken_timestamp = timestamp
        for modality, frame in frames.items():
            queues[modality].taken_frame = frame
        return frames


def iter_live_frames(
    locations: Mapping[str, str],
    on_status: Callable[[str], None],
    offset: float = 0.0,
    duration: float | None = None,
) -> Generator[dict[str, LiveFrame]]:
    """Yield the newest frames by modality whenever asked. Close the iterator to disconnect.

    Args:
        locations: The URL or the device of each modality.
        on_status: Receives a message, from another thread, when a camera is lost or back.
        offset: As in `FramePairer`.
        duration: The seconds from the first pair after which the iterator ends (default: never).

    Raises:
        InputError: If a camera gives no frame on its first connection.
    """
    if len(set(locations.values())) < len(locations):
        raise InputError("rgb and ir are the same stream: give each camera's own")
    pairer, condition = FramePairer(locations, offset), threading.Condition()

    def add_frame(modality: str, frame: LiveFrame) -> None:
        with condition:
            pairer.add_frame(modality, frame)
            condition.notify()

    with ExitStack() as stack:
        cameras = []
        for modality, location in locations.items():
            with prefix_errors(name := f"The {modality.upper()} stream"):
                camera = LiveCamera(name, location, partial(add_frame, modality), on_status)
            cameras.append(stack.enter_context(closing(camera)))
        end_time = math.inf
        while (now := time.monotonic()) < end_time:
            for camera in cameras:
                if camera.start_error:
                    raise InputError(
                        f"{camera.name} cannot be read ({camera.start_error}): check its address "
                        "and its password, in which / ? # and % must be percent-encoded"
                    )
            with condition:
                if not (frames := pairer.take_frames(now)):
                    condition.wait(_POLL_SECONDS)
                    continue
            end_time = min(end_time, now + (duration or math.inf))
            yield frames
