from itertools import batched

import numpy as np

from act.visualization.montage import make_montage


def test_make_montage_accepts_an_iterator_of_rows():
    tiles = [np.full((10, 60, 3), level, np.uint8) for level in (50, 100, 150)]
    montage = make_montage(batched(tiles, 2), ["car"])
    assert np.array_equal(montage, make_montage([tiles[:2], tiles[2:]], ["car"]))
    assert montage[[25, 25, 40, 40], [30, 90, 30, 90], 0].tolist() == [50, 100, 150, 0]
