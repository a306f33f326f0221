"""Generated flights as pairs of videos: a camera that moves along a strip of textured ground."""

import cv2
import numpy as np

from tests.helpers.datasets import SIZE
from tests.helpers.videos import write_video


def make_ground(seed, width):
    """Return a strip (H, `width`, 3) of smooth noise, as high as `SIZE`."""
    noise = np.random.default_rng(seed).integers(0, 256, (SIZE[1] // 8, width // 8, 1), np.uint8)
    return cv2.resize(noise.repeat(3, 2), (width, SIZE[1]), interpolation=cv2.INTER_CUBIC)


def make_frames(seed, positions):
    """Return the image at each of the camera's x `positions`."""
    ground = make_ground(seed, max(positions) + SIZE[0])
    return [ground[:, x : x + SIZE[0]].copy() for x in positions]


def write_flight(root, name, frames, fps=4):
    """Write `frames` as the videos rgb/`name`.avi and ir/`name`.avi."""
    for modality in ("rgb", "ir"):
        (path := root / modality / f"{name}.avi").parent.mkdir(parents=True, exist_ok=True)
        write_video(path, frames, fps)
