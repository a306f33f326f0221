"""Crop proposal generation: positioning the crops of unlabelled pairs on detected objects."""

from collections.abc import Callable, Sequence
from functools import partial

from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmrotate.registry import HOOKS

from act.datasets.budget import shuffle_by_hash
from act.engine.loops import StepLoop, get_train_loop
from act.engine.prediction_pass import predict_training_pairs
from act.models.semi_supervised.offline_labels import OfflineLabels
from act.runtime.distributed import all_gather_list
from act.structures import Labels
from act.structures.batch import Detections


@HOOKS.register_module()
class ScoutUnlabelled(Hook):
    """Generates crop proposals: after burn-in, the teacher predicts on whole unlabelled pairs.

    Most random crops of a drone image are empty. Proposals position unlabelled crops as labels
    position labelled ones, and are the labels of RoI crops. With `OfflineLabels` they are also the
    pseudo-labels; any other pseudo-labeller runs the teacher on each crop.

    Args:
        threshold: The minimum score of a proposal. `OfflineLabels` has its own.
        most_pairs: The maximum number of pairs. The others get random crops or, with
            `OfflineLabels`, are not used.
        at: When to replace the proposals after burn-in, as numbers of steps or, below 1, fractions
            of the run.
    """

    def __init__(
        self, threshold: float = 0.35, most_pairs: int = 2000, at: Sequence[float] = ()
    ) -> None:
        self.score_threshold = threshold
        self.max_pair_count = most_pairs
        self.milestones = at

    def before_train(self, runner: Runner) -> None:
        """Register the steps at which to replace the proposals."""
        loop = get_train_loop(runner)
        if loop.unlabelled_start_step is not None:
            update_proposals = partial(self._generate_proposals, runner, "Updating the")
            loop.schedule_call(update_proposals, self.milestones, loop.unlabelled_start_step + 1)

    def _select_stems(self, loop: StepLoop, seed: int) -> list[str]:
        """Return the pairs whose proposals a remaining step can use."""
        dataset = loop.dataset
        stems = shuffle_by_hash(loop.context.splits.unlabelled, seed)[: self.max_pair_count]
        if dataset.proposals_are_targets or (
            dataset.roi_sampler and dataset.roi_sampler.proposal_count
        ):
            return stems
        if not dataset.crop.transforms:
            return []
        sampled_stems = dataset.sampler.find_unlabelled_stems(range(loop.iter, loop.max_iters))
        return [stem for stem in stems if stem in sampled_stems]

    def after_burn_in(self, runner: Runner) -> None:
        """Generate the first proposals."""
        self._generate_proposals(runner, "Burn-in is over. Generating")

    def _generate_proposals(self, runner: Runner, message_prefix: str) -> None:
        """Predict the proposals, each process for its shard of the pairs."""
        loop = get_train_loop(runner)
        context = loop.context
        if not (stems := self._select_stems(loop, runner.seed)):
            return
        context.log_message(f"{message_prefix} crop proposals in {len(stems)} unlabelled pairs.")
        threshold = self.score_threshold
        select_labels: Callable[[Detections], Labels] = Detections.to_labels
        if isinstance(teaching := context.model.teaching, OfflineLabels):
            threshold, select_labels = teaching.min_score, teaching.select_labels
        results = predict_training_pairs(
            runner, context.build_predictor(), stems, threshold, "crop proposals"
        )
        proposals = [(stem, select_labels(detections)) for stem, detections in results]
        context.sampling_state.set_crop_proposals(dict(all_gather_list(proposals)))
