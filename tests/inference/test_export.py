import json
import logging
import shutil
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
import torch
from mmrotate.registry import DATASETS
from numpy.testing import assert_allclose
from torch.testing import assert_close

from act import Detector
from act.calibration.preprocessing import PairPreprocessor
from act.config.validation import load_config
from act.datasets.sources.pair_folders import PairFolders
from act.datasets.sources.synthetic import write_synthetic_dataset
from act.engine import export_data
from act.engine.storage import load_model
from act.errors import InputError, import_extra
from act.inference import export
from act.inference.backends.pytorch import TorchPredictor
from act.inference.export import export_onnx
from act.inference.export_check import compare_outputs
from act.inference.tiling import compute_tiles
from act.models.detectors.pair_detector import PairDetector
from act.structures.pair import FILL_COLOUR
from act.structures.pair_record import PairRecord
from tests.helpers.models import (
    build_small_model,
    make_image_batch,
    make_tensor,
    randomise_batch_norm,
)
from tests.helpers.predictors import get_pair_paths, load_float32_detector, read_pair_images
from tests.helpers.runs import ROOT, TINY_CONFIG, run_cli

EXPORTED_SIZE = 256, 192  # that of the demo pairs


@pytest.fixture(scope="module")
def exported(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "model.onnx"
    assert run_cli("export", model, "--out", path) == 0
    return path


def test_graph_has_only_standard_static_operators(exported):
    model_proto = onnx.load(exported)
    assert [(entry.domain, entry.version) for entry in model_proto.opset_import] == [("", 17)]
    operator_types = {node.op_type for node in model_proto.graph.node}
    assert not operator_types & {"NonMaxSuppression", "NonZero", "If", "Loop"}


def test_graph_has_documented_shapes(exported):
    graph = onnx.load(exported).graph
    shapes = {
        value.name: [dimension.dim_value for dimension in value.type.tensor_type.shape.dim]
        for value in (*graph.input, *graph.output)
    }
    image_shape = [1, 3, 240, 320]
    cell_count = 60 * 80
    assert shapes == dict(
        rgb=image_shape, ir=image_shape, boxes=[1, cell_count, 5], scores=[1, cell_count, 3]
    )


def test_graph_contains_no_local_paths(exported):
    assert str(ROOT).encode() not in exported.read_bytes()


def test_onnx_map_matches_pytorch(exported, model, demo, tmp_path):
    mean_aps = {}
    for name, path in dict(torch=model, onnx=exported).items():
        options = "--data-root", demo, "--cfg-options", "model.precision=float32"
        assert run_cli("test", TINY_CONFIG, path, "--out", tmp_path / name, *options) == 0
        mean_aps[name] = json.loads((tmp_path / name / "metrics.json").read_text())["mAP"]
    assert mean_aps["onnx"] == pytest.approx(mean_aps["torch"], abs=0.002)
    assert mean_aps["torch"] > 0.004


def test_onnx_evaluation_rejects_modality_of_config_file(exported, demo, tmp_path, capsys):
    config_path = tmp_path / "config.py"
    config_path.write_text(f"_base_ = {str(TINY_CONFIG)!r}\nmodality = 'ir'\n")
    assert run_cli("test", config_path, exported, "--data-root", demo) == 1
    assert "to run on ir alone" in capsys.readouterr().err


def test_onnx_evaluation_rejects_detector_override(exported, demo, capsys):
    options = "--data-root", demo, "--cfg-options", "model.detector.head.nms_iou=0.9"
    assert run_cli("test", TINY_CONFIG, exported, *options) == 1
    assert "nms_iou has no effect" in capsys.readouterr().err


def test_onnx_file_keeps_pair_record(exported, model):
    assert load_model(exported).pair_record == load_model(model).pair_record != PairRecord()


def test_predict_accepts_onnx_file(exported, demo, tmp_path):
    inputs = "--rgb", demo / "rgb", "--ir", demo / "ir"
    assert run_cli("predict", exported, *inputs, "--out", tmp_path) == 0
    assert len(list((tmp_path / "labels").iterdir())) == 15


def test_onnx_matches_pytorch_on_padded_image(exported, model, demo):
    width, height = 100, 88
    padded_images = []
    for image in read_pair_images(demo):
        padded = np.full_like(image, FILL_COLOUR)
        # With a margin of padding inside the crop, resizing and padding commute.
        padded[: height - 4, : width - 4] = image[: height - 4, : width - 4]
        padded_images.append(padded)
    expected = load_float32_detector(model)(*padded_images, score=0)
    actual = Detector.load(exported)(*(image[:height, :width] for image in padded_images), score=0)
    assert (actual.boxes[:, :2] < (width + 20, height + 20)).all()
    expected_inside, actual_inside = (
        (result.boxes[:, :2] < (width, height)).all(1) for result in (expected, actual)
    )
    assert expected_inside.any()
    assert_allclose(actual.scores[actual_inside], expected.scores[expected_inside], rtol=1e-3)
    assert_allclose(actual.boxes[actual_inside][0], expected.boxes[expected_inside][0], atol=0.05)


def test_onnx_matches_pytorch_on_each_tile(exported, model, demo):
    width, height = 700, 500
    images = [np.tile(image, (3, 3, 1))[:height, :width] for image in read_pair_images(demo)]
    actual = Detector.load(exported)(*images, score=0)
    assert (actual.boxes[:, :2] < (width + 20, height + 20)).all()
    assert (actual.boxes[:, :2].max(0) > EXPORTED_SIZE).all()
    detector = load_float32_detector(model)
    compared_count = 0
    for x, y in compute_tiles((width, height), EXPORTED_SIZE):
        window = np.s_[y.start : y.start + y.length, x.start : x.start + x.length]
        expected = detector(*(image[window] for image in images), score=0)
        boxes = np.add(expected.boxes, (x.start, y.start, 0, 0, 0))
        # Near a seam, NMS may keep the neighbouring tile's detection.
        centres, margin = boxes[:, :2], 20
        is_interior = (centres > (x.low + margin, y.low + margin)).all(1)
        is_interior &= (centres < (x.high - margin, y.high - margin)).all(1)
        for box, score in zip(boxes[is_interior][:1], expected.scores[is_interior], strict=False):
            is_same_box = abs(actual.boxes - box).max(1) < 0.05
            assert actual.scores[is_same_box].max() == pytest.approx(score, rel=1e-3)
            compared_count += 1
    assert compared_count >= 8


def test_example_runs_without_act_or_torch(exported, demo):
    detector = Detector.load(exported)
    pairs = (get_pair_paths(demo, f"{index:04}") for index in range(15))
    paths = next(pair for pair in pairs if detector(*pair))
    script = (ROOT / "examples" / "onnx_runtime.py").read_text()
    code = f"import sys; sys.modules.update(act=None, torch=None)\n{script}"
    output = subprocess.check_output([sys.executable, "-c", code, exported, *paths], text=True)
    rows = [line.split() for line in output.splitlines()]
    *coordinates, name, score = max(rows, key=lambda fields: float(fields[9]))
    expected = detector(*paths)
    assert name == expected.names[0]
    assert float(score) == pytest.approx(expected.scores[0], abs=1e-5)
    corners = np.array(coordinates, float).reshape(4, 1, 2)
    assert np.linalg.norm(corners - expected.corners[0], axis=2).min(1).max() < 0.05


def test_export_supports_c2former(tmp_path):
    detector = randomise_batch_norm(build_small_model("c2former").teacher)
    predictor = TorchPredictor(detector, [dict(type="ResizePair", size=(96, 64))], "float32")
    result = export_onnx(predictor, tmp_path / "c2former.onnx", (96, 64))
    assert result.opset == 17
    assert result.score_error < 1e-4


def build_ir_predictor():
    config = build_small_model("compact").teacher.config
    backbone = dict(config["backbone"], type="OneStream", modality="ir")
    detector = randomise_batch_norm(PairDetector(["car"], **dict(config, backbone=backbone)))
    return TorchPredictor(detector, preprocessor=PairPreprocessor(("ir",)))


@pytest.fixture(scope="module")
def ir_export(tmp_path_factory):
    """An IR-only predictor and its graph, exported while INFO logs are disabled."""
    torch.manual_seed(0)
    predictor = build_ir_predictor()
    path = tmp_path_factory.mktemp("ir_export") / "ir.onnx"
    logging.disable(logging.INFO)
    try:
        export_onnx(predictor, path, (64, 64))
        disabled_level = logging.root.manager.disable
    finally:
        logging.disable(logging.NOTSET)
    return SimpleNamespace(predictor=predictor, path=path, disabled_level=disabled_level)


def test_single_modality_graph_has_one_input(ir_export):
    assert [value.name for value in load_model(ir_export.path).session.get_inputs()] == ["ir"]


def test_export_restores_disabled_log_level(ir_export):
    assert ir_export.disabled_level == logging.INFO


def test_export_discards_disagreeing_graph(ir_export, tmp_path, monkeypatch):
    monkeypatch.setattr(export, "_trace_graph", lambda *_: onnx.load(ir_export.path))
    predictor = build_ir_predictor()
    predictor.detector.load_state_dict(ir_export.predictor.detector.state_dict())
    predictor.detector.fused.head.output.bias.data += 0.5
    with pytest.raises(InputError, match="differs from PyTorch"):
        export_onnx(predictor, tmp_path / "other.onnx", (64, 64))
    assert not list(tmp_path.iterdir())


def test_compare_outputs_detects_wrong_refinement():
    boxes = make_tensor((9, 9, 8, 4, 0)).expand(30000, 5)
    scores = torch.zeros(30000, 2)
    scores[:20, 0] = 0.5
    score_error, _ = compare_outputs([boxes, scores], [boxes, scores * 0.9])
    assert score_error == pytest.approx(0.05)


@pytest.mark.parametrize("name", ["compact", "c2former"])
def test_dense_outputs_contain_candidates(name):
    detector = randomise_batch_norm(build_small_model(name).teacher)
    head = detector.fused.head
    with torch.no_grad():
        outputs = detector(*make_image_batch(64, 96))
        (expected,) = head.candidates(outputs, 1e-6)
        boxes, scores = head.dense(outputs)
    assert_close(scores[scores >= 1e-6].sort().values, expected.scores.sort().values)
    assert_close(boxes[0, scores[0].amax(1).argmax()], expected.boxes[expected.scores.argmax()])


@pytest.fixture
def run_export(exported, model, tmp_path, monkeypatch):
    """A function that runs `act export` to tmp_path/model.onnx, without tracing `model` again."""
    monkeypatch.setattr(export, "_trace_graph", lambda *_: onnx.load(exported))
    return lambda *options: run_cli("export", model, "--out", tmp_path / "model.onnx", *options)


@pytest.fixture
def calibration_stems(monkeypatch):
    """A list that receives the stems on which an export is calibrated."""
    stems, iter_inputs = [], export._iter_calibration_inputs

    def record_stems(data, exported):
        stems.extend(data.calibration_stems)
        return iter_inputs(data, exported)

    monkeypatch.setattr(export, "_iter_calibration_inputs", record_stems)
    return stems


@pytest.mark.parametrize(("precision", "tolerance"), [("float16", 0.01), ("int8", 0.2)])
def test_reduced_precision_keeps_scores(
    run_export, exported, demo, tmp_path, capsys, monkeypatch, precision, tolerance
):
    monkeypatch.setattr(export, "_MAX_MAP_LOSS", 0.1)  # the mAP of three pairs is noisy
    assert run_export("--precision", precision, "--data", TINY_CONFIG, "--data-root", demo) == 0
    assert f"in {precision}." in capsys.readouterr().out
    path = tmp_path / "model.onnx"
    initializers = onnx.load(path).graph.initializer
    weight_types = [
        onnx.numpy_helper.to_array(value).dtype.name
        for value in initializers
        if len(value.dims) == 4
    ]
    assert weight_types.count(precision) > weight_types.count("float32") > 0
    assert load_model(path).metadata.precision == precision
    actual, expected = (load_model(file)(*read_pair_images(demo)) for file in (path, exported))
    assert_close(actual.scores[:3], expected.scores[:3], rtol=tolerance, atol=0)


def test_int8_is_refused_if_it_lowers_map(run_export, demo, tmp_path, capsys, monkeypatch):
    mean_aps = dict(float32=0.5, int8=0.489)
    monkeypatch.setattr(
        export_data, "_compute_map", lambda *args: mean_aps[args[-1].metadata.precision]
    )
    assert run_export("--precision", "int8", "--data", TINY_CONFIG, "--data-root", demo) == 1
    assert "from 0.5000 to 0.4890" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_int8_is_not_calibrated_on_scored_pairs(run_export, calibration_stems, tmp_path):
    root = tmp_path / "data"
    write_synthetic_dataset(root, 12, 3)
    for original, duplicate in zip(
        get_pair_paths(root, "0013"), get_pair_paths(root, "0001"), strict=True
    ):
        shutil.copy(original, duplicate)
    run_export("--precision", "int8", "--data", TINY_CONFIG, "--data-root", root)
    assert calibration_stems == [f"{index:04}" for index in range(12) if index != 1]


def test_int8_calibrates_on_source_that_has_no_data_file_keys(model, demo):
    config = load_config(TINY_CONFIG, {"data.root": str(demo)})
    config.data = dict(type="WarpedPairs", root=str(demo), source=config.data)
    data = export_data.load_export_data(config, load_model(model), model, ("rgb", "ir"))
    assert data.calibration_stems and data.compute_map


def test_subclass_of_pair_folders_inherits_the_classes_of_the_model(model, demo):
    DATASETS.register_module("DerivedFolders", force=True, module=type("_", (PairFolders,), {}))
    config = load_config(TINY_CONFIG, {"data.root": str(demo)})
    config.data.update(type="DerivedFolders", classes=None)
    predictor = load_model(model)
    export_data.load_export_data(config, predictor, model, ("rgb", "ir"))
    assert config.data.classes == predictor.classes


def test_int8_without_labels_gives_warning(run_export, calibration_stems, demo, tmp_path, capsys):
    for modality in ("rgb", "ir"):
        shutil.copytree(demo / modality, tmp_path / modality)
    (data_path := tmp_path / "data.yaml").write_text("rgb: rgb\nir: ir\n")
    assert run_export("--precision", "int8", "--data", data_path) == 0
    assert "mAP in int8 is unchecked" in capsys.readouterr().out
    assert len(calibration_stems) == 15


def test_int8_rejects_data_without_modality(run_export, demo, tmp_path, capsys):
    (data_path := tmp_path / "data.yaml").write_text(json.dumps(dict(ir=str(demo / "ir"))))
    assert run_export("--precision", "int8", "--data", data_path) == 1
    assert "no rgb images" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--precision", "int8"), "needs --data"),
        (("--data", "data.yaml"), "needs --precision"),
        (("--precision", "int8", "--data", "a.yaml", "--cfg-options", "model.a=1"), "no effect"),
    ],
)
def test_export_rejects_inconsistent_options(capsys, options, message):
    assert run_cli("export", "model.safetensors", *options) == 2
    assert message in capsys.readouterr().err


def test_export_rejects_existing_file(exported, model, capsys):
    assert run_cli("export", model, "--out", exported) == 1
    assert "exists" in capsys.readouterr().err


def test_export_rejects_too_small_size(model, tmp_path, capsys):
    assert run_cli("export", model, "--out", tmp_path / "small.onnx", "--size", 64, 16) == 1
    assert "got 64×16" in capsys.readouterr().err


def test_predict_rejects_truncated_onnx_file(exported, tmp_path, capsys):
    truncated = tmp_path / "truncated.onnx"
    truncated.write_bytes(exported.read_bytes()[:5000])
    assert run_cli("predict", truncated, "--rgb", "a", "--ir", "b", "--out", tmp_path / "out") == 1
    assert "is corrupt" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_any_flipped_bit_is_rejected(exported, tmp_path):
    content = exported.read_bytes()
    checksum_key_index = content.rindex(b'"checksum"')
    random_indices = np.random.default_rng(0).integers(len(content), size=20)
    for index in (*random_indices, *range(checksum_key_index, checksum_key_index + 21)):
        corrupt = bytearray(content)
        corrupt[index] ^= 1
        (tmp_path / "corrupt.onnx").write_bytes(corrupt)
        with pytest.raises(InputError, match="is corrupt"):
            load_model(tmp_path / "corrupt.onnx")


def test_import_extra_names_onnx_extra():
    with pytest.raises(InputError, match=r"act-viod\[onnx\]"):
        import_extra("onnx_that_is_absent", "onnx")
