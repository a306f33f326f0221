"""Run-length encoded masks, as COCO and CVAT store them."""

from collections.abc import Sequence

import cv2
import numpy as np


def decompress_run_lengths(text: str) -> list[int]:
    """Decode COCO's string form of run lengths.

    A character holds five bits of a signed number, and a continuation bit. From the fourth on, a
    number is the difference from the previous run of the same value.
    """
    run_lengths: list[int] = []
    value = shift = 0
    for character in text:
        bits = ord(character) - ord("0")
        value |= (bits & 0x1F) << shift
        shift += 5
        if not bits & 0x20:
            if bits & 0x10:
                value -= 1 << shift
            run_lengths.append(value + (run_lengths[-2] if len(run_lengths) > 2 else 0))
            value = shift = 0
    return run_lengths


def compute_mask_box(
    run_lengths: Sequence[float], line_length: float, column_major: bool = False
) -> tuple[float, float, float, float, float]:
    """Return the minimum-area rectangle around a mask, as (cx, cy, w, h, degrees clockwise).

    Args:
        run_lengths: The alternating counts of background and object pixels.
        line_length: The mask's width, or its height if `column_major`.
        column_major: Whether the runs follow the columns instead of the rows.
    """
    if line_length < 1 or not all(0 <= length < 2**40 for length in run_lengths):
        raise ValueError("the mask has an invalid size or run length: export it again")
    boundaries = np.cumsum(run_lengths)
    stops = boundaries[1::2]
    starts = boundaries[::2][: len(stops)]
    firsts, lasts = starts[stops > starts], stops[stops > starts] - 1
    if not len(firsts):
        raise ValueError("the mask is empty: remove the object")
    # The convex hull of a run depends on its ends, and on its first and last line break.
    breaks = np.concatenate([firsts // line_length + 1, lasts // line_length]) * line_length
    breaks = breaks[np.tile(firsts // line_length < lasts // line_length, 2)]
    lines, offsets = np.divmod(np.concatenate([firsts, lasts, breaks - 1, breaks]), line_length)
    pixels = np.column_stack([lines, offsets] if column_major else [offsets, lines])
    (x, y), (width, height), degrees = cv2.minAreaRect(pixels.astype(np.float32))
    return x + 0.5, y + 0.5, width + 1, height + 1, degrees
