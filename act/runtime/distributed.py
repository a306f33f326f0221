"""Collectives that `mmengine.dist` lacks. All of them also work in a single process."""

import os
from collections.abc import Sequence

import torch
from mmengine.dist import all_gather_object, broadcast_object_list, get_rank, get_world_size
from torch import Tensor, distributed

from act.errors import InputError


def init_distributed(device: torch.device) -> None:
    """Join the process group, if `torchrun` started several processes. Each takes one GPU."""
    is_launched = int(os.environ.get("WORLD_SIZE", 1)) > 1 and "MASTER_ADDR" in os.environ
    if not is_launched or get_world_size() > 1:
        return
    if device.type == "cuda":
        local_rank, gpu_count = int(os.environ["LOCAL_RANK"]), torch.cuda.device_count()
        if local_rank >= gpu_count:
            raise InputError(
                f"LOCAL_RANK is {local_rank}, but the machine has {gpu_count} GPUs: "
                f"start at most {gpu_count} processes on it"
            )
        torch.cuda.set_device(local_rank)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")


def destroy_distributed() -> None:
    """Wait for all ranks, and leave the process group."""
    if get_world_size() > 1:
        distributed.barrier()
        distributed.destroy_process_group()


def shard_items[Item](items: Sequence[Item]) -> Sequence[Item]:
    """Return this rank's contiguous shard of `items`. `all_gather_list` restores their order."""
    rank, world_size = get_rank(), get_world_size()
    return items[len(items) * rank // world_size : len(items) * (rank + 1) // world_size]


def all_gather_list[Item](items: list[Item]) -> list[Item]:
    """Concatenate the `items` of all ranks, in rank order."""
    return [item for shard in all_gather_object(items) for item in shard]


def broadcast_object[Value](value: Value) -> Value:
    """Return rank 0's `value` on every rank."""
    broadcast_object_list(values := [value])
    return values[0]


@torch.no_grad()
def all_reduce_mean(tensors: Sequence[Tensor]) -> None:
    """Replace each tensor, in place, by its mean over the ranks. This is one collective call."""
    if get_world_size() > 1 and tensors:
        distributed.all_reduce(flat := torch.cat([tensor.flatten() for tensor in tensors]))
        means = flat.div_(get_world_size()).split([tensor.numel() for tensor in tensors])
        for tensor, mean in zip(tensors, means, strict=True):
            tensor.copy_(mean.view_as(tensor))
