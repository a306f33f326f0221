"""Detecting anomalies in a run, and naming the settings that remedy them."""

from collections.abc import Callable, Mapping, Sequence

from torch import Tensor

from act.engine.train_step import NonFiniteError
from act.errors import InputError
from act.runtime.distributed import all_gather_list

_MAX_CONSECUTIVE_SKIPS = 10
_WINDOW_STEPS = 200
_MIN_PSEUDO_LABEL_RATIO, _MAX_PSEUDO_LABEL_RATIO = 0.01, 5  # to the labels, per image


class NonFiniteMonitor:
    """Reports each skipped step, and ends the run after too many consecutive ones."""

    def __init__(self, log_message: Callable[[str], None]) -> None:
        self._log_message = log_message
        self._consecutive_skip_count = 0

    def reset_count(self) -> None:
        """Record a step that was not skipped."""
        self._consecutive_skip_count = 0

    def record_skip(self, step: int, error: NonFiniteError, stems: Sequence[Sequence[str]]) -> None:
        """Record a skipped step. All processes must call this, each with its batches' `stems`."""
        self._consecutive_skip_count += 1
        loss_names = all_gather_list([name for names in error.losses.values() for name in names])
        suspect_stems = all_gather_list([stem for index in error.losses for stem in stems[index]])
        if not suspect_stems:  # a gradient cannot be traced to one batch
            suspect_stems = all_gather_list([stem for batch in stems for stem in batch])
        cause = (
            f"{', '.join(dict.fromkeys(loss_names)) or 'the gradient'} is not finite on the pairs "
            f"{', '.join(dict.fromkeys(suspect_stems)):.600}"
        )
        if self._consecutive_skip_count >= _MAX_CONSECUTIVE_SKIPS:
            raise InputError(
                f"{_MAX_CONSECUTIVE_SKIPS} consecutive steps were skipped. At step {step + 1}, "
                f"{cause}. The weights are finite: inspect those pairs, or train again with a "
                "lower optim_wrapper.optimizer.lr or with model.precision=float32"
            )
        self._log_message(f"Step {step + 1} is skipped: {cause}.")


class PseudoLabelMonitor:
    """Compares the pseudo-labels per image with the labels per image. Each warning comes once."""

    def __init__(self, log_message: Callable[[str], None]) -> None:
        self._log_message = log_message
        self._reported_anomalies: set[str] = set()
        self._window: list[tuple[Tensor, Tensor]] = []

    def record_step(self, outputs: Mapping[str, Tensor]) -> None:
        """Add a step's counts to the window, and check the window once it is full."""
        if "pseudo_labels" in outputs:
            self._window.append((outputs["pseudo_labels"], outputs["labels"]))
        if len(self._window) >= _WINDOW_STEPS:
            self.check_window()

    def check_window(self) -> None:
        """Warn if the window has too few or too many pseudo-labels, and clear it."""
        if not self._window:
            return
        pseudo_label_count, label_count = (
            float(sum(counts)) / len(counts) for counts in zip(*self._window, strict=True)
        )
        self._window.clear()
        if pseudo_label_count <= _MIN_PSEUDO_LABEL_RATIO * label_count:
            anomaly = "too few"
            remedy = "lower model.teaching.threshold, or raise train_cfg.burn_in"
        elif pseudo_label_count > _MAX_PSEUDO_LABEL_RATIO * (label_count + 1):
            anomaly = "too many"
            remedy = "raise model.teaching.threshold, or train_cfg.burn_in"
        else:
            return
        if anomaly not in self._reported_anomalies:
            self._reported_anomalies.add(anomaly)
            self._log_message(
                f"Warning: the teacher gives {anomaly} pseudo-labels, {pseudo_label_count:.2f} per "
                f"image where labelled images have {label_count:.2f}: {remedy}."
            )
