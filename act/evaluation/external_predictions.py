"""Reading a directory of predictions, from `act predict` or from any other detector."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np
import torch

from act.datasets.file_source import FilePairSource
from act.datasets.index.annotation_index import AnnotationIndex
from act.datasets.index.conventions import stack_annotation_rows
from act.datasets.index.file_search import PairIdResolver, find_files
from act.datasets.index.issues import IssueCollector
from act.datasets.index.label_loader import LabelLoader, LabelOptions
from act.datasets.seen_pairs import select_test_pairs
from act.datasets.source import PairSource
from act.errors import InputError
from act.formats.annotations.base import LOCATION_COLUMN, SCORE_COLUMN, AnnotationBuilder
from act.formats.annotations.dota import read_dota_results
from act.formats.annotations.reader import LABEL_SUFFIXES
from act.formats.prediction_metadata import (
    METADATA_NAME,
    PredictionMetadata,
    read_prediction_metadata,
)
from act.structures import IGNORED, Labels
from act.structures.batch import Detections
from act.structures.pair_record import PairRecord

# DOTA's submission format has one file for each class, Task1_CLASS.txt.
_DOTA_RESULTS_STEM = re.compile(r"(?:^|/)task1_([^/]+)$", re.IGNORECASE)


def find_prediction_metadata(directory: Path) -> PredictionMetadata | None:
    """Return the metadata that `act predict` wrote into `directory` or its parent, if any."""
    paths = directory / METADATA_NAME, directory.absolute().parent / METADATA_NAME
    return next((read_prediction_metadata(path) for path in paths if path.is_file()), None)


def _index_predictions(
    directory: Path, source: FilePairSource, stems: list[str], issues: IssueCollector
) -> AnnotationIndex:
    label_directory = directory / "labels" if (directory / "labels").is_dir() else directory
    annotation_files = []
    class_names_by_path = {}
    for stem, path in find_files(label_directory, ".", LABEL_SUFFIXES):
        if match := _DOTA_RESULTS_STEM.search(stem):
            class_names_by_path[path] = match[1]
        else:
            annotation_files.append((stem, path))
    # Only among `stems`, because a bare name such as "00001" may recur in another split.
    id_resolver = PairIdResolver({stem: source.get_paths(stem) for stem in stems})
    index = AnnotationIndex(
        directory, source.annotation_cache, annotation_files, id_resolver, issues
    )
    builders: dict[str, AnnotationBuilder] = {}
    for path, class_name in class_names_by_path.items():
        try:
            read_dota_results(path, class_name, builders)
        except InputError as error:
            issues.add_error(path, str(error))
    if builders:
        annotations = [builder.build_annotations() for builder in builders.values()]
        index.add_combined_file("", str(directory / "Task1_*.txt"), annotations)
    return index


def select_predicted_pairs(
    directory: Path,
    source: PairSource,
    split: str,
    is_explicit: bool,
    compared_stems: Sequence[str] | None = None,
) -> list[str]:
    """Call `select_test_pairs` for the predictions in `directory`, and return its messages."""
    metadata = find_prediction_metadata(directory)
    predicted_stems: Collection[str] = ()
    if (files := source.file_source) and files.has_automatic_split and split == "val":
        stems = list(files.image_index.paths)
        # `read_predictions` reports the errors that concern the selected pairs.
        predicted_stems = _index_predictions(
            directory.absolute(), files, stems, issues := IssueCollector()
        ).entries.keys()
        # Another detector may write no file for an image without detections.
        is_split_subset = files.annotated & predicted_stems <= set(source.stems(split))
        if not (metadata or compared_stems) and (is_split_subset or issues.errors):
            return []
    # The training pairs of another detector are unknown, and are the user's to leave out.
    record = metadata.pair_record if metadata else PairRecord(is_complete=True)
    return select_test_pairs(source, record, split, is_explicit, predicted_stems, compared_stems)


def _read_scores(
    loader: LabelLoader, index: AnnotationIndex, stems: list[str], issues: IssueCollector
) -> dict[str, np.ndarray]:
    """Return each pair's scores, in the order of its boxes. A missing score goes to `issues`."""
    scores = {}
    for stem, annotations in loader.read_annotations(stems).items():
        rows = stack_annotation_rows([annotations])[0]
        scores[stem] = rows[:, SCORE_COLUMN]
        for line_number in rows[np.isnan(scores[stem]), LOCATION_COLUMN][:1]:
            issues.add_error_once(
                annotations.format_location(index.entries[stem].path, int(line_number)),
                "a prediction has no score: end each line with it",
            )
    return scores


def _to_detections(labels: Labels, scores: np.ndarray) -> Detections:
    """Sort by descending score, and drop the boxes of ignored classes."""
    order = np.argsort(-scores, kind="stable")
    order = order[labels.classes[order] != IGNORED]
    return Detections(
        *(torch.from_numpy(values[order]) for values in (labels.boxes, scores, labels.classes))
    )


def read_predictions(
    directory: Path,
    source: FilePairSource,
    stems: list[str],
    drawn_on: str | None = None,
    default_drawn_on: str | None = None,
) -> tuple[list[Detections], int]:
    """Read the predictions for `stems`. Class names are mapped as those of the source's labels.

    Args:
        directory: The prediction files, in any annotation format that has scores.
        source: The data set.
        stems: The pairs that are evaluated.
        drawn_on: The modality whose pixels the boxes are in. If None, it is taken from the
            directory's metadata, or else from `default_drawn_on`, or else inferred from the files.
        default_drawn_on: The data config's `drawn_on`.

    Returns:
        Each pair's detections in its reference frame, and the number of pairs that have no file.
        Those have no detections.
    """
    directory = directory.absolute()
    issues = IssueCollector()
    index = _index_predictions(directory, source, stems, issues)
    issues.raise_if_errors(truncation_hint="")
    predicted_stems = [stem for stem in stems if stem in index.entries]
    if not predicted_stems:
        raise InputError(
            f"{directory} contains no predictions for these pairs, such as '{stems[0]}': give a "
            "model, or a directory with a file for each image"
        )
    if not drawn_on and (metadata := find_prediction_metadata(directory)):
        drawn_on = metadata.drawn_on
    options = LabelOptions(drawn_on or default_drawn_on, predicted=True)
    loader = LabelLoader(index, predicted_stems, source.image_index, options)
    loader.load_labels(predicted_stems, source.class_map)
    scores = _read_scores(loader, index, predicted_stems, issues)
    issues.raise_if_errors(truncation_hint="")
    detections = [
        _to_detections(loader.labels.get(stem, Labels()), scores.get(stem, np.zeros(0, np.float32)))
        for stem in stems
    ]
    return detections, len(stems) - len(scores)
