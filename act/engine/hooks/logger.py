"""The files that a run writes into its directory, apart from checkpoints and visualizations."""

import json
import shutil
import subprocess
import time
from collections import defaultdict
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

import torch
from mmengine.dist import is_main_process
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmrotate.registry import HOOKS

from act import version
from act.engine.checkpoint import MODEL_NAME
from act.engine.loops import get_train_loop
from act.engine.storage import save_model
from act.formats.text_files import write_list
from act.runtime.filesystem import write_text_atomically
from act.serialization import ModelFile
from act.visualization.plots import plot_training_curves


def _get_git_commit() -> str | None:
    """Return the commit of the checkout that contains this package, if there is one."""
    checkout = Path(version.__file__).parents[1]
    if not ((checkout / ".git").exists() and shutil.which("git")):
        return None
    command = ["git", "-C", str(checkout), "describe", "--always", "--dirty"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None


@HOOKS.register_module()
class RunRecord(Hook):
    """The logger hook: it writes the config, the log, the curves, the metrics and the models.

    Args:
        interval: Losses are logged as their mean over this many steps.
    """

    priority = "LOW"

    def __init__(self, interval: int = 50) -> None:
        self.interval = interval
        self._commit = _get_git_commit()
        self._resumed_seconds = 0.0
        self._history: dict[str, list[dict[str, Any]]] = dict(steps=[], epochs=[])
        self._window: dict[str, list[torch.Tensor]] = defaultdict(list)

    def before_train(self, runner: Runner) -> None:
        """Write the config, the lists of pairs and the library versions, unless a run has them."""
        self._start_time = time.monotonic() - self._resumed_seconds
        context = get_train_loop(runner).context
        directory = context.run_directory
        if not is_main_process() or (context.step and (directory / "config.py").exists()):
            return
        write_text_atomically(directory / "config.py", context.config.pretty_text)
        write_list(directory / "labelled.txt", context.splits.labelled)
        write_list(directory / "val.txt", context.splits.evaluation)
        versions = sorted({f"{package.name}=={package.version}\n" for package in distributions()})
        write_text_atomically(directory / "versions.txt", "".join(versions))

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        """Log the mean outputs at the end of each interval and of each epoch."""
        for name, value in outputs.items():
            self._window[name].append(value)
        step = batch_idx + 1
        if step % self.interval and step % get_train_loop(runner).schedule.epoch_steps:
            return
        means = {name: torch.stack(values).mean().item() for name, values in self._window.items()}
        means["lr"] = runner.optim_wrapper.optimizer.param_groups[0]["lr"]
        self._window.clear()
        self._history["steps"].append(dict(step=step, **means))
        fields = (f"{name} {value:.4g}" for name, value in means.items())
        runner.logger.info("  ".join([f"step {step}", *fields]))
        runner.visualizer.add_scalars(means, step=step)

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        """Log the validation metrics."""
        seconds = round(time.monotonic() - self._start_time)
        record = dict(metrics, epoch=runner.epoch, step=runner.iter, seconds=seconds)
        self._history["epochs"].append(record)
        runner.logger.info(json.dumps(record, ensure_ascii=False))
        runner.visualizer.add_scalars({"mAP": metrics["mAP"]}, step=runner.iter)

    def after_train_epoch(self, runner: Runner) -> None:
        """Write the last and the best model, the curves and metrics.json."""
        if not is_main_process():
            return
        loop = get_train_loop(runner)
        context = loop.context
        directory = context.run_directory
        epochs = self._history["epochs"]
        best_epoch = max(epochs, key=lambda epoch: epoch["mAP"])
        predictor = context.build_predictor()
        save_model(directory / MODEL_NAME, predictor)
        if best_epoch is epochs[-1]:
            save_model(directory / "best.safetensors", predictor)
        metrics = dict(
            epochs[-1],
            finished=loop.iter == loop.max_iters,
            best=dict(mAP=best_epoch["mAP"], epoch=best_epoch["epoch"]),
            mAP_by_epoch=[epoch["mAP"] for epoch in epochs],
            labelled=len(context.splits.labelled),
            unlabelled=0 if loop.unlabelled_start_step is None else len(context.splits.unlabelled),
            seed=runner.seed,
            commit=self._commit,
        )
        plot_training_curves(self._history, directory / "curves.png")
        write_text_atomically(directory / "metrics.json", json.dumps(metrics, indent=1) + "\n")

    def after_train(self, runner: Runner) -> None:
        """Rewrite deleted results, so that resuming a completed run restores them."""
        directory = get_train_loop(runner).context.run_directory
        if not all((directory / name).exists() for name in ("metrics.json", MODEL_NAME)):
            self.after_train_epoch(runner)

    def after_run(self, runner: Runner) -> None:
        """Flush and close the visualizer's back ends."""
        runner.visualizer.close()

    after_failure = after_run

    def before_save_checkpoint(self, runner: Runner, checkpoint: ModelFile) -> None:
        """Add the history, the incomplete interval and the elapsed time to `checkpoint`."""
        checkpoint.metadata.update(
            history=self._history,
            window={name: torch.stack(values).tolist() for name, values in self._window.items()},
            seconds=time.monotonic() - self._start_time,
        )

    def after_load_checkpoint(self, runner: Runner, checkpoint: ModelFile) -> None:
        """Restore what `before_save_checkpoint` added. The earliest formats have only history."""
        metadata = checkpoint.metadata
        self._history = metadata["history"]
        self._resumed_seconds = metadata.get("seconds") or self._history["epochs"][-1]["seconds"]
        device = get_train_loop(runner).context.model.device
        for name, values in metadata.get("window", {}).items():
            self._window[name] = list(torch.tensor(values, device=device))
