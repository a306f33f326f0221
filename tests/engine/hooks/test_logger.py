import json

from act.datasets.files import read_image
from act.engine.storage import load_model
from act.serialization import filter_by_prefix, read_model_file
from tests.helpers.runs import are_tensors_equal, read_weights


def test_run_directory_has_all_files(finished_run):
    names = {path.relative_to(finished_run).as_posix() for path in finished_run.rglob("*")}
    assert names >= {
        *("config.py", "train.log", "versions.txt", "labelled.txt", "curves.png", "metrics.json"),
        *("model.safetensors", "best.safetensors", "checkpoint.safetensors"),
        *("pictures/labelled_batch.png", "pictures/unlabelled_batch.png"),
        "pictures/predictions_1.png",
    }
    assert "torch==" in (finished_run / "versions.txt").read_text()


def test_metrics_describe_last_epoch(finished_run):
    metrics = json.loads((finished_run / "metrics.json").read_text())
    assert metrics["mAP"] == metrics["mAP_by_epoch"][1]
    assert (metrics["labelled"], metrics["unlabelled"], metrics["finished"]) == (4, 8, True)


def test_saved_model_is_teacher(finished_run):
    weights = read_model_file(finished_run / "model.safetensors").tensors
    checkpoint = read_weights(finished_run)
    assert are_tensors_equal(weights, filter_by_prefix("model.teacher.", checkpoint))
    assert not are_tensors_equal(weights, filter_by_prefix("model.student.", checkpoint))


def test_saved_model_omits_training_only_modules(finished_run):
    weights = read_model_file(finished_run / "model.safetensors").tensors
    assert {name.split(".")[0] for name in weights} == {"backbone", "fused"}
    checkpoint = read_weights(finished_run)
    assert filter_by_prefix("model.alignment.", checkpoint)
    assert filter_by_prefix("model.auxiliary.", checkpoint)


def test_saved_model_predicts_without_config(finished_run, demo):
    predictor = load_model(finished_run / "model.safetensors")
    assert predictor.detector.classes == ["car", "van", "truck"]
    images = (read_image(demo / modality / "0012.jpg") for modality in ("rgb", "ir"))
    assert len(predictor(*images).boxes) > 0
