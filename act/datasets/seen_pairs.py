"""Keeping the pairs that a model was trained on out of its evaluation."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from act.calibration.palettes import has_colour
from act.datasets.file_source import FilePairSource
from act.datasets.index.signatures import find_matching_pairs
from act.datasets.source import PairSource
from act.datasets.video_frames import find_leaking_frames
from act.errors import InputError
from act.structures.pair_record import PairRecord, PairSignature

_COLOUR_SAMPLE_COUNT = 32


def find_recorded_pairs(
    source: PairSource, stems: Sequence[str], signatures: Sequence[PairSignature]
) -> list[str]:
    """Return those of `stems` whose content is among `signatures`."""
    if not signatures:
        return []
    indices = find_matching_pairs(source.read_signatures(stems), signatures)
    return [stems[index] for index in sorted(indices)]


def find_seen_pairs(
    source: PairSource, stems: Sequence[str], signatures: Sequence[PairSignature]
) -> list[str]:
    """Return the result of `find_recorded_pairs`, and the video frames that such a frame leaks."""
    seen_stems = set(find_recorded_pairs(source, stems, signatures))
    if (files := source.file_source) and files.videos:
        frames = sorted(files.annotated.intersection(files.id_resolver.frame_stems))
        recorded_frames = set(find_recorded_pairs(source, frames, signatures))
        seen_stems |= find_leaking_frames(files.videos, recorded_frames)
    return [stem for stem in stems if stem in seen_stems]


def remove_seen_pairs(source: PairSource, stems: Sequence[str], split: str) -> list[str]:
    """Return the `stems` of `split` without `source.seen_stems`, or raise if none is left."""
    unseen_stems = [stem for stem in stems if stem not in source.seen_stems]
    if stems and not unseen_stems:
        raise InputError(
            f"no pair of '{split}' is left to evaluate: all {len(stems):,}, such as '{stems[0]}', "
            "have the images of pairs that the model, or the model of its --init, is trained on. "
            "Label other pairs, or set 'val' to a list of them"
        )
    return unseen_stems


def _get_annotated_stems(source: PairSource) -> list[str]:
    files = source.file_source
    return list(filter(files.has_labels, files.image_index.paths)) if files else []


def _has_colour_ir(source: PairSource, stems: Sequence[str]) -> bool:
    """Return whether a sample of the pairs `stems` has an IR image in false colours."""
    sample = stems[:: len(stems) // _COLOUR_SAMPLE_COUNT + 1]
    return "ir" in source.preprocessor.modalities and any(
        has_colour(source.images(stem)[1]) for stem in sample
    )


def extend_pair_record(
    initial: PairRecord, source: PairSource, labelled: Sequence[str], validation: Sequence[str]
) -> PairRecord:
    """Return the record of a run that starts from a model with the record `initial`."""
    return PairRecord(
        training=tuple(dict.fromkeys([*initial.training, *source.read_signatures(labelled)])),
        validation=tuple(source.read_signatures(validation)),
        annotated_count=len(_get_annotated_stems(source)),
        is_complete=initial.is_complete,
        has_colour_ir=_has_colour_ir(source, labelled),
    )


def adapt_split_to_initial_model(source: PairSource, initial: PairRecord) -> None:
    """Assign an automatic validation split again if the model of `--init` trained on any of it.

    The pairs of `initial` then keep the splits that they had, and the others are balanced.
    """
    files = source.file_source
    if not (files and files.has_automatic_split):
        return
    if find_seen_pairs(source, files.stems("val"), initial.training):
        stems = _get_annotated_stems(source)
        files.reassign_validation_split(
            dict.fromkeys(find_recorded_pairs(source, stems, initial.validation), True)
            | dict.fromkeys(find_recorded_pairs(source, stems, initial.training), False)
        )


def _get_main_digest(pair: PairSignature) -> bytes:
    rgb, ir = pair
    return ir.digest or rgb.digest


def _find_own_validation_pairs(source: PairSource, record: PairRecord) -> list[str] | None:
    """Return the validation pairs of `record`, or None if `source` is not the data of its run."""
    annotated_stems = _get_annotated_stems(source)
    if len(annotated_stems) != record.annotated_count:
        return None
    missing_counts = Counter(map(_get_main_digest, record.validation))
    stems: set[str] = set()
    # The automatic split usually has all of them, and then no other image is decoded.
    for candidates in (source.stems("val"), annotated_stems):
        for stem, signature in zip(candidates, source.read_signatures(candidates), strict=True):
            if stem not in stems and missing_counts[digest := _get_main_digest(signature)]:
                missing_counts[digest] -= 1
                stems.add(stem)
        if not missing_counts.total():
            return [stem for stem in annotated_stems if stem in stems]
    return None


def _replace_automatic_split(
    files: FilePairSource,
    record: PairRecord,
    is_explicit: bool,
    predicted_stems: Collection[str] | None,
) -> Iterator[str]:
    """Select the validation pairs as `select_test_pairs` describes, and yield its messages."""
    annotated_stems = _get_annotated_stems(files)
    stems = [stem for stem in annotated_stems if predicted_stems is None or stem in predicted_stems]
    own_stems = _find_own_validation_pairs(files, record)
    if own_stems and set(own_stems) <= set(stems):
        files.replace_validation_split(own_stems)
    elif not record.is_complete:
        yield (
            "Only the automatic validation split is evaluated: the model, or the model of its "
            "--init, is from ACT 0.4.0 or earlier, and does not record its training pairs. To "
            "evaluate other pairs, set 'val' to their list."
        )
    elif stems and not is_explicit:
        files.replace_validation_split(stems)
        yield "The data has no 'val' list, so all unseen labelled pairs are evaluated."
        if omitted_count := len(annotated_stems) - len(stems):
            yield (
                f"{omitted_count:,} of the {len(annotated_stems):,} labelled pairs have no "
                "prediction file, and are not evaluated. To count them as having no detections, "
                "set 'val' to a list of all pairs."
            )


def select_test_pairs(
    source: PairSource,
    record: PairRecord,
    split: str,
    is_explicit: bool,
    predicted_stems: Collection[str] | None = None,
    compared_stems: Sequence[str] | None = None,
) -> list[str]:
    """Prepare `source` for evaluating the model of `record` on `split`.

    An automatic validation split becomes that of the model's run if `source` is that run's data,
    and otherwise every labelled pair. The pairs that the model trained on become `seen_stems`.

    Args:
        source: The data set, which is modified.
        record: The model's record.
        split: The name of the split.
        is_explicit: Whether the user named `split`, which is then never extended.
        predicted_stems: For a directory of predictions, the pairs that have a file. An automatic
            split is extended only to these.
        compared_stems: The pairs on which another model is evaluated. They become the automatic
            split if `record` is complete, so that it tells which of them to omit.

    Returns:
        Messages that tell the user which pairs are evaluated, unless those are simply `split`.
    """
    messages: list[str] = []
    if (files := source.file_source) and files.has_automatic_split and split == "val":
        if compared_stems and record.is_complete:
            files.replace_validation_split(compared_stems)
        else:
            messages += _replace_automatic_split(files, record, is_explicit, predicted_stems)
    source.seen_stems = set(find_seen_pairs(source, source.stems(split), record.training))
    if seen_count := len(source.seen_stems):
        consequence = (
            "They are evaluated as requested, so the metrics are optimistic"
            if split == "train"
            else "They are not evaluated"
        )
        neighbours = ", or on video frames next to them" if files and files.videos else ""
        messages.append(
            f"The model was trained on {seen_count:,} of the {len(source.stems(split)):,} pairs"
            f"{neighbours}. {consequence}."
        )
    return messages
