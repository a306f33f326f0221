"""The inputs and the state of one training run, which work under any MMEngine `Runner`."""

import copy
import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from mmengine.config import Config
from mmengine.dist import is_main_process
from mmengine.runner import Runner

from act.config.resolve import ResolvedConfig, resolve_config
from act.datasets.build import get_largest_size
from act.datasets.run_history import read_initial_record
from act.datasets.sampler import SamplingState
from act.datasets.seen_pairs import extend_pair_record
from act.diagnostics.alignment import check_field_of_view
from act.engine.fingerprint import compute_fingerprint
from act.engine.warm_start import needs_pretrained_weights
from act.errors import escape_control_characters
from act.inference.backends.pytorch import TorchPredictor
from act.models.semi_supervised.act import AlignedConsensusTeaching
from act.runtime.device import select_device
from act.runtime.filesystem import CHECKPOINT_NAME
from act.structures.size import Size


class RunSetup(NamedTuple):
    """Everything that is decided before the model is built.

    Attributes:
        resolved: The data, and the config that the run stores and compares when it resumes.
        runner_config: That config as the runner builds it: without CRA if the data cannot train
            it, and without pretrained weights if a checkpoint or an initial model replaces them.
        run_directory: The absolute path of `work_dir`.
        is_resuming: Whether `resume` is set, and there is a checkpoint.
    """

    resolved: ResolvedConfig
    runner_config: Config
    run_directory: Path
    is_resuming: bool


def create_run_setup(resolved: ResolvedConfig) -> RunSetup:
    """Decide which model to build, and where its weights come from."""
    config = copy.deepcopy(resolved.config)
    run_directory = Path(os.path.abspath(config.work_dir))
    is_resuming = bool(config.get("resume")) and (run_directory / CHECKPOINT_NAME).exists()
    if config.model.get("alignment") and not resolved.source.offsets_known:
        config.model.alignment = None
    initial_path = config.get("load_from")
    if is_resuming or (
        initial_path and not needs_pretrained_weights(config.model.detector, Path(initial_path))
    ):
        config.model.pretrained = False
    return RunSetup(resolved, config, run_directory, is_resuming)


def _resolve_and_rebuild_model(runner: Runner) -> RunSetup:
    """Do for MMEngine's own runner what `ActRunner.from_cfg` does before it builds anything.

    That runner has built its model without reading the data, which determines the classes.
    """
    setup = create_run_setup(resolve_config(runner.cfg))
    runner.cfg = setup.runner_config
    runner.set_randomness(runner.seed, deterministic=runner.deterministic)
    runner.model = runner.build_model(copy.deepcopy(runner.cfg.model)).to(select_device())
    return setup


class TrainingContext:
    """The state of a run that the loops and hooks share. It is `runner.train_loop.context`.

    Attributes:
        config, source, splits: See `ResolvedConfig`.
        run_directory, is_resuming: See `RunSetup`.
        model: The student and the teacher, without a parallel wrapper.
        initial_record: The pairs behind the model of `--init`.
        pair_record: Those and the run's own, which model files store.
        fingerprint: The summary of the data that checkpoints store.
        step: The number of completed steps, including skipped ones.
        validated_step: The value of `step` at the last validation.
        score_threshold: The threshold with the best F1 score at the last validation.
        sampling_state: The crop proposals and hard negatives.
        print_message: Prints to the terminal. A progress bar replaces it, to print above itself.
    """

    def __init__(self, runner: Runner) -> None:
        setup: RunSetup = getattr(runner, "run_setup", None) or _resolve_and_rebuild_model(runner)
        # MMEngine would otherwise read `resume` and `load_from` as paths of its own checkpoint
        # format. It has no public switch for that. `initialise_run` handles both keys.
        runner._has_loaded = True

        self.config, self.source, self.splits = setup.resolved
        self.run_directory = setup.run_directory
        self.is_resuming = setup.is_resuming
        self.model: AlignedConsensusTeaching = runner.model
        self.initial_record = read_initial_record(self.config, self.source)
        self.pair_record = extend_pair_record(
            self.initial_record, self.source, self.splits.labelled, self.splits.evaluation
        )
        self.fingerprint = compute_fingerprint(self.source, self.splits)
        self.step = 0
        self.validated_step = 0
        self.score_threshold: float | None = None
        self.sampling_state = SamplingState()
        self.print_message: Callable[[str], None] = print
        self._logger = runner.logger
        self._log_data_warnings()

    @cached_property
    def image_size(self) -> Size:
        """The size of the largest labelled pair, which model files store."""
        return get_largest_size(self.source, self.splits.labelled)

    def build_predictor(self) -> TorchPredictor:
        """Return a predictor of the teacher, which is what is evaluated and deployed.

        Each predictor makes its own fused copy of the weights when it first predicts.
        """
        return TorchPredictor(
            self.model.teacher,
            self.config.val_dataloader.get("geometry", ()),
            self.model.precision,
            self.source.preprocessor,
            self.image_size,
            self.score_threshold,
            pair_record=self.pair_record,
        )

    def log_message(self, message: str) -> None:
        """Write `message` to the log and the terminal, on the main process only."""
        if is_main_process():
            message = escape_control_characters(message)
            self._logger.info(message)
            self.print_message(message)

    def _log_data_warnings(self) -> None:
        if file_source := self.source.file_source:
            check_field_of_view(file_source, self.splits.labelled)
        for warning in self.source.issues.format_warnings():
            self.log_message(f"Warning: {warning}")
        if self.config.model.get("alignment") and self.model.alignment is None:
            self.log_message(
                "CRA is off: a single label set gives no RGB-to-IR offsets. "
                "If the cameras are exactly aligned, set data.aligned=True, or offsets_known "
                "in a custom source."
            )
