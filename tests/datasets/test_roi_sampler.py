from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from act.datasets import roi_sampler
from act.datasets.box_sampler import BACKGROUND
from act.datasets.training import TrainingBatches
from act.ops.roi_crop import crop_rois
from tests.helpers.scenes import compute_centroid, make_labels, make_pair

CROP_CENTRE = np.s_[..., 24, 48]


def build_dataset(**settings):
    labels = make_labels((40, 30, 12, 4, 0, 0))
    pair = make_pair(labels, labels)
    source = SimpleNamespace(  # an unlabelled pair's labels are a KeyError
        images=lambda stem: (pair.rgb, pair.ir), labels={"000": (labels, labels)}.__getitem__
    )
    config = dict(type="CutCloseUps", scale=2, labelled=6, model_labelled=3, background=4)
    dataset = TrainingBatches(
        source, ["000"], ["001"], 0, [], closeups=config, unlabelled_start_step=2, **settings
    )
    proposals = make_labels((40, 30, 12, 8, 0, 2), (40, 30, 12, 8, 0, 1))  # one object, two classes
    dataset.state.set_crop_proposals({"001": proposals})
    return dataset


def test_rois_have_no_crop_proposals_during_burn_in():
    assert build_dataset()[0].rois.classes.tolist() == [0] * 6 + [BACKGROUND] * 4


def test_rois_of_crop_proposals_have_top_class():
    assert build_dataset()[2].rois.classes.tolist() == [0] * 6 + [BACKGROUND] * 4 + [2] * 3


def test_roi_centres_show_background_or_object():
    centres = build_dataset()[2].rois.ir[CROP_CENTRE]
    assert (centres[6:10] == 0).all() and (centres[10:] == 255).all()


def test_hard_negatives_replace_random_background():
    dataset = build_dataset()
    assert (dataset[0].rois.ir[CROP_CENTRE][6:] == 0).all()
    dataset.state.set_hard_negatives({"000": np.array([[40, 30, 12, 4, 0, 0.5]], np.float32)})
    assert (dataset[0].rois.ir[CROP_CENTRE][6:] > 127).all()


def test_roi_deltas_locate_object_in_crop():
    _, ir, _, deltas = build_dataset()[2].rois
    crops = ir[:6].permute(0, 2, 3, 1).numpy()
    for crop, (x, y, w, _, _) in zip(crops, deltas.numpy(), strict=True):
        roi_length = 24 / np.exp(2 * w)
        zoom = 96 / (1.25 * roi_length + 5)
        expected = (48, 24) + np.array([x, y]) * roi_length * zoom
        assert_allclose(compute_centroid(crop), expected, atol=0.7)


def test_detector_without_refinement_head_gets_no_rois():
    assert build_dataset(roi_modalities=())[0].rois is None


@pytest.mark.parametrize("scale", [0.5, 1, 2])
@pytest.mark.parametrize("box", [(40, 30, 24, 8, 0.5), (4, 58, 10, 30, -0.3)])
def test_crops_are_flips_of_the_crop_at_inference(monkeypatch, scale, box):
    monkeypatch.setattr(roi_sampler, "_JITTER_STD", (0, 0, 0, 0))
    noise = np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype=np.uint8)
    image, labels = cv2.resize(noise, (96, 64)), make_labels((*box, 0))
    source = SimpleNamespace(images=lambda stem: (image, image), labels=lambda stem: (labels,) * 2)
    config = dict(type="CutCloseUps", scale=scale, labelled=24, background=0, vertical_flip=True)
    crops = TrainingBatches(source, ["000"], [], 0, [], closeups=config)[0].rois.rgb

    resized = torch.from_numpy(cv2.resize(image, None, fx=scale, fy=scale)).permute(2, 0, 1)
    roi = torch.tensor([box]) * torch.tensor([scale, scale, scale, scale, 1])
    expected = crop_rois(resized[None], roi)
    flipped = torch.cat([expected.flip(axes) for axes in ([], [2], [3], [2, 3])])
    errors, flip_indices = (crops[:, None] - flipped).abs().mean((2, 3, 4)).min(1)
    assert errors.max() < 2 and len(flip_indices.unique()) == 4
