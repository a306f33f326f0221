"""Running commands and short training runs, and reading what they wrote."""

from pathlib import Path

import torch

from act.cli import main
from act.config.validation import load_config
from act.engine.runner import ActRunner
from act.serialization import read_model_file

ROOT = Path(__file__).parents[2]
FAULT_CONFIG = ROOT / "tests" / "fault_config.py"
TINY_CONFIG = ROOT / "tests" / "tiny_config.py"
TINY_PLUS_CONFIG = ROOT / "tests" / "tiny_plus_config.py"


def run_cli(*argv):
    return main([str(argument) for argument in argv])


def run_training(data_root, run_directory, *arguments, config=TINY_CONFIG):
    paths = "--data-root", data_root, "--work-dir", run_directory
    return run_cli("train", config, *paths, *arguments)


def build_runner(data_root, run_directory, overrides, config=TINY_CONFIG):
    paths = {"data.root": str(data_root), "work_dir": str(run_directory)}
    return ActRunner.from_cfg(load_config(config, paths | overrides))


def train_with_hook(hook, data_root, run_directory, overrides):
    runner = build_runner(data_root, run_directory, overrides)
    runner.register_hook(hook, "LOWEST")
    runner.train()


def read_checkpoint_metadata(run_directory):
    return read_model_file(run_directory / "checkpoint.safetensors").metadata


def read_checkpoint_step(run_directory):
    """Return the checkpoint's step, and the step of its last validation."""
    metadata = read_checkpoint_metadata(run_directory)
    return metadata["step"], metadata["scored_at"]


def read_weights(run_directory):
    return read_model_file(run_directory / "checkpoint.safetensors").tensors


def are_tensors_equal(a, b):
    return a.keys() == b.keys() and all(torch.equal(a[key], b[key]) for key in a)
