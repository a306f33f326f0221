import numpy as np
import pytest

from act.datasets.build import DataSplits
from act.engine.fingerprint import compute_fingerprint, find_first_change
from tests.helpers.datasets import SIZE, load_source, write_file, write_small_dataset


@pytest.mark.parametrize("stem", ["000", "001", "002"])
def test_changed_pixel_is_found_in_file_of_equal_size(tmp_path, stem):
    path = write_small_dataset(tmp_path, count=3, val=["002"])
    (tmp_path / "rgb" / f"{stem}.jpg").unlink()
    image = np.zeros((*SIZE[::-1], 3), np.uint8)
    fingerprints = []
    for value in (0, 1):
        image[0, 0] = value
        write_file(tmp_path / "rgb" / f"{stem}.bmp", image)
        splits = DataSplits(["000"], ["001"], ["002"])
        fingerprints.append(compute_fingerprint(load_source(path), splits))
    assert find_first_change(*fingerprints) == f"the pixels of '{stem}' have changed"
