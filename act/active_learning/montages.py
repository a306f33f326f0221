"""The montages of the selected pairs."""

from collections.abc import Mapping, Sequence
from itertools import batched
from pathlib import Path

import numpy as np

from act.datasets.file_source import FilePairSource
from act.formats.images import write_image
from act.structures import Labels, Pair
from act.visualization.boxes import draw_boxes, draw_outlined_text
from act.visualization.montage import downscale_pair, make_montage

_PAIRS_PER_MONTAGE = 24
_THUMBNAILS_PER_ROW = 6
_THUMBNAIL_SIDE_LENGTH = 400


def _draw_thumbnails(
    files: FilePairSource, stem: str, labels: Labels, rank: int
) -> list[np.ndarray]:
    """Return a thumbnail of each modality with `labels` drawn, and `rank` on the first."""
    pair = downscale_pair(Pair(stem, *files.images(stem), ir_labels=labels), _THUMBNAIL_SIDE_LENGTH)
    images = [pair.rgb, pair.ir][: len(files.preprocessor.modalities)]
    thumbnails = [draw_boxes(image, pair.ir_labels) for image in images]
    draw_outlined_text(thumbnails[0], str(rank), (4, 18), 0.6)
    return thumbnails


def write_montages(
    output_directory: Path,
    files: FilePairSource,
    labels: Mapping[str, Labels],
    class_names: Sequence[str],
) -> list[Path]:
    """Write montages of the pairs in `labels`, numbered in its order, and return their paths.

    `class_names` is empty if there are no pre-labels.
    """
    title = "numbers are lines of selected.txt"
    if class_names:
        title += "; boxes are model-labelled"
    paths: list[Path] = []
    for ranked_stems in batched(enumerate(labels, 1), _PAIRS_PER_MONTAGE):
        thumbnails = [
            thumbnail
            for rank, stem in ranked_stems
            for thumbnail in _draw_thumbnails(files, stem, labels[stem], rank)
        ]
        rows = list(batched(thumbnails, _THUMBNAILS_PER_ROW))
        paths.append(output_directory / f"sheet_{len(paths) + 1}.jpg")
        write_image(paths[-1], make_montage(rows, class_names, title))
    return paths
