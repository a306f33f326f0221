"""Time a training batch: planning, which a worker does, and rendering on the training device.

python benchmarks/augmentation.py configs/atr_umod/act_plus_compact_10pct.py DATA_ROOT
"""

import argparse
import statistics
import time
from pathlib import Path

import torch
from mmrotate.registry import DATASETS

from act.config.validation import load_config
from act.datasets.build import load_data
from act.datasets.sampler import BatchKey
from act.engine.data_loader import upload_dataset
from act.registry import register_all_components
from act.runtime.device import select_device
from act.runtime.process import configure_allocator

PAIR_COUNT = 24  # of each type, so that all stay decoded
BATCH_COUNT = 30


def main() -> None:
    """Print the median times of batches after burn-in."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("config", type=Path)
    parser.add_argument("data_root")
    arguments = parser.parse_args()
    configure_allocator()
    register_all_components()
    config = load_config(arguments.config, {"data.root": arguments.data_root})
    source, splits = load_data(config)
    stems = dict(labelled=splits.labelled[:PAIR_COUNT], unlabelled=splits.unlabelled[:PAIR_COUNT])
    dataset = DATASETS.build(
        config.train_dataloader.dataset,
        default_args=dict(stems, source=source, seed=0, unlabelled_start_step=0),
    )
    # The labels stand in for the teacher's crop proposals.
    dataset.state.set_crop_proposals(
        {stem: source.labels(stem)[1].objects for stem in stems["unlabelled"]}
    )
    device = select_device()
    resident_images = upload_dataset(dataset, device)

    durations = []
    for step in [*range(BATCH_COUNT)] * 2:  # the first pass decodes and warms up
        start = time.perf_counter()
        plan = dataset.plan_batch(BatchKey(step), resident_images and resident_images.offsets)
        middle = time.perf_counter()
        plan.render(device, resident_images)
        if device.type == "cuda":
            torch.cuda.synchronize()
        durations.append((middle - start, time.perf_counter() - middle))
    planning, rendering = map(statistics.median, zip(*durations[BATCH_COUNT:], strict=True))
    print(f"planning {1000 * planning:.1f} ms, rendering on {device} {1000 * rendering:.1f} ms")


if __name__ == "__main__":
    main()
