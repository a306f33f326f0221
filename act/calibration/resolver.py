"""The choice, or else the estimation, of the calibration for the footage that a model runs on."""

from collections.abc import Callable, Sequence
from threading import RLock
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from act.calibration.camera_modes import (
    Calibration,
    CameraMode,
    find_calibration,
    find_rgb_calibration,
    select_by_directory,
)
from act.calibration.estimation import ESTIMATION_PAIR_COUNT, estimate_calibration
from act.calibration.preprocessing import PairPreprocessor
from act.calibration.registration import ImagePair
from act.calibration.selection import (
    COMPARISON_PAIR_COUNT,
    drop_equivalent_calibrations,
    get_negligible_offset,
    measure_median_offset,
    select_calibration,
)
from act.errors import InputError
from act.structures.size import get_image_size, has_same_aspect_ratio

_MAX_RGB_SCALE_RATIO = 1.15  # between calibrations that are interchangeable for RGB alone


class CameraGroup(NamedTuple):
    """The pairs of one camera mode in one subdirectory, which share a calibration.

    Attributes:
        mode: Their image sizes. With one modality, both are that of its image.
        subdirectory: The directory below the image directory, or "".
        read_samples: Returns up to the given number of the pairs, as (H, W, 3) uint8.
        is_stated: Whether the user's option or data file ties `subdirectory` to a calibration. That
            then applies even if another aligns the pairs better.
    """

    mode: CameraMode
    subdirectory: str
    read_samples: Callable[[int], Sequence[ImagePair]]
    is_stated: bool = False


class CalibrationResolver:
    """Finds the preprocessor of each group of pairs, once. It is thread-safe.

    Args:
        preprocessor: The model's, with the calibrations that it stores.
        supplied: The user's calibrations, which replace the model's for the modes that they fit.
        can_estimate: Whether a missing calibration is estimated.

    Attributes:
        estimates: The calibrations that were estimated so far.
        messages: A line for the user about each estimate, and each choice by footage.
    """

    def __init__(
        self,
        preprocessor: PairPreprocessor,
        supplied: Sequence[Calibration] = (),
        can_estimate: bool = True,
    ) -> None:
        self.preprocessor = preprocessor
        self.supplied = tuple(supplied)
        self.can_estimate = can_estimate
        self.estimates: list[Calibration] = []
        self.messages: list[str] = []
        self._choices: dict[tuple[CameraMode, str], Calibration] = {}
        self._lock = RLock()

    def is_supplied_for(self, mode: CameraMode) -> bool:
        """Return whether one of the user's calibrations fits `mode`."""
        if self.preprocessor.modalities == ("rgb",):
            return find_rgb_calibration(self.supplied, mode.rgb_size) is not None
        is_pair = len(self.preprocessor.modalities) == 2
        return is_pair and any(calibration.fits_mode(mode) for calibration in self.supplied)

    def _get_calibrations(self, mode: CameraMode) -> tuple[Calibration, ...]:
        return self.supplied if self.is_supplied_for(mode) else self.preprocessor.calibrations

    def _list_candidates(self, mode: CameraMode) -> list[Calibration]:
        """Return the distinct calibrations that fit `mode`, those of its exact sizes first."""
        calibrations = (*self._get_calibrations(mode), *self.estimates)
        fitting = [calibration for calibration in calibrations if calibration.fits_mode(mode)]
        fitting.sort(key=lambda calibration: calibration.mode != mode)
        return drop_equivalent_calibrations(fitting, mode)

    def _report_choice(self, group: CameraGroup, calibration: Calibration) -> None:
        if calibration in self._get_calibrations(group.mode) and calibration.subdirectory:
            location = f" in '{group.subdirectory}'" if group.subdirectory else ""
            name = calibration.subdirectory
            message = f"The calibration of '{name}' is used for {group.mode}{location}."
            if message not in self.messages:
                self.messages.append(message)

    def _verify_named(self, group: CameraGroup, named: Calibration) -> Calibration:
        """Return `named`, unless another stored calibration aligns `group` far better.

        Every memory card has the same directory names, whichever rig wrote it.
        """
        if group.is_stated or self.is_supplied_for(group.mode):
            return named
        candidates = [named, *self._list_candidates(group.mode)]
        if others := drop_equivalent_calibrations(candidates, group.mode)[1:]:
            pairs = group.read_samples(COMPARISON_PAIR_COUNT)
            if best := select_calibration(pairs, others):
                bound = 2 * best[1] + get_negligible_offset(group.mode)
                if not measure_median_offset(pairs, named) <= bound:  # it may be NaN
                    self._report_choice(group, best[0])
                    return best[0]
        return named

    def _estimate_missing(self, group: CameraGroup) -> Calibration | None:
        if not self.can_estimate:
            return None
        if (estimate := estimate_calibration(group.read_samples(ESTIMATION_PAIR_COUNT))) is None:
            return None
        calibration = estimate.export_calibration(group.mode)
        if any(previous.mode == group.mode for previous in self.estimates):
            calibration = replace(calibration, subdirectory=group.subdirectory)
        self.estimates.append(calibration)
        self.messages.append(
            f"The model has no calibration that fits {group.mode}, so one was estimated from "
            f"{estimate.pair_count} of the pairs."
        )
        return calibration

    def _find_by_evidence(self, group: CameraGroup) -> Calibration | None:
        """Return the calibration that the group's directory or its images indicate, if any."""
        mode, subdirectory, read_samples, _ = group
        calibrations = self._get_calibrations(mode)
        if named := find_calibration(calibrations, mode, subdirectory):
            return self._verify_named(group, named)
        candidates = self._list_candidates(mode)
        resize = Calibration.from_resize(mode)
        if has_same_aspect_ratio(*mode):
            is_covered = select_by_directory(calibrations, subdirectory)
            if not calibrations or (group.is_stated and not is_covered):
                return resize
            candidates.append(resize)
        if candidates and (
            best := select_calibration(read_samples(COMPARISON_PAIR_COUNT), candidates)
        ):
            calibration, offset = best
            if calibration is resize and offset > 2 * get_negligible_offset(mode):
                return self._estimate_missing(group) or resize
            self._report_choice(group, calibration)
            return calibration
        return self._estimate_missing(group)

    def _find_without_evidence(self, group: CameraGroup) -> Calibration:
        """Return the only calibration that a group without matching edges can have, or raise."""
        mode, subdirectory, *_ = group
        chosen = [choice for (other, _), choice in self._choices.items() if other == mode]
        candidates = drop_equivalent_calibrations(chosen, mode) or self._list_candidates(mode)
        if has_same_aspect_ratio(*mode) and not chosen:
            # Images of equal sizes may have been registered already.
            is_calibrated_mode = mode.rgb_size != mode.ir_size and any(
                candidate.mode == mode for candidate in candidates
            )
            is_covered = select_by_directory(self._get_calibrations(mode), subdirectory)
            if not is_calibrated_mode:
                if subdirectory and not is_covered:
                    return Calibration.from_resize(mode)
                candidates.append(Calibration.from_resize(mode))
        if len(candidates) == 1 and self._list_candidates(mode):
            self._report_choice(group, candidates[0])
            return candidates[0]
        if self._list_candidates(mode):
            raise self._make_directory_error(mode)
        raise InputError(
            f"the model has no calibration for {mode}, and too few edges match to estimate one: "
            "run `act check` on lit footage of this camera mode, and give the file that it writes "
            "as --calibration or calibration="
        )

    def _make_directory_error(self, mode: CameraMode) -> InputError:
        calibrations = (*self._get_calibrations(mode), *self.estimates)
        names = list(dict.fromkeys(calibration.subdirectory or "." for calibration in calibrations))
        return InputError(
            f"there is a homography for each of {names}, and the images do not show which applies: "
            "give one as folder= or --folder, or give a file as calibration= or --calibration"
        )

    def _resolve_rgb_only(self, group: CameraGroup) -> PairPreprocessor:
        """Return the preprocessor for RGB alone, which takes only the scale of a calibration."""
        calibrations = self._get_calibrations(group.mode)
        named = select_by_directory(calibrations, group.subdirectory)
        rgb_size = group.mode.rgb_size
        if not find_rgb_calibration(named, rgb_size):
            named = [
                calibration
                for calibration in calibrations
                if has_same_aspect_ratio(rgb_size, calibration.rgb_size)
            ] or named
            preprocessors = [self._apply_calibration(calibration) for calibration in named]
            widths = [other.get_frame(rgb_size, rgb_size).size[0] for other in preprocessors]
            if calibrations and (not widths or max(widths) > _MAX_RGB_SCALE_RATIO * min(widths)):
                raise self._make_directory_error(group.mode)
        calibration = find_rgb_calibration(named, rgb_size)
        return self._apply_calibration(calibration) if calibration else self.preprocessor

    def _apply_calibration(self, calibration: Calibration) -> PairPreprocessor:
        return replace(self.preprocessor, calibrations=(replace(calibration, subdirectory=""),))

    def _resolve_group(self, group: CameraGroup) -> PairPreprocessor:
        if self.preprocessor.modalities == ("ir",):
            return self.preprocessor
        if self.preprocessor.modalities == ("rgb",):
            return self._resolve_rgb_only(group)
        mode, subdirectory, *_ = group
        if (mode, subdirectory) not in self._choices:
            self._choices[mode, subdirectory] = self._find_without_evidence(group)
        calibration = self._choices[mode, subdirectory]
        is_stated = calibration in self._get_calibrations(mode)
        if not is_stated and calibration == Calibration.from_resize(mode):
            return replace(self.preprocessor, calibrations=())
        return self._apply_calibration(calibration)

    def resolve_groups(self, groups: Sequence[CameraGroup]) -> list[PairPreprocessor | InputError]:
        """Return each group's preprocessor, which has at most one calibration, or its error.

        A group that is too dark to match takes the calibration of the others of its mode.
        """
        results: list[PairPreprocessor | InputError] = []
        with self._lock:
            for group in groups if len(self.preprocessor.modalities) == 2 else ():
                key = group.mode, group.subdirectory
                if key not in self._choices and (calibration := self._find_by_evidence(group)):
                    self._choices[key] = calibration
            for group in groups:
                try:
                    results.append(self._resolve_group(group))
                except InputError as error:
                    results.append(error)
        return results

    def _review_choice(self, group: CameraGroup) -> None:
        """Choose again for a group that several calibrations fit, and none by its directory."""
        mode, subdirectory, read_samples, _ = group
        calibrations = self._get_calibrations(mode)
        if len(calibrations) < 2 or find_calibration(calibrations, mode, subdirectory):
            return
        candidates = self._list_candidates(mode)
        if (choice := self._choices.get((mode, subdirectory))) and len(candidates) > 1:
            candidates = drop_equivalent_calibrations([choice, *candidates], mode)
            if best := select_calibration(read_samples(1), candidates):
                self._report_choice(group, best[0])
                self._choices[mode, subdirectory] = best[0]

    def resolve_pair(self, rgb: np.ndarray, ir: np.ndarray, subdirectory: str) -> PairPreprocessor:
        """Return the preprocessor of two camera images, whose `subdirectory` the user stated.

        A missing calibration is estimated from the first pair of its mode. A choice among several
        is made for every pair, as successive calls may come from different rigs.
        """
        to_uint8 = self.preprocessor.to_uint8
        group = CameraGroup(
            CameraMode(get_image_size(rgb), get_image_size(ir)),
            subdirectory,
            lambda _count: [(to_uint8(rgb, "rgb"), to_uint8(ir, "ir"))],
            is_stated=bool(subdirectory),
        )
        with self._lock:
            if len(self.preprocessor.modalities) == 2 and not subdirectory:
                self._review_choice(group)
            (result,) = self.resolve_groups([group])
        if isinstance(result, InputError):
            raise result
        return result
