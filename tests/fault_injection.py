"""A hook that injects the fault named by the environment variable INJECTED_FAULT."""

import os
import signal
import time

import torch
from mmengine.dist import get_rank, get_world_size
from mmengine.hooks import Hook
from mmrotate.registry import HOOKS

from act import serialization
from act.structures.batch import PADDING


def _kill_during_write(tensors, path, metadata):
    path.write_bytes(b"half")
    os.kill(os.getpid(), signal.SIGKILL)


@HOOKS.register_module()
class InjectFault(Hook):
    priority = "LOWEST"

    def before_train(self, runner):
        self.fault = os.environ.get("INJECTED_FAULT", "")
        self.is_injecting_nan = False
        self.run_directory = runner.train_loop.context.run_directory
        runner.model.student.backbone.rgb.bn1.register_forward_hook(self._inject_nan)
        if self.fault == "full disk":
            import resource  # Windows lacks it

            resource.setrlimit(resource.RLIMIT_FSIZE, (400_000, 400_000))
        if self.fault == "uneven ranks" and get_rank() == 1:
            runner.model.teaching.threshold = 1.0

    def _inject_nan(self, module, inputs, output):
        return output * torch.nan if self.is_injecting_nan else output

    def before_train_iter(self, runner, batch_idx, data_batch):
        step = batch_idx + 1
        self.is_injecting_nan = self.fault in (f"NaN in step {step}", "NaN in every step")
        if self.fault == f"SIGTERM to all in step {step}":
            os.killpg(0, signal.SIGTERM)
            time.sleep(0.3)  # long enough for an unprotected worker to die
        elif self.fault == f"SIGTERM to rank 1 in step {step}" and get_rank() == 1:
            os.kill(os.getpid(), signal.SIGTERM)
        elif self.fault == f"hang in step {step}":
            (self.run_directory / "hanging").touch()
            time.sleep(100)
        elif self.fault == f"SIGKILL while saving step {step}":
            serialization.save_file = _kill_during_write
        elif self.fault == "out of memory":
            torch.empty(2**50)
        elif self.fault == "uneven ranks" and get_rank() == 1:
            self.is_injecting_nan = step == 4
            for targets in (data_batch.labelled.rgb_targets, data_batch.labelled.ir_targets):
                targets.classes.fill_(PADDING)

    def after_val_iter(self, runner, batch_idx):
        if self.fault == "SIGINT to all in validation":
            os.killpg(0, signal.SIGINT)

    def after_train(self, runner):
        if get_world_size() > 1:
            torch.save(runner.model.state_dict(), self.run_directory / f"rank_{get_rank()}.pt")
