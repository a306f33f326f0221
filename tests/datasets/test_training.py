import pickle
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from mmrotate.registry import TRANSFORMS
from numpy.testing import assert_allclose
from torch.testing import assert_close

from act.config.validation import load_config
from act.datasets.build import load_data
from act.datasets.sampler import BatchKey, SamplingState
from act.datasets.training import TrainingBatches
from act.errors import InputError
from act.structures.batch import iter_tensors
from act.transforms.compose import Compose
from act.transforms.photometric import DistortIr
from act.transforms.windows import ResidentImages
from tests.helpers.host_waits import record_host_waits
from tests.helpers.runs import TINY_PLUS_CONFIG
from tests.helpers.scenes import compute_centroid, make_labels, make_pair

LABELS = make_labels((40, 30, 12, 8, 0, 0))
PAIR = make_pair(LABELS, LABELS)
SOURCE = SimpleNamespace(
    images=lambda stem: (PAIR.rgb, PAIR.ir),
    labels={"000": (LABELS, LABELS)}.__getitem__,  # an unlabelled pair's labels are a KeyError
)


@TRANSFORMS.register_module(force=True)
class CopyPixels:
    def __call__(self, pair, rng):
        assert pair.rgb.shape == pair.ir.shape == (*pair.size[::-1], 3)
        return replace(pair, rgb=pair.rgb.copy(), ir=pair.ir.copy())


@TRANSFORMS.register_module(force=True)
class DistortAndInvertIr(DistortIr):
    def __call__(self, pair, rng):
        return replace(pair, ir=255 - super().__call__(pair, rng).ir)


def build_dataset(seed=0, **settings):
    state = SamplingState()
    state.set_crop_proposals({"001": LABELS, "002": LABELS})
    return TrainingBatches(
        SOURCE,
        ["000"],
        ["001", "002"],
        seed,
        geometry=[dict(type="ResizePair", size=(80, 80)), dict(type="FlipPair")],
        crop=dict(type="CropPair", side=(56, 64)),
        state=state,
        unlabelled_start_step=2,
        **settings,
    )


def test_modalities_and_views_share_one_geometry():
    darken = dict(type="DistortRgb", jitter=1, strength=(0.9, 0, 0, 0), blur=0)
    dataset = build_dataset(strong_view=[darken])
    centroids = set()
    changed_count = 0
    for step in range(2, 22):
        _, weak, strong, _ = dataset[step]
        assert torch.equal(weak.rgb, weak.ir) and torch.equal(weak.ir, strong.ir)
        weak_rgb, strong_rgb = (view.rgb[0].permute(1, 2, 0).numpy() for view in (weak, strong))
        if weak_rgb.any():
            assert_allclose(compute_centroid(weak_rgb), compute_centroid(strong_rgb), atol=0.15)
            centroids.add(tuple(compute_centroid(weak_rgb).round()))
        changed_count += not torch.equal(weak.rgb, strong.rgb)
    assert len(centroids) > 10 and changed_count > 10


def test_crop_proposals_are_not_targets():
    dataset = build_dataset()
    assert all((dataset[step].weak.ir_targets.classes < 0).all() for step in range(2, 22))


def test_offline_pseudo_labels_follow_their_object_into_both_views():
    dataset = build_dataset(proposals_are_targets=True)
    dataset.crop.transforms[0].object_crop_probability = 1
    for step in range(2, 12):
        _, weak, strong, _ = dataset[step]
        assert weak.ir_targets.classes[0, 0] == 0
        centroid = compute_centroid(strong.ir[0].permute(1, 2, 0).numpy())
        assert_allclose(weak.ir_targets.boxes[0, 0, :2], centroid, atol=0.5)


def test_pair_without_offline_pseudo_labels_is_not_trained_as_background():
    dataset = build_dataset(proposals_are_targets=True)
    dataset.crop.transforms[0].object_crop_probability = 1
    dataset.state.set_crop_proposals({"002": LABELS})
    assert all(dataset[step].weak.ir_targets.classes[0, 0] == 0 for step in range(2, 12))


# 160 cars weigh twice as much as 10 vans, and a single van as much as one of those 10.
@pytest.mark.parametrize(("van_count", "expected_share"), [(10, 1 / 3), (1, 0.1 / 2.1)])
def test_unlabelled_pairs_are_drawn_by_class_balanced_pseudo_labels(van_count, expected_share):
    dataset = build_dataset(proposals_are_targets=True, unlabelled_pairs=3000)
    proposals = {
        stem: make_labels(*[(20 * index, 9, 4, 2, 0, class_index) for index in range(count)])
        for stem, class_index, count in (
            ("cars", 0, 160),
            ("van", 1, van_count),
            ("ignored", -1, 9),
        )
    }
    dataset.state.set_crop_proposals(proposals)
    counts = Counter(dataset.list_stems(BatchKey(2))[1:])
    assert counts.keys() == {"cars", "van"}
    assert counts["van"] / 3000 == pytest.approx(expected_share, abs=0.025)


def test_unlabelled_crop_shows_the_drawn_pseudo_label():
    dataset = build_dataset(
        proposals_are_targets=True, unlabelled_pairs=200, pseudo_label_balance=1
    )
    dataset.crop = Compose([dict(type="CropPair", side=(8, 8), around_objects=1)])
    cars = [(x, y, 4, 2, 0, 0) for x in (8, 14, 20) for y in range(5, 55, 5)]
    vans = [(50, y, 4, 2, 0, 1) for y in range(5, 55, 5)]
    dataset.state.set_crop_proposals({"001": make_labels(*cars, *vans)})
    shows_van = (dataset[2].weak.ir_targets.classes == 1).any(1)
    assert shows_van.float().mean() == pytest.approx(0.5, abs=0.1)


def test_only_predicted_pairs_are_drawn_if_none_has_a_pseudo_label():
    dataset = build_dataset(proposals_are_targets=True, unlabelled_pairs=4)
    dataset.state.set_crop_proposals({"002": make_labels((40, 30, 12, 8, 0, -1))})
    assert dataset.list_stems(BatchKey(2)) == ["000"] + ["002"] * 4


@pytest.mark.parametrize(("probability", "expected_count"), [(0, 10), (1, 0)])
def test_crops_move_to_hard_negatives(probability, expected_count):
    dataset = build_dataset(around_negatives=probability)
    dataset.crop = Compose([dict(type="CropPair", side=(16, 16), around_objects=1)])
    dataset.state.set_hard_negatives({"000": np.array([[6, 6, 8, 4, 0, 0.5]], np.float32)})
    classes = torch.cat([dataset[step].labelled.ir_targets.classes for step in range(10)])
    assert (classes >= 0).sum() == expected_count


def test_crop_at_hard_negative_keeps_the_labels_of_its_pair():
    dataset = build_dataset(around_negatives=1)
    dataset.crop.transforms[0].object_crop_probability = 1
    dataset.state.set_hard_negatives({"000": np.array([[42, 32, 30, 4, 0, 0.5]], np.float32)})
    labelled = dataset[0].labelled
    centroid = compute_centroid(labelled.ir[0].permute(1, 2, 0).numpy())
    (box,) = labelled.ir_targets.boxes[labelled.ir_targets.classes >= 0]
    assert_allclose(box[:2], centroid, atol=0.5)


def test_geometric_transform_in_view_is_rejected():
    with pytest.raises(InputError, match="must not move"):
        build_dataset(strong_view=[dict(type="FlipPair", horizontal=1)])[2]


def test_unlabelled_views_start_at_start_step():
    dataset = build_dataset()
    assert [dataset[step].weak is None for step in range(3)] == [True, True, False]


def test_batch_depends_only_on_seed_step_and_rank():
    dataset = build_dataset()
    for step in range(3):
        dataset[step]
    expected = build_dataset()[7].labelled.rgb
    assert torch.equal(dataset[7].labelled.rgb, expected)
    for other in (dataset[8], build_dataset(seed=1)[7], build_dataset(rank=1, world_size=2)[7]):
        assert not torch.equal(other.labelled.rgb, expected)


def test_subclass_of_builtin_transform_receives_pixels():
    view = [dict(type="DistortAndInvertIr", jitter=0, blur=0, noise=0)]
    _, weak, strong, _ = build_dataset(strong_view=view)[2]
    assert weak.ir.any() and torch.equal(strong.ir, 255 - weak.ir)


@pytest.fixture(scope="module")
def build_plus_dataset(demo):
    """Return a builder of ACT+'s data set, whose arguments replace keys of its config."""
    config = load_config(TINY_PLUS_CONFIG, {"data.root": str(demo)})
    source, splits = load_data(config)
    settings = config.train_dataloader.dataset.to_dict()
    del settings["type"]

    def build(**changes):
        arguments = dict(settings, unlabelled_start_step=0) | changes
        dataset = TrainingBatches(source, splits.labelled, splits.unlabelled, 0, **arguments)
        dataset.state.set_crop_proposals({splits.unlabelled[0]: LABELS})
        return dataset

    return build


def test_dataset_pickles_for_spawned_workers(build_plus_dataset):
    dataset = build_plus_dataset()
    assert_close(pickle.loads(pickle.dumps(dataset))[1], dataset[1], atol=0, rtol=0)


@pytest.mark.parametrize("index", range(3))
@pytest.mark.parametrize("key", ["geometry", "labelled_view", "weak_view", "strong_view"])
def test_custom_transform_works_in_any_position(build_plus_dataset, key, index):
    if key == "geometry":
        transforms = [dict(type="ResizePair", size=(64, 64)), dict(type="FlipPair")]
    else:
        transforms = [dict(type="DistortRgb"), dict(type="DistortIr")]
    expected = build_plus_dataset(**{key: transforms})[1]
    transforms.insert(index, dict(type="CopyPixels"))
    actual = build_plus_dataset(**{key: transforms})[1]
    for a, b in zip(iter_tensors(actual), iter_tensors(expected), strict=True):
        # Pixels are rounded once more, and a crop's edge is replicated.
        assert (a.float() - b).abs().mean() < (1 if a.dtype == torch.uint8 else 0.01)


@pytest.mark.parametrize("closeup_scale", [1, 1.25])
def test_resident_images_give_the_same_batch(build_plus_dataset, device, closeup_scale):
    dataset = build_plus_dataset(
        labelled_pairs=8,
        crop=dict(type="CropPair", side=(100, 120), around_objects=0),
        closeups=dict(type="CutCloseUps", scale=closeup_scale),
    )
    stems = [*dataset.sampler.labelled, *dataset.sampler.unlabelled]
    resident = ResidentImages.upload(dataset.image_cache.load_all(stems, 2**30), device)
    plan = dataset.plan_batch(BatchKey(1), resident.offsets)
    is_transferred = [torch.is_tensor(image_plan.windows) for image_plan in plan.image_plans]
    assert is_transferred == [False, False, closeup_scale != 1]
    tolerance = 0 if device.type == "cpu" else 2
    assert_close(plan.render(device, resident), dataset[1].to(device), atol=tolerance, rtol=0)


def test_rendering_stays_on_the_device_and_never_waits(build_plus_dataset):
    """A tensor on the meta device has no values, so no operator can depend on them."""
    dataset, device = build_plus_dataset(labelled_pairs=8), torch.device("meta")
    resident = ResidentImages.upload(
        dataset.image_cache.load_all(dataset.sampler.labelled, 2**30), device
    )
    plan = dataset.plan_batch(BatchKey(1), resident.offsets)
    with record_host_waits() as waits:
        batch = plan.render(device, resident)
    assert set(waits) <= {"lift_fresh"}  # the plan's arrays, which are copied asynchronously
    assert all(tensor.is_meta for tensor in iter_tensors(batch))
