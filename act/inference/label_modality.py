"""Finding the modality that a user labels, so that pre-labels are written for the same images."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from act.datasets.file_source import FilePairSource
from act.datasets.index.annotated_image import AnnotatedImageResolver
from act.datasets.index.annotation_index import AnnotationIndex
from act.datasets.index.file_search import MODALITIES
from act.datasets.index.issues import IssueCollector
from act.datasets.index.label_archives import find_label_files
from act.datasets.index.label_loader import LabelLoader, LabelOptions
from act.datasets.index.pairing import PairPaths
from act.errors import InputError

_MAX_SAMPLE_SIZE = 200  # label files


def _select_match(matches: Sequence[bool]) -> str | None:
    return MODALITIES[matches.index(True)] if sum(matches) == 1 else None


def _match_path(name: str, image_paths: PairPaths) -> str | None:
    """Return the modality whose image alone has the file name of `name`, or else its directory."""
    components = PurePosixPath(name.replace("\\", "/")).parts
    for depth in (1, 2):
        if modality := _select_match(
            [Path(path).parts[-depth:] == components[-depth:] for path in image_paths]
        ):
            return modality
    return None


def _match_directory(label_path: str, image_paths: PairPaths) -> str | None:
    """Return the modality whose image alone is in the directory of `label_path`, if any."""
    directory = os.path.dirname(label_path)
    return _select_match([os.path.dirname(path) == directory for path in image_paths])


def _infer_modality(files: FilePairSource, location: str, dialect: str | None) -> str | None:
    """Return the modality that most of the labels at `location` indicate, if any does."""
    index = AnnotationIndex(
        files.root,
        files.annotation_cache,
        find_label_files(files.root, location),
        files.id_resolver,
        IssueCollector(),  # invalid labels do not concern a prediction
        dialect,
    )
    stems = list(index.entries)[:: len(index.entries) // _MAX_SAMPLE_SIZE + 1]
    sample = LabelLoader(index, stems, files.image_index, LabelOptions()).read_annotations(stems)
    resolver = AnnotatedImageResolver(lambda: sample, files.image_index, None)
    votes = Counter(
        index.entries[stem].modality
        or resolver.infer_modality(stem)
        or _match_path(annotations.image_path or annotations.image, files.get_paths(stem))
        or _match_directory(index.entries[stem].path, files.get_paths(stem))
        for stem, annotations in sample.items()
    )
    del votes[None]
    return max(votes, key=votes.__getitem__, default=None)


def find_data_modality(data_config: Mapping[str, Any], files: FilePairSource | None) -> str | None:
    """Return the modality that `data_config` declares or its labels indicate, if there is one."""
    locations = data_config.get("labels", "labels")
    if isinstance(locations, Mapping) and len(locations) == 1:
        return next(iter(locations))
    if modality := data_config.get("drawn_on"):
        return modality
    if isinstance(locations, Mapping) and len(set(locations.values())) == 1:
        locations = locations["ir"]  # both keys name one label set
    if files and data_config["type"] == "PairFolders" and isinstance(locations, str):
        with suppress(InputError):  # there may be no labels yet
            modality = _infer_modality(files, locations, data_config.get("format"))
    return modality


def select_label_modality(
    modalities: Sequence[str],
    requested: str | None,
    data_config: Mapping[str, Any] | None,
    files: FilePairSource | None,
) -> str:
    """Return the modality in whose pixels, and under whose names, detections are written.

    Args:
        modalities: The modalities whose images the model reads.
        requested: The value of --drawn-on.
        data_config: A config's `data`, if the images come from one.
        files: Its source, which need not have been built with labels. None if it has only videos.
    """
    if requested and requested not in modalities:
        raise InputError(
            f"--drawn-on {requested} has no effect, as no {requested} images are read: remove the "
            "option"
        )
    if requested or len(modalities) == 1:
        return requested or modalities[0]
    return (find_data_modality(data_config, files) if data_config else None) or "ir"
