"""Moving a single-camera model's boxes to the other camera's image, if the user labels that."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from act.datasets.index.file_search import MODALITIES
from act.datasets.index.image_index import ImageIndex
from act.errors import InputError
from act.formats.annotations.base import ImageDetections
from act.inference.data_source import build_image_source
from act.inference.frames import FrameResult
from act.inference.label_modality import find_data_modality
from act.structures import Labels


class LabelTransfer(NamedTuple):
    """The map from the images of `model_modality` to those of `label_modality` in `image_index`."""

    image_index: ImageIndex
    model_modality: str
    label_modality: str

    def get_image_path(self, stem: str) -> str:
        """Return the path of a pair's labelled image."""
        return self.image_index.paths[stem][MODALITIES.index(self.label_modality)]

    def transfer_detections(self, result: FrameResult) -> ImageDetections:
        """Return the detections that both cameras see, in pixels of the labelled image."""
        frame = self.image_index.get_frame(result.name)
        assert frame is not None, "find_label_transfer validates every frame"
        labels, scores, class_names, _ = result.to_image_detections(self.model_modality)
        boxes = frame.from_image(labels.boxes, self.model_modality)
        is_visible = frame.contains_points(boxes[:, :2])
        boxes = frame.to_image(boxes[is_visible], self.label_modality)
        return ImageDetections(
            Labels(boxes, labels.classes[is_visible]),
            scores[is_visible],
            class_names,
            frame.image_sizes[self.label_modality],
        )


def find_label_transfer(
    modalities: Sequence[str],
    requested: str | None,
    data_config: Mapping[str, Any],
    stems: Collection[str],
) -> LabelTransfer | None:
    """Return a transfer if the model reads one of the data's cameras, and the other is labelled.

    Args:
        modalities: The modalities whose images the model reads.
        requested: The value of --drawn-on.
        data_config: A config's `data`, which has stills.
        stems: The names of the inputs.

    Raises:
        InputError: If one of `stems` is a video, or has no map between its two images.
    """
    if len(modalities) == 2 or requested in modalities:
        return None
    files = build_image_source(data_config).file_source
    if files is None or len(files.preprocessor.modalities) == 1:
        return None
    modality = requested or find_data_modality(data_config, files)
    if modality is None or modality in modalities:
        return None
    index = files.image_index
    index.probe_images(filter(index.paths.__contains__, stems))
    for stem in stems:
        if not (stem in index.paths and index.is_valid(stem) and index.get_frame(stem)):
            raise InputError(
                f"the labels are on {modality} images, but the model reads only {modalities[0]}, "
                f"and its boxes cannot be mapped for '{stem}'. That needs two readable stills, and "
                f"the 'homography' that `act check` estimates. Or give --drawn-on {modalities[0]}"
            )
    return LabelTransfer(index, modalities[0], modality)
