"""Loaded models and inputs for the inference tests."""

from dataclasses import replace

import numpy as np

from act import Detector
from act.engine.storage import load_for_inference
from act.formats.images import read_image
from tests.helpers.videos import write_video


def load_float32_detector(path, device=None):
    """Load a model that runs in float32, so that different batch sizes give the same scores."""
    return Detector(replace(load_for_inference(path, device), precision="float32"))


def get_pair_paths(data_directory, stem="0012"):
    return [data_directory / modality / f"{stem}.jpg" for modality in ("rgb", "ir")]


def read_pair_images(data_directory, stem="0012"):
    return [read_image(path) for path in get_pair_paths(data_directory, stem)]


def write_clock_video(path, fps, seconds):
    """Write a video whose grey level is 50 times its time in seconds."""
    levels = (round(50 * index / fps) for index in range(fps * seconds))
    return write_video(path, (np.full((48, 64, 3), level, np.uint8) for level in levels), fps)
