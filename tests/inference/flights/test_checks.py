"""Cameras that are misregistered, dead, swapped or in false colours."""

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose

from act.errors import InputError
from act.inference.flights.adaptation import Adaptation
from act.inference.flights.appearance import Appearance, detect_objects
from act.inference.flights.checks import inspect_pair
from act.structures.pair_record import PairRecord
from act.transforms.registration import RealignRgb
from tests.helpers.flights import (
    BOXES,
    FusingPredictor,
    count_found,
    make_flight,
    predict_flight,
    warp_image,
)

FLIGHT = make_flight(4)
RGB, IR = FLIGHT[0]
NOISE = np.random.default_rng(0).integers(256, size=IR.shape, dtype=np.uint8)
NO_SIGNAL = cv2.putText(np.zeros_like(IR), "NO SIGNAL", (90, 160), 0, 1.3, (255, 255, 255), 3)
MISMATCHED = [(np.ascontiguousarray(rgb[::-1, ::-1]), ir) for rgb, ir in FLIGHT]


def test_unchanged_cameras_cost_one_probe():
    predictor = FusingPredictor()
    results = predict_flight(predictor, FLIGHT * 4)
    assert [adaptation for _, adaptation in results] == [Adaptation()] * 16
    assert {count_found(detections) for detections, _ in results} == {len(BOXES)}
    assert len(predictor.input_sizes) == 16 + 1


@pytest.mark.parametrize(
    "change",
    [dict(zoom=1.5), dict(zoom=0.7), dict(zoom=1.08), dict(shift=45), dict(degrees=3, shift=-20)],
    ids=str,
)
def test_moved_rgb_camera_is_registered(change):
    pairs = [(warp_image(rgb, **change), ir) for rgb, ir in FLIGHT[:2]]
    assert count_found(FusingPredictor().predict_pair(*pairs[0])) < len(BOXES) * 0.7
    for detections, adaptation in predict_flight(FusingPredictor(), pairs):
        assert adaptation.rgb_matrix is not None
        assert count_found(detections) == len(BOXES)


def test_boxes_are_mapped_to_the_moved_rgb_image():
    ((_, adaptation),) = predict_flight(FusingPredictor(), [(warp_image(RGB, shift=45), IR)])
    boxes = BOXES.numpy()
    assert_allclose(adaptation.to_modality(boxes, "rgb")[:, :2], boxes[:, :2] + (45, 0), atol=1.5)
    assert adaptation.to_modality(boxes, "ir") is boxes


@pytest.mark.parametrize("image", [NO_SIGNAL, NOISE, IR * 0 + 16], ids=["text", "noise", "black"])
@pytest.mark.parametrize("modality", ["rgb", "ir"])
def test_camera_without_signal_is_not_used(image, modality):
    pair = (RGB, image) if modality == "rgb" else (image, IR)
    ((detections, adaptation),) = predict_flight(FusingPredictor(), [pair])
    assert adaptation == Adaptation(modality=modality)
    assert count_found(detections) == len(BOXES)


def test_mismatched_rgb_falls_back_to_ir():
    for detections, adaptation in predict_flight(FusingPredictor(), MISMATCHED[:2]):
        assert adaptation == Adaptation(modality="ir", is_unregistered=True)
        assert count_found(detections) == len(BOXES)


def test_mismatched_flight_is_rejected_without_fallback():
    with pytest.raises(InputError, match=r"flight/2: .* cannot run on IR alone"):
        predict_flight(FusingPredictor(has_fallback=False), MISMATCHED)


def test_featureless_scene_is_not_a_mismatch():
    rng = np.random.default_rng(0)
    gradients = [cv2.resize(rng.uniform(60, 180, (3, 4)), IR.shape[1::-1]) for _ in range(8)]
    images = [np.uint8(gradient)[..., None].repeat(3, 2) for gradient in gradients]
    pairs = zip(images[:4], images[4:], strict=True)
    results = predict_flight(FusingPredictor(has_fallback=False), pairs)
    assert [adaptation for _, adaptation in results] == [Adaptation()] * 4


def test_dark_flight_is_accepted_without_fallback():
    pairs = [(rgb // 12, ir) for rgb, ir in MISMATCHED]
    results = predict_flight(FusingPredictor(has_fallback=False), pairs)
    assert not any(adaptation.is_unregistered for _, adaptation in results)


@pytest.mark.parametrize("colour_map", [None, cv2.COLORMAP_JET])
def test_swapped_inputs_are_rejected(colour_map):
    ir = IR if colour_map is None else cv2.applyColorMap(IR, colour_map)
    with pytest.raises(InputError, match=r"flight/0: .* swap them"):
        predict_flight(FusingPredictor(), [(ir, RGB)], on_error=print)


def test_swapped_night_pair_is_rejected():
    night = cv2.circle(RGB[..., 1:2].repeat(3, 2) // 4, (80, 90), 25, (250, 180, 60), -1)
    with pytest.raises(InputError, match="swap them"):
        predict_flight(FusingPredictor(), [(IR, night)])
    assert predict_flight(FusingPredictor(), [(night, IR)])


def test_palette_is_undone():
    ir = cv2.applyColorMap(IR, cv2.COLORMAP_JET)[..., ::-1].copy()
    ((detections, adaptation),) = predict_flight(FusingPredictor(), [(RGB, ir)])
    assert adaptation == Adaptation(is_palette_undone=True)
    assert count_found(detections) == len(BOXES)


def test_pair_with_irreversible_palette_is_reported_and_skipped():
    ir = NOISE[0, :256][IR[..., 0]]
    errors = []
    results = predict_flight(
        FusingPredictor(), [(RGB, ir), (RGB, IR)], on_error=lambda _, error: errors.append(error)
    )
    assert len(results) == len(errors) == 1
    assert "cannot be converted to grey" in str(errors[0])


def test_model_trained_on_false_colours_keeps_them():
    predictor = FusingPredictor()
    predictor.pair_record = PairRecord(has_colour_ir=True)
    ((_, adaptation),) = predict_flight(predictor, [(RGB, RGB.copy())])
    assert adaptation == Adaptation()


@pytest.mark.parametrize(("shift", "expected_count"), [(0, 0), (9, 1)])
def test_realignment_runs_only_if_the_offset_may_exceed_its_tolerance(
    monkeypatch, shift, expected_count
):
    calls = []
    monkeypatch.setattr(RealignRgb, "__call__", lambda _, pair, rng: calls.append(pair) or pair)
    predictor = FusingPredictor()
    predictor.transform.transforms.append(RealignRgb())
    rgb, ir = make_flight(1)[0]
    pair = inspect_pair(predictor, warp_image(rgb, shift=shift), ir)
    detect_objects(predictor, [pair], Appearance(), None)
    assert len(calls) == expected_count
