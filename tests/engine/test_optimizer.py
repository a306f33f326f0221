import pytest
import torch

from act.engine.optimizer import BackboneAndRest
from act.errors import InputError
from tests.helpers.backbones import BACKBONES
from tests.helpers.models import build_small_model, load_model_config


def test_fused_sgd_accepts_late_first_gradient():
    constructor = BackboneAndRest(dict(optimizer=dict(type="SGD", lr=1, momentum=0.5)))
    optimizer = constructor(build_small_model("compact")).optimizer
    early, late = optimizer.param_groups[0]["params"][:2]
    expected = early.detach() - 2.5, late.detach() - 1
    for parameter in (early, late):
        parameter.grad = torch.ones_like(parameter)
        optimizer.step()
    torch.testing.assert_close((early.data, late.data), expected)


def test_plain_transformer_trains_slower_than_its_pyramid():
    detector = load_model_config("compact").detector
    detector.backbone.update(BACKBONES["dinov2"])
    model = build_small_model("compact", detector=detector)
    constructor = BackboneAndRest(dict(optimizer=dict(type="SGD", lr=1)), dict(backbone_rate=0.5))
    groups = constructor(model).optimizer.param_groups
    rates = {parameter: group["lr"] for group in groups for parameter in group["params"]}
    pyramid = model.student.backbone.ir
    assert (rates[pyramid.norm.weight], rates[pyramid.network.model.pos_embed]) == (1, 0.025)


def test_constructor_rejects_unknown_paramwise_key():
    with pytest.raises(InputError, match=r"paramwise_cfg\.custom_keys"):
        BackboneAndRest({}, dict(custom_keys={}))
