"""The augmented training pairs, in the form that MMRotate's browse_dataset.py draws."""

import inspect
from collections.abc import Iterator
from functools import wraps
from itertools import count, islice
from pathlib import PurePath
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.structures import DetDataSample
from mmengine.config import Config
from mmengine.structures import InstanceData
from mmrotate.registry import DATASETS
from mmrotate.structures import RotatedBoxes

from act.datasets.build import load_data
from act.datasets.sampler import BatchKey
from act.datasets.training import TrainingBatches
from act.errors import InputError
from act.structures.batch import PairBatch

_MIN_HEIGHT = 384  # a smaller crop is enlarged, so that the class names do not cover it


def _build_sample(pairs: PairBatch, index: int, file_name: str) -> dict[str, Any]:
    """Return MMDetection's sample of one pair: a BGR image of RGB beside IR, and their boxes."""
    height, width = pairs.ir.shape[2:]
    scale = -(-_MIN_HEIGHT // height)
    image = torch.cat([pairs.rgb[index], pairs.ir[index]], 2).flip(0)
    ir_boxes = pairs.ir_targets.boxes[index] + torch.tensor([width, 0, 0, 0, 0])
    boxes = torch.cat([pairs.rgb_targets.boxes[index], ir_boxes])
    boxes[:, :4] *= scale
    classes = torch.cat([pairs.rgb_targets.classes[index], pairs.ir_targets.classes[index]])
    instances = InstanceData(bboxes=RotatedBoxes(boxes), labels=classes)[classes >= 0]
    return dict(
        inputs=F.interpolate(image[None], scale_factor=scale)[0],
        data_samples=DetDataSample(gt_instances=instances, metainfo=dict(img_path=file_name)),
    )


class BrowsedPairs:
    """The first samples of a run, as many as it has labelled pairs.

    Args:
        config: The training config.
        arguments: Its section `train_dataloader.dataset`, without `type`.
    """

    def __init__(self, config: Config, arguments: dict[str, Any]) -> None:
        source, splits = load_data(config)
        seed = config.get("randomness", {}).get("seed", 0)
        self.batches = TrainingBatches(source, splits.labelled, [], seed, **arguments)
        self.metainfo = dict(classes=tuple(source.classes), palette="random")
        self._sample_count = len(splits.labelled)

    def __len__(self) -> int:
        return self._sample_count

    def _iter_samples(self) -> Iterator[dict[str, Any]]:
        for key in map(BatchKey, count()):
            pairs = self.batches[key].labelled
            for index, sample in enumerate(self.batches.sampler.sample_labelled(key)):
                file_name = f"{key.step:05}_{index:02}_{PurePath(sample.stem).name}.jpg"
                yield _build_sample(pairs, index, file_name)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return islice(self._iter_samples(), len(self))


def _find_calling_config() -> Config:
    """Return the training config in the innermost calling function that has one."""
    for frame_info in inspect.stack(0):
        for value in frame_info.frame.f_locals.values():
            if isinstance(value, Config) and "data" in value:
                return value
    raise InputError("TrainingBatches needs `source`, or a caller that holds a config with `data`")


@wraps(TrainingBatches, updated=())
def _build_training_dataset(**arguments: Any) -> TrainingBatches | BrowsedPairs:
    if "source" in arguments:
        return TrainingBatches(**arguments)
    # browse_dataset.py passes only `train_dataloader.dataset`, while the pairs are defined by the
    # sections `data` and `budget`. Its own variable is the only place that has them with its
    # --cfg-options. It builds `visualizer` from that variable next.
    config = _find_calling_config()
    config.visualizer = dict(type="RotLocalVisualizer", name="browser")
    return BrowsedPairs(config, arguments)


DATASETS.register_module("TrainingBatches", force=True, module=_build_training_dataset)
