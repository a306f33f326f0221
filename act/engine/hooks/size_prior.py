"""Fitting the RoI refinement head's size prior to the labelled pairs."""

import numpy as np
import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmrotate.registry import HOOKS

from act.engine.loops import get_train_loop


@HOOKS.register_module()
class FitSizePrior(Hook):
    """Fits the `SizePrior` of the student and of the teacher, if they have one."""

    def before_train(self, runner: Runner) -> None:
        """Estimate the box sizes, at the scale at which the detector sees whole pairs."""
        loop = get_train_loop(runner)
        model, roi_sampler = loop.context.model, loop.dataset.roi_sampler
        if not (roi_sampler and (prior := model.student.closeups.size_prior)):
            return
        labels = [ir_labels.objects for _, ir_labels in loop.dataset.labels.values()]
        boxes = torch.from_numpy(np.concatenate([objects.boxes for objects in labels]))
        classes = torch.from_numpy(np.concatenate([objects.classes for objects in labels]))
        if prior.fit(boxes * roi_sampler.scale, classes):
            loop.context.log_message(
                "The labelled images have one scale, so box sizes contribute to the scores."
            )
        model.teacher.closeups.size_prior.load_state_dict(prior.state_dict())
