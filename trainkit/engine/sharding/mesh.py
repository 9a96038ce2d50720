"""Which ranks share one copy of the model."""

import socket
from itertools import groupby

import torch
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh

from trainkit.foundations.errors import UsageError
from trainkit.foundations.group import Group


def mesh_for(device: torch.device, group: Group, shard_across: int | str | None) -> DeviceMesh:
    """The last axis runs over the shards. With several copies, an axis over those comes first. Collective."""
    shards = _ranks_on_a_node(group) if shard_across == "node" else int(shard_across or group.size)
    if group.size % shards:
        raise UsageError(
            f"trainer.shard_across={shard_across} does not divide the {group.size} processes into equal groups. "
            "Choose a number that does, or null for all."
        )
    if shards == group.size:
        return DeviceMesh.from_group(group.tensors, device.type, mesh_dim_names=("shard",))
    return init_device_mesh(device.type, (group.size // shards, shards), mesh_dim_names=("replicate", "shard"))


def _ranks_on_a_node(group: Group) -> int:
    counts = [len(list(ranks)) for _, ranks in groupby(group.gather(socket.gethostname()))]
    if len(set(counts)) > 1:
        raise UsageError(
            f"trainer.shard_across=node needs as many ranks on each node, and they have {counts}. Give a number."
        )
    return counts[0]
