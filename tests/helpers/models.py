"""Small models and batches for the tests."""

import numpy as np
import torch
from mmrotate.registry import MODELS
from torch import nn

from act.config.validation import load_config
from act.datasets.sources.synthetic import generate_scene
from act.engine.optimizer import BackboneAndRest
from act.engine.train_step import TrainStep
from act.structures import Pair
from act.structures.batch import PairBatch, RoIBatch, TrainingBatch
from tests.helpers.runs import ROOT
from tests.helpers.scenes import CLASSES, make_prior

DETECTOR_NAMES = ("c2former", "compact")
STEP_NAMES = (*DETECTOR_NAMES, "plus_compact")
SCENE = Pair("", *generate_scene(np.random.default_rng(1)), make_prior()).apply_crop(60, 40, 96, 96)
LOW_THRESHOLD_LABELLER = dict(type="ConsensusLabels", threshold=1e-5)


def _load_run_config(name):
    return load_config(ROOT / "configs" / "atr_umod" / f"act_{name}_10pct.py", {})


def load_model_config(name):
    """Load the model config of full ACT or ACT+ for `name`, one of `STEP_NAMES`."""
    config = _load_run_config(name).model
    config.detector.classes = CLASSES
    config.alignment = dict(type="RegionAlignment")
    return config


def build_small_model(name, **overrides):
    """Build full ACT around the detector `name`, with a small backbone and random weights."""
    config = load_model_config(name)
    config.detector.backbone.name = "test_resnet"
    config.detector.neck.out_channels = 32
    if name == "c2former":
        config.detector.backbone.update(widths=(32, 32, 64, 64), groups=(1, 2, 2, 2))
    return MODELS.build({**config, "pretrained": False, "precision": "float32", **overrides})


def build_small_step(name, device="cpu", precision="float32", **arguments):
    """Build a `TrainStep` with the shipped optimizer, whose untrained teacher finds objects."""
    model = build_small_model(name, precision=precision).to(device).train()
    model.teaching.threshold = 1e-5
    model.teacher.head.max_candidates = 20
    optim_wrapper = BackboneAndRest(_load_run_config(name).optim_wrapper.to_dict())(model)
    return TrainStep(model, optim_wrapper, **arguments)


def randomise_batch_norm(module):
    """Randomise every BatchNorm, as the defaults would hide a wrong fold. Set eval mode."""
    for norm in module.modules():
        if isinstance(norm, nn.BatchNorm2d):
            norm.weight.data.uniform_(0.5, 1)
            norm.running_var.uniform_(0.7, 1.5)
            norm.bias.data.normal_(0, 0.2)
            norm.running_mean.normal_(0, 0.2)
    return module.eval()


def make_image_batch(height, width, device="cpu"):
    """Return a random RGB and a random IR batch, each (1, 3, H, W) with the channels last."""
    pixels = torch.randint(256, (2, 1, height, width, 3), dtype=torch.uint8, device=device)
    return pixels.permute(0, 1, 4, 2, 3)


def make_training_batch(pair=SCENE):
    """Return a batch whose labelled, weak and strong views are each `pair` and its mirror image."""
    pairs = PairBatch.stack([pair, pair.apply_flip(True, False)])
    return TrainingBatch(pairs, pairs, pairs)


def make_step_batch(pair=SCENE):
    """Return `make_training_batch` with three RoI crops, which only ACT+ reads."""
    batch = make_training_batch(pair)
    crops = batch.labelled.rgb[[0, 1, 0], :, :32, :64]
    return batch._replace(rois=RoIBatch(crops, crops, torch.tensor([0, 1, -1]), torch.ones(2, 5)))


def make_tensor(*rows):
    """Return `rows` as a float32 tensor."""
    return torch.tensor(rows, dtype=torch.float32)
