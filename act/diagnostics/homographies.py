"""Proposals of calibrations, for each camera mode and subdirectory of a data set."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from act.calibration.camera_modes import (
    Calibration,
    CameraMode,
    find_calibration,
    select_by_directory,
)
from act.calibration.estimation import (
    ESTIMATION_PAIR_COUNT,
    CalibrationEstimate,
    estimate_calibration,
    refine_calibration,
)
from act.calibration.preprocessing import PairPreprocessor
from act.calibration.registration import AlignmentResult, ImagePair
from act.calibration.selection import (
    COMPARISON_PAIR_COUNT,
    drop_equivalent_calibrations,
    get_negligible_offset,
    measure_calibrated_alignment,
    measure_median_offset,
)
from act.datasets.budget import sample_evenly
from act.datasets.footage import Footage
from act.diagnostics.previews import write_overlay_preview
from act.structures.size import has_same_aspect_ratio

_PREVIEW_PAIR_COUNT = 6
_MAX_FAILURES = 5  # groups without an estimate, after which no further one is tried

# Lengths are in pixels of IR images that are at most 640 wide.
_MIN_ERROR_CHANGE = 1.5  # a smaller change in a pair's error is neither a gain nor a loss
_MIN_GAIN_RATIO = 3  # to the remaining error, at which a lens's smaller gain counts too
_MAX_WORSE_FRACTION = 0.15
_MIN_VARYING_OFFSET = 4.0
_MIN_VARYING_FRACTION = 0.25


def find_current_calibration(
    calibrations: Sequence[Calibration], group: Footage
) -> Calibration | None:
    """Return the map that preprocessing applies to `group`, or None if it rejects the group."""
    if select_by_directory(calibrations, group.subdirectory):
        return find_calibration(calibrations, group.mode, group.subdirectory)
    return Calibration.from_resize(group.mode) if has_same_aspect_ratio(*group.mode) else None


def _compare_errors(
    estimate: CalibrationEstimate, current: Calibration, pairs: Sequence[ImagePair]
) -> tuple[float, float]:
    """Return the mean reduction of the pairs' errors, and the fraction of pairs that get worse."""
    gains = estimate.measure_errors(current) - estimate.measure_errors(estimate.calibration)
    is_matched = np.isfinite(gains)
    # A pair that is aligned now, and has no matches under the estimate, has another geometry.
    unmatched = (
        measure_calibrated_alignment(pair, current) for pair in compress(pairs, ~is_matched)
    )
    lost_count = sum(
        offset is not None and not is_misaligned for offset, is_misaligned in unmatched
    )
    worse_count = np.count_nonzero(gains[is_matched] < -_MIN_ERROR_CHANGE) + lost_count
    return float(gains[is_matched].mean()), float(worse_count / (is_matched.sum() + lost_count))


def _has_varying_offsets(estimate: CalibrationEstimate) -> bool:
    """Return whether many pairs keep an offset under the calibration that suits them all best."""
    errors = estimate.measure_errors(estimate.calibration)
    return bool(np.mean(errors[np.isfinite(errors)] > _MIN_VARYING_OFFSET) >= _MIN_VARYING_FRACTION)


@dataclass
class CalibrationProposer:
    """Estimates the calibrations that a data set lacks, and keeps those that are improvements.

    Attributes:
        preprocessor: The data set's, with its configured calibrations.
        output_directory: The directory for the previews.
        force: Whether to propose calibrations for aligned pairs too.
        proposals: The calibration of each group that needs a new one.
        failures: The groups that need one, and for which none could be estimated.
        varying_groups: The groups whose offsets differ so much that no calibration removes them.
        remaining_offsets: The median offset, in IR pixels, that each estimate leaves.
        preview_paths: A preview of each estimate.
    """

    preprocessor: PairPreprocessor
    output_directory: Path
    force: bool = False
    proposals: dict[Footage, Calibration] = field(default_factory=dict)
    failures: list[Footage] = field(default_factory=list)
    varying_groups: list[Footage] = field(default_factory=list)
    remaining_offsets: list[float] = field(default_factory=list)
    preview_paths: list[Path] = field(default_factory=list)

    def _get_current(self, group: Footage) -> Calibration | None:
        return find_current_calibration(self.preprocessor.calibrations, group)

    def _needs_estimate(self, group: Footage, alignments: Mapping[str, AlignmentResult]) -> bool:
        """Return whether `group` has no calibration, or most measured pairs are misaligned."""
        if self.force or (current := self._get_current(group)) is None:
            return True
        results = [alignments[stem] for stem in group.pairs if stem in alignments]
        if group.video_count:
            pairs = group.read_samples(self.preprocessor, COMPARISON_PAIR_COUNT)
            results = [measure_calibrated_alignment(pair, current) for pair in pairs]
        return 2 * sum(result.is_misaligned for result in results) > len(results)

    def _accept_estimate(
        self, estimate: CalibrationEstimate, group: Footage, pairs: Sequence[ImagePair]
    ) -> Calibration:
        """Write the preview of `estimate`, and return its calibration for `group`."""
        calibration = estimate.export_calibration(group.mode)
        preprocessor = PairPreprocessor(calibrations=(calibration,))
        path = self.output_directory / f"estimate_{len(self.preview_paths) + 1}.png"
        write_overlay_preview(
            path,
            [preprocessor(*pair)[:2] for pair in sample_evenly(pairs, _PREVIEW_PAIR_COUNT)],
            f"the estimate for {group.subdirectory or 'the pairs'}",
        )
        self.preview_paths.append(path)
        scale = group.mode.ir_size[0] / estimate.calibration.ir_size[0]
        error = np.nanmedian(estimate.measure_errors(estimate.calibration))
        self.remaining_offsets.append(round(float(scale * error), 1))
        return calibration

    def _reuse_proposal(self, group: Footage) -> bool:
        """Give `group` an earlier proposal, if that aligns its pairs."""
        candidates = self._list_proposals(group.mode)
        pairs = group.read_samples(self.preprocessor, COMPARISON_PAIR_COUNT) if candidates else []
        max_offset = get_negligible_offset(group.mode)
        if group.sample_capacity < ESTIMATION_PAIR_COUNT // 2:
            max_offset *= 2  # an estimate from so few pairs would fit their own offsets
        for calibration in candidates:
            if measure_median_offset(pairs, calibration) < max_offset:
                self.proposals[group] = calibration
                return True
        return False

    def _list_proposals(self, mode: CameraMode) -> list[Calibration]:
        """Return the distinct proposals that fit `mode`, rescaled to it."""
        proposals = sorted(
            dict.fromkeys(self.proposals.values()), key=lambda item: item.mode != mode
        )
        rescaled = (
            item.rescale_to(mode).round_values() for item in proposals if item.fits_mode(mode)
        )
        return drop_equivalent_calibrations(rescaled, mode)

    def _estimate_group(self, group: Footage) -> None:
        """Estimate the calibration of a misaligned group, with no initial value."""
        if self._reuse_proposal(group):
            return
        can_try = len(self.failures) < _MAX_FAILURES
        pairs = group.read_samples(self.preprocessor, ESTIMATION_PAIR_COUNT) if can_try else []
        if (estimate := estimate_calibration(pairs)) is None:
            self.failures.append(group)
            return
        current = self._get_current(group)
        gain, worse_fraction = _compare_errors(estimate, current, pairs) if current else (np.inf, 0)
        is_harmful = worse_fraction > _MAX_WORSE_FRACTION
        if is_varying := is_harmful or _has_varying_offsets(estimate):
            self.varying_groups.append(group)
        if not is_harmful and (gain >= _MIN_ERROR_CHANGE or (self.force and not is_varying)):
            self.proposals[group] = self._accept_estimate(estimate, group, pairs)

    def _refine_groups(self, groups: Sequence[Footage], current: Calibration) -> None:
        """Look for lens distortion in groups that `current` aligns at the median."""
        paths = {stem: paths for group in groups for stem, paths in group.pairs.items()}
        frames = {stem: paths for group in groups for stem, paths in group.frames.items()}
        subdirectory = groups[0].subdirectory if len(groups) == 1 else ""
        pooled = Footage(groups[0].mode, subdirectory, paths, frames)
        pairs = pooled.read_samples(self.preprocessor, ESTIMATION_PAIR_COUNT)
        if not pairs or (estimate := refine_calibration(pairs, current)) is None:
            return
        if _has_varying_offsets(estimate):
            self.varying_groups.append(pooled)
        gain, worse_fraction = _compare_errors(estimate, current, pairs)
        remaining_error = np.nanmean(estimate.measure_errors(estimate.calibration))
        is_better = gain >= min(_MIN_ERROR_CHANGE, _MIN_GAIN_RATIO * remaining_error)
        if is_better and worse_fraction <= _MAX_WORSE_FRACTION and estimate.calibration.distortion:
            self.proposals |= dict.fromkeys(groups, self._accept_estimate(estimate, pooled, pairs))

    def _adopt_rig_calibration(self, group: Footage) -> bool:
        """Give a group that is too dark to match, and has no calibration, its mode's only one."""
        candidates = self._list_proposals(group.mode)
        if len(candidates) != 1 or self._get_current(group):
            return False
        pairs = group.read_samples(self.preprocessor, COMPARISON_PAIR_COUNT)
        if np.isinf(measure_median_offset(pairs, candidates[0])):
            return False
        self.proposals[group] = candidates[0]
        return True

    def inspect_footage(
        self, footage: Sequence[Footage], alignments: Mapping[str, AlignmentResult]
    ) -> None:
        """Fill the attributes. `alignments` has the measurements of some stills by stem."""
        aligned_groups = defaultdict(list)
        for group in sorted(footage, key=lambda group: -group.sample_capacity):
            if self._needs_estimate(group, alignments):
                self._estimate_group(group)
            elif current := self._get_current(group):
                aligned_groups[group.mode, current].append(group)
        for (_, current), groups in aligned_groups.items():
            self._refine_groups(groups, current)
        self.failures = [group for group in self.failures if not self._adopt_rig_calibration(group)]

    def merge_proposals(self, footage: Sequence[Footage]) -> list[Calibration]:
        """Return the configured calibrations with the proposals, which change no other group."""
        merged = {(item.subdirectory, item.mode): item for item in self.preprocessor.calibrations}
        for mode in dict.fromkeys(group.mode for group in footage):
            first, *others = {self.proposals.get(group) for group in footage if group.mode == mode}
            if first and not others:  # then it also applies to subdirectories that are added later
                merged = {key: item for key, item in merged.items() if item.mode != mode}
                merged["", mode] = first
        for group in sorted(footage, key=lambda group: len(group.subdirectory)):
            expected = self.proposals.get(group) or self._get_current(group)
            actual = find_current_calibration(list(merged.values()), group)
            if expected and actual != expected:
                calibration = expected.rescale_to(group.mode)
                merged[group.subdirectory, group.mode] = replace(
                    calibration, subdirectory=group.subdirectory
                )
        return list(merged.values())
