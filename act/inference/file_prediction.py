"""`act predict`: the prediction pipeline, from image and video files to an output directory."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from act.datasets.file_source import FilePairSource
from act.datasets.footage import find_media_pairs
from act.datasets.index.issues import IssueCollector
from act.datasets.sources.calibration_file import build_video_preprocessor
from act.datasets.sources.data_footage import find_data_footage, get_data_locations, has_stills
from act.errors import InputError
from act.formats.videos import VIDEO_SUFFIXES
from act.inference.calibrated_inputs import CalibrationOptions, calibrate_inputs
from act.inference.data_source import (
    IMAGE_KEYS,
    adapt_predictor_to_data,
    add_model_homography,
    build_source_for_model,
)
from act.inference.flights.options import DEFAULT_FLIGHT_OPTIONS, FlightOptions
from act.inference.flights.sink import FlightSink
from act.inference.flights.stream import AdaptivePredictor
from act.inference.frames import FrameResult, InputFrame
from act.inference.inputs import (
    InputPair,
    VideoPairReader,
    find_inputs,
    is_video,
    read_stills,
    report_input_error,
)
from act.inference.pipeline import PredictionPipeline, ResultWriter, build_pipeline
from act.inference.predictor import Predictor
from act.inference.tracked_results import SinkWriter
from act.inference.writers import (
    AnnotatedImageWriter,
    AnnotatedVideoWriter,
    ExtractedFrameWriter,
    JsonLinesWriter,
    LabelWriter,
    ResultCounter,
    build_label_writer,
)
from act.runtime.filesystem import create_output_directory


@dataclass(frozen=True, kw_only=True)
class PredictionRequest:
    """The inputs and options of `predict_files`. Set `rgb`, `ir` or both, or else `data_config`.

    Attributes:
        output_directory: A new or empty directory.
        model_name: The model's name in predictions.json and in messages.
        rgb: An image, a video, a directory or a pattern.
        ir: The same for the thermal camera.
        data_config: A config's `data`.
        overridden_keys: The dotted config keys that the user set. Each must have an effect.
        split: The split of `data_config` (default: every pair).
        score: The minimum score (default: the model's threshold).
        label_formats: Formats of `LabelWriter` that are written in addition to "text".
        label_modality: The image in whose pixels the boxes are (default: the data's, or IR).
        visualize: Whether to write images and videos with the detections drawn.
        subdirectory: The subdirectory whose homography is used (default: each pair's own).
        calibration_file: A data file or a calibration file, whose homographies are used.
        offset: The time in the RGB video, in seconds, of the first IR frame.
        frame_stride: Only video frames whose index is a multiple of this are processed.
        adapt: Whether to check for cameras that differ from those of training.
        flight_options: The options of tracks, counts, the map and the report.
    """

    output_directory: Path
    model_name: str
    rgb: str | None = None
    ir: str | None = None
    data_config: Mapping[str, Any] | None = None
    overridden_keys: Sequence[str] = ()
    split: str | None = None
    score: float | None = None
    label_formats: Sequence[str] = ()
    label_modality: str | None = None
    visualize: bool = True
    subdirectory: str | None = None
    calibration_file: Path | None = None
    offset: float = 0.0
    frame_stride: int = 1
    adapt: bool = True
    flight_options: FlightOptions = DEFAULT_FLIGHT_OPTIONS

    def get_offset(self, stem: str = "") -> float:
        """Return `offset` unless it is 0, and else the data's `video_offset` for `stem`."""
        offsets = (self.data_config or {}).get("video_offset", 0.0)
        return self.offset or (offsets.get(stem, 0.0) if isinstance(offsets, Mapping) else offsets)


class PredictionSummary(NamedTuple):
    """What `predict_files` wrote. `issues` has an error for each input that it skipped."""

    modalities: tuple[str, ...]
    min_score: float
    pair_count: int
    detection_count: int
    issues: IssueCollector
    option_warnings: Sequence[str]
    calibration_messages: Sequence[str]
    change_counts: Mapping[str, int]
    flight_messages: Sequence[str]


def select_cameras(
    predictor: Predictor, request: PredictionRequest
) -> tuple[Predictor, dict[str, str]]:
    """Return the predictor for the cameras that `request` has locations for, and those."""
    if not (request.rgb and request.ir):
        try:
            predictor = predictor.select_modality("ir" if request.ir else "rgb")
        except InputError:
            missing = "rgb" if request.ir else "ir"
            raise InputError(
                f"{request.model_name} needs {missing.upper()} images: give --{missing}"
            ) from None
    return predictor, {name: getattr(request, name) for name in predictor.modalities}


def _resolve_data_inputs(
    predictor: Predictor, data_config: Mapping[str, Any], split: str | None, issues: IssueCollector
) -> tuple[Predictor, list[InputPair], FilePairSource | None]:
    """Return the predictor, the pairs of `split` (default: all) and the source of a data set.

    Without `split`, the pairs include videos. Data that has only videos has no source.
    """
    locations = {}
    if not split and data_config["type"] == "PairFolders" and "root" in data_config:
        locations = get_data_locations(data_config)
    lacks_stills = locations and not has_stills(data_config)
    if lacks_stills and (videos := find_data_footage(data_config, VIDEO_SUFFIXES)):
        configured = build_video_preprocessor(data_config, videos)
        predictor = adapt_predictor_to_data(predictor, configured, data_config)
        locations = {name: locations[name] for name in predictor.modalities}
        return predictor, find_inputs(locations, issues), None
    source, predictor = build_source_for_model(data_config, predictor, with_labels=bool(split))
    if (files := source.file_source) is None or files is not source:
        raise InputError(f"the pairs of {data_config['type']} are not files: give --rgb and --ir")
    stems = files.stems(split) if split else files.image_index.paths
    issues.errors |= files.issues.errors
    if not split:
        for category in ("unpaired", "other_lenses"):
            issues.add_warning(category, files.issues.warnings[category])
    pairs = [(stem, files.get_paths(stem)) for stem in stems]
    if locations:
        locations = {name: locations[name] for name in predictor.modalities}
        pairs += find_media_pairs(Path(), locations, VIDEO_SUFFIXES, issues).items()
    return predictor, pairs, files


def _iter_unused_overrides(
    predictor: Predictor, request: PredictionRequest, label_modality: str
) -> Iterator[str]:
    """Yield an error message for each of `request.overridden_keys` that would have no effect."""
    reads_only_images = (
        not request.split and (request.data_config or {}).get("type") == "PairFolders"
    )
    used_data_keys = (*IMAGE_KEYS, "labels", "drawn_on", "video_offset")
    for dotted_key in request.overridden_keys:
        prefix = f"--cfg-options {dotted_key} has no effect"
        match dotted_key.split("."):
            case ["data", "homography", *_] if predictor.modalities == (label_modality,):
                yield f"{prefix} on one modality"
            case ["data", "thermal", *_] if "ir" not in predictor.modalities:
                yield f"{prefix} without IR images"
            case ["data", key, *_] if reads_only_images and key not in used_data_keys:
                yield f"{prefix}, as without --split, data has only {', '.join(used_data_keys)}"
            case [section, *_] if section not in ("data", "custom_imports"):
                yield f"{prefix}, as prediction reads only the config's data"


def iter_redundant_options(
    predictor: Predictor, request: PredictionRequest, has_videos: bool
) -> Iterator[str]:
    """Yield a warning for each option that does not apply to these inputs or this model."""
    for modality in ("rgb", "ir"):
        if modality not in predictor.modalities and getattr(request, modality):
            yield f"--{modality} has no effect, as {request.model_name} takes no such images"
    if request.frame_stride != 1 and not has_videos:
        yield f"--every {request.frame_stride} has no effect without a video"
    if request.offset and not (has_videos and len(predictor.modalities) == 2):
        yield f"--offset {request.offset} has no effect without an RGB and an IR video"
    if request.flight_options.print_json and not has_videos:
        yield "--print-json has no effect without a video"
    calibrations = predictor.preprocessor.calibrations
    has_subdirectories = any(calibration.subdirectory for calibration in calibrations)
    if request.subdirectory and not (has_subdirectories or request.calibration_file):
        yield f"--folder {request.subdirectory} has no effect, as no subdirectory has a homography"


@dataclass(frozen=True)
class _FilePrediction:
    """The state that all sequences of one `predict_files` call share.

    The `predictor` of a method preprocesses its pairs, with the calibration of their camera mode.
    """

    pipeline: PredictionPipeline
    request: PredictionRequest
    label_writer: LabelWriter
    counter: ResultCounter
    issues: IssueCollector
    sink: FlightSink

    def _add_sink(self, writers: Sequence[ResultWriter]) -> SinkWriter:
        return SinkWriter(self.sink, self.pipeline.predictor.modalities, writers)

    def predict_stills(self, predictor: Predictor, pairs: Sequence[InputPair]) -> None:
        """Write labels, and optionally annotated images, for pairs of image files."""
        frames = read_stills(predictor, pairs, self.issues, self.request.subdirectory)
        image_writer = AnnotatedImageWriter(self.request.output_directory / "pictures")
        self.pipeline.write_predictions(
            frames,
            writers=[self._add_sink([self.label_writer, self.counter])],
            concurrent_writers=[image_writer] if self.request.visualize else [],
            frame_count=len(pairs),
        )

    def _open_video_writers(self, reader: VideoPairReader, stack: ExitStack) -> list[ResultWriter]:
        directory = self.request.output_directory
        path = directory / f"{reader.stem}.jsonl"
        stack.callback(self.sink.finish_video, path)
        prints_lines = self.request.flight_options.print_json
        line_writer = JsonLinesWriter(path, self.label_writer.modality, prints_lines)
        writers: list[ResultWriter] = [stack.enter_context(closing(line_writer))]
        if self.request.visualize:
            video_writer = AnnotatedVideoWriter(directory / f"{reader.stem}.mp4", reader.fps)
            writers.append(stack.enter_context(closing(video_writer)))
        if self.request.label_formats:
            modalities = self.pipeline.predictor.modalities
            writers.append(ExtractedFrameWriter(self.label_writer, modalities))
        return [self._add_sink([*writers, self.counter])]

    def predict_video(self, predictor: Predictor, pair: InputPair) -> None:
        """Write JSON Lines, and optionally an annotated video and labels, for a pair of videos."""
        stem, paths = pair
        try:
            offset = self.request.get_offset(stem)
            reader = VideoPairReader(stem, paths, offset, self.request.frame_stride)
        except (InputError, OSError) as error:
            report_input_error(self.issues, paths, error)
            return
        with closing(reader), ExitStack() as stack:
            writers = self._open_video_writers(reader, stack)
            frames = reader.read_frames(predictor, self.issues, self.request.subdirectory)
            try:
                self.pipeline.write_predictions(frames, writers, frame_count=reader.frame_count)
            except InputError as error:
                report_input_error(self.issues, paths, error)

    def predict_batches(self, batches: Sequence[tuple[Predictor, Sequence[InputPair]]]) -> None:
        """Predict the stills of each predictor, and then the videos."""
        for predictor, pairs in batches:
            if stills := [(stem, paths) for stem, paths in pairs if not is_video(paths[1])]:
                self.predict_stills(predictor, stills)
        for predictor, pairs in batches:
            for stem, paths in pairs:
                if is_video(paths[1]):
                    self.predict_video(predictor, (stem, paths))


def _get_calibration_options(request: PredictionRequest) -> CalibrationOptions:
    is_from_data = bool((request.data_config or {}).get("homography"))
    return CalibrationOptions(
        request.calibration_file, request.subdirectory, is_from_data, request.get_offset()
    )


def _add_error_reports(
    pipeline: PredictionPipeline, label_writer: LabelWriter, issues: IssueCollector
) -> PredictionPipeline:
    """Return a pipeline that skips, and records in `issues`, the frames that have no result."""

    def report_frame(frame: InputFrame, error: InputError) -> None:
        issues.add_error(frame.path or frame.name, str(error))

    def skip_unusable(results: Iterable[FrameResult]) -> Iterator[FrameResult]:
        for result in results:
            if result.adaptation.is_degraded:
                message = (
                    "one image of the pair has no signal or shows another scene, and this model "
                    "needs both: use an ACT+ model, or give --no-adapt"
                )
                report_frame(result, InputError(message))
            elif not result.adaptation.can_locate_boxes(label_writer.modality):
                message = "its RGB image does not match, and gets no boxes: give --drawn-on ir"
                report_frame(result, InputError(message))
            else:
                yield result

    postprocessors = [*pipeline.postprocessors, skip_unusable]
    return replace(pipeline, postprocessors=postprocessors, on_error=report_frame)


def _escalate_unpaired_files(issues: IssueCollector) -> None:
    """Turn the warnings about unpaired files into errors, as those files get no predictions."""
    for path in issues.warnings.pop("unpaired", ()):
        issues.add_error(path, "the file is unpaired, and is skipped: add its partner or remove it")
    del issues.counts["unpaired"]


def predict_files(predictor: Predictor, request: PredictionRequest) -> PredictionSummary:
    """Detect objects in the stills and videos of `request`, and write the results.

    An unreadable or unpaired input is recorded in the summary, and the others are still processed.
    """
    issues = IssueCollector()
    counter = ResultCounter()
    with create_output_directory(request.output_directory):
        min_score = predictor.resolve_score_threshold(request.score)
        files = None
        if (data_config := request.data_config) is None:
            predictor, locations = select_cameras(predictor, request)
            pairs = find_inputs(locations, issues)
        else:
            if request.split and not (request.subdirectory or request.calibration_file):
                data_config = add_model_homography(data_config, predictor)
            predictor, pairs, files = _resolve_data_inputs(
                predictor, data_config, request.split, issues
            )
        has_videos = any(is_video(ir_path) for _, (_, ir_path) in pairs)
        label_writer = build_label_writer(
            request.output_directory,
            predictor,
            ["text", *request.label_formats],
            request.label_modality,
            dict(pairs),
            data_config,
            files,
        )
        if message := next(_iter_unused_overrides(predictor, request, label_writer.modality), None):
            raise InputError(f"{message}: remove the option")
        option_warnings = list(iter_redundant_options(predictor, request, has_videos))
        inputs = calibrate_inputs(
            predictor, pairs, _get_calibration_options(request), request.output_directory, issues
        )
        option_warnings += inputs.warnings
        option_warnings += label_writer.iter_warnings()
        adapter = AdaptivePredictor(predictor, is_enabled=request.adapt)
        pipeline = _add_error_reports(build_pipeline(adapter, min_score), label_writer, issues)
        # Labels may be transferred to a camera whose images the model does not read.
        modality = (
            label_writer.modality if len(predictor.modalities) == 2 else predictor.modalities[0]
        )
        sink = FlightSink(
            request.output_directory, predictor.classes, modality, request.flight_options, min_score
        )
        prediction = _FilePrediction(pipeline, request, label_writer, counter, issues, sink)
        try:
            with closing(sink):
                prediction.predict_batches(inputs.batches)
        finally:  # an interrupted run's labels need their metadata too
            if counter.pair_count:
                label_writer.write_metadata(request.model_name, pipeline, counter)
    _escalate_unpaired_files(issues)
    return PredictionSummary(
        predictor.modalities,
        min_score,
        counter.pair_count,
        counter.detection_count,
        issues,
        option_warnings,
        inputs.messages,
        counter.change_counts,
        sink.summary.messages,
    )
