"""ACT as one of MMRotate's projects, and the examples of docs/extending.md."""

import json
import runpy
import subprocess
import sys
from pathlib import Path

import mmrotate
import numpy as np
import pytest
from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.runner import Runner
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from act import Detector
from act.errors import InputError
from act.serialization import filter_by_prefix, read_model_file
from tests.helpers.runs import (
    ROOT,
    TINY_CONFIG,
    are_tensors_equal,
    read_checkpoint_metadata,
    read_weights,
    run_cli,
    run_training,
)

EXAMPLE_MODULES = dict(gated_fusion="student.backbone.gates", retina_head="student.fused.head")


def build_plain_runner(data_root, run_directory, **settings):
    config = Config.fromfile(TINY_CONFIG)
    config.merge_from_dict({"work_dir": str(run_directory), "data.root": str(data_root)} | settings)
    return Runner.from_cfg(config)


class StopAtStep(Hook):
    def __init__(self, step):
        self.step = step

    def before_train_iter(self, runner, batch_idx, data_batch):
        if batch_idx == self.step:
            raise KeyboardInterrupt


@pytest.fixture(scope="module")
def plain_run(demo, tmp_path_factory):
    """A run of MMEngine's own runner, interrupted and resumed."""
    run_directory = tmp_path_factory.mktemp("plain")
    runner = build_plain_runner(demo, run_directory)
    runner.register_hook(StopAtStep(4))
    with pytest.raises(KeyboardInterrupt):
        runner.train()
    runner = build_plain_runner(demo, run_directory, resume=True)
    runner.train()
    assert type(runner) is Runner
    return run_directory


def test_plain_runner_gives_weights_of_act_train(plain_run, finished_run):
    assert are_tensors_equal(read_weights(plain_run), read_weights(finished_run))


def test_plain_runner_writes_run_directory(plain_run):
    names = "config.py", "labelled.txt", "metrics.json", "model.safetensors", "pictures"
    assert all((plain_run / name).exists() for name in names)


def test_plain_runner_rejects_existing_run(plain_run, demo):
    with pytest.raises(InputError, match="already contains a run"):
        build_plain_runner(demo, plain_run).train()


def test_plain_runner_loads_initial_model_without_pretrained_weights(finished_run, demo, tmp_path):
    initial_path = finished_run / "model.safetensors"
    settings = {"load_from": str(initial_path), "model.pretrained": str(tmp_path / "absent")}
    runner = build_plain_runner(demo, tmp_path, **settings)
    runner.register_hook(StopAtStep(0))
    with pytest.raises(KeyboardInterrupt):
        runner.train()
    weights = {name: value.cpu() for name, value in runner.model.student.state_dict().items()}
    assert are_tensors_equal(weights, read_model_file(initial_path).tensors)


def test_mmrotate_train_script_completes_run(demo, tmp_path):
    script = Path(mmrotate.__file__).parent / ".mim" / "tools" / "train.py"
    code = "import act, runpy, sys; runpy.run_path(sys.argv.pop(1), run_name='__main__')"
    argv = TINY_CONFIG, "--work-dir", tmp_path, "--cfg-options", f"data.root={demo}"
    subprocess.run([sys.executable, "-c", code, script, *argv], check=True, capture_output=True)
    assert json.loads((tmp_path / "metrics.json").read_text())["finished"]


def run_mmrotate_script(name, monkeypatch, *arguments):
    script = Path(mmrotate.__file__).parent / ".mim" / "tools" / name
    monkeypatch.setattr(sys, "argv", list(map(str, [script, TINY_CONFIG, *arguments])))
    monkeypatch.setenv("LOCAL_RANK", "0")  # the script would set it for all later tests
    runpy.run_path(str(script), run_name="__main__")


def test_mmrotate_test_script_reproduces_validation(finished_run, demo, tmp_path, monkeypatch):
    options = "--work-dir", tmp_path, "--cfg-options", f"data.root={demo}"
    run_mmrotate_script("test.py", monkeypatch, finished_run / "model.safetensors", *options)
    (path,) = tmp_path.glob("*/test/metrics.json")
    expected = json.loads((finished_run / "metrics.json").read_text())["mAP"]
    assert json.loads(path.read_text())["mAP"] == pytest.approx(expected)


def test_mmrotate_browse_script_draws_labelled_pairs(finished_run, demo, tmp_path, monkeypatch):
    options = "--not-show", "--output-dir", tmp_path, "--cfg-options", f"data.root={demo}"
    run_mmrotate_script("analysis_tools/browse_dataset.py", monkeypatch, *options)
    labelled_names = {
        Path(stem).name for stem in (finished_run / "labelled.txt").read_text().split()
    }
    assert {path.stem.split("_", 2)[2] for path in tmp_path.glob("*.jpg")} == labelled_names


def test_tensorboard_receives_scalars(demo, tmp_path):
    options = "visualizer.type=Visualizer", "visualizer.vis_backends.type=TensorboardVisBackend"
    assert run_training(demo, tmp_path, "--cfg-options", *options) == 0
    events = EventAccumulator(str(next(tmp_path.rglob("events.out.*")))).Reload()
    assert [event.step for event in events.Scalars("mAP")] == [3, 6]
    assert "unlabelled/box" in events.Tags()["scalars"]


@pytest.fixture(scope="module", params=EXAMPLE_MODULES)
def example_name(request):
    return request.param


@pytest.fixture(scope="module")
def example_run(example_name, demo, tmp_path_factory):
    options = (
        *("model.pretrained=False", "model.detector.backbone.name=test_resnet"),
        *("train_cfg.epochs=1", "train_cfg.epoch_steps=3", "train_cfg.burn_in=1"),
        *("model.teaching.threshold=1e-5", "model.detector.head.candidates=10"),
        *("model.detector.head.score_threshold=1e-5", "default_hooks.pictures.pairs=1"),
    )
    config = ROOT / "examples" / f"{example_name}_config.py"
    run_directory = tmp_path_factory.mktemp(example_name)
    assert run_training(demo, run_directory, "--cfg-options", *options, config=config) == 0
    return run_directory


def test_example_module_gets_gradients(example_name, example_run):
    prefix = f"optimizer.{EXAMPLE_MODULES[example_name]}."
    state = filter_by_prefix(prefix, read_weights(example_run))
    mean_gradients = [value for name, value in state.items() if name.endswith("/exp_avg")]
    assert len(mean_gradients) >= 6
    assert all(gradient.isfinite().all() and gradient.any() for gradient in mean_gradients)


def test_example_trains_on_unlabelled_pairs(example_run):
    logged = read_checkpoint_metadata(example_run)["history"]["steps"][-1]
    assert any(name.startswith("unlabelled/") and value > 0 for name, value in logged.items())


def test_example_model_loads_and_detects(example_run):
    image = np.zeros((64, 64, 3), np.uint8)
    assert len(Detector.load(example_run / "model.safetensors")(image, image, score=0))


def test_shipped_config_resolves_by_name(demo):
    assert run_cli("check", "demo/act_compact", "--data-root", demo, "--quick") == 0


def test_misspelt_config_name_gets_suggestion(capsys):
    assert run_cli("train", "demo/act_compat") == 1
    assert "did you mean 'demo/act_compact'" in capsys.readouterr().err
