"""Reading a pair's images from their files, into its reference frame."""

import math
from contextlib import suppress

import cv2
import numpy as np

from act.calibration.preprocessing import PairPreprocessor, ReferenceFrame
from act.datasets.index.cache import (
    compute_code_signature,
    compute_digest,
    get_cache_directory,
    get_file_signature,
)
from act.datasets.index.pairing import PairPaths
from act.errors import InputError, prefix_errors
from act.formats.images import read_image, read_image_size
from act.runtime.filesystem import write_private_file
from act.structures.size import get_image_size

_MAX_UNCACHED_AREA_RATIO = 2  # RGB pixels per IR pixel, above which the warped image is cached


def _read_warped_rgb(
    path: str, preprocessor: PairPreprocessor, frame: ReferenceFrame
) -> np.ndarray:
    """Return a large RGB image in `frame`, from the cache if possible.

    The cached copy is lossless, so training sees the same pixels as prediction.
    """
    geometry = frame.size, frame.matrices["rgb"].tolist(), frame.lens
    key = compute_digest(get_file_signature(path), geometry, compute_code_signature())
    cache_path = get_cache_directory() / "warped" / compute_digest(path) / f"{key}.png"
    with suppress(OSError, InputError):
        return read_image(cache_path)
    image = frame.warp_image(preprocessor.to_uint8(read_image(path), "rgb"), "rgb")
    with suppress(OSError):
        for stale_path in cache_path.parent.glob("*.png"):
            stale_path.unlink()
        write_private_file(cache_path, cv2.imencode(".png", image[..., ::-1])[1].tobytes())
    return image


def read_pair(
    paths: PairPaths, preprocessor: PairPreprocessor, subdirectory: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return the RGB and the IR image, both (H, W, 3) uint8 in the pair's reference frame.

    Args:
        paths: The RGB and the IR file.
        preprocessor: Maps both images to the reference frame.
        subdirectory: The pair's directory below the image directory, which selects its calibration.
    """
    rgb_path, ir_path = paths
    ir = read_image(ir_path)
    ir_size = get_image_size(ir)
    rgb_size = ir_size if rgb_path == ir_path else read_image_size(rgb_path)
    if math.prod(rgb_size) > _MAX_UNCACHED_AREA_RATIO * math.prod(ir_size):
        frame = preprocessor.get_frame(rgb_size, ir_size, subdirectory)
        rgb = _read_warped_rgb(rgb_path, preprocessor, frame)
        return rgb, frame.warp_image(preprocessor.to_uint8(ir, "ir"), "ir")
    rgb = ir if rgb_path == ir_path else read_image(rgb_path)
    with prefix_errors(rgb_path):
        return preprocessor(rgb, ir, subdirectory)[:2]
