"""Measurement of a data set's RGB-to-IR alignment."""

from collections.abc import Sequence

from act.calibration.preprocessing import PairPreprocessor
from act.calibration.registration import AlignmentResult, measure_alignment
from act.datasets.budget import sample_evenly
from act.datasets.file_source import FilePairSource
from act.datasets.index.cache import FileCache, get_file_signature
from act.datasets.index.image_index import get_subdirectory
from act.datasets.index.pair_reader import read_pair
from act.datasets.source import PairSource

_FIELD_OF_VIEW_PAIR_COUNT = 6


def _measure_files(
    ir_path: str,
    rgb_path: str,
    _rgb_signature: object,
    preprocessor: PairPreprocessor,
    subdirectory: str,
) -> AlignmentResult:
    """Measure one pair. `FileCache` tracks only `ir_path`, so the RGB signature is an argument."""
    return measure_alignment(*read_pair((rgb_path, ir_path), preprocessor, subdirectory))


def measure_pair_alignments(
    files: FilePairSource, stems: Sequence[str]
) -> dict[str, AlignmentResult]:
    """Return each pair's alignment by stem, and add a warning for each misaligned pair."""
    jobs = []
    for stem in stems:
        rgb_path, ir_path = files.get_paths(stem)
        signature = get_file_signature(rgb_path)
        jobs.append((ir_path, rgb_path, signature, files.preprocessor, get_subdirectory(stem)))
    cache = FileCache(files.root, "Measuring offsets", _measure_files, AlignmentResult)
    alignments = dict(zip(stems, cache(jobs), strict=True))
    misaligned = [stem for stem, alignment in alignments.items() if alignment.is_misaligned]
    files.issues.add_warning("bad_fit", misaligned)
    return alignments


def check_field_of_view(source: PairSource, stems: Sequence[str]) -> None:
    """Measure a few of the pairs whose two images differ in size, and warn of misaligned ones.

    Two cameras may have the same aspect ratio and different fields of view, which the image sizes
    do not reveal. A source without files is not checked.
    """
    if (files := source.file_source) is None:
        return
    resized_stems = [
        stem
        for stem in stems
        if (reference_frame := files.image_index.get_frame(stem))
        and reference_frame.image_sizes["rgb"] != reference_frame.image_sizes["ir"]
    ]
    measure_pair_alignments(files, sample_evenly(resized_stems, _FIELD_OF_VIEW_PAIR_COUNT))
