"""`act predict` on live cameras. No stage reads ahead, so each result is of the newest pair."""

import sys
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from importlib import import_module
from typing import Any

import numpy as np

from act.calibration.resolver import CalibrationResolver
from act.datasets.index.issues import IssueCollector
from act.datasets.sources.calibration_file import read_calibration_file
from act.errors import InputError, escape_control_characters
from act.inference.file_prediction import (
    PredictionRequest,
    PredictionSummary,
    iter_redundant_options,
    select_cameras,
)
from act.inference.flights.sink import FlightSink
from act.inference.flights.stream import AdaptivePredictor
from act.inference.frames import Capture, FrameResult, load_frame
from act.inference.pipeline import PredictionPipeline, ResultWriter, build_pipeline
from act.inference.predictor import Predictor
from act.inference.tracked_results import SinkWriter
from act.inference.writers import (
    AnnotatedVideoWriter,
    JsonLinesWriter,
    ResultCounter,
    build_label_writer,
)
from act.runtime.filesystem import create_output_directory
from act.runtime.parallel import map_prefetched

_SOURCE_NAME = "live"
_NOMINAL_FPS = 30  # of the annotated video, whose frames have their own timestamps


def _iter_captures(
    locations: Mapping[str, str], on_status: Callable[[str], None], **options: Any
) -> Generator[dict[str, Capture]]:
    """Yield the newest pair. A lost camera gives a black image, which keeps the reference frame.

    The indices start at -1, and the times count from the pair with index 0.
    """
    from act.formats.live.pairing import iter_live_frames

    images: dict[str, np.ndarray] = {}
    start_time = 0.0
    with closing(iter_live_frames(locations, on_status, **options)) as pairs:
        for index, frames in enumerate(pairs, -1):
            timestamp = min(frame.timestamp for frame in frames.values())
            start_time = timestamp if index <= 0 else start_time
            captures = {}
            for modality in locations:
                frame = frames.get(modality)
                images[modality] = frame.convert() if frame else np.zeros_like(images[modality])
                seconds = (frame.timestamp if frame else timestamp) - start_time
                unix_time = frame.timestamp + time.time() - time.monotonic() if frame else None
                captures[modality] = Capture(images[modality], None, index, seconds, unix_time)
            yield dict.fromkeys(("rgb", "ir"), next(iter(captures.values()))) | captures


def iter_live_results(
    pipeline: PredictionPipeline,
    resolver: CalibrationResolver,
    locations: Mapping[str, str],
    on_status: Callable[[str], None],
    subdirectory: str | None = None,
    label_modality: str = "ir",
    **options: Any,
) -> Generator[FrameResult]:
    """Yield the result of the newest pair whenever asked. Close the iterator to disconnect.

    Args:
        pipeline: The model, whose adapter should be `is_live`, and its post-processing.
        resolver: Chooses or estimates the calibration.
        locations: The URL or the device of each of the model's modalities.
        on_status: Receives each message for the user, possibly from another thread.
        subdirectory: The subdirectory whose homography is used.
        label_modality: The camera in whose pixels the caller needs the boxes.
        options: The `offset` and the `duration` of `iter_live_frames`.
    """
    import_module("act.tracking.video_tracker")  # SciPy's import would delay the first result
    skip_messages = set()

    def report_skipped(_: object, error: InputError) -> None:
        if (message := f"Warning: frames are skipped: {error}") not in skip_messages:
            skip_messages.add(message)
            on_status(message)

    pipeline = replace(pipeline, on_error=report_skipped)
    with closing(_iter_captures(locations, on_status, **options)) as pairs:
        for captures in pairs:
            name = f"{_SOURCE_NAME}/{captures['ir'].frame_index:06}"
            frame = load_frame(pipeline.predictor, captures, subdirectory, name, resolver)
            for result in pipeline.predict_frames([frame], chunk_size=1):
                if result.adaptation.is_degraded:
                    cause = "one image is unusable, and this model needs both: use an ACT+ model"
                    report_skipped(result, InputError(cause))
                elif not result.adaptation.can_locate_boxes(label_modality):
                    cause = "the RGB image does not match, and gets no boxes: give --drawn-on ir"
                    report_skipped(result, InputError(cause))
                elif result.frame_index != -1:  # the first pair is late, as the model warms up
                    yield result


def _iter_unused_options(request: PredictionRequest, predictor: Predictor) -> Iterator[str]:
    yield from iter_redundant_options(predictor, request, has_videos=True)
    if request.frame_stride != 1:
        yield "--every has no effect on a live stream, whose newest frame is always taken"
    if request.label_formats:
        yield "--format has no effect on a live stream"


def _print_status(message: str) -> None:
    print(escape_control_characters(message), file=sys.stderr, flush=True)


def predict_streams(predictor: Predictor, request: PredictionRequest) -> PredictionSummary:
    """Track objects in the live cameras of `request`, until an interrupt or its duration."""
    predictor, locations = select_cameras(predictor, request)
    directory, options = request.output_directory, request.flight_options
    calibrations = read_calibration_file(path) if (path := request.calibration_file) else ()
    resolver = CalibrationResolver(predictor.preprocessor, calibrations)
    min_score = predictor.resolve_score_threshold(request.score)
    pipeline = build_pipeline(AdaptivePredictor(predictor, request.adapt, is_live=True), min_score)
    label_writer = build_label_writer(directory, predictor, (), request.label_modality, {})
    for warning in _iter_unused_options(request, predictor):
        _print_status(f"Warning: {warning}")
    counter = ResultCounter()
    with create_output_directory(directory), ExitStack() as stack:

        @stack.callback
        def write_metadata() -> None:
            if counter.pair_count:
                label_writer.write_metadata(request.model_name, pipeline, counter)

        modality = label_writer.modality
        sink = stack.enter_context(
            closing(FlightSink(directory, predictor.classes, modality, options, min_score))
        )
        path = directory / f"{_SOURCE_NAME}.jsonl"
        writers: list[ResultWriter] = [JsonLinesWriter(path, modality, options.print_json), counter]
        if request.visualize:
            video_writer = AnnotatedVideoWriter(directory / f"{_SOURCE_NAME}.mp4", _NOMINAL_FPS)
            writers.append(stack.enter_context(closing(video_writer)))
        writer = SinkWriter(sink, predictor.modalities, writers)
        results = iter_live_results(
            pipeline,
            resolver,
            locations,
            _print_status,
            request.subdirectory,
            modality,
            offset=request.offset,
            duration=options.duration,
        )
        written = map_prefetched(writer.write_result, results, 1)
        with suppress(KeyboardInterrupt), closing(results), closing(written):
            for index, _ in enumerate(written):
                if index == 0:
                    for message in (*resolver.messages, f"Writing {path}. Stop with Ctrl-C."):
                        _print_status(message)
    return PredictionSummary(
        predictor.modalities,
        min_score,
        counter.pair_count,
        counter.detection_count,
        IssueCollector(),
        [],
        [],
        counter.change_counts,
        sink.summary.messages,
    )
