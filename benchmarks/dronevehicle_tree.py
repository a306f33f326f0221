"""A synthetic data set in DroneVehicle's layout, with every defect that the real download has."""

import os
from collections import Counter
from pathlib import Path

import cv2
import numpy as np

# Each raw class name of the annotation files, with its class and its frequency.
_RAW_NAMES, _CLASS_NAMES, _FREQUENCIES = zip(
    ("car", "car", 0.86),
    ("truck", "truck", 0.04),
    ("bus", "bus", 0.03),
    ("van", "van", 0.03),
    ("feright_car", "freight_car", 0.02),
    ("feright car", "freight_car", 0.015),
    ("feright", "freight_car", 0.005),
    strict=True,
)
# The raw names that occur in only a few IR training files, by pair number. "truvk" is a truck.
_RARE_RAW_NAMES = {1: "truvk", 2: "*", 3: "*"}
_AXIS_ALIGNED_FRACTION = 0.068
_OUTSIDE_FRACTION = 0.012  # of the boxes, whose centre is in the white border
_MISSING_GEOMETRY_PERIOD = 480  # one in this many pairs has an object without coordinates
_DISTINCT_IMAGE_COUNT = 32  # all other images are hard links to these
_DIRECTORY_SUFFIXES = dict(rgb="", ir="r")


def _generate_jpeg(rng: np.random.Generator) -> bytes:
    """Return an image with the white border, and with enough noise for a realistic file size."""
    background = cv2.resize(rng.uniform(40, 200, (16, 20, 3)), (640, 512))
    image = (background + rng.normal(0, 9, (512, 640, 3))).clip(0, 255)
    padded = np.pad(image, ((100, 100), (100, 100), (0, 0)), constant_values=255)
    return cv2.imencode(".jpg", padded.astype(np.uint8))[1].tobytes()


def _format_object(raw_name: str, geometry: str) -> str:
    return (
        f"\t<object>\n\t\t<name>{raw_name}</name>\n\t\t<pose>Unspecified</pose>\n\t\t<truncated>0"
        f"</truncated>\n\t\t<difficult>0</difficult>\n\t\t{geometry}\n\t</object>\n"
    )


def _format_geometry(x: int, y: int, is_axis_aligned: bool) -> str:
    if is_axis_aligned:
        tag = "bndbox"
        coordinates = dict(xmin=x - 24, ymin=y - 12, xmax=x + 24, ymax=y + 12)
    else:
        tag = "polygon"
        coordinates = dict(
            x1=x - 14, y1=y - 23, x2=x + 26, y2=y + 7, x3=x + 14, y3=y + 23, x4=x - 26, y4=y - 7
        )
    elements = "".join(f"\n\t\t\t<{key}>{value}</{key}>" for key, value in coordinates.items())
    return f"<{tag}>{elements}\n\t\t</{tag}>"


def _write_image(
    directory: Path, number: int, jpegs: list[bytes], is_corrupt: bool, corrupt_numbers: set[int]
) -> None:
    """Write the image of pair `number`, as a hard link if a valid file has the same content."""
    path = directory / f"{number:05}.jpg"
    original_number = number % len(jpegs)
    content = jpegs[original_number]
    if is_corrupt:
        path.write_bytes([b"", content[:5000], bytes(3000)][number % 3])
    elif 0 < original_number < number and original_number not in corrupt_numbers:
        os.link(directory / f"{original_number:05}.jpg", path)
    else:
        path.write_bytes(content)


def _write_annotations(
    path: Path, rng: np.random.Generator, box_count: int, extra_objects: list[str]
) -> tuple[Counter, Counter]:
    """Write `box_count` random objects, followed by the XML elements `extra_objects`.

    Returns:
        Of the random objects: the count of each defect, and of each class inside the image.
    """
    name_indices = rng.choice(len(_RAW_NAMES), box_count, p=_FREQUENCIES)
    is_axis_aligned = rng.random(box_count) < _AXIS_ALIGNED_FRACTION
    centres = rng.integers((102, 102), (738, 610), (box_count, 2))
    is_outside = rng.random(box_count) < _OUTSIDE_FRACTION
    centres[is_outside, 0] = 92
    rows = zip(name_indices.tolist(), centres.tolist(), is_axis_aligned.tolist(), strict=True)
    objects = [
        _format_object(_RAW_NAMES[name_index], _format_geometry(x, y, axis_aligned))
        for name_index, (x, y), axis_aligned in rows
    ]
    path.write_text(
        "<annotation>\n\t<filename>wrong.jpg</filename>\n\t<size><width>840</width><height>712"
        f"</height><depth>1</depth></size>\n{''.join(objects + extra_objects)}</annotation>\n"
    )
    defect_counts = Counter(upright=int(is_axis_aligned.sum()), outside=int(is_outside.sum()))
    return defect_counts, Counter(_CLASS_NAMES[index] for index in name_indices[~is_outside])


def write_dronevehicle_tree(
    root: Path, train_count: int, val_count: int, box_count: int, corrupt_count: int = 39
) -> Counter:
    """Write the data set into `root`.

    Args:
        root: The data root.
        train_count, val_count: The number of pairs in each split.
        box_count: The number of random objects in each annotation file.
        corrupt_count: The number of training pairs that have a corrupt image.

    Returns:
        The expected counts. Of the valid pairs: the IR boxes of each class, and the objects of both
        modalities that are axis-aligned ("upright"), in the border ("outside") or without
        coordinates ("no_geometry"). Also the corrupt pairs ("damaged").
    """
    rng = np.random.default_rng(0)
    jpegs = [_generate_jpeg(rng) for _ in range(_DISTINCT_IMAGE_COUNT)]
    candidate_numbers = np.arange(max(_RARE_RAW_NAMES) + 1, train_count + 1)
    corrupt_numbers = set(rng.choice(candidate_numbers, corrupt_count, replace=False).tolist())
    expected_counts = Counter(truck=1, damaged=corrupt_count)  # that truck is "truvk"
    for split, pair_count in (("train", train_count), ("val", val_count)):
        for name in ("img", "imgr", "label", "labelr"):
            (root / split / f"{split}{name}").mkdir(parents=True)
        for number in range(1, pair_count + 1):
            corrupt_modality = None
            if split == "train" and number in corrupt_numbers:
                corrupt_modality = "ir" if number % 2 else "rgb"
            lacks_geometry = number % _MISSING_GEOMETRY_PERIOD == 1
            for modality, suffix in _DIRECTORY_SUFFIXES.items():
                image_directory = root / split / f"{split}img{suffix}"
                is_corrupt = modality == corrupt_modality
                _write_image(image_directory, number, jpegs, is_corrupt, corrupt_numbers)

                extra_objects = []
                if split == "train" and modality == "ir" and number in _RARE_RAW_NAMES:
                    geometry = _format_geometry(400, 300, is_axis_aligned=False)
                    extra_objects.append(_format_object(_RARE_RAW_NAMES[number], geometry))
                if lacks_geometry:
                    extra_objects.append(_format_object("car", ""))
                path = root / split / f"{split}label{suffix}" / f"{number:05}.xml"
                defect_counts, class_counts = _write_annotations(
                    path, rng, box_count, extra_objects
                )

                if corrupt_modality is None:
                    expected_counts.update(defect_counts, no_geometry=int(lacks_geometry))
                    if modality == "ir":
                        expected_counts.update(class_counts)
    return expected_counts
