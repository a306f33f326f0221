"""The code blocks of docs/extending.md: a backbone, a detector, a transform and a method."""

import re
import sys

import numpy as np
import pytest
from mmrotate.registry import MODELS, TRANSFORMS

from act import Detector
from act.errors import InputError
from act.registry import COMPONENTS
from tests.helpers.runs import ROOT, TINY_CONFIG, read_checkpoint_metadata, run_training

EXAMPLE_TYPES = dict(
    small_net="SmallNet",
    contrast_detector="ContrastDetector",
    invert_ir="InvertIr",
    entropy_loss="EntropyLabels",
)


def unload_examples():
    for module_name, type_name in EXAMPLE_TYPES.items():
        sys.modules.pop(module_name, None)
        for table in MODELS.module_dict, TRANSFORMS.module_dict, COMPONENTS:
            table.pop(type_name, None)


@pytest.fixture
def combined_config(tmp_path, monkeypatch):
    """A chain of all examples' configs on tiny_config.py, each based on the previous one."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    text = (ROOT / "docs" / "extending.md").read_text("utf-8")
    blocks = dict(re.findall(r"```python\n# (\w+)\.py\n(.*?)```", text, re.DOTALL))
    path = TINY_CONFIG
    for name in EXAMPLE_TYPES:
        (tmp_path / f"{name}.py").write_text(blocks[name])
        config = blocks[f"{name}_config"].replace('"configs/demo/act_compact.py"', repr(str(path)))
        (path := tmp_path / f"{name}_config.py").write_text(config)
    with path.open("a") as file:
        file.write(f"custom_imports = dict(imports={['act.modules', *EXAMPLE_TYPES]})\n")
    yield path
    unload_examples()


def test_examples_train_and_their_model_loads(combined_config, demo, tmp_path, monkeypatch):
    run = tmp_path / "run"
    options = "--cfg-options", "train_cfg.epochs=1", "default_hooks.pictures=None"
    assert run_training(demo, run, *options, config=combined_config) == 0
    assert read_checkpoint_metadata(run)["history"]["steps"][-1]["unlabelled/entropy"] > 0

    unload_examples()
    with pytest.raises(InputError, match="ACT_IMPORTS"):
        Detector.load(run / "model.safetensors")
    monkeypatch.setenv("ACT_IMPORTS", f"{tmp_path}/small_net.py:{tmp_path}/contrast_detector.py")
    detector = Detector.load(run / "model.safetensors")
    rgb, ir = np.random.default_rng(0).integers(0, 128, (2, 45, 61, 3), np.uint8)
    scores, warmer_scores = (detector(rgb, ir + offset, score=0).scores for offset in (0, 100))
    assert scores[:3] == pytest.approx(warmer_scores[:3], rel=1e-3)
