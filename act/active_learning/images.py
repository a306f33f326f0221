"""Copies of the selected images, in the formats and under the names that labelling tools accept."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from act.datasets.index.export_names import ExportNameResolver, format_flat_name
from act.datasets.index.file_search import MODALITIES, PairIdResolver
from act.datasets.index.image_index import ImageIndex
from act.errors import InputError
from act.formats.images import read_image, write_image
from act.runtime.filesystem import write_file

_BROWSER_SUFFIXES = (".jpg", ".jpeg", ".png")


class ExportedPair(NamedTuple):
    """The files of a selected pair.

    Attributes:
        stem: The pair's stem.
        image: The image to label.
        partners: The other camera's image, if there is one, and then any copy that is aligned.
    """

    stem: str
    image: Path
    partners: list[Path]


def _needs_alignment(image_index: ImageIndex, stem: str) -> bool:
    """Return whether the two images of a pair have different pixel grids."""
    rgb_size, ir_size = image_index.get_sizes(stem)
    return rgb_size != ir_size or bool((frame := image_index.get_frame(stem)) and frame.is_warped)


def _assign_names(image_index: ImageIndex, stems: Sequence[str], modality: str) -> list[str]:
    """Return a flat name for each of `stems`, from which its label file leads back to the pair."""
    resolver = ExportNameResolver(PairIdResolver(image_index.paths))
    stems_by_name: dict[str, str] = {}
    names = []
    for stem in stems:
        name = format_flat_name(stem, modality if _needs_alignment(image_index, stem) else None)
        other_stem = stems_by_name.setdefault(name.casefold(), stem)
        try:
            if other_stem == stem and (match := resolver.find_any_pair(f"{name}.jpg")):
                other_stem = match.stem
        except ValueError as error:
            raise InputError(f"cannot name the image of '{stem}' ({error}): rename it") from None
        if other_stem != stem:
            raise InputError(f"'{stem}' and '{other_stem}' would both be '{name}': rename one")
        names.append(name)
    return names


def _copy_image(
    image_index: ImageIndex, stem: str, modality: str, directory: Path, name: str
) -> Path:
    """Copy an image if a browser displays it, or else convert it to 8 bits as training does."""
    path = image_index.paths[stem][MODALITIES.index(modality)]
    image, suffix = read_image(path), os.path.splitext(path)[1].lower()
    if image.dtype == np.uint8 and suffix in _BROWSER_SUFFIXES:
        write_file(copy_path := directory / f"{name}{suffix}", Path(path).read_bytes())
    else:
        copy_path = directory / f"{name}.png"
        write_image(copy_path, image_index.preprocessor.to_uint8(image, modality))
    return copy_path


def export_images(
    directory: Path, image_index: ImageIndex, stems: Sequence[str], modality: str
) -> list[ExportedPair]:
    """Write images/, partners/ and aligned/ in `directory`, for the valid pairs `stems`.

    The images of `modality` are labelled. If that is IR, aligned/ has RGB in its pixels.
    """
    pairs = []
    for stem, name in zip(stems, _assign_names(image_index, stems, modality), strict=True):
        image_path = _copy_image(image_index, stem, modality, directory / "images", name)
        partners = [
            _copy_image(image_index, stem, other, directory / "partners", name)
            for other in image_index.preprocessor.modalities
            if other != modality
        ]
        if modality == "ir" and _needs_alignment(image_index, stem) and image_index.get_frame(stem):
            partners.append(directory / "aligned" / f"{name}.jpg")
            write_image(partners[-1], image_index.read_images(stem)[0])
        pairs.append(ExportedPair(stem, image_path, partners))
    return pairs
