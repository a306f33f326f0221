"""Small data sets with one hand-written annotation file."""

import re

import numpy as np

from act.formats.annotations.base import COLUMN_COUNT
from tests.helpers.datasets import load_source, run_check, write_file, write_small_dataset

PIXEL_CORNERS = "10 20 30.5 20 30.5 30 10 30"
NORMALISED_CORNERS = ".1 .1 .2 .1 .2 .2 .1 .2"


def write_dataset_with_file(root, file_name, content, **keys):
    """Write a valid data set in which `file_name` replaces the labels of pair 000."""
    path = write_small_dataset(root, **keys)
    (root / "labels" / "000.txt").unlink()
    write_file(root / "labels" / file_name, content)
    return path


def load_first_labels(data_path):
    """Return the IR labels of pair 000."""
    return load_source(data_path).labels("000")[1]


def get_rows(annotations):
    """Return the (N, COLUMN_COUNT) array of an `ImageAnnotations`."""
    return np.frombuffer(annotations.rows, np.float32).reshape(-1, COLUMN_COUNT)


def assert_file_error(root, file_name, content, pattern):
    """Assert that `act check` reports one error, which names the file and matches `pattern`."""
    (error,) = run_check(write_dataset_with_file(root, file_name, content))["problems"]
    assert file_name in error, error
    assert re.search(pattern, error), error


def format_voc(geometry, name="car"):
    """Return a VOC file with one object, on its second line."""
    return f"<annotation>\n<object><name>{name}</name>{geometry}</object></annotation>"


def format_robndbox(angle):
    """Return a VOC file with one rotated box."""
    return format_voc(
        f"<robndbox><cx>50</cx><cy>50</cy><w>20</w><h>9</h><angle>{angle}</angle></robndbox>"
    )
