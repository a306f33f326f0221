"""Assigning a calibration to every input file before prediction starts."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from act.calibration.preprocessing import PairPreprocessor
from act.calibration.resolver import CalibrationResolver, CameraGroup
from act.datasets.footage import group_footage
from act.datasets.index.issues import IssueCollector
from act.datasets.sources.calibration_file import (
    CALIBRATION_FILE_NAME,
    read_calibration_file,
    write_calibration_file,
)
from act.errors import InputError
from act.formats.videos import is_video
from act.inference.inputs import InputPair
from act.inference.predictor import Predictor


class CalibrationOptions(NamedTuple):
    """What the user stated about the cameras.

    Attributes:
        file: A data file or a calibration file.
        subdirectory: The subdirectory whose calibration all pairs use (default: each pair's own).
        is_from_data: Whether the predictor's calibrations are those of the inputs' data file.
        offset: The time in the RGB video, in seconds, of the first IR frame.
    """

    file: Path | None = None
    subdirectory: str | None = None
    is_from_data: bool = False
    offset: float = 0.0


class CalibratedInputs(NamedTuple):
    """The result of `calibrate_inputs`.

    Attributes:
        batches: Each distinct predictor, and the pairs that it preprocesses.
        messages: A line for the user about each estimate, and each choice by footage.
        warnings: A line about each option that had no effect.
    """

    batches: list[tuple[Predictor, list[InputPair]]]
    messages: list[str]
    warnings: list[str]


def calibrate_inputs(
    predictor: Predictor,
    pairs: Sequence[InputPair],
    options: CalibrationOptions,
    output_directory: Path,
    issues: IssueCollector,
) -> CalibratedInputs:
    """Choose or estimate the calibration of each camera mode, and write any estimates to a file.

    Pairs without a calibration are omitted, and `issues` receives an error that counts them.
    """
    # A still and a video may have one stem.
    footage = [
        group
        for selects_videos in (False, True)
        if "rgb" in predictor.modalities
        for group in group_footage(
            {stem: paths for stem, paths in pairs if is_video(paths[1]) == selects_videos}
        )
    ]
    footage.sort(key=lambda group: -group.sample_capacity)  # the first of a mode is estimated
    uses_file = options.file and "rgb" in predictor.modalities
    resolver = CalibrationResolver(
        predictor.preprocessor,
        read_calibration_file(options.file, footage) if options.file and uses_file else (),
    )
    results = resolver.resolve_groups(
        [
            CameraGroup(
                group.mode,
                options.subdirectory or group.subdirectory,
                partial(group.read_samples, predictor.preprocessor, offset=options.offset),
                is_stated=bool(options.subdirectory or options.is_from_data),
            )
            for group in footage
        ]
    )
    results_by_pair: dict[InputPair, PairPreprocessor | InputError] = {}
    for group, result in zip(footage, results, strict=True):
        results_by_pair |= dict.fromkeys(group.pairs.items(), result)
        if isinstance(result, InputError):
            (_, ir_path), *others = group.pairs.values()
            location = f"{ir_path} and {len(others):,} more" if others else ir_path
            issues.add_error(location, str(result))
    pairs_by_preprocessor = defaultdict(list)
    for pair in pairs:
        # The reader reports a pair whose sizes are unreadable.
        if not isinstance(result := results_by_pair.get(pair, predictor.preprocessor), InputError):
            pairs_by_preprocessor[result].append(pair)
    batches = [
        (
            predictor if item == predictor.preprocessor else predictor.replace_preprocessor(item),
            batch,
        )
        for item, batch in pairs_by_preprocessor.items()
    ]

    messages = resolver.messages
    if resolver.estimates:
        path = output_directory / CALIBRATION_FILE_NAME
        write_calibration_file(path, [*resolver.supplied, *resolver.estimates])
        messages.append(f"To use the estimate again, give --calibration {path}")
    warnings = []
    if options.file and not any(resolver.is_supplied_for(group.mode) for group in footage):
        cause = "it fits none of the image sizes" if uses_file else "no RGB images are read"
        warnings.append(f"--calibration {options.file} has no effect, as {cause}")
    return CalibratedInputs(batches, messages, warnings)
