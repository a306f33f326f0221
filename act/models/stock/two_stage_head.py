"""The adapter for a region proposal network and its RoI head."""

from collections.abc import Mapping
from typing import Any

import torch
from mmdet.structures import DetDataSample
from mmengine.config import ConfigDict
from mmengine.structures import InstanceData
from mmrotate.registry import MODELS
from torch import Tensor

from act.models.head import Losses
from act.models.stock.conversion import (
    Levels,
    build_stock_module,
    find_ignored_points,
    flatten_groups,
    sum_stock_losses,
    to_rotated_boxes,
)
from act.models.stock.dense_head import StockHead
from act.structures import IGNORED
from act.structures.batch import Targets


@MODELS.register_module()
class TwoStageStockHead(StockHead):
    """A `StockHead` that is a region proposal network (RPN), and the RoI head on its proposals.

    The last group of `outputs` is the neck's feature maps. The RoI head runs in `loss` and in
    `candidates`, as its proposals depend on the targets.

    Args:
        head: The RPN's config, with `train_cfg` and `test_cfg`.
        roi_head: The RoI head's config, with `train_cfg`.
        train_proposals: The settings that replace the RPN's `test_cfg` in training.
        box_type: The type of the target boxes: rbox, or qbox for quadrilaterals.
        candidates: The maximum number of detections before NMS, for each image.
    """

    def __init__(
        self,
        num_classes: int,
        in_channels: int,
        head: dict[str, Any],
        roi_head: dict[str, Any],
        train_proposals: dict[str, Any],
        box_type: str = "rbox",
        angle: str = "le90",
        score_threshold: float = 0.05,
        nms_iou: float = 0.1,
        candidates: int = 2000,
    ) -> None:
        super().__init__(1, in_channels, head, None, angle, score_threshold, nms_iou, candidates)
        self.train_proposals = ConfigDict(train_proposals)
        self.box_type = box_type

        def update_stages(stages: Any, **values: int) -> Any:
            """Set `values` in a config, or in each config of a cascade."""
            if isinstance(stages, Mapping):
                return {**stages, **values}
            return [{**stage, **values} for stage in stages]

        self.roi_head = build_stock_module(
            roi_head,
            bbox_roi_extractor=update_stages(
                roi_head["bbox_roi_extractor"], out_channels=in_channels
            ),
            bbox_head=update_stages(
                roi_head["bbox_head"], in_channels=in_channels, num_classes=num_classes
            ),
        )

    def forward(self, feature_maps: Levels) -> list[Tensor]:
        """Return the RPN's outputs, and `feature_maps`."""
        return super().forward(feature_maps) + flatten_groups([feature_maps])

    @staticmethod
    def _remove_ignored_proposals(proposals: InstanceData, targets: Targets) -> InstanceData:
        """Remove one image's proposals whose centres lie in an ignored region of `targets`."""
        centres = to_rotated_boxes(proposals.bboxes)[:, :2]
        is_kept = ~find_ignored_points(centres, targets)[0]
        # Without any proposal, some losses are absent. The last proposal has the lowest score.
        return proposals[is_kept] if is_kept.any() else proposals[-1:]

    def loss(self, outputs: list[Tensor], targets: Targets) -> Losses:
        """Compute the losses of the RPN and of the RoI head."""
        *groups, feature_maps = self._group_outputs(outputs)
        objects = targets._replace(classes=targets.classes.clamp(max=0))
        losses = self._compute_dense_losses(self.head, groups, objects)
        metadata = self._make_image_metadata(groups[0])
        samples = [
            DetDataSample(metainfo=metadata[0], gt_instances=instances)
            for instances in self._to_instances(targets, targets.classes >= 0)
        ]
        with torch.autocast(outputs[0].device.type, enabled=False):
            proposals = self.head.predict_by_feat(
                *groups, batch_img_metas=metadata, cfg=self.train_proposals
            )
            for index, (boxes, classes) in enumerate(zip(*targets, strict=True)):
                if (classes == IGNORED).any():
                    image_targets = Targets(boxes[None], classes[None])
                    proposals[index] = self._remove_ignored_proposals(
                        proposals[index], image_targets
                    )
            return losses | sum_stock_losses(self.roi_head.loss(feature_maps, proposals, samples))

    def _predict_instances(self, groups: list[Levels], config: ConfigDict) -> list[InstanceData]:
        metadata = self._make_image_metadata(groups[0])
        proposals = self.head.predict_by_feat(*groups[:-1], batch_img_metas=metadata)
        return self.roi_head.predict_bbox(groups[-1], metadata, proposals, config)
