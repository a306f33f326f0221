import pytest
import torch
from mmrotate.registry import TRANSFORMS
from torch.testing import assert_close

from act.errors import InputError
from act.transforms.batch import BatchAugmentation
from tests.helpers.models import make_training_batch


@TRANSFORMS.register_module(force=True)
class FillIrBatch:
    def __init__(self, value):
        self.value = value

    def __call__(self, pairs):
        return pairs._replace(ir=torch.full_like(pairs.ir, self.value))


def make_fill_configs(*values):
    return [dict(type="FillIrBatch", value=value) for value in values]


def test_batch_augmentation_is_identity_by_default():
    batch = make_training_batch()
    assert all(a is b for a, b in zip(BatchAugmentation()(batch), batch, strict=True))


def test_batch_augmentation_applies_transforms_of_each_view_in_order():
    configs = dict(labelled_view=make_fill_configs(1, 2), strong_view=make_fill_configs(3))
    batch = make_training_batch()
    labelled, weak, strong, _ = BatchAugmentation(configs)(batch)
    assert (labelled.ir == 2).all() and (strong.ir == 3).all()
    assert_close(weak, batch.weak)


def test_batch_augmentation_skips_absent_views():
    batch = make_training_batch()._replace(weak=None, strong=None)
    assert BatchAugmentation(dict(weak_view=make_fill_configs(1)))(batch).weak is None


def test_batch_augmentation_rejects_unknown_view():
    with pytest.raises(InputError, match="did you mean 'strong_view'"):
        BatchAugmentation(dict(strong=[]))
