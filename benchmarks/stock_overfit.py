"""Check that stock detectors learn under ACT: each overfits four real crops of 64×64 px.

    PYTHONPATH=. python benchmarks/stock_overfit.py ATR_UMOD_ROOT [CONFIG ...]

The AP, at an IoU of 0.5, is measured on the crops that were trained on. The auxiliary branches are
off, which saves two thirds of the time, and the last two steps also train on pseudo-labels.
"""

import argparse
import time
from pathlib import Path

import torch
from mmrotate.registry import MODELS
from stored_results import merge_results

import act.modules  # noqa: F401
from act.config.validation import load_config
from act.datasets.build import build_source
from act.runtime.process import configure_allocator
from tests.models.test_learning import compute_mean_ap, load_real_crops, overfit_model

# Each config's input size, step count, learning rate for AdamW, and overrides. RTMDet's BatchNorm
# layers train, and need more cells than a crop has at stride 32.
SETTINGS = dict(
    oriented_rcnn=(
        64,
        120,
        3e-4,
        {
            "model.detector.backbone.name": "resnet18.tv_in1k",
            "model.detector.head.roi_head.train_cfg.sampler.num": 64,
        },
    ),
    rtmdet_r=(96, 120, 2e-3, {"model.pretrained": False}),
)
COMMON_OVERRIDES = {
    "model.auxiliary": None,
    "model.detector.head.nms_iou": 0.4,  # parked cars in these crops overlap by more than 0.1
}


def main() -> None:
    """Train each detector, and update benchmarks/results/stock_detectors.json."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_root")
    parser.add_argument("names", nargs="*", choices=SETTINGS, help="default: all")
    arguments = parser.parse_args()
    configure_allocator()
    data = load_config(Path("atr_umod/act_compact_10pct"), {"data.root": arguments.data_root}).data
    source = build_source(data)
    original_crops = load_real_crops(source)[:4]
    for name in arguments.names or SETTINGS:
        size, step_count, learning_rate, overrides = SETTINGS[name]
        crops = [crop.apply_resize(size, size) for crop in original_crops]
        config = load_config(Path("stock") / name, COMMON_OVERRIDES | overrides).model
        config.detector.classes = source.classes
        torch.manual_seed(0)
        model = MODELS.build(config)
        model.init_weights()
        start_time = time.process_time()
        log = overfit_model(model, crops, step_count, learning_rate)
        result = dict(
            ap=round(float(compute_mean_ap(model.teacher, crops)), 3),
            objects=sum(len(crop.ir_labels.objects.boxes) for crop in crops),
            pseudo_labels=round(len(crops) * log["pseudo_labels"].item()),
            steps=step_count,
            cpu_seconds=round(time.process_time() - start_time),
        )
        merge_results("stock_detectors", {name: result}, "overfit")


if __name__ == "__main__":
    main()
