"""`act train` on a user's data file, and on the real data sets."""

import json
import math
import shutil

import cv2
import numpy as np
import pytest
import torch

from act.config.validation import load_config
from act.datasets.files import read_image
from act.engine.storage import load_model
from act.errors import InputError
from act.serialization import read_model_file
from tests.helpers.datasets import (
    OBJECTS,
    load_source,
    write_data_file,
    write_file,
    write_images,
    write_labels,
    write_small_dataset,
)
from tests.helpers.runs import ROOT, are_tensors_equal, run_cli
from tests.helpers.scenes import CLASSES

SHORT_RUN_OVERRIDES = [
    *("model.pretrained=False", "model.detector.backbone.name=test_resnet"),
    *("model.detector.neck.out_channels=16", "model.detector.head.candidates=20"),
    *("model.detector.head.score_threshold=1e-9", "val_evaluator.iou=0.02"),
    *("train_cfg.epochs=1", "train_cfg.epoch_steps=4", "default_hooks.pictures.pairs=1"),
    *("train_dataloader.dataset.labelled_pairs=2", "train_dataloader.dataset.unlabelled_pairs=2"),
]


def run_short_training(run_directory, *arguments, overrides=()):
    options = ["--work-dir", run_directory, "--cfg-options", *SHORT_RUN_OVERRIDES, *overrides]
    return run_cli("train", *arguments, *options)


def read_metrics(run_directory):
    return json.loads((run_directory / "metrics.json").read_text())


def read_model_tensors(run_directory):
    return read_model_file(run_directory / "model.safetensors").tensors


def get_change_times(root):
    return {path: path.stat().st_ctime_ns for path in [root, *root.rglob("*")]}


def copy_partly_labelled_data(demo, root):
    """Copy the 15 pairs of `demo`, and keep the IR labels of the first 10."""
    shutil.copytree(demo, root)
    for index in range(10, 15):
        (root / "labels_ir" / f"{index:04}.txt").unlink()
    return root


def write_demo_data_file(root, **keys):
    return write_data_file(root, **dict(labels="labels_ir", classes=None) | keys)


@pytest.fixture
def root(demo, tmp_path):
    return copy_partly_labelled_data(demo, tmp_path / "data")


@pytest.fixture(scope="module")
def initial_run(demo, tmp_path_factory):
    """A run directory whose model has `CLASSES`."""
    directory = tmp_path_factory.mktemp("initial")
    root = copy_partly_labelled_data(demo, directory / "data")
    assert run_short_training(directory / "run", write_demo_data_file(root, classes=CLASSES)) == 0
    return directory / "run"


def test_data_file_trains_resumes_and_evaluates_without_changing_data(root, tmp_path, capsys):
    data_path, run = write_demo_data_file(root), tmp_path / "run"
    change_times = get_change_times(root)
    overrides = ["model.detector.head.candidates=2000"]  # for true positives without training
    assert run_short_training(run, "--data", data_path, overrides=overrides) == 0
    metrics = read_metrics(run)
    assert (metrics["labelled"], metrics["unlabelled"], metrics["pairs"]) == (7, 5, 3)
    assert metrics["mAP"] > 0
    assert (run / "val.txt").read_text().split() == ["0006", "0007", "0008"]
    assert run_short_training(run, data_path, "--resume", overrides=overrides) == 0
    for config_path in (data_path, run / "config.py"):
        capsys.readouterr()
        options = "--cfg-options", "val_evaluator.iou=0.02"
        assert run_cli("test", config_path, run / "model.safetensors", *options) == 0
        assert f"mAP {metrics['mAP']:.4f}" in capsys.readouterr().out
    assert get_change_times(root) == change_times


def test_validation_labels_do_not_affect_weights(root, tmp_path):
    data_path = write_demo_data_file(root, val=["0000", "0001"], classes=CLASSES)
    assert run_short_training(tmp_path / "a", data_path) == 0
    write_file(root / "labels_ir" / "0000.txt", "0 0 250 0 250 190 0 190 van\n" * 500)
    assert run_short_training(tmp_path / "b", data_path) == 0
    assert are_tensors_equal(read_model_tensors(tmp_path / "a"), read_model_tensors(tmp_path / "b"))


@pytest.mark.parametrize(("modality", "absent_modality"), [("ir", "rgb"), ("rgb", "ir")])
def test_single_modality_data_gives_single_modality_model(
    root, tmp_path, modality, absent_modality
):
    data_path = write_demo_data_file(root, **{absent_modality: None})
    assert run_short_training(tmp_path / "run", data_path) == 0
    model = load_model(model_path := tmp_path / "run" / "model.safetensors")
    assert [name for name, _ in model.detector.backbone.named_children()] == [modality]
    image = read_image(root / modality / "0000.jpg")
    assert len(model(**{modality: image}).boxes)
    with pytest.raises(InputError, match=f"needs these modalities: {modality}"):
        model(**{absent_modality: image})
    assert run_cli("test", write_demo_data_file(root), model_path) == 1


def test_model_preprocesses_pair_as_in_training(root, tmp_path):
    for ir_path in sorted((root / "ir").iterdir()):
        raw_ir = 7000 + 4 * read_image(ir_path)[..., 0].astype(np.uint16)
        write_file(ir_path.with_suffix(".tif"), raw_ir)
        ir_path.unlink()
        rgb_path = root / "rgb" / ir_path.name
        padded_rgb = np.pad(read_image(rgb_path), ((20, 20), (60, 60), (0, 0)))
        write_file(rgb_path, cv2.resize(padded_rgb, None, fx=2, fy=2))
    homography = [[0.5, 0, -60], [0, 0.5, -20], [0, 0, 1]]
    data_path = write_demo_data_file(
        root, homography=homography, drawn_on="ir", thermal=dict(range=[7000, 8020])
    )
    assert run_short_training(tmp_path / "run", data_path) == 0
    model = load_model(tmp_path / "run" / "model.safetensors")
    preprocessed = load_source(data_path).images("0003")
    raw = read_image(root / "rgb" / "0003.jpg"), read_image(root / "ir" / "0003.tif")
    assert np.array_equal(preprocessed[1][..., 0], (raw[1] - 7000) // 4)
    actual, expected = model(*raw), model.predict_pair(*preprocessed).to_tensors()
    assert len(expected.boxes) and torch.equal(actual.scores, expected.scores)
    torch.testing.assert_close(actual.boxes, expected.boxes)
    with pytest.raises(InputError, match="the homography is for 752×464"):
        model(*preprocessed)


def test_model_stores_homography_of_each_subdirectory(tmp_path):
    shifts = {"day": -10, "it's night": -30}
    stems = [f"{subdirectory}/{index}" for subdirectory in shifts for index in range(3)]
    write_images(tmp_path, stems, rgb=(400, 300))
    write_labels(tmp_path / "labels", "polygon.xml", dict.fromkeys(stems, OBJECTS))
    homography = {name: [[0.5, 0, x], [0, 0.5, -5], [0, 0, 1]] for name, x in shifts.items()}
    data_path = write_data_file(tmp_path, homography=homography)
    assert run_short_training(tmp_path / "run", data_path) == 0
    model = load_model(tmp_path / "run" / "model.safetensors")
    assert {
        calibration.subdirectory: calibration.matrix[0][2]
        for calibration in model.preprocessor.calibrations
    } == shifts
    images = [read_image(tmp_path / modality / "day" / "0.jpg") for modality in ("rgb", "ir")]
    assert len(model(*images, folder="day").boxes)
    for subdirectory in (None, "dya"):
        with pytest.raises(InputError, match="give one as folder="):
            model(*images, folder=subdirectory)


def test_init_keeps_weights_and_matches_classes_by_name(initial_run, root, tmp_path, capsys):
    data_path = write_demo_data_file(root, classes=["bus", "Truck", "boat", "car"], ignore=["van"])
    arguments = data_path, "--init", initial_run / "model.safetensors"
    overrides = ["optim_wrapper.optimizer.lr=0"]
    assert run_short_training(tmp_path / "run", *arguments, overrides=overrides) == 0
    assert "New classes: bus, boat" in capsys.readouterr().out
    initial, final = read_model_tensors(initial_run), read_model_tensors(tmp_path / "run")
    name = "backbone.ir.layer2.0.conv1.weight"
    assert torch.equal(initial[name], final[name])
    name = "fused.head.output.weight"
    assert torch.equal(final[name][[*range(7), 8, 10]], initial[name][[*range(7), 9, 7]])


def test_init_starts_single_modality_model_from_two_stream_model(initial_run, root, tmp_path):
    arguments = write_demo_data_file(root, rgb=None), "--init", initial_run / "model.safetensors"
    assert run_short_training(tmp_path / "run", *arguments) == 0


def test_init_rejects_another_backbone(initial_run, root, tmp_path, capsys):
    arguments = write_demo_data_file(root), "--init", initial_run / "model.safetensors"
    overrides = ["model.detector.backbone.name=resnet10t"]
    assert run_short_training(tmp_path / "run", *arguments, overrides=overrides) == 1
    assert "has the backbone test_resnet" in capsys.readouterr().err


def test_train_reports_all_data_errors_at_once(root, tmp_path, capsys):
    data_path = write_demo_data_file(root, classes=CLASSES, val=["0009"])
    write_file(root / "labels_ir" / "0001.txt", "1 2 30 2 30 9 1 9 boat\n1 2 3\n")
    write_file(root / "labels_ir" / "0009.txt", "\n\n1 2 30 2 30 9 1 9 boat\n")
    assert run_short_training(tmp_path / "run", data_path) == 1
    first_line, *lines = capsys.readouterr().err.splitlines()
    assert first_line == "error: 3 errors in the data:"
    locations = sorted(line.split("/")[-1][:16] for line in lines)
    assert locations == ["0001.txt, line 1", "0001.txt, line 2", "0009.txt, line 3"]
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("worker_count", [0, 1])
def test_train_skips_and_reports_corrupt_training_images(root, tmp_path, capsys, worker_count):
    data_path = write_demo_data_file(root, val=["0009"])
    for stem in ("0001", "0010", "0011", "0012"):  # corruption that only decoding detects
        jpeg_path, png_path = root / "ir" / f"{stem}.jpg", root / "ir" / f"{stem}.png"
        content = write_file(png_path, read_image(jpeg_path)).read_bytes()
        write_file(png_path, content[:500] + bytes(500) + content[1000:])
        jpeg_path.unlink()
    overrides = [f"train_dataloader.num_workers={worker_count}"]
    assert run_short_training(tmp_path / "run", data_path, overrides=overrides) == 0
    output = capsys.readouterr().out
    assert "0001.png" in output and "0011.png" in output
    assert read_metrics(tmp_path / "run")["labelled"] == 8


def test_run_config_escapes_class_names_and_paths(tmp_path):
    names = ["it's {{ fileDirname }}", "class", "a\\b"]
    objects = [(name, (40, 30, 24, 10, 0.5)) for name in names]
    classes = {name: [f"{name}2"] for name in names}
    root = tmp_path / "{{$HOME:x}}"
    data_path = write_small_dataset(root, "polygon.xml", objects=objects, classes=classes)
    assert run_short_training(tmp_path / "run", data_path) == 0
    data = load_config(tmp_path / "run" / "config.py", {}).data
    assert (data.classes, data["merge"], data.root) == (names, classes, str(root))


@pytest.mark.parametrize(
    ("name", "expected_counts"),
    [
        ("atr_umod", (62, 558, 2)),
        ("dronevehicle", (1, 4, 9)),
        ("vedai", (1, 7, 1)),
        ("hit_uav", (13, 0, 3)),
    ],
)
def test_real_dataset_trains_with_finite_losses(shared, tmp_path, name, expected_counts):
    root, run = shared / "data" / name, tmp_path / "run"
    if name == "hit_uav":
        keys = dict(rgb=None, ir=f"{root}/images", labels=f"{root}/labels", classes=None)
        arguments = [write_data_file(tmp_path, **keys)]
    else:
        arguments = [ROOT / "configs" / name / "act_compact_10pct.py", "--data-root", root]
    overrides = ["default_hooks.scouting.most_pairs=2"]
    if name == "atr_umod":
        overrides.append("data.val=[00001.jpg,00012.jpg]")
    assert run_short_training(run, *arguments, overrides=overrides) == 0
    metrics = read_metrics(run)
    assert metrics["finished"]
    (logged,) = read_model_file(run / "checkpoint.safetensors").metadata["history"]["steps"]
    assert logged["loss"] > 0 and all(map(math.isfinite, logged.values()))
    assert (metrics["labelled"], metrics["unlabelled"], metrics["pairs"]) == expected_counts
