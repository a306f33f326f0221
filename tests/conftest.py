"""Fixtures that the tests of several packages share."""

import numpy as np
import pytest
import torch
from hypothesis import settings

import act.modules  # noqa: F401
from act.datasets.sources.synthetic import write_synthetic_dataset
from act.runtime.process import configure_allocator
from tests.helpers.runs import ROOT, TINY_PLUS_CONFIG, run_training

configure_allocator()
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def pytest_collection_modifyitems(items):
    """Schedule the slowest file first, so that one worker does not run it alone at the end."""
    items.sort(key=lambda item: item.path.name != "test_learning.py")


@pytest.fixture(autouse=True)
def fixed_seed():
    torch.manual_seed(0)


@pytest.fixture(scope="session", autouse=True)
def temporary_state_directories(tmp_path_factory):
    """Keep caches and stored splits out of the user's home directory."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("ACT_CACHE", "XDG_STATE_HOME"):
            patch.setenv(name, str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(autouse=True)
def temporary_working_directory(tmp_path_factory, monkeypatch):
    """Keep default output directories out of the checkout."""
    monkeypatch.chdir(tmp_path_factory.getbasetemp())


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=needs_gpu)])
def device(request):
    torch.backends.cudnn.allow_tf32 = False
    return torch.device(request.param)


@pytest.fixture(scope="session")
def shared():
    """The directory of reference values and real pairs, beside the checkout."""
    if not (ROOT.parent / "shared").is_dir():
        pytest.skip("needs the reference values and real pairs in ../shared")
    return ROOT.parent / "shared"


@pytest.fixture(scope="session")
def reference(shared):
    """A function that loads a file of reference values as tensors by name."""

    def load_reference(name, device="cpu"):
        arrays = np.load(shared / "reference" / f"{name}.npz")
        return {key: torch.from_numpy(value).to(device) for key, value in arrays.items()}

    return load_reference


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The root of a synthetic data set with 12 training and 3 validation pairs."""
    root = tmp_path_factory.mktemp("demo")
    write_synthetic_dataset(root, 12, 3)
    return root


@pytest.fixture(scope="session")
def finished_run(demo, tmp_path_factory):
    """The run directory of tiny_config.py on `demo`."""
    run_directory = tmp_path_factory.mktemp("run")
    assert run_training(demo, run_directory) == 0
    return run_directory


@pytest.fixture(scope="session")
def model(demo, tmp_path_factory):
    """A model file, trained just long enough for its scores to vary with position."""
    run_directory = tmp_path_factory.mktemp("model")
    overrides = [
        *("model.teaching=None", "model.auxiliary=None", "model.alignment=None"),
        *("train_cfg.epochs=1", "train_cfg.epoch_steps=60", "optim_wrapper.optimizer.lr=0.01"),
    ]
    assert run_training(demo, run_directory, "--cfg-options", *overrides) == 0
    return run_directory / "model.safetensors"


@pytest.fixture(scope="session")
def plus_model(demo, tmp_path_factory):
    """As `model`, with a two-pass RoI refinement head and single-modality branches."""
    run_directory = tmp_path_factory.mktemp("plus")
    arguments = [
        *("--cfg-options", "model.teaching=None", "model.detector.closeups.second_pass=True"),
        *("train_cfg.epochs=1", "train_cfg.epoch_steps=50", "optim_wrapper.optimizer.lr=0.01"),
    ]
    assert run_training(demo, run_directory, *arguments, config=TINY_PLUS_CONFIG) == 0
    return run_directory / "model.safetensors"


@pytest.fixture(scope="session")
def qwen(tmp_path_factory):
    """The directory of a tiny vision-language model with random weights."""
    from tests.helpers.tiny_qwen import write_qwen  # imports transformers, which is slow

    return write_qwen(tmp_path_factory.mktemp("qwen"), "Qwen2_5_VL")
