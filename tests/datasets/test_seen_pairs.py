"""A model is never evaluated on the pairs that it was trained on."""

import itertools
import json
import shutil
from dataclasses import replace
from pathlib import Path

import cv2
import pytest

from act.datasets.build import load_data
from act.datasets.evaluation import ScoringPairs
from act.datasets.run_history import infer_legacy_record
from act.datasets.seen_pairs import extend_pair_record, select_test_pairs
from act.datasets.sources.data_config import read_data_file
from act.engine.storage import load_model, save_model
from act.errors import InputError
from act.evaluation.external_predictions import select_predicted_pairs
from act.structures.pair_record import PairRecord
from tests.helpers.datasets import load_source, write_data_file, write_file
from tests.helpers.runs import ROOT, run_cli, run_training

STEMS = [f"{number:04}" for number in range(15)]


@pytest.fixture
def copy_pairs(demo, tmp_path):
    """A function that adds pairs of `demo` to a data set, and returns its data file."""

    def copy_as_png(stems, directory="data", prefix="", **keys):
        root = tmp_path / directory
        for stem in stems:
            for modality in ("rgb", "ir"):
                image = cv2.imread(str(demo / modality / f"{stem}.jpg"))
                write_file(root / modality / f"{prefix}{stem}.png", image)
            labels = (demo / "labels_ir" / f"{stem}.txt").read_text()
            write_file(root / "labels" / f"{prefix}{stem}.txt", labels)
        return write_data_file(root, classes=["car", "van", "truck"], **keys)

    return copy_as_png


def record_run(path, initial=None, **config):
    """Return the record and the splits of a run on the data file `path`."""
    source, splits = load_data(dict(data=read_data_file(path), **config))
    initial = initial or PairRecord(is_complete=True)
    return extend_pair_record(initial, source, splits.labelled, splits.evaluation), splits


def save_record(path, record):
    predictor = load_model(ROOT / "tests" / "stored" / "v4" / "model.safetensors")
    save_model(path, replace(predictor, pair_record=record))
    return path


def list_test_pairs(path, record, split=None):
    source = load_source(path)
    select_test_pairs(source, record, split or "val", split is not None)
    return ScoringPairs(source, split or "val").stems


@pytest.mark.parametrize("budget", [None, dict(count=3)])
def test_own_data_gives_validation_pairs_of_run(copy_pairs, budget):
    record, splits = record_run(path := copy_pairs(STEMS[:10]), budget=budget)
    assert list_test_pairs(path, record) == splits.evaluation == STEMS[4:6]


def test_new_data_is_evaluated_completely(copy_pairs):
    record, _ = record_run(copy_pairs(STEMS[:5]))
    path = copy_pairs(STEMS[5:10], "new")
    assert list_test_pairs(path, record) == STEMS[5:10]
    assert list_test_pairs(path, record, "val") == ["0007"]


def test_model_without_complete_record_gets_automatic_split(copy_pairs):
    old_record = load_model(ROOT / "tests" / "stored" / "v4" / "model.safetensors").pair_record
    derived_record, _ = record_run(copy_pairs(STEMS[:5]), old_record)
    path = copy_pairs(STEMS[5:10], "new")
    assert list_test_pairs(path, old_record) == list_test_pairs(path, derived_record) == ["0007"]


@pytest.mark.parametrize("keys", [{}, dict(rgb=None), dict(ir=None)])
def test_renamed_training_pairs_are_omitted(copy_pairs, keys):
    record, _ = record_run(copy_pairs(STEMS[:5]))
    path = copy_pairs(STEMS[:7], "moved", "x", **keys)
    assert list_test_pairs(path, record) == ["x0002", "x0005", "x0006"]


def test_split_of_only_training_pairs_is_error(copy_pairs, tmp_path):
    record, _ = record_run(copy_pairs(STEMS[:5]))
    path = copy_pairs(STEMS[:7], "moved", val=STEMS[:2])
    with pytest.raises(InputError, match="no pair of 'val' is left"):
        list_test_pairs(path, record)
    with pytest.raises(InputError, match="no pair of 'val' is left"):
        record_run(path, load_from=save_record(tmp_path / "model.safetensors", record))


def test_checkpoint_identifies_training_pairs_of_legacy_model(
    finished_run, demo, copy_pairs, tmp_path
):
    model_path = shutil.copy(ROOT / "tests" / "stored" / "v4" / "model.safetensors", tmp_path)
    shutil.copy(finished_run / "checkpoint.safetensors", tmp_path)
    labelled_stems = (finished_run / "labelled.txt").read_text().split()
    keys = dict(classes=None, val=[labelled_stems[0], "0012"])
    path = write_data_file(shutil.copytree(demo, tmp_path / "moved"), labels="labels_ir", **keys)
    assert record_run(path, load_from=model_path)[1].evaluation == ["0012"]
    assert run_cli("test", path, model_path, "--out", tmp_path / "out") == 0
    assert json.loads((tmp_path / "out" / "metrics.json").read_text())["excluded_pairs"] == 1
    # Other files with the same stems are not mistaken for those pairs.
    assert infer_legacy_record(Path(model_path), load_source(copy_pairs(STEMS))) == PairRecord()


def test_checkpoint_identifies_renamed_pairs_and_new_flight(finished_run, demo, tmp_path):
    labelled_stems = (finished_run / "labelled.txt").read_text().split()
    for stems, training_count in ((STEMS[12:], 0), (labelled_stems[:2], 2)):
        for stem, modality in itertools.product(stems, ("rgb", "ir")):
            content = (demo / modality / f"{stem}.jpg").read_bytes()
            write_file(tmp_path / modality / f"x{stem}.jpg", content)
        source = load_source(write_data_file(tmp_path, labels=None))
        record = infer_legacy_record(finished_run / "model.safetensors", source)
        assert (len(record.training), record.is_complete) == (training_count, not training_count)


def test_train_split_is_evaluated_as_requested(copy_pairs):
    record, splits = record_run(path := copy_pairs(STEMS[:5]))
    assert list_test_pairs(path, record, "train") == splits.labelled
    (message,) = select_test_pairs(load_source(path), record, "train", True)
    assert "trained on 4 of the 4 pairs" in message


def test_automatic_split_avoids_pairs_of_initial_model(copy_pairs, tmp_path):
    initial, initial_splits = record_run(copy_pairs(STEMS[:10]))
    path = copy_pairs(STEMS[10:])
    assert set(load_source(path).stems("val")) <= set(initial_splits.labelled)
    model_path = save_record(tmp_path / "model.safetensors", initial)
    record, splits = record_run(path, initial, load_from=model_path)
    assert splits.evaluation == list_test_pairs(path, record) == initial_splits.evaluation


def test_record_accumulates_through_init_and_resume(finished_run, demo, tmp_path, capsys):
    root = shutil.copytree(demo, tmp_path / "data")
    initial_stems = (finished_run / "labelled.txt").read_text().split()
    validation_stems = [initial_stems[0], *STEMS[12:]]
    write_file(root / "val.txt", "\n".join(validation_stems))
    write_file(root / "train.txt", "\n".join(sorted(set(STEMS[:12]) - set(initial_stems))))
    run = tmp_path / "run"
    assert run_training(root, run, "--init", finished_run / "best.safetensors") == 0
    assert "1 validation pairs are trained on" in capsys.readouterr().out
    metrics = json.loads((run / "metrics.json").read_text())
    assert (metrics["pairs"], metrics["excluded_pairs"]) == (3, 1)

    (run / "model.safetensors").unlink()
    assert run_training(root, run, "--resume") == 0
    record = load_model(run / "model.safetensors").pair_record
    assert len(record.training) == len(initial_stems) + metrics["labelled"]
    assert record == load_model(run / "checkpoint.safetensors").pair_record


def test_command_counts_omitted_pairs(finished_run, copy_pairs, tmp_path, capsys):
    labelled_stems = (finished_run / "labelled.txt").read_text().split()
    path = copy_pairs([*labelled_stems[:2], *STEMS[12:]], prefix="x")
    options = "--data", path, "--out", tmp_path / "out"
    assert run_cli("test", finished_run / "model.safetensors", *options) == 0
    assert "trained on 2 of the 5 pairs" in capsys.readouterr().out
    metrics = json.loads((tmp_path / "out" / "metrics.json").read_text())
    assert (metrics["pairs"], metrics["excluded_pairs"]) == (3, 2)


def evaluate_directory(path, directory, *options):
    out = directory.with_name(f"metrics_{len(list(directory.parent.iterdir()))}")
    assert run_cli("test", path, directory, "--out", out, *options) == 0
    return json.loads((out / "metrics.json").read_text())


def test_predictions_are_evaluated_on_same_pairs_as_their_model(copy_pairs, tmp_path):
    record, splits = record_run(own_path := copy_pairs(STEMS[:5]))
    model_path = save_record(tmp_path / "model.safetensors", record)
    path = copy_pairs(STEMS[:9], "extended")
    directory = tmp_path / "predictions"
    assert run_cli("predict", model_path, "--data", path, "--out", directory, "--no-pictures") == 0
    metrics = evaluate_directory(write_data_file(path.parent, classes=None), directory)
    assert (metrics["pairs"], metrics["excluded_pairs"]) == (5, 4)
    assert list(metrics["classes"]) == ["car", "van", "truck"]
    assert evaluate_directory(own_path, directory)["pairs"] == len(splits.evaluation)


@pytest.mark.parametrize(
    ("stems", "metadata", "is_explicit", "expected"),
    [
        (STEMS[:7], None, False, STEMS[:7]),
        (STEMS[:7], None, True, STEMS[4:6]),
        (STEMS[4:5], None, False, STEMS[4:6]),
        (STEMS[:7], dict(drawn_on="ir"), False, STEMS[4:6]),  # as ACT 0.4.0 wrote it
    ],
)
def test_prediction_files_select_pairs(
    copy_pairs, tmp_path, stems, metadata, is_explicit, expected
):
    source = load_source(copy_pairs(STEMS[:10]))
    for stem in stems:
        write_file(tmp_path / "out" / f"{stem}.txt", "")
    if metadata:
        write_file(tmp_path / "predictions.json", json.dumps(metadata))
    select_predicted_pairs(tmp_path / "out", source, "val", is_explicit)
    assert source.stems("val") == expected


@pytest.mark.parametrize("name", ["labelled.txt", "state/act/set_aside_0.json"])
def test_stems_identify_training_pairs_of_legacy_model_without_checkpoint(
    copy_pairs, tmp_path, monkeypatch, name
):
    monkeypatch.setattr("platformdirs.user_state_path", lambda name: tmp_path / "state" / name)
    stored_split = json.dumps(dict(version=1, train=STEMS[:5], val=STEMS[8:10]))
    write_file(tmp_path / name, stored_split if name.endswith("json") else "\n".join(STEMS[:5]))
    model_path = tmp_path / "model.safetensors"
    path = copy_pairs(STEMS[:10])
    assert list_test_pairs(path, infer_legacy_record(model_path, load_source(path))) == STEMS[5:6]
    for path in (copy_pairs(STEMS[1:10], "other"), copy_pairs(STEMS[:10], val=STEMS[:2])):
        assert not infer_legacy_record(model_path, load_source(path)).training
