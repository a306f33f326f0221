"""The report of `act check`, as JSON values. `docs/data.md` lists its keys."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from act.calibration.registration import AlignmentResult
from act.datasets.budget import Budget, sample_evenly
from act.datasets.build import resolve_splits
from act.datasets.file_source import FilePairSource
from act.datasets.footage import Footage, group_indexed_stills, group_sampled_videos
from act.datasets.index.cache import disable_gc
from act.datasets.index.issues import WARNING_MESSAGES, IssueCollector
from act.datasets.source import PairSource
from act.datasets.sources.homography import describe_calibrations
from act.datasets.sources.pair_folders import PairFolders
from act.diagnostics.alignment import measure_pair_alignments
from act.diagnostics.cameras import (
    find_implied_mode,
    remove_calibration_errors,
    report_calibrations,
    summarise_modes,
)
from act.diagnostics.duplicates import find_near_duplicates
from act.diagnostics.homographies import CalibrationProposer
from act.diagnostics.previews import write_overlay_preview, write_pair_preview
from act.errors import InputError
from act.structures import IGNORED, Labels

type Report = dict[str, Any]

_RGB, _IR = 0, 1  # indices into a pair's labels and paths
_PREVIEW_IMAGE_COUNT = 12
_OVERLAY_PAIR_COUNT = 6


def _concatenate_labels(files: FilePairSource, stems: Sequence[str], modality: int = _IR) -> Labels:
    """Concatenate one modality's labels over those of `stems` whose labels could be loaded."""
    label_sets = [Labels()]
    label_sets += [labels[modality] for labels in map(files.get_cached_labels, stems) if labels]
    return Labels(
        np.concatenate([labels.boxes for labels in label_sets]),
        np.concatenate([labels.classes for labels in label_sets]),
    )


def _count_boxes(
    files: FilePairSource, stems: Sequence[str], modality: int = _IR
) -> dict[str, int]:
    """Return the number of objects by class name."""
    class_indices = _concatenate_labels(files, stems, modality).objects.classes
    counts = np.bincount(class_indices, minlength=len(files.classes))
    return dict(zip(files.classes, counts.tolist(), strict=True))


def _compute_percentiles(values: ArrayLike, percents: Sequence[int]) -> dict[str, float] | None:
    """Return {"p50": ...} for each of `percents`, or None if there are no values."""
    if not (array := np.asarray(values)).size:
        return None
    return {
        f"p{percent}": round(float(value), 1)
        for percent, value in zip(percents, np.percentile(array, percents), strict=True)
    }


def _summarise_pairs(files: FilePairSource, stems: Sequence[str]) -> Report:
    labelled = [stem for stem in stems if files.has_labels(stem)]
    return dict(pairs=len(stems), labelled=len(labelled), boxes=_count_boxes(files, labelled))


def _summarise_splits(files: FilePairSource) -> Report:
    """Summarise the valid pairs of each split, with "train" first."""
    return {
        split: _summarise_pairs(files, list(filter(files.image_index.is_valid, files.stems(split))))
        for split in sorted(files.splits, key=lambda split: split != "train")
    }


def _summarise_videos(files: FilePairSource) -> Report:
    samples = [video.sample for video in files.videos.values()]
    return dict(
        pairs=len(samples),
        seconds=round(sum(sample.frame_count / sample.fps for sample in samples), 1),
        frame_rate=files.frame_rate,
        frames=sum(len(video.frames) for video in files.videos.values()),
        near_duplicates=sum(sample.duplicate_count for sample in samples),
    )


def _is_unlabelled(files: FilePairSource) -> bool:
    """Return whether a user's data set has no label files yet, as opposed to unmatched ones."""
    has_label_files = files.issues.counts["unmatched_labels"] or any(
        loader.annotation_index.entries for loader in files.label_loaders
    )
    return isinstance(files, PairFolders) and not has_label_files


def _summarise_training(
    source: PairSource, files: FilePairSource, budget: Budget, evaluation_split: str
) -> Report | None:
    """Summarise the pairs that a run would train on. Return None if it would not start."""
    try:
        splits = resolve_splits(source, budget, evaluation_split)
    except InputError as error:
        if not source.issues.errors:  # otherwise `error` only repeats them
            source.issues.add_error(str(files.root), str(error))
        return None
    return dict(
        labelled=len(splits.labelled),
        unlabelled=len(splits.unlabelled),
        boxes=_count_boxes(files, splits.labelled),
    )


def _summarise_issues(issues: IssueCollector) -> Report:
    return dict(
        notes={
            category: dict(count=issues.counts[category], places=list(issues.warnings[category]))
            for category in WARNING_MESSAGES
        },
        problems=[
            f"{location}: {message}"
            for message, locations in issues.errors.items()
            for location in locations
        ],
    )


def _check_near_duplicates(files: FilePairSource) -> None:
    """Warn of pairs whose IR image resembles one in "train" or in an earlier split."""
    image_index = files.image_index
    thumbnails_by_split = {
        split: {
            stem: image_index.image_infos[files.get_paths(stem)[_IR]].thumbnail
            for stem in filter(image_index.is_valid, stems)
        }
        for split, stems in files.splits.items()
    }
    references = thumbnails_by_split.pop("train", {})
    for thumbnails in thumbnails_by_split.values():
        # A pair that is itself in two splits is reported as an error.
        queries = {stem: image for stem, image in thumbnails.items() if stem not in references}
        duplicates = find_near_duplicates(queries, references)
        files.issues.add_warning(
            "near_duplicates", [f"{stem} and {duplicate}" for stem, duplicate in duplicates.items()]
        )
        references |= thumbnails


def _select_preview_pairs(files: FilePairSource, stems: Sequence[str]) -> list[str]:
    """Sample pairs that have boxes or, if there are none, unlabelled pairs."""
    candidates = [
        stem for stem in stems if (labels := files.get_cached_labels(stem)) and labels[_IR]
    ]
    candidates = candidates or [stem for stem in stems if not files.has_labels(stem)]
    return sample_evenly(candidates, _PREVIEW_IMAGE_COUNT // len(files.preprocessor.modalities))


def _select_overlay_pairs(alignments: Mapping[str, AlignmentResult]) -> list[str]:
    """Fill up to half of the preview with misaligned pairs, and the rest with an even sample."""
    misaligned = [stem for stem, alignment in alignments.items() if alignment.is_misaligned]
    misaligned = misaligned[: _OVERLAY_PAIR_COUNT // 2]
    sampled = sample_evenly(list(alignments), _OVERLAY_PAIR_COUNT - len(misaligned))
    return list(dict.fromkeys(misaligned + sampled))


def _inspect_images(
    source: PairSource,
    files: FilePairSource,
    valid_stems: Sequence[str],
    footage: Sequence[Footage],
    output_directory: Path,
    sample_count: int,
    force_estimation: bool,
) -> Report:
    """Write the previews, measure the offsets, and estimate homographies where needed."""
    report: Report = {}
    preview_paths = []
    readable_stems = [stem for stem in valid_stems if files.image_index.get_frame(stem)]
    if preview_stems := _select_preview_pairs(files, readable_stems):
        preview_paths.append(output_directory / "pairs.png")
        write_pair_preview(preview_paths[-1], source, preview_stems)
    if len(source.preprocessor.modalities) == 2:
        alignments = measure_pair_alignments(files, sample_evenly(readable_stems, sample_count))
        offsets = [offset for offset, _ in alignments.values() if offset is not None]
        percentiles = _compute_percentiles(offsets, (50, 90)) or {}
        report["offsets"] = dict(pairs=len(alignments), measured=len(offsets), **percentiles)
        if overlay_stems := _select_overlay_pairs(alignments):
            preview_paths.append(output_directory / "overlay.png")
            images = map(files.images, overlay_stems)
            write_overlay_preview(preview_paths[-1], images, ", ".join(overlay_stems))
        if isinstance(files, PairFolders):  # the only source that takes a homography
            proposer = CalibrationProposer(files.preprocessor, output_directory, force_estimation)
            report |= report_calibrations(footage, proposer, alignments, files.issues)
            report["offsets"]["varying"] = bool(proposer.varying_groups)
            preview_paths += proposer.preview_paths
    return report | dict(pictures=[str(path) for path in preview_paths])


@disable_gc()
def build_report(
    source: PairSource,
    budget: Budget,
    evaluation_split: str,
    output_directory: Path | None,
    sample_count: int = 100,
    force_estimation: bool = False,
) -> Report:
    """Check a data set. Its errors and warnings go to the report and to `source.issues`.

    Args:
        source: A built-in data set.
        budget: The choice of the labelled training pairs.
        evaluation_split: The split that training would validate on.
        output_directory: The directory for the previews. None selects the quick check, which
            decodes only the labelled training pairs and the evaluation pairs, and measures nothing.
        sample_count: The maximum number of pairs whose RGB-to-IR offsets are measured.
        force_estimation: Whether to estimate homographies even if the images are aligned.
    """
    if (files := source.file_source) is None:
        raise InputError(
            "`act check` reads only the built-in data set types: `act train` checks a custom one"
        )
    evaluation_stems = set(files.splits.get(evaluation_split, ()))
    other_stems = [stem for stem in files.image_index.paths if stem not in evaluation_stems]
    valid_stems = sorted(
        source.validate(other_stems, decode=output_directory is not None)
        + source.validate(sorted(evaluation_stems), decode=True, is_evaluation=True)
    )
    labelled = [stem for stem in valid_stems if source.has_labels(stem)]
    files.load_labels(labelled)
    footage = group_indexed_stills(files.image_index, files.id_resolver.frame_stems)
    footage += group_sampled_videos(files.videos)
    is_unlabelled = _is_unlabelled(files) and not budget.labelled
    training = (
        None if is_unlabelled else _summarise_training(source, files, budget, evaluation_split)
    )
    ir_labels = _concatenate_labels(files, labelled)
    report: Report = _summarise_pairs(files, valid_stems) | dict(
        ignored=int(np.count_nonzero(ir_labels.classes == IGNORED)),
        empty=sum(not any(labels) for labels in map(files.get_cached_labels, labelled) if labels),
        modalities=list(source.preprocessor.modalities),
        splits=_summarise_splits(files),
        training=training,
        val=sorted(evaluation_stems),
        box_sizes={
            name: _compute_percentiles(ir_labels.objects.boxes[:, column], (5, 50, 95))
            for name, column in (("length", 2), ("width", 3))
        },
        modes=summarise_modes(footage),
        homography=describe_calibrations(
            source.preprocessor.calibrations, find_implied_mode(footage)
        ),
    )
    if files.videos:
        report["videos"] = _summarise_videos(files)
    if len(files.label_loaders) == 2:
        report["rgb_boxes"] = _count_boxes(files, labelled, _RGB)
    if output_directory is not None:
        _check_near_duplicates(files)
        report |= _inspect_images(
            source, files, valid_stems, footage, output_directory, sample_count, force_estimation
        )
    if is_unlabelled:  # nothing can be trained yet, so the estimate is a next step and no error
        failed = [name for name, value in report.get("estimates", {}).items() if not value]
        remove_calibration_errors(source.issues, source.preprocessor, footage, failed)
    return report | _summarise_issues(source.issues)
