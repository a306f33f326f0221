"""The part of the report that describes the camera modes and their calibrations."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from act.calibration.camera_modes import CameraMode
from act.calibration.preprocessing import PairPreprocessor
from act.calibration.registration import AlignmentResult
from act.datasets.footage import Footage
from act.datasets.index.issues import IssueCollector
from act.datasets.sources.calibration_file import CALIBRATION_FILE_NAME, write_calibration_file
from act.datasets.sources.homography import describe_calibrations
from act.diagnostics.homographies import CalibrationProposer
from act.errors import InputError


def summarise_modes(footage: Sequence[Footage]) -> list[dict[str, Any]]:
    """Return the image sizes of each camera mode, and its numbers of still and video pairs."""
    counts: dict[CameraMode, Counter[str]] = {}
    for group in footage:
        counts.setdefault(group.mode, Counter()).update(
            pairs=len(group.pairs) - group.video_count, videos=group.video_count
        )
    return [mode._asdict() | dict(mode_counts) for mode, mode_counts in counts.items()]


def find_implied_mode(footage: Sequence[Footage]) -> CameraMode | None:
    """Return the mode that a bare matrix refers to: that of all stills, or else of all videos."""
    stills = [group for group in footage if not group.video_count]
    modes = {group.mode for group in stills or footage}
    return modes.pop() if len(modes) == 1 else None


def remove_calibration_errors(
    issues: IssueCollector,
    preprocessor: PairPreprocessor,
    footage: Sequence[Footage],
    failed_subdirectories: Collection[str],
) -> None:
    """Remove the errors that ask for a homography, except where none could be estimated."""
    is_failed_by_message: dict[str, bool] = {}
    for group in footage:
        try:
            preprocessor.get_frame(*group.mode, group.subdirectory)
        except InputError as error:
            is_failed = (
                not group.video_count and (group.subdirectory or ".") in failed_subdirectories
            )
            is_failed_by_message[str(error)] = is_failed or is_failed_by_message.get(
                str(error), False
            )
    for message, is_failed in is_failed_by_message.items():
        if not is_failed:
            issues.errors.pop(message, None)


def _list_stems(groups: Sequence[Footage]) -> list[str]:
    return [stem for group in groups for stem in group.pairs]


def report_calibrations(
    footage: Sequence[Footage],
    proposer: CalibrationProposer,
    alignments: Mapping[str, AlignmentResult],
    issues: IssueCollector,
) -> dict[str, Any]:
    """Run `proposer`, write the calibration file, and return the report's keys.

    Args:
        footage: The stills, and then the videos.
        proposer: It has inspected nothing yet.
        alignments: The measured alignments of some of the stills, by stem.
        issues: Receives the warnings.
    """
    # Videos share the calibration of the stills that have their mode and their subdirectory.
    unique_groups: dict[tuple[CameraMode, str], Footage] = {}
    for group in footage:
        unique_groups.setdefault((group.mode, group.subdirectory), group)
    groups = list(unique_groups.values())
    proposer.inspect_footage(groups, alignments)
    issues.add_warning("varying_offsets", _list_stems(proposer.varying_groups))
    distorted = [group for group, proposal in proposer.proposals.items() if proposal.distortion]
    issues.add_warning("lens_distortion", _list_stems(distorted))
    failures = dict.fromkeys(group.subdirectory or "." for group in proposer.failures)
    if not proposer.proposals:
        return dict(estimates=failures)

    calibrations = proposer.merge_proposals(groups)
    values = describe_calibrations(calibrations, find_implied_mode(footage))
    changed = set(calibrations) - set(proposer.preprocessor.calibrations)
    changed_names = {calibration.subdirectory or "." for calibration in changed}
    write_calibration_file(path := proposer.output_directory / CALIBRATION_FILE_NAME, calibrations)
    return dict(
        estimates=failures | {name: values[name] for name in values if name in changed_names},
        calibration=dict(homography=values, offset=max(proposer.remaining_offsets), file=str(path)),
    )
