"""A model's detections in the selected pairs, in pixels of the images that the user labels."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from act.datasets.file_source import FilePairSource
from act.datasets.index.image_index import ImageIndex
from act.formats.annotations.base import ImageDetections
from act.formats.prediction_metadata import LabelProvenance
from act.inference.flights.stream import AdaptivePredictor
from act.inference.inputs import read_stills
from act.inference.label_transfer import LabelTransfer
from act.inference.pipeline import build_pipeline
from act.inference.predictor import Predictor
from act.structures import Labels
from act.structures.pair_record import PairRecord


class PreLabels(NamedTuple):
    """The output of a model for the selected pairs.

    Attributes:
        detections: By stem, in pixels of the labelled image.
        frame_labels: The same boxes in the reference frame of the model's images.
        provenance: The values for predictions.json.
        pair_record: The model's record.
    """

    detections: dict[str, ImageDetections]
    frame_labels: dict[str, Labels]
    provenance: LabelProvenance
    pair_record: PairRecord


def predict_pre_labels(
    predictor: Predictor,
    model_name: str,
    files: FilePairSource,
    stems: Sequence[str],
    image_index: ImageIndex,
    modality: str,
) -> PreLabels:
    """Detect the objects of the pairs `stems`. A pair whose boxes cannot be mapped gets none.

    Args:
        predictor: The model.
        model_name: Its name in predictions.json.
        files: The source of the model's images. Its `issues` receive the errors.
        stems: The selected pairs.
        image_index: The images of all cameras of the data, which the model may not all read.
        modality: The camera whose images are labelled.
    """
    pipeline = build_pipeline(AdaptivePredictor(predictor))
    transfer = LabelTransfer(image_index, predictor.modalities[0], modality)
    pairs = [(stem, files.get_paths(stem)) for stem in stems]
    detections, frame_labels = {}, {}
    change_counts: Counter[str] = Counter()
    for result in pipeline.predict_frames(read_stills(predictor, pairs, files.issues)):
        change_counts.update(result.adaptation.count_changes())
        if not result.adaptation.can_locate_boxes(modality):
            continue
        if modality in predictor.modalities:
            detections[result.name] = result.to_image_detections(modality)
        elif image_index.get_frame(result.name):
            detections[result.name] = transfer.transfer_detections(result)
        frame_labels[result.name] = result.detections.to_labels()
    provenance = LabelProvenance(
        model=model_name,
        threshold=pipeline.min_score,
        model_threshold=predictor.resolve_score_threshold(),
        pairs=len(detections),
        adapted=change_counts,
        classes=predictor.classes,
        drawn_on=modality,
    )
    return PreLabels(detections, frame_labels, provenance, predictor.pair_record)
