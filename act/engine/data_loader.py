"""Loading training batches: workers plan them, and the training device computes their pixels."""

import os
from collections.abc import Generator
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from act.datasets.batch_plan import BatchPlan
from act.datasets.sampler import BatchKey
from act.datasets.training import TrainingBatches
from act.engine.signals import block_signals, configure_worker_signals
from act.runtime.parallel import get_cpu_count
from act.structures.batch import TrainingBatch
from act.transforms.planning import ResidentOffsets
from act.transforms.windows import ResidentImages

_MAX_DEFAULT_WORKERS = 8
_MAX_RESIDENT_FRACTION = 0.1  # of a GPU's memory


def get_loader_settings(device: torch.device, worker_count: int | None = None) -> dict[str, Any]:
    """Return `DataLoader` arguments. On a CPU, workers would only take cores from the model."""
    if worker_count is None:
        core_count = get_cpu_count() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        free_core_count = 0 if device.type == "cpu" else max(core_count - 1, 0)
        worker_count = min(free_core_count, _MAX_DEFAULT_WORKERS)
    return dict(num_workers=worker_count, pin_memory=device.type == "cuda")


def upload_dataset(dataset: TrainingBatches, device: torch.device) -> ResidentImages | None:
    """Copy the training images to a GPU if they fit in a tenth of its memory and in `cache_gb`."""
    if device.type != "cuda":
        return None
    sampler = dataset.sampler
    unlabelled = () if sampler.unlabelled_start_step is None else sampler.unlabelled
    max_bytes = _MAX_RESIDENT_FRACTION * torch.cuda.get_device_properties(device).total_memory
    images = dataset.image_cache.load_all([*sampler.labelled, *unlabelled], max_bytes)
    return ResidentImages.upload(images, device) if images else None


class _BatchPlans(Dataset[BatchPlan]):
    """The part of a data set that runs in workers."""

    def __init__(self, dataset: TrainingBatches, resident_offsets: ResidentOffsets | None) -> None:
        self.dataset = dataset
        self.resident_offsets = resident_offsets

    def __getitem__(self, key: BatchKey) -> BatchPlan:
        return self.dataset.plan_batch(key, self.resident_offsets)


def load_batches(
    dataset: TrainingBatches,
    steps: range,
    loader_settings: dict[str, Any],
    device: torch.device,
    resident_images: ResidentImages | None = None,
) -> Generator[list[TrainingBatch], None, None]:
    """Yield the micro-batches of each of `steps`, whose pixels are computed on `device`.

    Each call starts new workers, which get a copy of the data set and its current sampling state.
    """
    micro_batches = range(dataset.sampler.micro_batch_count)
    loader = DataLoader(
        _BatchPlans(dataset, resident_images.offsets if resident_images else None),
        batch_size=None,
        sampler=[BatchKey(step, micro_batch) for step in steps for micro_batch in micro_batches],
        worker_init_fn=configure_worker_signals,
        **loader_settings,
    )
    with block_signals():
        plans = iter(loader)
    for _ in steps:
        yield [next(plans).render(device, resident_images) for _ in micro_batches]
