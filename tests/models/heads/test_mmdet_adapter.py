import pytest
import torch
from torch.testing import assert_close

from act.config.stock import convert_stock_model
from act.models.detectors.pair_detector import DetectionBranch
from act.models.head import sum_losses
from act.structures import IGNORED
from act.structures.batch import PADDING, Targets
from tests.helpers.stock import shrink_detector

CONFIG_NAMES = dict(
    atss="rotated_atss/rotated-atss-le90_r50_fpn_1x_dota",
    csl="csl/rotated-retinanet-rbox-le90_r50_fpn_csl-gaussian_amp-1x_dota",
    fcos="rotated_fcos/rotated-fcos-le90_r50_fpn_kld_1x_dota",
    r3det="r3det/r3det-refine-oc_r50_fpn_1x_dota",
    rtmdet="rotated_rtmdet/rotated_rtmdet_tiny-3x-dota",
    s2anet="s2anet/s2anet-le135_r50_fpn_1x_dota",
    oriented_rcnn="oriented_rcnn/oriented-rcnn-le90_r50_fpn_1x_dota",
    gliding_vertex="gliding_vertex/gliding-vertex-qbox_r50_fpn_1x_dota",
)
DENSE_NAMES = list(CONFIG_NAMES)[:-2]


def build_branch(name):
    """Return a small neck and head, and feature maps of two 100×70 images."""
    detector = convert_stock_model(CONFIG_NAMES[name])["detector"]
    shrink_detector(detector)
    strides = detector["backbone"]["strides"]
    branch = DetectionBranch(detector["neck"], detector["head"], [8] * len(strides), 3)
    return branch, [torch.randn(2, 8, -(-70 // stride), -(-100 // stride)) for stride in strides]


@pytest.mark.parametrize("name", DENSE_NAMES)
def test_positions_contain_the_candidates_of_the_library(name):
    branch, feature_maps = build_branch(name)
    with torch.no_grad():
        outputs = branch.eval()(feature_maps)
        boxes, scores, *_ = branch.head.positions(outputs)
        expected = branch.head.candidates(outputs, 0)[1]
    box_errors = (boxes[1, :, None] - expected.boxes).abs().amax(2)
    score_errors = (scores[1][:, expected.classes] - expected.scores).abs()
    assert len(expected.scores) > 10
    assert (box_errors + 100 * score_errors).amin(0).max() < 1e-3


def test_dense_box_without_area_scores_zero():
    branch, feature_maps = build_branch("fcos")
    outputs = branch.eval()(feature_maps)
    distances = outputs[branch.head.levels].detach()  # to the left, top, right and bottom edge
    distances[0, :, 0, :2] = torch.tensor([[0.0, 2, 0, 2], [1, 2, 3, 2]]).T
    boxes, scores = branch.head.dense(outputs)
    assert_close(boxes[0, :2, 2:4], torch.tensor([[0.1, 4], [4, 4]]))
    assert scores[0, :2].any(1).tolist() == [False, True]


def test_initial_rtmdet_boxes_have_positive_sizes():
    branch, feature_maps = build_branch("rtmdet")
    assert branch.head.positions(branch(feature_maps)).boxes[..., 2:4].min() > 0


def test_fcos_positions_are_equal_in_training_mode():
    branch, feature_maps = build_branch("fcos")
    actual, expected = (
        branch.train(mode).head.positions(branch(feature_maps)) for mode in (True, False)
    )
    assert_close(actual, expected)


@pytest.mark.parametrize("name", CONFIG_NAMES)
def test_every_parameter_gets_a_finite_gradient_without_boxes(name):
    """`DistributedDataParallel` needs this, and a batch may have no pseudo-label."""
    branch, feature_maps = build_branch(name)
    targets = Targets(torch.ones(2, 1, 5), torch.full((2, 1), PADDING))
    sum_losses(branch.head.loss(branch(feature_maps), targets)).backward()
    assert all(parameter.grad.isfinite().all() for parameter in branch.parameters())


@pytest.mark.parametrize("name", ["csl", "fcos", "rtmdet"])
def test_ignored_region_gets_no_class_gradient(name):
    """At stride 8, the region covers rows 1 to 5 and columns 1 to 10. The box is in one cell."""
    branch, feature_maps = build_branch(name)
    boxes = torch.tensor([[48.0, 28, 78, 38, 0], [28, 28, 7, 7, 0]]).expand(2, -1, -1)
    targets = Targets(boxes, torch.tensor([[IGNORED, PADDING], [IGNORED, 0]]))
    outputs = branch(feature_maps)
    (gradient,) = torch.autograd.grad(branch.head.loss(outputs, targets)["cls"], outputs[0])
    expected = torch.ones(2, 12, 16, dtype=torch.bool)
    expected[:, 1:6, 1:11] = False
    expected[1, 3, 3] = True
    assert torch.equal(gradient.any(1), expected)


def test_roi_head_gets_no_proposal_in_an_ignored_region():
    branch, feature_maps = build_branch("oriented_rcnn")
    rois = []
    extractor = branch.head.roi_head.bbox_roi_extractor
    extractor.register_forward_pre_hook(lambda _, inputs: rois.append(inputs[1]))
    left_half = torch.tensor([0.0, 48, 128, 400, 0]).expand(2, 1, 5)
    branch.head.loss(branch(feature_maps), Targets(left_half, torch.tensor([[IGNORED], [PADDING]])))
    image_indices, x = rois[0][:, :2].T
    assert x[image_indices == 1].min() < 64 < x[image_indices == 0].min()
