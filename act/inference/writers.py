"""The write stage of prediction. Every class here implements `pipeline.ResultWriter`."""

import os
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from act.datasets.file_source import FilePairSource
from act.datasets.index.pairing import PairPaths
from act.formats.annotations.base import format_class_name
from act.formats.annotations.cvat import (
    CVAT_FOOTER,
    build_cvat_image,
    build_cvat_meta,
    format_cvat_element,
    format_cvat_header,
)
from act.formats.annotations.dota import format_dota
from act.formats.annotations.jsonl import format_json_line
from act.formats.annotations.labelme import format_xanylabeling
from act.formats.annotations.yolo import format_yolo
from act.formats.images import write_image
from act.formats.prediction_metadata import (
    METADATA_NAME,
    LabelProvenance,
    format_prediction_metadata,
)
from act.formats.text_files import write_list
from act.formats.videos import VideoWriter
from act.inference.frames import FrameResult, draw_detections
from act.inference.label_layout import LabelLayout
from act.inference.label_modality import select_label_modality
from act.inference.label_transfer import LabelTransfer, find_label_transfer
from act.inference.pipeline import PredictionPipeline
from act.inference.predictor import Predictor
from act.runtime.filesystem import RecordFile, create_parent_directory, write_file
from act.visualization.boxes import format_class_colour


class LabelWriter:
    """Label files in `output_directory`.

    Args:
        output_directory: Receives labels/, yolo/, xanylabeling/ and cvat.xml, as `formats` says.
        class_names: The model's classes.
        formats: Any of "text", "yolo", "xanylabeling" and "cvat".
        modality: The camera image in whose pixels the boxes are written.
        pairs: The paths of all pairs by stem, as `LabelLayout` takes them.
        transfer: The map to `modality`, if the model does not read its images.
    """

    def __init__(
        self,
        output_directory: Path,
        class_names: Sequence[str],
        formats: Collection[str],
        modality: str,
        pairs: Mapping[str, PairPaths] | None = None,
        transfer: LabelTransfer | None = None,
    ) -> None:
        self._transfer = transfer
        self.output_directory = output_directory
        self.class_names = class_names
        self.formats = formats
        self.modality = modality
        self._layout = LabelLayout(pairs or {}, modality)
        self._image_count = 0
        self._empty_files: list[str] = []
        colours = [format_class_colour(index) for index in range(len(class_names))]
        header = format_cvat_header(build_cvat_meta(class_names, colours))
        self._cvat_file = RecordFile(output_directory / "cvat.xml", header, CVAT_FOOTER)

    def iter_warnings(self) -> Iterator[str]:
        """Yield what the user must know to open the labels in a tool."""
        if "xanylabeling" in self.formats and (name := self._layout.shared_name):
            yield (
                f"several images are named '{name}', and X-AnyLabeling finds labels by name "
                "alone: open one subdirectory at a time, and set the tool's output directory to "
                f"the same subdirectory of {self.output_directory / 'xanylabeling'}"
            )

    def _write_text_labels(self, path: Path, text: str) -> None:
        write_file(path, text.encode())
        if not text:
            self._empty_files.append(path.relative_to(self.output_directory).as_posix())

    def write_result(self, result: FrameResult, image_path: str | None = None) -> None:
        """Write the labels of `result`. They refer to `image_path`, or else to its still image."""
        if self._transfer:
            image_path = self._transfer.get_image_path(result.name)
            detections = self._transfer.transfer_detections(result)
        else:
            image_path = image_path or result.captures[self.modality].path
            detections = result.to_image_detections(self.modality)
        assert image_path is not None, "labels need an image file"
        relative_path = self._layout.get_image_path(result.name, image_path)
        if "text" in self.formats:
            path = self.output_directory / "labels" / f"{result.name}.txt"
            self._write_text_labels(path, format_dota(detections))
        if "yolo" in self.formats:
            path = self.output_directory / "yolo" / relative_path.with_suffix(".txt")
            if self._image_count == 0:
                class_names = map(format_class_name, self.class_names)
                write_list(self.output_directory / "yolo" / "classes.txt", class_names)
            self._write_text_labels(path, format_yolo(detections))
        if "xanylabeling" in self.formats:
            name = self._layout.get_xanylabeling_path(result.name, image_path)
            path = self.output_directory / "xanylabeling" / name
            # The file system resolves ".." after a symbolic link, so the base must have none.
            image_reference = os.path.relpath(image_path, path.parent.resolve())
            write_file(path, format_xanylabeling(detections, image_reference).encode())
        if "cvat" in self.formats:
            element = build_cvat_image(detections, str(relative_path), self._image_count)
            self._cvat_file.append_record(format_cvat_element(element))
        self._image_count += 1

    def close(self) -> None:
        """Do nothing, as every file is complete after each result."""

    def write_metadata(
        self, model_name: str, pipeline: PredictionPipeline, counter: "ResultCounter"
    ) -> None:
        """Write predictions.json, which marks the directory's labels as model-labelled."""
        provenance = LabelProvenance(
            model=model_name,
            threshold=pipeline.min_score,
            model_threshold=pipeline.predictor.resolve_score_threshold(),
            pairs=counter.pair_count,
            adapted=counter.change_counts,
            classes=self.class_names,
            drawn_on=self.modality,
        )
        content = format_prediction_metadata(
            provenance, self._empty_files, pipeline.predictor.pair_record
        )
        write_file(self.output_directory / METADATA_NAME, content)


def build_label_writer(
    output_directory: Path,
    predictor: Predictor,
    formats: Collection[str],
    requested_modality: str | None,
    pairs: Mapping[str, PairPaths],
    data_config: Mapping[str, Any] | None = None,
    files: FilePairSource | None = None,
) -> LabelWriter:
    """Return the writer for the inputs `pairs`, on the modality that the user labels.

    `formats` is as in `LabelWriter`, and the other arguments as in `select_label_modality`.
    """
    modalities, classes = predictor.modalities, predictor.classes
    transfer = None
    if data_config and files:
        transfer = find_label_transfer(modalities, requested_modality, data_config, pairs)
        pairs = {**pairs, **(transfer or files).image_index.paths}
    if transfer:
        modality = transfer.label_modality
    else:
        modality = select_label_modality(modalities, requested_modality, data_config, files)
    return LabelWriter(output_directory, classes, formats, modality, pairs, transfer)


class JsonLinesWriter:
    """A JSON Lines file with a line for each video frame, in pixels of the `modality` image.

    With `prints_lines`, each line also goes to stdout at once.
    """

    def __init__(self, path: Path, modality: str, prints_lines: bool = False) -> None:
        self.modality = modality
        self.prints_lines = prints_lines
        self._file = RecordFile(path)

    def write_result(self, result: FrameResult) -> None:
        """Append the line of a video frame."""
        rgb, ir = result.captures["rgb"], result.captures["ir"]
        assert rgb.timestamp is not None and ir.timestamp is not None, "stills have no timestamps"
        live_metadata: dict[str, Any] = {}
        if unix_time := ir.unix_time or rgb.unix_time:
            lost = [name for name, capture in result.captures.items() if not capture.unix_time]
            live_metadata = dict(unix_time=round(unix_time, 3), lost=lost)
        line = format_json_line(
            result.to_image_detections(self.modality),
            result.tracks.track_ids.tolist() if result.tracks else None,
            image=result.name,
            frame=ir.frame_index,
            time=round(ir.timestamp, 4),
            rgb_frame=rgb.frame_index,
            rgb_time=round(rgb.timestamp, 4),
            **live_metadata,
        )
        self._file.append_record(line.encode())
        if self.prints_lines:
            print(line, end="", flush=True)

    def close(self) -> None:
        """Do nothing, as the file is complete after each result."""


class AnnotatedImageWriter:
    """A JPEG in `directory` for each result, with its detections drawn. It is thread-safe."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def write_result(self, result: FrameResult) -> None:
        """Draw and write one image."""
        image = draw_detections(result.images, result.detections, result.class_names)
        write_image(self.directory / f"{result.name}.jpg", image)

    def close(self) -> None:
        """Do nothing, as no file stays open."""


class AnnotatedVideoWriter:
    """An H.264 video with the detections drawn, and the input's timestamps."""

    def __init__(self, path: Path, fps: float) -> None:
        self._video = VideoWriter(create_parent_directory(path), fps)

    def write_result(self, result: FrameResult) -> None:
        """Draw and append one frame."""
        image = draw_detections(result.images, result.detections, result.class_names, result.tracks)
        self._video.write(image, result.timestamp)

    def close(self) -> None:
        """Complete the video."""
        self._video.close()


class ExtractedFrameWriter:
    """Video frames as image files with labels, since a labelling tool needs the images.

    Args:
        label_writer: Writes the labels. The images go to its directory, under rgb/ and ir/.
        modalities: The cameras whose frames are extracted.
    """

    def __init__(self, label_writer: LabelWriter, modalities: Sequence[str]) -> None:
        self.label_writer = label_writer
        self.modalities = modalities

    def write_result(self, result: FrameResult) -> None:
        """Write the camera images of a video frame, and then its labels."""
        paths = {}
        for modality in self.modalities:
            image = result.captures[modality].image
            suffix = ".jpg" if image.dtype == np.uint8 else ".tif"  # JPEG has only 8 bits
            paths[modality] = (
                self.label_writer.output_directory / modality / f"{result.name}{suffix}"
            )
            write_image(paths[modality], image)
        labelled_path = paths.get(self.label_writer.modality, paths[self.modalities[0]])
        self.label_writer.write_result(result, str(labelled_path))

    def close(self) -> None:
        """Do nothing: `label_writer` stays open for further videos."""


class ResultCounter:
    """The numbers of pairs, of detections and of each `Adaptation` that have been written."""

    def __init__(self) -> None:
        self.pair_count = 0
        self.detection_count = 0
        self.change_counts: Counter[str] = Counter()

    def write_result(self, result: FrameResult) -> None:
        """Count `result`."""
        self.pair_count += 1
        self.detection_count += len(result.detections.scores)
        self.change_counts.update(result.adaptation.count_changes())

    def close(self) -> None:
        """Do nothing, as there is no file."""
