"""Flights at another ground resolution or thermal polarity than that of training."""

import cv2
import pytest

from act import Detector
from act.inference.flights.appearance import Appearance, detect_objects
from act.inference.flights.checks import CheckedPair
from act.inference.flights.search import AppearanceSearch
from act.inference.flights.stream import AdaptivePredictor, NamedPair
from tests.helpers.flights import (
    BOXES,
    SIZE,
    FusingPredictor,
    count_found,
    make_flight,
    predict_flight,
)

FLIGHT = make_flight()


def resize_flight(scale):
    return [[cv2.resize(image, None, fx=scale, fy=scale) for image in pair] for pair in FLIGHT]


@pytest.mark.parametrize("scale", [0.5, 2, 3])
def test_scale_is_found(scale):
    for detections, adaptation in predict_flight(FusingPredictor(), resize_flight(scale)):
        assert adaptation.scale == pytest.approx(1 / scale, rel=0.1)
        assert count_found(detections, scale) == len(BOXES)


def test_scale_is_found_for_model_with_fixed_input_size():
    height, width = FLIGHT[0][0].shape[:2]
    closer_view = [[image[:height, :width] for image in pair] for pair in resize_flight(2)]
    for detections, adaptation in predict_flight(FusingPredictor(size=SIZE), closer_view):
        assert adaptation.scale == pytest.approx(0.5)
        assert count_found(detections, 2) == 4


def test_black_hot_is_inverted():
    pairs = [(rgb, 255 - ir) for rgb, ir in FLIGHT]
    for detections, adaptation in predict_flight(FusingPredictor(), pairs):
        assert adaptation.is_inverted
        assert count_found(detections) == len(BOXES)


def test_each_directory_is_a_flight():
    rgb, ir = FLIGHT[0]
    pairs = [NamedPair(None, "a/0", rgb, 255 - ir), NamedPair(None, "b/0", rgb, ir)] * 2
    results = AdaptivePredictor(FusingPredictor()).predict_stream(pairs)
    assert [adaptation.is_inverted for *_, adaptation in results] == [True, False] * 2


def test_detector_follows_a_change_between_calls():
    rgb, ir = FLIGHT[0]
    detector = Detector(FusingPredictor())
    counts = [len(detector(rgb, image)) for image in (ir, ir, ir, 255 - ir, 255 - ir, ir)]
    assert counts == [len(BOXES)] * 6
    assert len(Detector(FusingPredictor(), adapt=False)(rgb, 255 - ir)) == 0


def test_empty_flight_is_probed_rarely():
    predictor = FusingPredictor()
    detector = Detector(predictor)
    rgb, ir = (image.clip(70, 180) for image in FLIGHT[0])
    for _ in range(32):
        assert not detector(rgb, ir)
    assert len(predictor.input_sizes) <= 32 + 3 + 2


def test_search_without_candidates_keeps_the_appearance():
    rgb, ir = FLIGHT[0]
    predictor = FusingPredictor()
    predictor.image_size = 50, 38  # an eighth of the pair, which is the smallest scale
    pair = CheckedPair(rgb, ir, modality="rgb")
    smallest = Appearance(scale_step=-6)
    detections = detect_objects(predictor, [pair], smallest, None)
    assert AppearanceSearch(predictor, [pair], detections, smallest).find_appearance() == smallest
