"""Checks that torch.distributed's ranks can divide a DataLoader's rows among themselves."""

import gc
import json
import os
import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

from torch import distributed
from torch.distributed.device_mesh import DeviceMesh

from . import _callers

# How long a rank waits to hear of the others. One that comes later still finds any difference.
_PATIENCE_SECONDS = 10
_NAP_SECONDS = 0.02
_NAMING_FRAMES = 3
# What Lightning, accelerate, transformers and torchtitan call the axes of a device mesh along
# which ranks work on one batch together.
_SHARING_AXES = {"tp", "tensor_parallel", "cp", "context_parallel", "pp", "pipeline_parallel"}

_loaders_made: Counter[str] = Counter()


def is_in_group() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def is_in_distributed_checkpoint() -> bool:
    """Whether torch.distributed.checkpoint is among the callers."""
    modules = (str(frame.f_globals.get("__name__")) for frame in _callers.frames())
    return any(name.startswith("torch.distributed.checkpoint") for name in modules)


def name_loader() -> str:
    """A name that a new loader has on every rank: where it is made, and how many were before it.

    A count of all loaders would not do, since one rank may make some of its own.
    """
    calls = []
    for frame, _ in zip(_callers.frames(), range(_NAMING_FRAMES), strict=False):
        calls.append(f"{frame.f_code.co_name}:{frame.f_lineno}")
        if frame.f_code.co_name == "<module>":
            break
    place = "/".join(calls)
    _loaders_made[place] += 1
    return f"{place}/{_loaders_made[place]}"


def refuse_other_settings(loader_name: str, settings: Mapping[str, Any]) -> None:
    """Raises if the loader of that name has other `settings` on another rank.

    The ranks meet in the group's store. A collective would hang, or be taken for part of another,
    if one rank looked at a batch alone.
    """
    if distributed.get_backend() == "fake":
        return
    store, ranks = distributed.distributed_c10d._get_default_store(), distributed.get_world_size()
    # torchrun's store outlives the ranks that it restarts.
    key = f"stridewise/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}/{ranks}/{loader_name}"
    first = json.loads(store.compare_set(f"{key}/settings", "", json.dumps(settings)))
    differing = sorted(
        name for name in {*first, *settings} if first.get(name) != settings.get(name)
    )
    if differing:
        store.set(f"{key}/differing", ", ".join(differing))
    arrived, deadline = store.add(f"{key}/arrived", 1), time.monotonic() + _PATIENCE_SECONDS
    while arrived < ranks and not differing and time.monotonic() < deadline:
        time.sleep(_NAP_SECONDS)
        arrived = store.add(f"{key}/arrived", 0)
    if store.check([f"{key}/differing"]):
        raise ValueError(
            f"the ranks' DataLoaders differ in {store.get(f'{key}/differing').decode()}, so their "
            "shares would lose some rows and repeat others: give every rank the same table, seed "
            "and options. If each has a table of its own, give world_size=1"
        )


def gather_states(state: Mapping[str, Any], share: tuple[int, int]) -> list[Mapping[str, Any]]:
    """Each data rank's `state`, in their order. Every process of the group must call this."""
    rank, world_size = share
    gathered: list[Any] = [(rank, state)]
    if world_size > 1 and is_in_group():
        gathered = [None] * distributed.get_world_size()
        distributed.all_gather_object(gathered, (rank, state))
    # Processes that work on the same batches have the same rank, and the same state.
    states = dict(gathered)
    if len(states) != world_size:
        raise ValueError(
            f"only {len(states)} of the loader's {world_size} ranks are in torch.distributed's "
            "group, so not all states can be gathered: use a DataLoader, and save each rank's state"
        )
    return [states[rank] for rank in range(world_size)]


def refuse_meshes_that_share_batches() -> None:
    """Raises if a device mesh shows that torch.distributed's rank is not the data rank."""
    # Nothing lists a program's meshes, and that of a finished run may be waiting to be collected.
    if _find_sharing_axis() is None:
        return
    gc.collect()
    if (axis := _find_sharing_axis()) is not None:
        raise ValueError(
            f'the ranks along axis "{axis}" of the device mesh must get the same batches: give the '
            "DataLoader the rank and world_size of the data-parallel axis, which in Lightning are "
            'mesh["data_parallel"].get_local_rank() and mesh["data_parallel"].size()'
        )


def _find_sharing_axis() -> str | None:
    for found in gc.get_objects():
        # Unlike isinstance, this wakes no lazy proxy.
        if issubclass(type(found), DeviceMesh):
            for number, axis in enumerate(found.mesh_dim_names or ()):
                if axis in _SHARING_AXES and found.size(number) > 1:
                    return str(axis)
    return None
