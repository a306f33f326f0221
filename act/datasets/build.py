"""Building a config's source, and validating the pairs that a run will read."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from act.datasets.budget import Budget
from act.datasets.file_source import FilePairSource
from act.datasets.index.cache import disable_gc
from act.datasets.run_history import read_checkpoint_lists, read_initial_record
from act.datasets.seen_pairs import (
    adapt_split_to_initial_model,
    find_seen_pairs,
    remove_seen_pairs,
)
from act.datasets.source import PairSource, SourceAdapter
from act.errors import InputError
from act.registry import build_component, get_module_name
from act.structures.size import Size, get_image_size
from act.transforms.tail_names import find_tail_indices


class DataSplits(NamedTuple):
    """The stems of the pairs that a run trains on, with and without labels, and evaluates."""

    labelled: list[str]
    unlabelled: list[str]
    evaluation: list[str]


def is_builtin_source(config: Mapping[str, Any]) -> bool:
    """Return whether ACT defines the source that `config` describes, and any that it wraps."""
    if not get_module_name(config.get("type")):
        return False
    return "source" not in config or is_builtin_source(config["source"])


@disable_gc()
def build_source(config: Mapping[str, Any]) -> PairSource:
    """Build the source that a config's `data` section describes, without importing any model."""
    if is_builtin_source(config) and "root" not in config:
        raise InputError("the config has no 'data.root': add it, or pass --data-root")
    source = build_component("DATASETS", config)
    return source if isinstance(source, PairSource) else SourceAdapter(source)


def get_largest_size(source: PairSource, stems: Sequence[str]) -> Size:
    """Return the (width, height) of the largest reference frame among the valid pairs `stems`.

    A source without files has no image headers to read, so its first pair represents all.
    """
    if (file_source := source.file_source) is None:
        return get_image_size(source.images(stems[0])[1])
    file_source.image_index.probe_images(stems)
    frames = map(file_source.image_index.get_frame, stems)
    return max((frame.size for frame in frames if frame), key=math.prod)


def check_empty_labels(
    source: FilePairSource, stems: Sequence[str], exported_only: bool = False
) -> None:
    """Report an error if unconfirmed empty labels may belong to images that nobody annotated.

    That applies if a tool exported them or, unless `exported_only` is set, if at least half of
    the unconfirmed labels are empty.
    """
    unconfirmed = [
        stem for stem in stems if stem not in source.confirmed and source.get_cached_labels(stem)
    ]
    empty = [stem for stem in unconfirmed if not any(source.labels(stem))]
    if not empty or source.issues.errors:
        return
    is_frequent = 2 * len(empty) > len(unconfirmed) or 2 * len(empty) == len(unconfirmed) > 2
    suspects = (
        iter(empty)
        if is_frequent and not exported_only
        else filter(source.has_exported_labels, empty)
    )
    if suspect := next(suspects, None):
        source.issues.add_error(
            source.label_loaders[-1].annotation_index.entries[suspect].path,
            f"{len(empty)} of {len(unconfirmed)} pairs have empty labels, such as '{suspect}', "
            "and may show no objects or be unannotated: set 'labelled' to a file that lists the "
            "annotated pairs, or to all",
        )


def validate_evaluation_split(source: PairSource, split: str) -> list[str]:
    """Read the pairs of `split`, and return their stems. Errors may be left in `source.issues`."""
    stems = source.stems(split)
    valid_stems = source.validate(stems, decode=True, is_evaluation=True)
    if file_source := source.file_source:
        file_source.load_labels(valid_stems)
        file_source.check_pre_labels(valid_stems)
        if split != "train":
            file_source.check_split(split)
    return stems


def _select_pairs(source: PairSource, budget: Budget, split: str) -> DataSplits:
    """Apply `budget`, and collect the errors of the selected pairs in `source.issues`."""
    file_source = source.file_source
    if file_source and not file_source.label_loaders:
        raise InputError("the data has no labels: set 'labels' to their directory or file")
    id_resolver = file_source.id_resolver if file_source else None
    labelled, unlabelled = budget.split_pairs(
        source, partial(source.validate, decode=True), id_resolver
    )
    if file_source:
        file_source.load_labels(labelled)
        file_source.check_pre_labels(labelled)
    unlabelled = source.validate(unlabelled)
    evaluation = validate_evaluation_split(source, split)
    if file_source:
        file_source.check_split("test")
        # The pairs of a budget's list count as confirmed.
        check_empty_labels(file_source, evaluation if budget.labelled else evaluation + labelled)
        if file_source.classes:
            find_tail_indices(file_source.tail or (), file_source.classes)
    return DataSplits(labelled, unlabelled, evaluation)


def _validate_splits(source: PairSource, splits: DataSplits, split: str) -> None:
    """Raise unless training and evaluation both have objects, and share no pair."""
    if not any(source.labels(stem)[1].objects for stem in splits.evaluation):
        raise InputError(
            f"'{split}' has no objects to evaluate: label at least two pairs that show an object, "
            "and check 'classes' and the split's list"
        )
    if not any(source.labels(stem)[1].objects for stem in splits.labelled):
        raise InputError(
            "the labelled training pairs have no objects: label more pairs, or check 'classes'"
        )
    if overlap := set(splits.evaluation) & set(source.stems("train")):
        raise InputError(
            f"'{min(overlap)}' is in both 'train' and '{split}': remove it from one split, "
            "or the metrics would include training pairs"
        )


@disable_gc()
def resolve_splits(source: PairSource, budget: Budget, split: str = "val") -> DataSplits:
    """Validate everything that a run will read, and raise all of its errors together.

    Labelled and evaluation images are decoded. Of the others, only the header and trailer are read.

    Args:
        source: The data set.
        budget: Selects the labelled pairs of the split "train".
        split: The name of the evaluation split.
    """
    try:
        splits = _select_pairs(source, budget, split)
    finally:
        # The collected errors take precedence, because they often cause any other error.
        source.issues.raise_if_errors()
    _validate_splits(source, splits, split)
    return splits


def get_budget_and_split(config: Mapping[str, Any]) -> tuple[Budget, str]:
    """Return the budget of `config`, and the name of its evaluation split."""
    dataset_config = config.get("val_dataloader", {}).get("dataset", {})
    return Budget(**(config.get("budget") or {})), dataset_config.get("split", "val")


def build_training_source(config: Mapping[str, Any]) -> PairSource:
    """Build the source of `config`, with an automatic split that suits its initial model."""
    source = build_source(config["data"])
    adapt_split_to_initial_model(source, read_initial_record(config, source))
    return source


def _exclude_seen_pairs(
    config: Mapping[str, Any], source: PairSource, splits: DataSplits, split: str
) -> DataSplits:
    """Remove the evaluation pairs that the run or its initial model trains on, and count them."""
    initial = read_initial_record(config, source)
    signatures = [*initial.training, *source.read_signatures(splits.labelled)]
    seen_stems = find_seen_pairs(source, splits.evaluation, signatures)
    source.seen_stems = set(seen_stems)
    source.issues.add_warning("seen", seen_stems)
    return splits._replace(evaluation=remove_seen_pairs(source, splits.evaluation, split))


def load_data(config: Mapping[str, Any]) -> tuple[PairSource, DataSplits]:
    """Build the source of `config`, and resolve its budget and its evaluation split.

    A resumed run keeps its pairs if they are those that ACT 0.4.0 selects from the data.
    """
    source = build_training_source(config)
    budget, split = get_budget_and_split(config)
    stored = DataSplits(*lists) if (lists := read_checkpoint_lists(config)) else None

    def is_stored(splits: DataSplits) -> bool:
        # The earliest checkpoint formats have no evaluation list.
        return stored in (splits, splits._replace(evaluation=[]))

    if (
        (file_source := source.file_source)
        and stored
        and file_source.restore_legacy_splits(stored.evaluation if split == "val" else None)
    ):
        with suppress(InputError):  # an error that still applies is raised again below
            if is_stored(splits := resolve_splits(source, budget, split)):
                return source, splits
        source = build_training_source(config)
    splits = resolve_splits(source, budget, split)
    if is_stored(splits):
        return source, splits
    return source, _exclude_seen_pairs(config, source, splits, split)
