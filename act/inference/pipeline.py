"""Prediction as a chain of iterators: read -> detect -> post-process -> write.

Readers are in `inputs.py`, post-processors in `postprocessing.py`, and writers in `writers.py`.
Each stage runs a bounded number of frames ahead of the next, so memory use is constant.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

from act.inference.flights.stream import PROBE_INTERVAL, AdaptivePredictor, ErrorHandler, NamedPair
from act.inference.frames import FrameResult, InputFrame
from act.inference.postprocessing import PostProcessor, keep_top_class, remove_padding_detections
from act.inference.predictor import Predictor
from act.runtime.parallel import map_prefetched, track_progress


class ResultWriter(Protocol):
    """A consumer of results. Whoever creates a writer also closes it."""

    def write_result(self, result: FrameResult) -> None:
        """Write one result. This is called from a background thread."""

    def close(self) -> None:
        """Complete the output, which is then valid even if prediction was interrupted."""


def _call_writers(writers: Sequence[ResultWriter], result: FrameResult) -> FrameResult:
    for writer in writers:
        writer.write_result(result)
    return result


@dataclass(frozen=True)
class PredictionPipeline:
    """A predictor with its score threshold and post-processing.

    Attributes:
        adapter: The model, with its checks for changed cameras.
        min_score: The minimum score. 0 keeps all detections that evaluation counts.
        postprocessors: The post-processing steps, in order.
        on_error: Receives each frame that is skipped as unusable. Without it, that is an error.
    """

    adapter: AdaptivePredictor
    min_score: float
    postprocessors: Sequence[PostProcessor] = ()
    on_error: ErrorHandler | None = None

    @property
    def predictor(self) -> Predictor:
        """The model."""
        return self.adapter.predictor

    def _detect_objects(
        self, frames: Iterable[InputFrame], chunk_size: int
    ) -> Iterator[FrameResult]:
        pairs = (
            NamedPair(frame, frame.name, frame.images[0], frame.images[-1]) for frame in frames
        )
        results = self.adapter.predict_stream(
            pairs, self.min_score or None, self.on_error, chunk_size
        )
        for frame, detections, adaptation in results:
            registered = replace(frame, images=adaptation.register_images(frame.images))
            yield FrameResult(
                **vars(registered),
                detections=detections,
                class_names=self.predictor.classes,
                adaptation=adaptation,
            )

    def predict_frames(
        self, frames: Iterable[InputFrame], chunk_size: int = PROBE_INTERVAL
    ) -> Iterator[FrameResult]:
        """Yield the post-processed results of one sequence of `frames`, in order.

        `chunk_size` frames are read before the first of them is returned.
        """
        results = self._detect_objects(frames, chunk_size)
        for postprocessor in self.postprocessors:
            results = postprocessor(results)
        return results

    def write_predictions(
        self,
        frames: Iterable[InputFrame],
        writers: Sequence[ResultWriter],
        concurrent_writers: Sequence[ResultWriter] = (),
        frame_count: int | None = None,
    ) -> None:
        """Predict one sequence of `frames`, and write the results in the background.

        No thread is still writing when this returns or raises, so the writers can then be closed.

        Args:
            frames: The output of a reader.
            writers: Writers that receive the results in order, from one thread.
            concurrent_writers: Thread-safe writers, which receive each result before `writers`.
            frame_count: The expected number of frames, for the progress bar.
        """
        thread_count = self.predictor.thread_count if concurrent_writers else 0
        concurrent_stage = map_prefetched(
            partial(_call_writers, concurrent_writers), self.predict_frames(frames), thread_count
        )
        ordered_stage = map_prefetched(partial(_call_writers, writers), concurrent_stage, 1)
        with closing(concurrent_stage), closing(ordered_stage):
            for _ in track_progress(ordered_stage, "Predicting", frame_count):
                pass


def build_pipeline(
    adapter: AdaptivePredictor, score: float | None = None, threshold: float | None = None
) -> PredictionPipeline:
    """Build the pipeline with the default post-processing.

    Args:
        adapter: The model.
        score: The minimum score (default: `threshold`). Below `threshold`, an object's less likely
            classes are kept too, because they count towards mAP.
        threshold: The deployed threshold (default: the model's).
    """
    predictor = adapter.predictor
    threshold = predictor.resolve_score_threshold(threshold)
    min_score = threshold if score is None else predictor.resolve_score_threshold(score)
    postprocessors: list[PostProcessor] = [remove_padding_detections]
    if min_score >= threshold:
        postprocessors.append(keep_top_class)
    return PredictionPipeline(adapter, min_score, postprocessors)
