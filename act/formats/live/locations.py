"""The URLs and device names of live cameras. This module imports nothing slow.

A password may be in any part of a URL, so no part of one is ever printed or written.
"""

import os
import re
import sys
from collections.abc import Iterable

from act.errors import InputError

URL_SCHEMES = "rtsp", "rtsps", "rtmp", "rtmps", "http", "https", "srt", "udp", "rtp", "tcp"
_URL = re.compile(r"\s*([a-z][a-z0-9+]+)://", re.IGNORECASE)
_DEVICE = re.compile(r"\d{1,2}|/dev/(video\d+|v4l/.+)|video=.+")
# What follows a stream's scheme; or in a mistyped URL, what follows the colon before an @.
_PRIVATE_PART = re.compile(rf"(?:{'|'.join(URL_SCHEMES)}):(.+)|\w\w:(.+@.*)", re.I | re.DOTALL)


def is_live_location(location: str) -> bool:
    """Return whether `location` is a URL or a camera device, and not a file or a directory."""
    if _DEVICE.fullmatch(location):
        return not (os.path.isfile(location) or os.path.isdir(location))
    return bool(_URL.match(location))


def resolve_location(location: str) -> tuple[str, str | None]:
    """Return FFmpeg's name of a live `location`, and its input format if it is a device."""
    if match := _URL.match(location):
        if (scheme := match[1].lower()) not in URL_SCHEMES:
            raise InputError(f"the URL's scheme is not supported: use {', '.join(URL_SCHEMES)}")
        return f"{scheme}://{location[match.end() :].strip()}", None
    if not _DEVICE.fullmatch(location):
        raise InputError("it is not a URL or a camera device: give live cameras for both, or files")
    if sys.platform == "win32":
        if location.isdigit():
            raise InputError("Windows needs the camera's name: give video=NAME")
        return location, "dshow"
    if sys.platform == "darwin":
        return location.removeprefix("video="), "avfoundation"
    return f"/dev/video{location}" if location.isdigit() else location, "v4l2"


def redact_urls(text: str, arguments: Iterable[str]) -> str:
    """Return `text` without the URLs in the command line `arguments`, except for their schemes.

    A message may show a URL quoted, or normalised as a path, so its punctuation need not match.
    If it shows only the start of a URL, such as a parent directory, the credentials are removed.
    """
    for argument in arguments:
        if match := _PRIVATE_PART.search(argument):
            private_part = match[1] or match[2]
            credentials = private_part.rpartition("@")[0]
            for part, suffix in ((private_part, ""), (credentials, r"\W*(?=@)")):
                if words := re.findall(r"\w+", part):
                    text = re.sub(r"\W+".join(words) + suffix, "***", text)
    return text
