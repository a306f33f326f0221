"""What OpenCV's TIFF decoder gets wrong: unusual samples, no-data values and corrupt strips."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import tifffile
from PIL import ExifTags, TiffImagePlugin
from tifffile import COMPRESSION, PHOTOMETRIC, SAMPLEFORMAT

from act.errors import InputError

TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)  # the EXIF values that swap width and height
# For each EXIF orientation, after the transposition: the axes to reverse.
_FLIPPED_AXES = {2: (1,), 3: (0, 1), 4: (0,), 6: (1,), 7: (0, 1), 8: (0,)}
_OPENCV_UNSUPPORTED_DTYPES = ("float16", "uint32", "int64", "uint64")
_OPENCV_UNSUPPORTED_COMPRESSIONS = (COMPRESSION.LZMA, COMPRESSION.ZSTD, COMPRESSION.LERC)
_OPENCV_MAX_BANDS = 4
# Those in which libtiff detects corrupt data.
_CHECKED_COMPRESSIONS = (COMPRESSION.LZW, COMPRESSION.ADOBE_DEFLATE, COMPRESSION.DEFLATE)


class TiffLayout(NamedTuple):
    """How to read a TIFF file's first page. The defaults apply to other formats.

    Attributes:
        needs_tifffile: Whether OpenCV rejects it, scrambles its planes, or reduces it to 8 bits.
        hides_errors: Whether OpenCV returns an image even if the strips do not decompress.
        no_data_value: The value that GDAL's tag gives to the pixels without data.
        is_inverted: Whether the samples are unsigned and min-is-white, and the decoder returns them
            as they are stored.
    """

    needs_tifffile: bool = False
    hides_errors: bool = False
    no_data_value: float | None = None
    is_inverted: bool = False


def read_tiff_layout(page: tifffile.TiffPage) -> TiffLayout:
    """Return the layout of `page`. Raise an `InputError` if its bands are not an image's."""
    is_planar = page.axes.startswith("S")
    is_grey_with_alpha = page.samplesperpixel == 2
    needs_tifffile = (
        str(page.dtype) in _OPENCV_UNSUPPORTED_DTYPES
        or page.compression in _OPENCV_UNSUPPORTED_COMPRESSIONS
        or (page.bitspersample > 8 and (is_planar or is_grey_with_alpha))
    )
    if page.samplesperpixel > _OPENCV_MAX_BANDS and not needs_tifffile:
        raise InputError(
            f"the image has {page.samplesperpixel} bands: save the thermal band, or the red, "
            "green and blue bands, as a file of their own"
        )
    is_deep = page.bitspersample > 8
    is_inverted = (
        (is_deep or needs_tifffile)
        and page.photometric == PHOTOMETRIC.MINISWHITE
        and "PhotometricInterpretation" in page.tags
        and page.sampleformat == SAMPLEFORMAT.UINT
    )
    return TiffLayout(
        needs_tifffile,
        hides_errors=page.compression in _CHECKED_COMPRESSIONS and not (needs_tifffile or is_deep),
        no_data_value=page.nodata if is_deep and "GDAL_NODATA" in page.tags else None,
        is_inverted=is_inverted,
    )


def decode_tiff(path: str | Path) -> np.ndarray | None:
    """Decode a TIFF file's first page as OpenCV would: rotated, and as (H, W) or BGR (H, W, 3).

    Returns None if the file is corrupt.
    """
    with tifffile.TiffFile(path) as file:
        page = file.pages.first
        orientation = page.tags.valueof(ExifTags.Base.Orientation)
        if page.compression not in tifffile.TIFF.DECOMPRESSORS or (
            page.predictor not in tifffile.TIFF.UNPREDICTORS
        ):
            raise InputError(
                f"the compression of this {page.dtype} TIFF file needs another package: run "
                "`pip install imagecodecs`, or save the file uncompressed"
            )
        try:
            image = page.asarray()
        except Exception:  # the codecs raise many exception types for corrupt bytes
            return None
    if "S" in page.axes:
        image = np.moveaxis(image, page.axes.index("S"), -1)
        image = image[..., 2::-1] if image.shape[-1] >= 3 else image[..., 0]
    if orientation in TRANSPOSING_ORIENTATIONS:
        image = image.swapaxes(0, 1)
    image = np.flip(image, _FLIPPED_AXES.get(orientation, ()))
    return np.ascontiguousarray(image, np.float32 if image.dtype == np.float16 else None)


def has_corrupt_strips(path: str | Path) -> bool:
    """Return whether Pillow, which does not ignore libtiff's errors, fails to decompress a file."""
    try:
        with TiffImagePlugin.TiffImageFile(path) as image:
            image.load()
    except (SyntaxError, ValueError):  # Pillow does not support the layout
        return False
    except OSError:
        return True
    return False


def interpret_samples(image: np.ndarray, layout: TiffLayout) -> np.ndarray:
    """Invert min-is-white samples, and mark the pixels without data as thermal scaling expects.

    The mark is 0 in an unsigned image, and otherwise NaN.
    """
    samples = ~image if layout.is_inverted else image
    if layout.no_data_value is None:
        return samples
    return np.where(
        image == layout.no_data_value, 0 if image.dtype.kind == "u" else np.nan, samples
    )
