"""Saving and restoring everything that a run's next step depends on."""

import os
import shutil
from pathlib import Path
from typing import Any

import torch
from mmengine.dist import get_world_size, is_main_process
from mmengine.runner import Runner
from torch import Tensor, nn

from act.config.comparison import NON_RESULT_KEYS, find_first_difference, to_json
from act.engine.context import TrainingContext
from act.engine.fingerprint import find_first_change
from act.engine.optimizer import get_micro_batch_count
from act.engine.storage import build_metadata
from act.engine.warm_start import load_initial_weights
from act.errors import InputError
from act.runtime.distributed import all_gather_list
from act.runtime.filesystem import CHECKPOINT_NAME, write_atomically
from act.serialization import ModelFile, filter_by_prefix, read_model_file, write_model_file

MODEL_NAME = "model.safetensors"
_NUMBERED_CHECKPOINT_PATTERN = f"checkpoint_{'[0-9]' * 8}.*"


def _build_run_identity(context: TrainingContext) -> dict[str, Any]:
    """Return the config, the pairs and the batch count that a resumed run must reproduce."""
    return to_json(
        dict(
            context.config.to_dict(),
            labelled_list=context.splits.labelled,
            unlabelled_list=context.splits.unlabelled,
            val_list=context.splits.evaluation,
            batches_a_step=get_world_size() * get_micro_batch_count(context.config),
        )
    )


def _get_optimizer_tensors(model: nn.Module, optimizer: torch.optim.Optimizer) -> dict[str, Tensor]:
    return {
        f"optimizer.{name}/{key}": value
        for name, parameter in model.named_parameters()
        for key, value in optimizer.state.get(parameter, {}).items()
    }


def _load_optimizer_tensors(
    model: nn.Module, optimizer: torch.optim.Optimizer, tensors: dict[str, Tensor]
) -> None:
    for name, parameter in model.named_parameters():
        for key, value in filter_by_prefix(f"optimizer.{name}/", tensors).items():
            # Fused optimizers need the state in its parameter's memory layout.
            template = parameter if value.shape == parameter.shape else value.to(parameter.device)
            optimizer.state[parameter][key] = torch.empty_like(template).copy_(value)


def retain_checkpoint(path: Path, step: int, older_count: int) -> None:
    """Keep the checkpoint `path` as checkpoint_STEP, and prune all but `older_count` older ones."""
    numbered_path = path.with_stem(f"checkpoint_{step:08}")
    numbered_path.unlink(missing_ok=True)
    try:
        os.link(path, numbered_path)
    except OSError:  # exFAT and some network file systems have no hard links
        with write_atomically(numbered_path) as temporary_path:
            shutil.copyfile(path, temporary_path)
    for stale_path in sorted(path.parent.glob(_NUMBERED_CHECKPOINT_PATTERN))[: -older_count - 1]:
        stale_path.unlink()


def save_checkpoint(runner: Runner, context: TrainingContext, older_count: int = 0) -> None:
    """Replace the run's checkpoint, on the main process. Hooks may add to its metadata and tensors.

    Args:
        runner: The runner, which has the optimizer and the hooks.
        context: The run's state.
        older_count: The number of earlier checkpoints that are kept beside this one.
    """
    if not is_main_process():
        return
    tensors = {f"model.{key}": value for key, value in context.model.state_dict().items()}
    tensors |= _get_optimizer_tensors(context.model, runner.optim_wrapper.optimizer)
    tensors |= context.sampling_state.state_dict()
    metadata = dict(
        build_metadata(context.build_predictor()),
        step=context.step,
        scored_at=context.validated_step,
        run=_build_run_identity(context),
        data=context.fingerprint,
        initial_pair_record=to_json(context.initial_record),
    )
    checkpoint = ModelFile(metadata, tensors)
    runner.call_hook("before_save_checkpoint", checkpoint=checkpoint)
    path = context.run_directory / CHECKPOINT_NAME
    write_model_file(path, "checkpoint", checkpoint)
    if older_count > 0:
        retain_checkpoint(path, context.step, older_count)


def _validate_same_run(context: TrainingContext, metadata: dict[str, Any], path: Path) -> None:
    if metadata["format"] != "checkpoint":
        raise InputError(
            f"{path} is a model, not a checkpoint: start a new run from it with --init"
        )
    current = _build_run_identity(context)
    # The earliest checkpoint formats lack these two keys.
    stored = dict(val_list=current["val_list"], batches_a_step=1) | metadata["run"]
    for split in ("labelled", "val", "unlabelled"):
        if changed_stems := set(stored[f"{split}_list"]) ^ set(current[f"{split}_list"]):
            raise InputError(
                f"{path} belongs to another run: '{min(changed_stems)}' was added to or removed "
                f"from its {split} pairs. Restore them, or start a new run with --init"
            )
    # Processes may replace accumulated batches: only their product, batches_a_step, is compared.
    ignored_keys = (*NON_RESULT_KEYS, "accumulative_counts")
    if difference := find_first_difference(stored, current, ignored_keys):
        raise InputError(f"{path} belongs to another run: {difference}. Resume with its config.py")
    if change := find_first_change(metadata.get("data", {}), context.fingerprint):
        raise InputError(
            f"{path} was trained on other data: {change}. Restore them, or start a new run with "
            "--init"
        )


def load_checkpoint(runner: Runner, context: TrainingContext) -> None:
    """Restore the run's checkpoint, or raise if its config or data differ from the run's."""
    path = context.run_directory / CHECKPOINT_NAME
    checkpoint = read_model_file(path)
    _validate_same_run(context, checkpoint.metadata, path)
    context.model.load_state_dict(filter_by_prefix("model.", checkpoint.tensors))
    _load_optimizer_tensors(context.model, runner.optim_wrapper.optimizer, checkpoint.tensors)
    context.sampling_state.load_state_dict(checkpoint.tensors)
    context.step = checkpoint.metadata["step"]
    context.validated_step = checkpoint.metadata["scored_at"]
    context.score_threshold = checkpoint.metadata["threshold"]
    runner.call_hook("after_load_checkpoint", checkpoint=checkpoint)


def initialise_run(runner: Runner, context: TrainingContext) -> None:
    """Resume from the checkpoint or start from `load_from`, and never overwrite another run."""
    run_directory = context.run_directory
    has_checkpoint = (run_directory / CHECKPOINT_NAME).exists()
    if len(set(all_gather_list([has_checkpoint]))) > 1:
        raise InputError(
            f"the checkpoint in {run_directory} is not visible to every process: set --work-dir "
            "to a directory that all machines share"
        )
    if context.is_resuming:
        load_checkpoint(runner, context)
        context.log_message(f"Resuming after step {context.step}.")
        return
    if has_checkpoint or (run_directory / MODEL_NAME).exists():
        remedy = "add --resume" if has_checkpoint else "restore its checkpoint"
        raise InputError(
            f"{run_directory} already contains a run: choose another --work-dir, or {remedy}"
        )
    if context.config.get("resume"):
        context.log_message("There is no checkpoint yet, so the run starts at step 0.")
    if initial_path := context.config.get("load_from"):
        context.log_message(load_initial_weights(context.model, Path(initial_path)))
