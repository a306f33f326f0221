"""A minimal RTSP server on the loopback interface, which sends generated frames in real time."""

import base64
import itertools
import re
import socketserver
import struct
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from fractions import Fraction
from urllib.parse import quote

import av
import numpy as np

_SESSION_DESCRIPTION = (
    "v=0\r\no=- 0 0 IN IP4 127.0.0.1\r\ns=-\r\nt=0 0\r\nm=video 0 RTP/AVP 96\r\n"
    "a=rtpmap:96 H264/90000\r\na=fmtp:96 packetization-mode=1\r\na=control:video\r\n"
)


def encode_frames(images: Iterable[np.ndarray], fps: int) -> list[list[bytes]]:
    """Return the H.264 NAL units of each image. Every tenth is a keyframe."""
    codec = av.CodecContext.create("libx264", "w")
    codec.time_base, codec.pix_fmt = Fraction(1, fps), "yuv420p"
    codec.options = {"preset": "ultrafast", "tune": "zerolatency", "g": "10", "qp": "24"}
    codec.options["x264-params"] = "slice-max-size=30000"  # a unit must fit one RTP packet
    frames = []
    for index, image in enumerate(images):
        if index == 0:
            codec.height, codec.width = image.shape[:2]
        frame = av.VideoFrame.from_ndarray(image, "rgb24")
        frame.pts = index
        (packet,) = codec.encode(frame)
        frames.append(re.split(rb"\x00?\x00\x00\x01", bytes(packet))[1:])
    return frames


class _Connection(socketserver.StreamRequestHandler):
    server: "RtspServer"
    disable_nagle_algorithm = True

    def _send_response(self, sequence: str, status: str, headers: str = "", body: str = "") -> None:
        head = f"RTSP/1.0 {status}\r\nCSeq: {sequence}\r\n{headers}Content-Length: {len(body)}"
        self.wfile.write(f"{head}\r\n\r\n{body}".encode())

    def _send_frames(self) -> None:
        server, packet_numbers = self.server, itertools.count()
        for index in itertools.count(int((time.monotonic() - server.start_time) * server.fps) + 1):
            time.sleep(max(server.get_frame_time(index) - time.monotonic(), 0))
            if server.is_down:
                return
            units = [] if server.is_stalled else server.frames[index % len(server.frames)]
            for unit in units:
                payload_type = 96 | 128 * (unit is units[-1])  # with the marker of a frame's end
                number, timestamp = next(packet_numbers) % 2**16, index * 90_000 // server.fps
                packet = struct.pack(">BBHII", 0x80, payload_type, number, timestamp, 1) + unit
                self.wfile.write(struct.pack(">cBH", b"$", 0, len(packet)) + packet)

    def handle(self) -> None:
        with suppress(ConnectionError):
            while (request := self.rfile.readline()) and not self.server.is_down:
                lines = itertools.takewhile(bytes.strip, self.rfile)
                headers = dict(line.decode().strip().split(": ", 1) for line in lines)
                sequence, method = headers["CSeq"], request.split()[0]
                if headers.get("Authorization") != self.server.authorization:
                    challenge = 'WWW-Authenticate: Basic realm="camera"\r\n'
                    self._send_response(sequence, "401 Unauthorized", challenge)
                elif method == b"DESCRIBE":
                    content_type = "Content-Type: application/sdp\r\n"
                    self._send_response(sequence, "200 OK", content_type, _SESSION_DESCRIPTION)
                else:
                    transport = "Transport: RTP/AVP/TCP;unicast;interleaved=0-1\r\n"
                    self._send_response(sequence, "200 OK", f"Session: 1\r\n{transport}")
                    if method == b"PLAY":
                        return self._send_frames()


class RtspServer(socketserver.ThreadingTCPServer):
    """One camera, which repeats the `frames` of `encode_frames`, and requires `password`.

    Attributes:
        url: The address, with the password.
        start_time: The `time.monotonic` of frame 0. Cameras with the same one are synchronous.
        is_down: While it is set, every connection is closed.
        is_stalled: While it is set, connections stay open, and get no frames.
    """

    daemon_threads = True
    is_down = is_stalled = False

    def __init__(self, frames: list[list[bytes]], fps: int, password: str, start_time: float):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.frames, self.fps, self.start_time = frames, fps, start_time
        self.authorization = f"Basic {base64.b64encode(f'pilot:{password}'.encode()).decode()}"
        self.url = f"rtsp://pilot:{quote(password, '')}@127.0.0.1:{self.server_address[1]}/camera"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def get_frame_time(self, index: int) -> float:
        """Return the `time.monotonic` at which the frame `index` is sent."""
        return self.start_time + index / self.fps

    def server_close(self) -> None:
        """Close all connections, and stop."""
        self.is_down = True
        self.shutdown()
        super().server_close()
