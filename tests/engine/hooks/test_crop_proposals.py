from itertools import pairwise

import pytest
from mmengine.hooks import Hook

from act.engine.hooks.crop_proposals import ScoutUnlabelled
from act.inference.backends.pytorch import TorchPredictor
from tests.helpers.runs import TINY_PLUS_CONFIG, build_runner


class RecordProgress(Hook):
    def __init__(self):
        self.counts = []

    def after_pass_iter(self, runner, title, completed, total):
        self.counts.append((completed, total))


class RecordPseudoLabels(Hook):
    def __init__(self):
        self.proposals, self.label_counts = [], []

    def after_train_iter(self, runner, batch_idx, data_batch=None, outputs=None):
        self.proposals.append(runner.train_loop.context.sampling_state.crop_proposals)
        self.label_counts.append(outputs.get("pseudo_labels"))


@pytest.fixture
def runner(demo, tmp_path):
    """A runner whose last step samples 2 of its 8 unlabelled pairs."""
    runner = build_runner(demo, tmp_path, {"default_hooks.progress": None})
    runner.train_loop.context.step = runner.train_loop.max_iters - 1
    return runner


def test_proposals_cover_only_sampled_pairs_in_one_batch_with_progress(runner, monkeypatch):
    batch_sizes = []
    predict_batch = TorchPredictor.predict_batch

    def record_batch(predictor, pairs, threshold):
        batch_sizes.append(len(pairs))
        return predict_batch(predictor, pairs, threshold)

    monkeypatch.setattr(TorchPredictor, "predict_batch", record_batch)
    runner.register_hook(hook := RecordProgress())
    ScoutUnlabelled(threshold=1e-5).after_burn_in(runner)
    loop = runner.train_loop
    expected = loop.dataset.sampler.find_unlabelled_stems(range(loop.iter, loop.max_iters))
    assert loop.context.sampling_state.crop_proposals.keys() == expected
    assert batch_sizes == [2]
    assert hook.counts == [(1, 2), (2, 2)]


def test_no_proposals_are_generated_without_crops(runner):
    runner.train_loop.dataset.crop.transforms.clear()
    ScoutUnlabelled().after_burn_in(runner)
    assert not runner.train_loop.context.sampling_state.crop_proposals


def test_offline_pseudo_labels_are_replaced_at_milestones_after_burn_in(demo, tmp_path):
    overrides = {"default_hooks.scouting.at": [1, 4], "default_hooks.mining": None}
    runner = build_runner(demo, tmp_path, overrides, TINY_PLUS_CONFIG)
    runner.register_hook(hook := RecordPseudoLabels())
    runner.train()
    is_replaced = [after is not before for before, after in pairwise(hook.proposals)]
    assert is_replaced == [False, True, False, True, False]
    assert all(hook.label_counts[2:])
