import threading
from contextlib import closing
from dataclasses import replace

import pytest
from lxml import etree

from act.datasets.index.issues import IssueCollector
from act.inference.flights.stream import AdaptivePredictor
from act.inference.frames import Capture, load_frame
from act.inference.inputs import VideoPairReader
from act.inference.pipeline import build_pipeline
from act.inference.writers import LabelWriter, ResultCounter
from tests.helpers.blob_predictor import BlobPredictor, draw_box_grid
from tests.helpers.predictors import write_clock_video

IMAGE, BOXES = draw_box_grid(190, 100)


@pytest.fixture
def pipeline():
    return build_pipeline(AdaptivePredictor(BlobPredictor(scale=1.0)))


def iter_frames(predictor, indices):
    for index in indices:
        capture = Capture(IMAGE, f"{index}.png")
        yield load_frame(predictor, dict(rgb=capture, ir=capture), name=str(index))


def test_video_results_have_path_index_and_timestamp(pipeline, tmp_path):
    rgb_path = str(write_clock_video(tmp_path / "rgb.avi", 12, 1))
    ir_path = str(write_clock_video(tmp_path / "ir.avi", 4, 1))
    with closing(VideoPairReader("clip", (rgb_path, ir_path), frame_stride=2)) as reader:
        frames = reader.read_frames(pipeline.predictor, IssueCollector())
        first, second = pipeline.predict_frames(frames)
    assert (first.name, first.frame_index, first.timestamp) == ("clip/000000", 0, 0)
    assert (second.path, second.frame_index, second.timestamp) == (ir_path, 2, 0.5)
    assert second.captures["rgb"].frame_index == 6
    assert second.reference_frame.size == (64, 48)


def test_postprocessor_keeps_state_within_one_sequence(pipeline):
    def keep_first_frame_detections(results):
        for index, result in enumerate(results):
            kept = slice(None) if index == 0 else slice(0)
            yield replace(result, detections=result.detections.select(kept))

    pipeline = replace(
        pipeline,
        adapter=AdaptivePredictor(pipeline.predictor, is_enabled=False),
        postprocessors=[*pipeline.postprocessors, keep_first_frame_detections],
    )
    counter = ResultCounter()
    for _ in range(2):
        pipeline.write_predictions(iter_frames(pipeline.predictor, range(3)), [counter])
    assert (counter.pair_count, counter.detection_count) == (6, 2 * len(BOXES))


def test_write_predictions_reads_bounded_number_ahead(pipeline):
    counter = ResultCounter()
    lags = []

    def iter_indices():
        for index in range(100):
            lags.append(index - counter.pair_count)
            yield index

    frames = iter_frames(pipeline.predictor, iter_indices())
    pipeline.write_predictions(frames, [counter], [ResultCounter()])
    assert counter.pair_count == 100
    assert max(lags) < 26  # a chunk of 16, and the queues of the stages


def test_interruption_leaves_valid_files_and_no_threads(pipeline, tmp_path):
    def iter_indices():
        yield from range(40)
        raise KeyboardInterrupt

    threads = set(threading.enumerate())
    writer = LabelWriter(tmp_path, ["car"], ["text", "cvat"], "ir")
    with pytest.raises(KeyboardInterrupt), closing(writer):
        frames = iter_frames(pipeline.predictor, iter_indices())
        pipeline.write_predictions(frames, [writer], [ResultCounter()])
    assert set(threading.enumerate()) <= threads
    image_count = len(etree.parse(tmp_path / "cvat.xml").findall("image"))
    assert image_count == len(list((tmp_path / "labels").iterdir())) > 0
