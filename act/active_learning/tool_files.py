"""The files with which each labelling tool opens the selected images and their pre-labels."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZipFile

from act.active_learning.images import ExportedPair
from act.active_learning.pre_labels import PreLabels
from act.formats.annotations import cvat, label_studio
from act.formats.annotations.base import ImageDetections, format_class_name
from act.formats.annotations.labelme import format_xanylabeling
from act.formats.annotations.yolo import format_yolo
from act.formats.prediction_metadata import METADATA_NAME, format_prediction_metadata
from act.formats.text_files import write_list
from act.runtime.filesystem import write_atomically, write_file
from act.visualization.boxes import format_class_colour


def _write_json(path: Path, content: object) -> None:
    write_file(path, json.dumps(content, indent=1).encode())


@dataclass(frozen=True)
class _ToolFileWriter:
    directory: Path
    pairs: Sequence[ExportedPair]
    class_names: Sequence[str]
    detections: Mapping[str, ImageDetections]

    @property
    def _colours(self) -> list[str]:
        return list(map(format_class_colour, range(len(self.class_names))))

    def _list_pre_labels(self) -> list[tuple[Path, ImageDetections]]:
        pairs = (pair for pair in self.pairs if pair.stem in self.detections)
        return [(pair.image, self.detections[pair.stem]) for pair in pairs]

    def write_xanylabeling(self) -> None:
        """Write the class list, and the pre-labels beside the images, where the tool looks."""
        write_list(self.directory / "classes.txt", self.class_names)
        for path, detections in self._list_pre_labels():
            text = format_xanylabeling(detections, path.name)
            write_file(path.with_suffix(".json"), text.encode())

    def write_yolo(self) -> list[str]:
        """Write the pre-labels, and return the relative paths of the empty files."""
        empty_files = []
        for path, detections in self._list_pre_labels():
            relative_path = f"yolo/{path.stem}.txt"
            write_file(self.directory / relative_path, (text := format_yolo(detections)).encode())
            if not text:
                empty_files.append(relative_path)
        if self.detections:
            class_names = map(format_class_name, self.class_names)
            write_list(self.directory / "yolo" / "classes.txt", class_names)
        return empty_files

    def write_cvat(self) -> None:
        """Write a task's labels, its images with their partners as context, and its pre-labels."""
        labels = cvat.build_cvat_labels(self.class_names, self._colours)
        _write_json(self.directory / "cvat_labels.json", labels)
        with write_atomically(self.directory / "cvat.zip") as path, ZipFile(path, "w") as archive:
            for _, image, partners in self.pairs:
                archive.write(image, image.name)
                context_directory = f"related_images/{image.stem}_{image.suffix[1:]}"
                for partner in partners:
                    name = f"{context_directory}/{partner.parent.name}{partner.suffix}"
                    archive.write(partner, name)
        if self.detections:
            meta = cvat.build_cvat_meta(self.class_names, self._colours)
            images = (
                cvat.format_cvat_element(cvat.build_cvat_image(detections, path.name, index))
                for index, (path, detections) in enumerate(self._list_pre_labels())
            )
            content = b"".join([cvat.format_cvat_header(meta), *images, cvat.CVAT_FOOTER])
            write_file(self.directory / "cvat.xml", content)

    def write_label_studio(self) -> None:
        """Write a project's interface and tasks, for a document root above `directory`."""
        prefix = self.directory.resolve().name
        tasks = [
            label_studio.build_task(
                [f"{prefix}/{path.parent.name}/{path.name}" for path in (image, *partners[-1:])],
                self.detections.get(stem),
            )
            for stem, image, partners in self.pairs
        ]
        _write_json(self.directory / "label_studio.json", tasks)
        has_partner = any(pair.partners for pair in self.pairs)
        interface = label_studio.format_interface(self.class_names, self._colours, has_partner)
        write_file(self.directory / "label_studio.xml", interface)


def write_tool_files(
    directory: Path,
    pairs: Sequence[ExportedPair],
    formats: Collection[str],
    class_names: Sequence[str],
    pre_labels: PreLabels | None,
) -> None:
    """Write the files of `formats`: any of "xanylabeling", "cvat", "labelstudio" and "yolo".

    `class_names` starts with the classes of `pre_labels`.
    """
    writer = _ToolFileWriter(
        directory, pairs, class_names, pre_labels.detections if pre_labels else {}
    )
    if "xanylabeling" in formats:
        writer.write_xanylabeling()
    if "cvat" in formats:
        writer.write_cvat()
    if "labelstudio" in formats:
        writer.write_label_studio()
    if pre_labels:
        empty_files = writer.write_yolo() if "yolo" in formats else []
        content = format_prediction_metadata(
            pre_labels.provenance, empty_files, pre_labels.pair_record
        )
        write_file(directory / METADATA_NAME, content)
