"""The cases of MMRotate 0.3.4 with MMCV's compiled operators, run in a Python 3.10 environment.

A result's "check" is a value that ACT's case of the same name must reproduce.
"""

from functools import partial
from pathlib import Path

import mmrotate
import numpy as np
import torch
from harness import run_requested_case, time_calls
from mmcv import Config
from mmcv.ops import box_iou_rotated, nms_rotated
from mmrotate.core import eval_rbbox_map
from mmrotate.models import build_detector
from synthetic_inputs import (
    CLASS_COUNT,
    IMAGE_SIZE,
    generate_evaluation_samples,
    generate_iou_inputs,
    generate_nms_inputs,
)


@torch.no_grad()
def measure_inference() -> dict:
    """Time the stock S²A-Net R50 on one image."""
    path = Path(mmrotate.__file__).parent / ".mim/configs/s2anet/s2anet_r50_fpn_1x_dota_le135.py"
    config = Config.fromfile(str(path)).model
    config.backbone.init_cfg = None
    config.fam_head.num_classes = config.odm_head.num_classes = CLASS_COUNT
    model = build_detector(config)
    model.init_weights()
    model.eval()
    # Untrained weights must give no candidates, because NMS is measured separately.
    for head in (model.fam_head, model.odm_head):
        for name, parameter in head.named_parameters():
            if name.endswith(("retina_cls.weight", "odm_cls.weight", "reg.weight")):
                parameter.zero_()
    width, height = IMAGE_SIZE
    metadata = [dict(img_shape=(height, width, 3), scale_factor=np.ones(4, np.float32))]
    predict_image = partial(model.simple_test, torch.randn(1, 3, height, width), metadata)
    detection_count = sum(map(len, predict_image()[0]))
    return dict(time_calls(predict_image), detections=detection_count)


def measure_iou(**input_options) -> dict:
    """Time the pairwise IoU of `generate_iou_inputs(**input_options)`."""
    anchors, boxes = map(torch.from_numpy, generate_iou_inputs(**input_options))
    compute_iou = partial(box_iou_rotated, anchors, boxes)
    iou_sum = compute_iou().sum().item()
    return dict(time_calls(compute_iou, repeats=5, warmup_count=0), check=iou_sum)


def measure_nms(iou_threshold: float = 0.1, **input_options) -> dict:
    """Time NMS on `generate_nms_inputs(**input_options)`."""
    boxes, scores = map(torch.from_numpy, generate_nms_inputs(**input_options))
    apply_nms = partial(nms_rotated, boxes, scores, iou_threshold)
    _, kept_indices = apply_nms()
    return dict(time_calls(apply_nms, repeats=3, warmup_count=0), check=len(kept_indices))


def measure_evaluation(**input_options) -> dict:
    """Time the mAP of `generate_evaluation_samples(**input_options)`."""
    samples = generate_evaluation_samples(**input_options)
    annotations = [
        dict(bboxes=sample.target_boxes, labels=sample.target_classes) for sample in samples
    ]
    detections = [
        [
            np.column_stack([sample.boxes, sample.scores])[sample.classes == class_index]
            for class_index in range(CLASS_COUNT)
        ]
        for sample in samples
    ]
    map_values = []

    def compute_map() -> None:
        map_values.append(eval_rbbox_map(detections, annotations, logger="silent")[0])

    timing = time_calls(compute_map, repeats=3, warmup_count=0)
    return dict(timing, check=map_values[0])


if __name__ == "__main__":
    run_requested_case(globals())
