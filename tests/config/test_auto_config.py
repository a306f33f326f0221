import copy

import pytest

from act.config import auto_config
from act.config.loading import apply_overrides, read_config_file
from act.datasets.budget import Budget
from act.datasets.build import resolve_splits
from act.errors import InputError
from tests.helpers.datasets import load_source, write_data_file, write_images, write_labels


def compute_config(root, object_length, object_count, gpu=False, base=None, nadir=None):
    """Return the default config, scaled to one labelled pair with these objects."""
    write_images(root, "01", (640, 512), (640, 512))
    objects = [("car", (300, 250, object_length, object_length / 2, 0))] * object_count
    write_labels(root / "labels", "dota.txt", dict.fromkeys("01", objects))
    source = load_source(write_data_file(root, val=["1"]))
    config = copy.deepcopy(base) or read_config_file(auto_config.DEFAULT_CONFIG)
    splits = resolve_splits(source, Budget())
    overrides = auto_config.compute_default_overrides(config, source, splits, gpu, nadir)
    apply_overrides(config, overrides)
    return config


@pytest.mark.parametrize(
    ("object_length", "object_count", "gpu", "expected"),
    [
        pytest.param(25, 700, False, (1.25, (60, 100), 3600, 14), id="as tuned"),
        pytest.param(25, 700, True, (1.25, (60, 100), 7200, 28), id="on a GPU"),
        pytest.param(181, 20, False, (0.25, (300, 499), 3600, 14), id="few large objects"),
        pytest.param(11.3, 2800, False, (2.0, (37, 62), 7200, 14), id="many small objects"),
    ],
)
def test_default_overrides_scale_with_objects_and_device(
    tmp_path, object_length, object_count, gpu, expected
):
    config = compute_config(tmp_path, object_length, object_count, gpu)
    dataset = config.train_dataloader.dataset
    scale = config.val_dataloader.geometry[0].scale
    step_count = config.train_cfg.epochs * config.train_cfg.epoch_steps
    assert (scale, dataset.crop.side, step_count, dataset.labelled_pairs) == expected


def test_default_overrides_follow_base_values_and_transform_order(tmp_path):
    base = read_config_file(auto_config.DEFAULT_CONFIG)
    flip = dict(type="FlipPair")
    base.train_cfg.epoch_steps = 500
    base.train_dataloader.dataset.update(
        labelled_pairs=6, geometry=[flip, dict(type="ResizePair", size=(128, 128))]
    )
    base.val_dataloader.geometry = [dict(type="RealignRgb"), dict(type="ResizePair", scale=1.5)]

    config = compute_config(tmp_path, object_length=25, object_count=700, base=base)
    assert config.train_cfg == base.train_cfg
    assert config.val_dataloader == base.val_dataloader
    assert config.train_dataloader.dataset.geometry == base.train_dataloader.dataset.geometry
    assert config.train_dataloader.dataset.unlabelled_pairs == 6


@pytest.mark.parametrize(("nadir", "expected_degrees"), [(None, None), (True, 180)])
def test_nadir_view_gets_any_rotation(tmp_path, nadir, expected_degrees):
    dataset = compute_config(tmp_path, 25, 3, nadir=nadir).train_dataloader.dataset
    assert dataset.geometry[2].get("degrees") == expected_degrees
    assert dataset.closeups.get("vertical_flip") == nadir


def adapt_backbone(root, backbone, **data_keys):
    """Return the backbone config of a run with `modality="ir"`."""
    write_images(root, "01", (64, 48), (64, 48))
    write_labels(
        root / "labels", "dota.txt", {stem: [("car", (30, 25, 20, 9, 0))] for stem in "01"}
    )
    config = read_config_file(auto_config.DEFAULT_CONFIG)
    config.data, config.modality = {}, "ir"
    config.model.detector.backbone.update(backbone)
    source = load_source(write_data_file(root, val=["1"], **data_keys))
    auto_config.adapt_config_to_source(config, source)
    return config.model.detector.backbone


@pytest.mark.parametrize(
    ("backbone", "message"),
    [
        (dict(type="GatedStreams"), "GatedStreams takes both images"),
        (dict(type="OneStream", modality="rgb"), "backbone.modality is 'rgb'"),
    ],
)
def test_modality_rejects_backbone_that_reads_other_image(tmp_path, backbone, message):
    with pytest.raises(InputError, match=message):
        adapt_backbone(tmp_path, backbone)


def test_modality_accepts_custom_backbone_on_single_modality_data(tmp_path):
    assert adapt_backbone(tmp_path, dict(type="GatedStreams"), rgb=None).type == "GatedStreams"


def test_modality_accepts_single_stream_backbone(tmp_path):
    assert adapt_backbone(tmp_path, dict(type="OneStream", modality="ir")).modality == "ir"
