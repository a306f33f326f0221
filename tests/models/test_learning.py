"""The detectors can overfit a few pairs. These are the slowest tests."""

import numpy as np
import pytest
import torch
from mmengine.config import Config
from mmengine.optim import OptimWrapper
from mmrotate.registry import DATASETS, MODELS

from act.datasets.sources.synthetic import generate_scene
from act.engine.train_step import TrainStep
from act.evaluation.average_precision import compute_average_precision, match_detections
from act.inference.backends.pytorch import TorchPredictor
from act.models.semi_supervised.cmc_mt import get_ema_tensors, update_ema
from act.structures import Pair
from act.structures.batch import PairBatch, TrainingBatch
from tests.helpers.models import build_small_model, load_model_config
from tests.helpers.runs import ROOT


def overfit_model(model, pairs, step_count, learning_rate):
    """Train on `pairs`, with pseudo-labelling in the last two steps. Return the last step's log."""
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(parameters, learning_rate, fused=True)
    train_step = TrainStep(model, OptimWrapper(optimizer, clip_grad=dict(max_norm=35)))
    batch = PairBatch.stack(pairs)
    model.train()
    for step in range(step_count):
        factor = min((step + 1) / 5, 1, 3 * (1 - step / step_count))
        optimizer.param_groups[0]["lr"] = learning_rate * factor
        unlabelled_views = (batch, batch) if step >= step_count - 2 else ()
        if unlabelled_views:
            update_ema(get_ema_tensors(model.teacher), get_ema_tensors(model.student), momentum=0)
        log = train_step(TrainingBatch(batch, *unlabelled_views))
    return log


def compute_mean_ap(detector, pairs):
    predictor = TorchPredictor(detector)
    matches = match_detections([(predictor(pair.rgb, pair.ir), pair.ir_labels) for pair in pairs])
    return np.mean([compute_average_precision(matches, index) for index in set(matches.objects)])


def load_real_crops(source):
    """Return 64×64 crops of objects near the smallest anchor's size, which train fastest."""
    crops = []
    for stem in source.stems("train")[:40]:
        rgb_labels, ir_labels = source.labels(stem)
        for x, y, length, _, _ in ir_labels.objects.boxes[:1]:
            if 28 < length < 50 and min(x, y) > 32:
                pair = Pair(stem, *source.images(stem), rgb_labels, ir_labels)
                crops.append(pair.apply_crop(int(x) - 32, int(y) - 32, 64, 64))
    return crops


@pytest.mark.parametrize(("name", "learning_rate"), [("compact", 0.01), ("c2former", 0.003)])
def test_small_detector_overfits_a_generated_crop(name, learning_rate):
    pairs = [Pair("", *generate_scene(np.random.default_rng(1))).apply_crop(60, 40, 96, 96)]
    model = build_small_model(name, auxiliary=None)
    overfit_model(model, pairs, 150, learning_rate)
    assert compute_mean_ap(model.teacher, pairs) > 0.9


def test_c2former_overfits_real_crops_under_act(shared):
    data = Config.fromfile(ROOT / "configs" / "_base_" / "atr_umod.py").data
    source = DATASETS.build(dict(data, root=shared / "data" / "atr_umod"))
    pairs = load_real_crops(source)[:3]
    config = load_model_config("c2former")
    config.detector.classes = source.classes
    config.detector.backbone.update(name="resnet18.tv_in1k", widths=(32, 64, 96, 96))
    config.detector.neck.out_channels = 64
    config.detector.head.nms_iou = 0.4  # parked cars in these crops overlap by more than 0.1
    config.teaching.threshold = 0.2
    model = MODELS.build(config)
    model.init_weights()
    log = overfit_model(model, pairs, 90, 1e-3)
    assert compute_mean_ap(model.teacher, pairs) > 0.9
    assert log["pseudo_labels"] > 0
    assert log["unlabelled/odm_box"] > 0
