"""Image files. Decoded pixels are rotated as the EXIF tag says, and are in RGB channel order."""

import os
import warnings
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import cv2
import msgspec
import numpy as np
import tifffile
from PIL import BmpImagePlugin, ExifTags, Image, JpegImagePlugin, PngImagePlugin, WebPImagePlugin

from act.errors import CorruptImageError, InputError, prefix_errors
from act.formats.jpeg import find_baseline_scan, is_progressive_jpeg_corrupt
from act.formats.limits import MAX_IMAGE_PIXELS
from act.formats.text_files import format_open_error
from act.formats.tiff import (
    TRANSPOSING_ORIENTATIONS,
    TiffLayout,
    decode_tiff,
    has_corrupt_strips,
    interpret_samples,
    read_tiff_layout,
)
from act.runtime.filesystem import write_file
from act.structures.size import Size, get_image_size

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".tif", ".tiff", ".bmp")
THUMBNAIL_SIZE = 24  # the side length in pixels
CORRUPT_IMAGE_MESSAGE = "the file is corrupt or is not an image: replace it, or remove the pair"

_TOO_LARGE_MESSAGE = (
    f"the image has over {MAX_IMAGE_PIXELS // 10**6} million pixels: split it into tiles"
)
_MAX_JPEG_SIDE_LENGTH = 65_500
_JPEG_SIGNATURE = b"\xff\xd8"
_TIFF_SIGNATURES = (b"II", b"MM")
# Unlike `Image.open`, these do not warn of large images.
_PARSERS: dict[bytes, Callable[..., Image.Image]] = {
    _JPEG_SIGNATURE: JpegImagePlugin.JpegImageFile,
    b"\x89P": PngImagePlugin.PngImageFile,
    b"BM": BmpImagePlugin.BmpImageFile,
    b"RI": WebPImagePlugin.WebPImageFile,
}
_END_MARKERS = (b"\xff\xd9", b"IEND\xaeB`\x82")  # of JPEG and of PNG
# Unlike IMREAD_UNCHANGED, these flags apply the EXIF orientation and drop the alpha channel.
_IMREAD_NATIVE = cv2.IMREAD_ANYCOLOR | cv2.IMREAD_ANYDEPTH

# Pillow warns of unusual EXIF tags. `catch_warnings` is not thread-safe, and threads read headers.
warnings.filterwarnings("ignore", category=UserWarning, module=r"PIL\.TiffImagePlugin")


class ImageInfo(msgspec.Struct, array_like=True, gc=False):
    """The result of probing an image file.

    Attributes:
        size: The (width, height) after EXIF rotation.
        error: Why the file cannot be used, or "" if it is valid.
        thumbnail: THUMBNAIL_SIZE² greyscale uint8 pixels, if the probe decoded the image.
    """

    size: Size = (0, 0)
    error: str = ""
    thumbnail: bytes = b""


class CaptureTime(NamedTuple):
    """A time on a camera's clock in seconds since year 1, or 0, and the camera's make, or ""."""

    seconds: float = 0
    make: str = ""


class _Header(NamedTuple):
    size: Size  # after EXIF rotation
    is_jpeg: bool
    is_progressive: bool
    has_end_marker: bool  # if so, the file is not truncated
    tiff_layout: TiffLayout


def _read_header(path: str | Path) -> _Header:
    """Parse a file without decoding its pixels. Reject an image over `MAX_IMAGE_PIXELS`."""
    with open(path, "rb") as file:
        signature = file.read(2)
        file.seek(0)
        is_tiff = signature in _TIFF_SIGNATURES
        tiff_layout, is_progressive = TiffLayout(), False
        try:
            if is_tiff:
                page = tifffile.TiffFile(file).pages.first
                width, height = page.imagewidth, page.imagelength
                orientation = page.tags.valueof(ExifTags.Base.Orientation)
                tiff_layout = read_tiff_layout(page)
            else:
                image = _PARSERS[signature](file)
                width, height = image.size
                is_progressive = signature == _JPEG_SIGNATURE and "progressive" in image.info
                # PNG's override of `getexif` would decode the pixels.
                orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
            file.seek(-max(map(len, _END_MARKERS)), os.SEEK_END)
        except InputError:
            raise
        except Exception:  # the parsers raise many exception types for corrupt bytes
            raise CorruptImageError(CORRUPT_IMAGE_MESSAGE) from None
        if width * height > MAX_IMAGE_PIXELS:
            raise InputError(_TOO_LARGE_MESSAGE)
        has_end_marker = not is_tiff and file.read().endswith(_END_MARKERS)
    size = (height, width) if orientation in TRANSPOSING_ORIENTATIONS else (width, height)
    return _Header(size, signature == _JPEG_SIGNATURE, is_progressive, has_end_marker, tiff_layout)


def _decode_bytes(content: bytes, flags: int) -> np.ndarray | None:
    try:
        return cv2.imdecode(np.frombuffer(content, np.uint8), flags)
    except cv2.error:
        return None


def _decode_jpeg(content: bytes, flags: int) -> np.ndarray | None:
    """Decode a JPEG file. Return None if it is corrupt, even where libjpeg would only warn."""
    if (scan := find_baseline_scan(content)) is None:
        return _decode_bytes(content, flags)
    if scan.is_malformed or (
        scan.has_zero_run
        and _decode_bytes(scan.build_truncated_file(), cv2.IMREAD_REDUCED_GRAYSCALE_8) is not None
    ):
        return None
    return _decode_bytes(scan.build_unterminated_file(), flags)


def _decode_image(path: str | Path, header: _Header, flags: int) -> np.ndarray:
    layout = header.tiff_layout
    if layout.needs_tifffile:
        image = decode_tiff(path)
    else:
        content = Path(path).read_bytes()
        image = (_decode_jpeg if header.is_jpeg else _decode_bytes)(content, flags)
        if (header.is_progressive and is_progressive_jpeg_corrupt(content)) or (
            layout.hides_errors and has_corrupt_strips(path)
        ):
            image = None
    if image is None:
        raise CorruptImageError(CORRUPT_IMAGE_MESSAGE)
    return interpret_samples(image, layout)


def _make_thumbnail(image: np.ndarray) -> bytes:
    """Downscale `image` to greyscale uint8. Any other dtype is stretched to the full range."""
    finite = np.nan_to_num(image.astype(np.float32), posinf=0, neginf=0)
    thumbnail = cv2.resize(finite, (THUMBNAIL_SIZE, THUMBNAIL_SIZE), interpolation=cv2.INTER_AREA)
    thumbnail = np.atleast_3d(thumbnail).mean(2)
    if image.dtype != np.uint8:
        thumbnail = 255 * ((thumbnail - thumbnail.min()) / max(np.ptp(thumbnail), 1e-9))
    return np.rint(thumbnail).astype(np.uint8).tobytes()


def probe_image(path: str, decode: bool) -> ImageInfo:
    """Validate an image file, and return its size. An error is returned, not raised.

    Args:
        path: The file.
        decode: Whether to decode the pixels in any case. Otherwise a file with a valid header and
            end marker counts as valid.
    """
    try:
        header = _read_header(path)
        if header.has_end_marker and not decode:
            return ImageInfo(header.size)
        image = _decode_image(
            path, header, cv2.IMREAD_REDUCED_GRAYSCALE_8 if header.is_jpeg else _IMREAD_NATIVE
        )
    except InputError as error:
        return ImageInfo(error=str(error))
    except OSError as error:
        return ImageInfo(error=format_open_error(error))
    size = header.size if header.is_jpeg else get_image_size(image)
    return ImageInfo(size, thumbnail=_make_thumbnail(image))


def read_image_size(path: str | Path) -> Size:
    """Return the (width, height) after EXIF rotation, from the file's header."""
    with prefix_errors(path):
        return _read_header(path).size


def read_capture_time(path: str | Path) -> CaptureTime:
    """Return the EXIF capture time of a JPEG or a TIFF file."""
    try:
        with open(path, "rb") as file:
            exif = Image.Exif()
            is_tiff = file.read(2) in _TIFF_SIGNATURES
            file.seek(0)
            if is_tiff:
                exif.load_from_fp(file)
            else:
                exif = JpegImagePlugin.JpegImageFile(file).getexif()
            timestamp = exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal]
            make = exif.get(ExifTags.Base.Make, "").strip("\0 ")
        capture_time = datetime.strptime(timestamp.strip("\0 "), "%Y:%m:%d %H:%M:%S")
    except Exception:  # the parser raises many exception types for corrupt bytes
        return CaptureTime()
    return CaptureTime((capture_time - datetime.min).total_seconds(), make)


def read_image(path: str | Path) -> np.ndarray:
    """Read an image as (H, W, 3) uint8 RGB.

    An image of a greater bit depth keeps its dtype and values, and is (H, W) if it is greyscale.
    float16 becomes float32.
    """
    with prefix_errors(path):
        header = _read_header(path)  # rejects an oversized image before its pixels are allocated
        image = _decode_image(path, header, _IMREAD_NATIVE)
    if image.dtype == np.uint8:
        return cv2.cvtColor(image, cv2.COLOR_GRAY2RGB if image.ndim == 2 else cv2.COLOR_BGR2RGB)
    return image if image.ndim == 2 else image[..., ::-1]


def write_image(path: Path, image: np.ndarray) -> None:
    """Write an RGB or greyscale image in the format of `path`'s suffix. Create its directory.

    A dtype other than uint8 needs TIFF.
    An image that exceeds JPEG's maximum side length, such as a wide montage, is downscaled to it.
    """
    if path.suffix.lower() not in IMAGE_SUFFIXES:
        raise InputError(f"{path} does not have an image suffix: end it in .jpg or .png")
    size = get_image_size(image)
    if path.suffix.lower() in (".jpg", ".jpeg") and max(size) > _MAX_JPEG_SIDE_LENGTH:
        width, height = (max(length * _MAX_JPEG_SIDE_LENGTH // max(size), 1) for length in size)
        image = cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)
    _, encoded = cv2.imencode(
        path.suffix, image if image.ndim == 2 else cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    )
    write_file(path, encoded.tobytes())
