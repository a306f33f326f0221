"""Demuxing a video stream with PyAV, and detecting the data that its container has lost.

FFmpeg skips unreadable data without an error, so each container needs its own evidence of a loss.
"""

import re
import struct
from bisect import bisect_left
from collections.abc import Callable, Iterator
from typing import BinaryIO

import av
from av.container import InputContainer

from act.formats.jpeg import has_zeroed_data

# These demuxers read only their own file. Playlists and concat scripts open other files or URLs.
_DEMUXERS = "mov,matroska,avi,mpegts,mpeg,mpegvideo,m4v,h264,hevc,mjpeg,flv,asf,mxf,nut"
_RIFF_HEADER = struct.Struct("<4sI")
_RIFF_LIST_IDS = (b"RIFF", b"LIST")
_RIFF_LIST_TYPE_BYTES = 4
_MAX_MATROSKA_HEADER_BYTES = 64  # between two packets: the headers of a cluster and a block
_MAX_FRAME_INTERVALS = 1.5  # between consecutive frames, allowing for rounded timestamps
_MAX_DURATION_ERROR_SECONDS = 0.1
_UNKNOWN_AVI_LENGTH = 2**30  # FFmpeg writes it to a pipe
_MP4_BOX_HEADER = struct.Struct(">I4sQ")  # the last field exists only if the first is 1
_TS_SYNC_BYTE = 0x47
_TS_PACKET_BYTES = 188
_TS_PREFIX_SIZES = (0, 4)  # M2TS puts a timestamp before each packet
# H.264 and HEVC escape zero bytes, so a run of them can only be padding before a start code.
_ZEROED_SECTOR = bytes(512)
_ZEROS_WITHIN_NAL_UNIT = re.compile(rb"(?<!\0)\0{512,}+[^\1]")


def _has_zeroed_nal_unit(content: bytes) -> bool:
    return _ZEROED_SECTOR in content and bool(_ZEROS_WITHIN_NAL_UNIT.search(content))


# The decoders accept a zeroed disk sector as valid data.
_ZERO_CHECKS: dict[str, Callable[[bytes], bool]] = dict(
    mjpeg=has_zeroed_data, h264=_has_zeroed_nal_unit, hevc=_has_zeroed_nal_unit
)


def open_container(file: BinaryIO) -> InputContainer:
    """Open `file` for demuxing. FFmpeg interprets neither its name nor references to others."""
    options = dict(format_whitelist=_DEMUXERS, protocol_whitelist="none")
    return av.open(file, "r", container_options=options)


class Demuxer:
    """The packets of a video stream. Subclasses add the checks of one container format.

    Attributes:
        fps: The stream's average frame rate.
        frame_count: The number of frames that the container states, or 0 if it states none.
    """

    def __init__(self, container: InputContainer, stream: av.VideoStream, file: BinaryIO) -> None:
        self.container = container
        self.stream = stream
        self.file = file
        # Either rate may count fields, or the empty chunks of an AVI file.
        rates = filter(None, (stream.average_rate, stream.guessed_rate))
        self.fps = min(map(float, rates))
        self.frame_count = self._count_frames()

    def _count_frames(self) -> int:
        return 0

    def _read_bytes(self, position: int, size: int) -> bytes:
        """Read from the file without moving FFmpeg's position in it."""
        demuxer_position = self.file.tell()
        self.file.seek(position)
        content = self.file.read(size)
        self.file.seek(demuxer_position)
        return content

    def _iter_checked_packets(self) -> Iterator[av.Packet | None]:
        """Yield the packets, and None at each loss that the container's structure shows."""
        return (packet for packet in self.container.demux(self.stream) if packet.size)

    def iter_packets(self) -> Iterator[av.Packet | None]:
        """Yield the packets in decoding order, and None in place of lost or corrupt ones."""
        is_zeroed = _ZERO_CHECKS.get(self.stream.cctx.name)
        try:
            for packet in self._iter_checked_packets():
                if packet is None or packet.is_corrupt or (is_zeroed and is_zeroed(bytes(packet))):
                    yield None
                else:
                    yield packet
        except av.FFmpegError:
            yield None

    def get_frame_seconds(self, frame: av.VideoFrame) -> float | None:
        """Return the time of `frame` since the start of the stream, or None if it has none."""
        if (timestamp := frame.best_effort_timestamp) is None:
            return None
        return float((timestamp - (self.stream.start_time or 0)) * self.stream.time_base)


class _Mp4Demuxer(Demuxer):
    """MP4 and QuickTime, whose index lists every packet, including those that edits hide."""

    def _count_frames(self) -> int:
        return sum(not entry.is_discard for entry in self.stream.index_entries if entry.size)

    def _has_lost_fragments(self) -> bool:
        """Return whether the file is fragmented, so has no complete index, and has a broken box."""
        position, is_fragmented = 0, False
        while header := self._read_bytes(position, _MP4_BOX_HEADER.size):
            size, box_type, long_size = _MP4_BOX_HEADER.unpack(
                header.ljust(_MP4_BOX_HEADER.size, b"\0")
            )
            is_fragmented |= box_type == b"moof"
            size = long_size if size == 1 else size
            if not (size and box_type.isalnum()) or position + size > (self.container.size or 0):
                return is_fragmented
            position += size
        return False

    def _iter_checked_packets(self) -> Iterator[av.Packet | None]:
        visible_count = 0
        for packet in super()._iter_checked_packets():
            visible_count += packet is not None and not packet.is_discard
            yield packet
        if visible_count < self.frame_count or self._has_lost_fragments():
            yield None


class _MatroskaDemuxer(Demuxer):
    """Matroska and WebM. Unlike a variable frame rate, a loss also leaves unread bytes."""

    def _count_frames(self) -> int:
        try:
            hours, minutes, seconds = map(float, self.stream.metadata["DURATION"].split(":"))
            start_seconds = float((self.stream.start_time or 0) * self.stream.time_base)
            return max(round((3600 * hours + 60 * minutes + seconds - start_seconds) * self.fps), 0)
        except (KeyError, ValueError, OverflowError):
            return 0

    def _iter_checked_packets(self) -> Iterator[av.Packet | None]:
        max_interval = _MAX_FRAME_INTERVALS / self.fps
        block_start = block_end = skipped_byte_count = 0
        end_seconds = 0.0  # of all streams, since audio may outlast the video
        video_seconds = float((self.stream.start_time or 0) * self.stream.time_base)
        for packet in self.container.demux():
            if not packet.size or packet.pos is None:
                continue
            if packet.pos != block_start:  # laced audio packets share a block
                gap_byte_count = packet.pos - (block_end or packet.pos)
                skipped_byte_count = max(skipped_byte_count, gap_byte_count)
                block_start = block_end = packet.pos
            block_end += packet.size
            seconds = float((packet.pts or 0) * packet.time_base)
            end_seconds = max(end_seconds, seconds + (packet.duration or 0) * packet.time_base)
            if packet.stream_index == self.stream.index:
                has_time_gap = seconds - video_seconds > max_interval
                if has_time_gap and skipped_byte_count > _MAX_MATROSKA_HEADER_BYTES:
                    yield None
                video_seconds, skipped_byte_count = max(seconds, video_seconds), 0
                yield packet
        if self.container.duration_estimation_method != "bitrate":
            missing_seconds = (self.container.duration or 0) / av.time_base - end_seconds
            if missing_seconds > max(max_interval, _MAX_DURATION_ERROR_SECONDS):
                yield None


class _AviDemuxer(Demuxer):
    """AVI, which has no timestamps. FFmpeg counts the chunks, so a loss shifts all later frames."""

    @property
    def _chunk_count(self) -> int:
        """The number of chunks that the header states, or 0."""
        return self.stream.frames if self.stream.frames < _UNKNOWN_AVI_LENGTH else 0

    @property
    def _frame_duration(self) -> float:
        """The number of chunks for each frame. All but one of them are empty."""
        return 1 / (self.fps * self.stream.time_base)

    def _count_frames(self) -> int:
        return round(self._chunk_count / self._frame_duration)

    def _is_last_frame(self, timestamp: int) -> bool:
        return timestamp + _MAX_FRAME_INTERVALS * self._frame_duration >= self._chunk_count

    def _is_chunk_sequence(self, start: int, end: int) -> bool:
        """Return whether the bytes from `start` to `end` are complete RIFF chunks."""
        while (start := start + start % 2) < end:
            chunk_id, size = _RIFF_HEADER.unpack(self._read_bytes(start, _RIFF_HEADER.size))
            if not chunk_id.isalnum():
                break
            start += _RIFF_HEADER.size
            start += _RIFF_LIST_TYPE_BYTES if chunk_id in _RIFF_LIST_IDS else size
        return start == end

    def _find_indexed_timestamp(self, chunk_start: int) -> int | None:
        entries = self.stream.index_entries
        index = bisect_left(entries, chunk_start, key=lambda entry: entry.pos)
        is_indexed = index < len(entries) and entries[index].pos == chunk_start
        return entries[index].timestamp if is_indexed else None

    def _iter_checked_packets(self) -> Iterator[av.Packet | None]:
        entries = self.stream.index_entries
        # Without an index in the file, FFmpeg lists the chunks that it has read so far.
        has_index = bool(
            self._chunk_count and len(entries) and self._is_last_frame(entries[-1].timestamp)
        )
        chunk_end = entries[0].pos if has_index else None
        timestamp = lost_chunk_count = 0
        for packet in self.container.demux(self.stream):
            if not packet.size or packet.pos is None or packet.dts is None:
                continue
            chunk_start = packet.pos - _RIFF_HEADER.size
            if chunk_end is not None and not self._is_chunk_sequence(chunk_end, chunk_start):
                true_timestamp = self._find_indexed_timestamp(chunk_start) if has_index else None
                if true_timestamp != packet.dts + lost_chunk_count:
                    yield None
                    if true_timestamp is None:
                        return  # the time of every later frame is unknown
                    lost_chunk_count = true_timestamp - packet.dts
            chunk_end = packet.pos + packet.size
            packet.dts = timestamp = packet.dts + lost_chunk_count
            yield packet
        if not self._is_last_frame(timestamp):
            yield None

    def get_frame_seconds(self, frame: av.VideoFrame) -> float | None:
        """Return the decoding time of the packet that completed `frame`, less the codec's delay."""
        if frame.dts is None:
            return None
        seconds = float((frame.dts - (self.stream.start_time or 0)) * self.stream.time_base)
        return max(seconds - self.stream.cctx.reorder_depth / self.fps, 0.0)


class _TransportStreamDemuxer(Demuxer):
    """MPEG-TS. Unlike a variable frame rate, a loss also breaks the continuity counters."""

    def _is_continuous(self, start: int, end: int, prefix_size: int) -> bool:
        """Return whether no transport packet is lost from that at `start` to that at `end`."""
        packet_size = prefix_size + _TS_PACKET_BYTES
        if (end - start) % packet_size:
            return False
        counter = None
        for position in range(start + prefix_size, end + packet_size, packet_size):
            sync_byte, id_bits, flags = struct.unpack(">BHB", self._read_bytes(position, 4))
            if sync_byte != _TS_SYNC_BYTE:
                return False
            if id_bits & 0x1FFF == self.stream.id:
                if counter is not None and (flags - counter) % 16 > 1:
                    return False
                counter = flags
        return True

    def _iter_checked_packets(self) -> Iterator[av.Packet | None]:
        max_duration = _MAX_FRAME_INTERVALS / (self.fps * self.stream.time_base)
        position, timestamp = -1, 0  # of the previous packet
        for packet in super()._iter_checked_packets():
            if packet is not None and packet.pos is not None and packet.dts is not None:
                if (
                    0 <= position < packet.pos
                    and packet.dts - timestamp > max_duration
                    and not any(
                        self._is_continuous(position, packet.pos, size) for size in _TS_PREFIX_SIZES
                    )
                ):
                    yield None
                position, timestamp = packet.pos, packet.dts
            yield packet


_DEMUXER_TYPES = dict(
    mov=_Mp4Demuxer, matroska=_MatroskaDemuxer, avi=_AviDemuxer, mpegts=_TransportStreamDemuxer
)


def build_demuxer(container: InputContainer, file: BinaryIO) -> Demuxer | None:
    """Return the demuxer of the main video stream, or None if there is no decodable one."""
    stream = container.streams.best("video")
    if not (isinstance(stream, av.VideoStream) and stream.cctx and stream.guessed_rate):
        return None
    demuxer_type = _DEMUXER_TYPES.get(container.format.name.partition(",")[0], Demuxer)
    return demuxer_type(container, stream, file)
