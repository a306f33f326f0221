"""Inference with one camera, when the other is absent or blank."""

import json
import shutil
from dataclasses import replace

import cv2
import numpy as np
import onnx
import pytest
import torch
from numpy.testing import assert_allclose

from act import Detector
from act.calibration.preprocessing import Calibration, PairPreprocessor
from act.engine.storage import load_model, save_model
from act.errors import InputError
from act.inference.backends.onnx_runtime import THRESHOLD_INPUT, create_session
from act.inference.precision import convert_to_float16, quantise_to_int8
from act.serialization import read_model_file
from act.structures import Pair
from tests.helpers.predictors import load_float32_detector, read_pair_images
from tests.helpers.runs import ROOT, TINY_PLUS_CONFIG, are_tensors_equal, run_cli, run_training


@pytest.fixture(scope="module")
def detector(plus_model):
    return load_float32_detector(plus_model)


@pytest.mark.parametrize("modality", ["rgb", "ir"])
def test_single_modality_detector_runs_branch_and_refinement(detector, modality):
    pair_detector = detector.predictor.detector
    single_detector = detector.alone(modality).predictor.detector
    image, unused_image = torch.randint(255, (2, 1, 3, 32, 64), device=pair_detector.device)
    features = getattr(pair_detector.backbone(image, image), modality)
    expected = pair_detector.spares.branches[modality](features)
    inputs = (image, unused_image) if modality == "rgb" else (unused_image, image)
    torch.testing.assert_close(single_detector(*inputs), expected)
    torch.testing.assert_close(
        single_detector.closeups(*inputs), pair_detector.closeups(image, image)
    )


def test_fallback_branch_is_selected_per_pair(detector, demo):
    rgb, ir = read_pair_images(demo)
    black = np.full_like(rgb, 16)
    dark_with_lamp = cv2.circle(black.copy(), (50, 50), 3, (90, 90, 90), -1)
    results = detector([rgb, black, dark_with_lamp], [ir] * 3, score=0)
    top_scores = [result.scores[0] for result in results]
    pair_score, ir_score = (detector(image, ir, score=0).scores[0] for image in (rgb, None))
    assert_allclose(top_scores[:2], [pair_score, ir_score], rtol=1e-3)
    assert top_scores[2] != pytest.approx(ir_score, rel=1e-3)


@pytest.mark.parametrize(("modality", "failed_modality"), [("rgb", "ir"), ("ir", "rgb")])
def test_blank_image_equals_missing_image(detector, demo, modality, failed_modality):
    images = dict(zip(("rgb", "ir"), read_pair_images(demo), strict=True))
    expected = detector(**{modality: images[modality]}, score=0)
    noise = np.random.default_rng(0).integers(3, size=images[failed_modality].shape)
    for colour in (0, 128, 253, (0, 0, 250)):
        actual = detector(**images | {failed_modality: (noise + colour).astype(np.uint8)}, score=0)
        assert_allclose(actual.scores[:3], expected.scores[:3], rtol=1e-3)
        assert_allclose(actual.boxes[0], expected.boxes[0], atol=0.1)
    assert not np.allclose(expected.scores[:3], detector(**images, score=0).scores[:3], rtol=1e-3)


def test_rgb_alone_is_resized_to_training_scale(detector, demo):
    rgb, _ = read_pair_images(demo)
    enlarged = detector(rgb.repeat(3, 0).repeat(3, 1), score=0)
    assert_allclose(enlarged.boxes[0], detector(rgb, score=0).boxes[0] * (3, 3, 3, 3, 1), atol=0.1)


@pytest.fixture
def calibrated_rgb_preprocessor():
    matrix = (0.25, 0, -100), (0, 0.25, -20), (0, 0, 1)
    calibration = Calibration("", matrix, (4000, 3000), (640, 512))
    return PairPreprocessor(calibrations=(calibration,)).select_modality("rgb", (640, 512))


def test_rgb_alone_keeps_full_view_at_homography_scale(calibrated_rgb_preprocessor):
    assert calibrated_rgb_preprocessor.get_frame((2000, 1500), (2000, 1500)).size == (1000, 750)


def test_rgb_alone_rejects_uncalibrated_aspect_ratio(calibrated_rgb_preprocessor):
    with pytest.raises(InputError, match="the homography is for"):
        calibrated_rgb_preprocessor.get_frame((1920, 1080), (1920, 1080))


@pytest.fixture(scope="module", params=["rgb", "ir"])
def single_modality_export(request, plus_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / f"{request.param}.onnx"
    assert run_cli("export", plus_model, "--modality", request.param, "--out", path) == 0
    return request.param, path


def test_single_modality_export_omits_other_weights(single_modality_export, plus_model):
    _, exported = single_modality_export
    assert exported.stat().st_size < plus_model.stat().st_size


@pytest.mark.parametrize("input_type", ["onnx", "path", "data_file"])
def test_predict_accepts_one_camera(
    single_modality_export, plus_model, detector, demo, tmp_path, input_type
):
    modality, exported = single_modality_export
    image_path = demo / modality / "0012.jpg"
    data_path = tmp_path / "data.yaml"
    data_path.write_text(json.dumps({modality: str(demo / modality)}))
    arguments = dict(
        onnx=(exported, f"--{modality}", image_path),
        path=(plus_model, f"--{modality}", image_path),
        data_file=(plus_model, "--data", data_path),
    )[input_type]
    assert run_cli("predict", *arguments, "--score", 0, "--out", tmp_path / "out") == 0
    first_line = (tmp_path / "out" / "labels" / "0012.txt").read_text().splitlines()[0]
    expected = detector(**{modality: image_path}, score=0).scores[0]
    assert float(first_line.split()[-1]) == pytest.approx(expected, rel=0.15)


def test_unused_modality_is_reported(single_modality_export, demo, tmp_path, capsys):
    modality, exported = single_modality_export
    unused_modality = "rgb" if modality == "ir" else "ir"
    paths = "--rgb", demo / "rgb", "--ir", demo / "ir"
    assert run_cli("predict", exported, *paths, "--out", tmp_path) == 0
    assert f"--{unused_modality} has no effect" in capsys.readouterr().out


def test_single_modality_export_is_evaluated_on_pairs(single_modality_export, demo, tmp_path):
    modality, exported = single_modality_export
    options = "--data-root", demo, "--out", tmp_path, "--cfg-options", f"modality={modality}"
    assert run_cli("test", TINY_PLUS_CONFIG, exported, *options) == 0


@pytest.fixture(scope="module")
def pair_export(plus_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("export") / "pair.onnx"
    assert run_cli("export", plus_model, "--out", path) == 0
    return path


@pytest.mark.parametrize(("modality", "failed_modality"), [("rgb", "ir"), ("ir", "rgb")])
def test_exported_graph_falls_back_as_model_file_does(
    pair_export, detector, demo, modality, failed_modality
):
    images = dict(zip(("rgb", "ir"), read_pair_images(demo), strict=True))
    expected = detector(**{modality: images[modality]}, score=0)
    for failed_image in (np.full_like(images[failed_modality], 16), None):
        actual = Detector.load(pair_export)(**images | {failed_modality: failed_image}, score=0)
        assert_allclose(actual.scores[:3], expected.scores[:3], rtol=1e-3)
        assert_allclose(actual.boxes[0], expected.boxes[0], atol=0.1)


def test_refining_graph_uses_opset_17(pair_export):
    assert [entry.version for entry in onnx.load(pair_export).opset_import] == [17]


def test_graph_refines_only_proposals_that_can_reach_threshold(pair_export, detector, demo):
    model_proto = onnx.load(pair_export)
    grid_sample = next(node for node in model_proto.graph.node if node.op_type == "GridSample")
    model_proto.graph.output.add(name=grid_sample.output[0])
    session = create_session(model_proto.SerializeToString())
    assert [value.name for value in session.get_inputs()] == ["rgb", "ir"]

    exported = load_model(pair_export)
    pair = exported.transform(Pair("", *read_pair_images(demo)), np.random.default_rng(0))
    images = exported.build_inputs(pair)
    del images[THRESHOLD_INPUT]
    network = detector.predictor.detector
    with torch.no_grad():
        outputs = network(*map(torch.from_numpy, images.values()))
    (proposals,) = network.head.find_proposals(outputs, 0)
    max_scores = proposals.objectness.topk(4).values ** network.closeups.objectness_power

    def count_rois(threshold=None):
        inputs = {} if threshold is None else {THRESHOLD_INPUT: np.array(threshold, np.float32)}
        return session.run(None, images | inputs)[-1].shape[2]

    assert count_rois() == count_rois(0) > 3
    assert count_rois(max_scores[2:].mean().item()) == 3
    assert count_rois(1) == 1


def test_refining_graph_matches_model_file(pair_export, detector, demo):
    images = read_pair_images(demo)
    scores = detector.predictor.predict_pair(*images).scores
    for threshold in (None, scores[2:4].mean().item(), 1):
        expected = detector.predictor.predict_pair(*images, threshold)
        actual = load_model(pair_export).predict_pair(*images, threshold)
        assert_allclose(actual.scores, expected.scores, rtol=1e-3)
        assert_allclose(actual.boxes[:3], expected.boxes[:3], atol=0.1)


@pytest.mark.parametrize(("precision", "tolerance"), [("float16", 0.01), ("int8", 0.2)])
def test_reduced_precision_keeps_all_branches(pair_export, demo, precision, tolerance):
    exported = load_model(pair_export)
    pair = exported.transform(Pair("", *read_pair_images(demo)), np.random.default_rng(0))
    model_proto = onnx.load(pair_export)
    if precision == "int8":
        model_proto = quantise_to_int8(model_proto, [exported.build_inputs(pair)])
    else:
        model_proto = convert_to_float16(model_proto)
    graph = onnx.shape_inference.infer_shapes(model_proto, strict_mode=True).graph
    producers = {name: node.op_type for node in graph.node for name in node.output}
    for node in graph.node:
        if node.op_type in ("GridSample", "Exp", "Atan"):
            assert not {"Cast", "DequantizeLinear"} & set(map(producers.get, node.input))
    reduced = replace(exported, session=create_session(model_proto.SerializeToString()))
    for test_pair in (pair, replace(pair, rgb=pair.rgb * 0), replace(pair, ir=pair.ir * 0)):
        actual, expected = (
            predictor.predict_dense(test_pair)[1].max().item() for predictor in (reduced, exported)
        )
        assert actual == pytest.approx(expected, rel=tolerance)


def test_fallback_subgraphs_contain_no_local_paths(pair_export):
    assert str(ROOT).encode() not in pair_export.read_bytes()


def test_export_rejects_modality_without_branch(model, tmp_path, capsys):
    assert run_cli("export", model, "--modality", "ir", "--out", tmp_path / "ir.onnx") == 1
    assert "to run on ir alone" in capsys.readouterr().err


def test_predict_rejects_modality_without_branch(model, demo, tmp_path, capsys):
    assert run_cli("predict", model, "--ir", demo / "ir", "--out", tmp_path / "out") == 1
    assert "give --rgb" in capsys.readouterr().err


def test_modality_option_evaluates_single_modality_detector(plus_model, demo, tmp_path):
    def evaluate_model(path, modality, *overrides):
        output_directory = tmp_path / f"{path.stem}_{modality}"
        options = "--data-root", demo, "--cfg-options", f"modality={modality}", *overrides
        assert run_cli("test", TINY_PLUS_CONFIG, path, "--out", output_directory, *options) == 0
        return json.loads((output_directory / "metrics.json").read_text())["mAP"]

    mean_aps = {modality: evaluate_model(plus_model, modality) for modality in (None, "rgb", "ir")}
    assert len(set(mean_aps.values())) == 3
    for modality in ("rgb", "ir"):
        # A model file with one backbone branch, as if it had been trained with `modality`.
        single_predictor = load_model(plus_model).select_modality(modality)
        path = tmp_path / "single.safetensors"
        save_model(path, replace(single_predictor, preprocessor=PairPreprocessor()))
        expected = evaluate_model(path, modality, "model.detector.neck.out_channels=8")
        assert mean_aps[modality] == expected


@pytest.mark.parametrize(("modality", "unused_modality"), [("rgb", "ir"), ("ir", "rgb")])
def test_single_modality_training_ignores_other_images(demo, tmp_path, modality, unused_modality):
    inverted = shutil.copytree(demo, tmp_path / "inverted")
    for path in (inverted / unused_modality).iterdir():
        cv2.imwrite(str(path), 255 - cv2.imread(str(path)))
    overrides = (
        f"modality={modality}",
        "train_cfg.epochs=1",
        "train_dataloader.dataset.composition=None",
        # The probabilities with which one modality replaces the other in an RoI crop.
        "train_dataloader.dataset.closeups.view.3.rgb=0.5",
        "train_dataloader.dataset.closeups.view.3.ir=0.5",
    )
    weights = []
    for data in (demo, inverted):
        run = tmp_path / "runs" / data.name
        assert run_training(data, run, "--cfg-options", *overrides, config=TINY_PLUS_CONFIG) == 0
        weights.append(read_model_file(run / "model.safetensors").tensors)
    assert are_tensors_equal(*weights)
