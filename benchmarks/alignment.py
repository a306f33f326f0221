"""Measure the error of a run's CRA offsets on warped validation pairs.

    python benchmarks/alignment.py RUN_DIRECTORY

The run's data must be `WarpedPairs`, whose RGB and IR boxes correspond row by row. Prints, as JSON,
the distance in pixels from an object's IR centre to the centre of its RGB box: without an offset,
with the forward head's offset, and with that head's offset for a blank IR image.

With one label set, the IR centre itself is wrong by the offset between the sensors, which no label
records. That offset is estimated by correlating the edges of the unwarped images, and the
statistics are repeated for the boxes where it is at most 1.5 px.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from mmrotate.registry import MODELS

import act.modules  # noqa: F401
from act.calibration.registration import compute_edge_directions, estimate_local_offsets
from act.config.validation import load_config
from act.datasets.build import build_source
from act.datasets.evaluation import ScoringPairs
from act.models.semi_supervised.act import AlignedConsensusTeaching
from act.models.semi_supervised.cra import apply_offsets
from act.runtime.device import enable_autocast, select_device
from act.runtime.process import configure_allocator
from act.serialization import filter_by_prefix, read_model_file
from act.structures import Pair
from act.structures.batch import PairBatch
from act.structures.labels import transform_boxes
from act.transforms.compose import Compose

COLUMNS = ("unmoved", "moved", "moved_with_blank_ir", "sensor_offset")
MAX_SENSOR_OFFSET_PIXELS = 1.5


@torch.no_grad()
def predict_ir_centres(model: AlignedConsensusTeaching, pair: Pair) -> np.ndarray:
    """Return the centres (N, 2) of the RGB boxes after CRA's forward offsets, in source pixels."""
    batch = PairBatch.stack([pair]).to(model.device)
    boxes = batch.rgb_targets.boxes[0]
    image_indices = boxes.new_zeros(len(boxes), dtype=torch.long)
    with enable_autocast(model.device, model.precision):
        features = model.student.extract_features(batch.rgb, batch.ir)
        feature_map = model.alignment.concatenate_features(features)
        regions = model.alignment.extract_regions(feature_map, boxes, image_indices)
        offsets = model.alignment.forward_head(*regions, boxes)
    ir_boxes = apply_offsets(boxes, offsets).cpu().numpy()
    return transform_boxes(ir_boxes, np.linalg.inv(pair.source_matrix))[:, :2]


def estimate_sensor_offsets(rgb: np.ndarray, ir: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Return the offsets (N, 2) between the unwarped images at `centres` (N, 2), in pixels."""
    offsets, _ = estimate_local_offsets(
        compute_edge_directions(rgb),
        compute_edge_directions(ir),
        centres,
        patch_radius=48,
        search_radius=10,
    )
    return offsets


def measure_distances(
    model: AlignedConsensusTeaching, dataset: ScoringPairs, transform: Compose
) -> np.ndarray:
    """Return the distances (N, 4) in pixels, with a row for each object of `dataset`: `COLUMNS`."""
    unwarped_source = dataset.source.source
    distances = []
    for index in range(len(dataset)):
        pair = dataset[index]
        pair = replace(pair, rgb_labels=pair.rgb_labels.objects, ir_labels=pair.ir_labels.objects)
        if not pair.rgb_labels:
            continue
        blank_ir_pair = replace(pair, ir=np.full_like(pair.ir, 128))
        rgb_centres = pair.rgb_labels.boxes[:, :2]
        ir_centres = pair.ir_labels.boxes[:, :2]
        vectors = [
            rgb_centres - ir_centres,
            predict_ir_centres(model, transform(pair, None)) - ir_centres,
            predict_ir_centres(model, transform(blank_ir_pair, None)) - ir_centres,
            estimate_sensor_offsets(*unwarped_source.images(pair.stem), rgb_centres),
        ]
        distances.append(np.linalg.norm(vectors, axis=-1).T)
    return np.concatenate(distances)


def summarise_distances(distances: np.ndarray) -> dict:
    """Return the row count of `distances` (N, 4), and the mean and the median of each column."""
    return {"boxes": len(distances)} | {
        name: dict(mean=round(float(values.mean()), 2), median=round(float(np.median(values)), 2))
        for name, values in zip(COLUMNS, distances.T, strict=True)
    }


def main() -> None:
    """Evaluate the checkpoint of the run on the command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run_directory", type=Path)
    run_directory = parser.parse_args().run_directory
    config = load_config(run_directory / "config.py", {})
    if config.data.type != "WarpedPairs":
        parser.error(f"the run's data.type must be WarpedPairs, got {config.data.type}")
    configure_allocator()
    checkpoint = read_model_file(run_directory / "checkpoint.safetensors")
    model = MODELS.build(config.model).to(select_device()).eval()
    model.load_state_dict(filter_by_prefix("model.", checkpoint.tensors))
    dataset = ScoringPairs(build_source(config.data))
    distances = measure_distances(model, dataset, Compose(config.val_dataloader.geometry))
    is_registered = distances[:, COLUMNS.index("sensor_offset")] <= MAX_SENSOR_OFFSET_PIXELS
    report = dict(
        all=summarise_distances(distances),
        sensors_agree=summarise_distances(distances[is_registered]),
    )
    print(json.dumps(report, indent=1))


if __name__ == "__main__":
    main()
