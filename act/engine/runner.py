"""The runner of `act train`."""

import copy
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

from mmengine.config import Config
from mmengine.logging import MMLogger
from mmengine.registry import RUNNERS
from mmengine.runner import Runner
from torch import nn

from act.config.resolve import resolve_config
from act.datasets.build import DataSplits
from act.datasets.run_history import infer_legacy_record
from act.datasets.seen_pairs import select_test_pairs
from act.datasets.source import PairSource
from act.engine.checkpoint import save_checkpoint
from act.engine.context import RunSetup, create_run_setup
from act.engine.model_setup import load_model_and_source
from act.engine.random_state import (
    RandomState,
    get_random_state,
    preserve_random_state,
    set_random_state,
)
from act.errors import InputError, escape_control_characters
from act.evaluation.report import evaluate_model
from act.runtime.device import select_device
from act.runtime.distributed import broadcast_object, init_distributed
from act.runtime.filesystem import LOG_NAME

_ACT_HOOK_KEYS = ("progress", "pictures", "ema", "scouting", "mining", "size_prior")


@RUNNERS.register_module()
class ActRunner(Runner):
    """MMEngine's runner with a quiet terminal, for configs with the sections `data` and `budget`.

    The loops give the same weights under MMEngine's own runner. This one also joins `torchrun`'s
    process group, builds the model only once, logs to train.log, and leaves the global random
    generators as it found them.
    """

    run_setup: RunSetup
    _requested_config: Config
    _random_state: RandomState

    @classmethod
    def from_cfg(
        cls, cfg: Config, data: tuple[PairSource, DataSplits] | None = None
    ) -> "ActRunner":
        """Resolve `cfg` against its data, and build the runner.

        Args:
            cfg: A training config.
            data: The result of `load_data(cfg)`, if the caller already has it.
        """
        init_distributed(select_device())
        setup = create_run_setup(resolve_config(cfg, data))
        with preserve_random_state():
            runner = super().from_cfg(setup.runner_config)
            assert isinstance(runner, cls)
            runner._random_state = get_random_state()
        runner.run_setup = setup
        runner._requested_config = cfg
        return runner

    def train(self) -> nn.Module:
        """Train, continuing the random sequences that were seeded when the model was built."""
        with preserve_random_state():
            set_random_state(self._random_state)
            return super().train()

    def test(self) -> dict[str, Any]:
        """Evaluate the model `load_from` as `act test` does. MMRotate's test.py calls this.

        Returns:
            The metrics, on the main process. The report goes to a new directory in `work_dir`.
        """
        config = copy.deepcopy(self._requested_config)
        if not config.get("load_from"):
            raise InputError("'load_from' is None: set it to the model that is to be evaluated")
        path = Path(config.pop("load_from"))
        predictor, source = load_model_and_source(path, config, {}, data_only=False)
        record = predictor.pair_record
        if not record.training:
            record = infer_legacy_record(path, source)
        split = config.val_dataloader.dataset.get("split", "val")
        messages = select_test_pairs(source, record, split, split != "val")
        directory = Path(self.work_dir) / self.timestamp / "test"
        if (report := evaluate_model(config, predictor, source, directory)) is None:
            return {}
        for message in *messages, f"mAP {report.metrics['mAP']:.4f}. The report is in {directory}":
            print(escape_control_characters(message))
        return report.metrics

    @property
    def test_evaluator(self) -> NoReturn:
        """Raise. MMRotate's test.py reads this only for its option --out."""
        raise InputError("detections are not pickled: write them with `act predict MODEL --data`")

    def setup_env(self, env_cfg: dict[str, Any]) -> None:
        """Set up the process, and give the run a timestamp in microseconds."""
        super().setup_env(env_cfg)
        # MMEngine names its global loggers and visualizers by this attribute, which has no setter.
        # At its resolution of a second, two runs in one process would share them.
        self._timestamp = broadcast_object(datetime.now().strftime("%Y%m%d_%H%M%S_%f"))

    def wrap_model(self, _: object, model: Any) -> Any:
        """Move `model` to the device. `TrainStep` holds the parallel wrapper."""
        return model.to(select_device())

    def build_logger(self, log_level: int | str = "INFO", *_: Any, **__: Any) -> MMLogger:
        """Return a logger that writes everything to train.log, and warnings to the terminal."""
        logger = super().build_logger(log_level, str(Path(self.work_dir) / LOG_NAME))
        # MMLogger takes one level for both of its handlers. The first is the terminal's.
        logger.handlers[0].setLevel("WARNING")
        return logger

    def build_param_scheduler(self, scheduler: Any) -> Any:
        """Build MMEngine's schedulers, which `RateSchedule` runs, or raise `InputError`."""
        try:
            return super().build_param_scheduler(scheduler)
        except (TypeError, ValueError, AssertionError) as error:
            raise InputError(f"cannot build 'param_scheduler' ({error}): correct it") from None

    def register_default_hooks(self, hooks: dict[str, Any] | None = None) -> None:
        """Let None remove one of ACT's hooks too. MMEngine accepts it only for its own."""
        super().register_default_hooks(
            {key: hook for key, hook in (hooks or {}).items() if hook or key not in _ACT_HOOK_KEYS}
        )

    def dump_config(self) -> None:
        """Do nothing. `RunRecord` writes the config, once a resumed run is known to match it."""

    def save_checkpoint(self, *_: Any, **__: Any) -> None:
        """Write ACT's checkpoint instead of MMEngine's."""
        save_checkpoint(self, self.train_loop.context)
