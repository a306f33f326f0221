"""Detection of corrupt JPEG scan data, which libjpeg replaces with grey or shifted blocks.

libjpeg only prints a warning for such data, and OpenCV then returns an image. Baseline files with
one scan, as cameras write them, are checked here, and progressive files by FFmpeg's decoder.
"""

import re
import struct
from typing import NamedTuple

_BASELINE_FRAME_MARKERS = (0xC0, 0xC1)
_HUFFMAN_TABLES_MARKER = 0xC4
_SCAN_MARKER = 0xDA
_FIRST_RESTART_MARKER = 0xD0
_RESTART_MARKER_COUNT = 8
_AC_TABLE_CLASS = 0x10
_END_OF_BLOCK = b"\x00"
_END_MARKER = b"\xff\xd9"
_SEGMENT_START = re.compile(rb"\xff+([^\x00\xff])(..)", re.DOTALL)
_SCAN_END = re.compile(rb"\xff[^\x00\xd0-\xd7\xff]")
_RESTART_MARKER = re.compile(rb"\xff([\xd0-\xd7])")
_ZERO_RUN = bytes(128)  # longer than the flat blocks of one minimum coded unit
_LOOKAHEAD = bytes(16)  # libjpeg reads up to 8 bytes beyond the last block
_MAX_UNUSED_BYTES = 64  # some cameras append a few bytes to the scan


class JpegScan(NamedTuple):
    """The entropy-coded data of a baseline JPEG file.

    Attributes:
        header: The file's bytes before it.
        data: Its bytes, up to the first marker that is not a restart marker.
        allows_zero_runs: Whether zero bytes encode flat blocks. With other Huffman tables, they
            encode blocks whose coefficients are all equal, which no image has.
    """

    header: bytes
    data: bytes
    allows_zero_runs: bool

    @property
    def has_zero_run(self) -> bool:
        """Whether `data` has a run of zero bytes, as a lost disk sector leaves, before its end."""
        return _ZERO_RUN in self.data.rstrip(b"\x00\xff")

    @property
    def is_malformed(self) -> bool:
        """Whether `data` has restart markers out of sequence, or an impossible run of zeros."""
        markers = b"".join(_RESTART_MARKER.findall(self.data))
        return (not self.allows_zero_runs and self.has_zero_run) or any(
            marker != _FIRST_RESTART_MARKER + index % _RESTART_MARKER_COUNT
            for index, marker in enumerate(markers)
        )

    def build_unterminated_file(self) -> bytes:
        """Return the file without its end marker, so that decoding fails if blocks are missing."""
        return b"".join((self.header, self.data, _LOOKAHEAD))

    def build_truncated_file(self) -> bytes:
        """Return the file without its last blocks, so that it decodes only if it has too many."""
        return self.header + self.data.rstrip(b"\x00\xff")[:-_MAX_UNUSED_BYTES]


def _read_first_symbols(segment: bytes) -> dict[int, bytes]:
    """Return the symbol of the all-zero code of each Huffman table in a DHT segment, by its id."""
    symbols = {}
    while segment:
        table_id, code_counts, segment = segment[0], segment[1:17], segment[17:]
        symbols[table_id], segment = segment[:1], segment[sum(code_counts) :]
    return symbols


def find_baseline_scan(content: bytes) -> JpegScan | None:
    """Return the scan of a JPEG file's first image, or None unless it is a single baseline scan."""
    position = 2  # after the signature
    component_count = b""
    first_symbols: dict[int, bytes] = {}
    while match := _SEGMENT_START.match(content, position):
        marker = match[1][0]
        position = match.start(2) + struct.unpack(">H", match[2])[0]
        segment = content[match.end() : position]
        if marker in _BASELINE_FRAME_MARKERS:
            component_count = segment[5:6]
        elif marker == _HUFFMAN_TABLES_MARKER:
            first_symbols |= _read_first_symbols(segment)
        elif marker == _SCAN_MARKER:
            if len(segment) < 3 or segment[:1] != component_count:
                return None
            if not (end := _SCAN_END.search(content, position)):
                return None
            first_symbol = first_symbols.get(_AC_TABLE_CLASS | segment[2] & 0x0F)
            data = content[position : end.start()]
            return JpegScan(content[:position], data, first_symbol == _END_OF_BLOCK)
    return None


def is_progressive_jpeg_corrupt(content: bytes) -> bool:
    """Return whether FFmpeg finds invalid scan data. It overlooks a small fraction of errors."""
    import av

    decoder = av.CodecContext.create("mjpeg", "r")
    decoder.options["err_detect"] = "explode"
    try:
        decoder.decode(av.Packet(content))
    except av.FFmpegError as error:
        return isinstance(error, av.InvalidDataError)  # otherwise, it lacks a feature
    return False


def has_zeroed_data(content: bytes) -> bool:
    """Return whether zeros replace a part of a baseline JPEG file, without decoding it."""
    if _ZERO_RUN not in content:
        return False
    if content.endswith(_ZERO_RUN) and _END_MARKER not in content:
        return True
    scan = find_baseline_scan(content)
    return scan is not None and scan.is_malformed
