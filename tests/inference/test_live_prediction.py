import itertools
import json
import logging
import signal
import threading
import time
from dataclasses import replace

import av
import pytest

from act import Detector
from act.inference.live_prediction import _iter_captures
from act.inference.pipeline import PredictionPipeline
from act.inference.writers import ResultCounter
from benchmarks.generated_flights import generate_scene
from benchmarks.rtsp_server import RtspServer, encode_frames
from benchmarks.stand_in_predictor import StandInPredictor
from tests.helpers.runs import run_cli

SECRET = "hunter2"


@pytest.fixture
def servers(monkeypatch):
    """An RGB and an IR camera that show two parked vehicles."""
    monkeypatch.setattr("act.api.load_predictor", lambda *_, **__: StandInPredictor(0.05))
    frames = encode_frames(
        [generate_scene((256, 192), [(60, 50), (160, 90)]).images["ir"]] * 10, 30
    )
    arguments = frames, 30, f"{SECRET}@/#", time.monotonic()
    with RtspServer(*arguments) as rgb, RtspServer(*arguments) as ir:
        yield rgb, ir


@pytest.fixture
def library_log(caplog):
    """Enable FFmpeg's most detailed log, as a program may."""
    caplog.set_level(1, "libav")
    av.logging.set_level(av.logging.TRACE)
    yield caplog
    av.logging.set_level(None)


@pytest.fixture
def interrupt_handler():
    """Let SIGINT raise `KeyboardInterrupt`. A shell's background job starts with it ignored."""
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous_handler)


def test_lost_stream_reconnects_and_interrupt_completes_outputs(
    servers, library_log, interrupt_handler, monkeypatch, tmp_path, capfd
):
    rgb, ir = servers
    results_with_both = itertools.count()
    write_result = ResultCounter.write_result

    def control_servers(counter, result):
        write_result(counter, result)
        has_both = all(capture.unix_time for capture in result.captures.values())
        if counter.pair_count == 3:
            ir.is_down = True
        elif ir.is_down:
            ir.is_down = has_both
        elif counter.pair_count > 3 and has_both and next(results_with_both) == 2:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    monkeypatch.setattr(ResultCounter, "write_result", control_servers)
    options = "--rgb", rgb.url, "--ir", ir.url, "--out", tmp_path, "--duration", 60, "--print-json"
    assert run_cli("predict", "model", *options) == 0
    output = capfd.readouterr()
    assert output.out == (tmp_path / "live.jsonl").read_text()
    records = list(map(json.loads, output.out.splitlines()))
    assert ["ir"] in [record["lost"] for record in records]
    assert records[-1]["time"] < 50
    assert {entry["track_id"] for record in records for entry in record["detections"]} == {1, 2}
    for message in ("The IR stream is lost", "The IR stream is back", "in video: 2 (car 2)"):
        assert message in output.err
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert {"live.mp4", "tracks.csv", "predictions.json"} <= {path.name for path in files}
    contents = [path.read_text("latin-1") + str(path) for path in files]
    assert SECRET not in "".join([*output, library_log.text, *contents])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("model --rgb {rgb} --ir {wrong}", "The IR stream cannot be read (Server returned 401"),
        ("model --rgb {rgb} --ir {rgb}", "the same stream"),
        ("model --rgb {rgb} --ir flight.mp4", "give live cameras for both"),
        ("model --rgb {mistyped} --ir {mistyped}", "does not exist"),
        ("model {rgb}", "rtsp://***"),
        ("model --rgb {rgb} --every={rgb}", "must be an integer"),
    ],
)
def test_error_has_no_password(servers, library_log, capfd, arguments, message):
    rgb, ir = (server.url for server in servers)
    urls = dict(rgb=rgb, wrong=ir.replace("%40", ""), mistyped=ir.replace("//", "/"))
    assert run_cli("predict", *arguments.format(**urls).split()) in (1, 2)
    output = capfd.readouterr()
    assert message in output.err
    assert SECRET not in "".join([*output, library_log.text])


def test_leaving_the_loop_disconnects(servers, caplog):
    caplog.set_level(logging.WARNING)
    rgb, ir = (server.url for server in servers)
    for result in Detector(StandInPredictor()).track_live(rgb, ir):
        assert sorted(result.track_ids) == [1, 2]
        break
    assert not [thread for thread in threading.enumerate() if "_run_connections" in thread.name]
    assert not caplog.text


@pytest.mark.parametrize(("modality", "has_boxes"), [("ir", True), ("rgb", False)])
def test_unmatched_rgb_frame_gets_no_boxes(
    servers, monkeypatch, tmp_path, capfd, modality, has_boxes
):
    predict_frames = PredictionPipeline.predict_frames

    def mark_unregistered(*arguments, **options):
        for result in predict_frames(*arguments, **options):
            yield replace(result, adaptation=result.adaptation._replace(is_unregistered=True))

    monkeypatch.setattr(PredictionPipeline, "predict_frames", mark_unregistered)
    monkeypatch.setattr(
        "act.inference.live_prediction._iter_captures",
        lambda *arguments, **options: (
            pair for pair in itertools.islice(_iter_captures(*arguments, **options), 3)
        ),
    )
    rgb, ir = (server.url for server in servers)
    options = "--rgb", rgb, "--ir", ir, "--out", tmp_path, "--drawn-on", modality, "--print-json"
    run_cli("predict", "model", *options)
    output = capfd.readouterr()
    assert ("track_id" in output.out) == has_boxes
    assert ("gets no boxes" in output.err) != has_boxes
