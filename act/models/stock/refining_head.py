"""The adapter for a cascade of dense heads."""

from collections.abc import Sequence
from itertools import batched
from typing import Any

import torch
from mmengine.config import ConfigDict
from mmengine.structures import InstanceData
from mmrotate.registry import MODELS
from torch import Tensor, nn

from act.models.head import DensePredictions, Losses
from act.models.stock.conversion import Levels, build_stock_module, flatten_groups
from act.models.stock.dense_head import StockHead
from act.structures.batch import Targets


@MODELS.register_module()
class RefiningStockHead(StockHead):
    """A `StockHead` whose boxes are the anchors of further dense heads, as in R3Det and S²A-Net.

    Each further stage adds three groups to `outputs`: its anchors (B, H·W, 5), logits and deltas.

    Args:
        refine_heads: The configs of the further stages, each with `train_cfg`.
        stage_weights: The factor of each further stage's losses.
    """

    def __init__(
        self,
        num_classes: int,
        in_channels: int,
        head: dict[str, Any],
        refine_heads: Sequence[dict[str, Any]],
        stage_weights: Sequence[float],
        angle: str = "le90",
        score_threshold: float = 0.05,
        nms_iou: float = 0.1,
        candidates: int = 2000,
    ) -> None:
        super().__init__(
            num_classes, in_channels, head, None, angle, score_threshold, nms_iou, candidates
        )
        self.stage_weights = stage_weights
        self.refine_heads: Any = nn.ModuleList()
        for config in map(ConfigDict, refine_heads):
            if "feat_channels" in config.frm_cfg:
                config.frm_cfg = dict(config.frm_cfg, feat_channels=in_channels)
            self.refine_heads.append(
                build_stock_module(config, num_classes=num_classes, in_channels=in_channels)
            )

    def forward(self, feature_maps: Levels) -> list[Tensor]:
        """Run all stages."""
        outputs = super().forward(feature_maps)
        anchors = None
        for index, head in enumerate(self.refine_heads):
            previous_groups = self._group_outputs(outputs)[-2:]
            with torch.autocast(outputs[0].device.type, enabled=False):
                if index:
                    anchors = self.refine_heads[index - 1].refine_bboxes(*previous_groups, anchors)
                else:
                    anchors = self.head.filter_bboxes(*previous_groups)
            outputs += [torch.stack(level) for level in zip(*anchors, strict=True)]
            outputs += flatten_groups(head(head.feature_refine(feature_maps, anchors)))
        return outputs

    @staticmethod
    def _split_by_image(anchors: Levels) -> list[tuple[Tensor, ...]]:
        return list(zip(*(level.unbind() for level in anchors), strict=True))

    def loss(self, outputs: list[Tensor], targets: Targets) -> Losses:
        """Compute the losses of all stages. Those of further stage i start with "refine{i}_"."""
        groups = self._group_outputs(outputs)
        losses = self._compute_dense_losses(self.head, groups[:2], targets)
        for index, (anchors, *stage_groups) in enumerate(batched(groups[2:], 3)):
            terms = self._compute_dense_losses(
                self.refine_heads[index], stage_groups, targets, rois=self._split_by_image(anchors)
            )
            weight = self.stage_weights[index]
            losses |= {f"refine{index}_{name}": weight * term for name, term in terms.items()}
        return losses

    def _predict_instances(self, groups: list[Levels], config: ConfigDict) -> list[InstanceData]:
        return self.refine_heads[-1].predict_by_feat(
            *groups[-2:],
            rois=self._split_by_image(groups[-3]),
            batch_img_metas=self._make_image_metadata(groups[0]),
            cfg=config,
            with_nms=False,
        )

    def positions(self, outputs: list[Tensor]) -> DensePredictions:
        """Decode the last stage's prediction at every position."""
        anchors, *groups = self._group_outputs(outputs)[-3:]
        return self._decode_positions(self.refine_heads[-1], groups, torch.cat(list(anchors), 1))
