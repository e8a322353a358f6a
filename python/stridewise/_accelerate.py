"""What `stridewise.torch.DataLoader` does in accelerate's stead.

It leans on private names of accelerate, which tests/test_frameworks.py checks against the real one.
Nothing here imports accelerate unless the program has.
"""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

EARLY_LENGTH = (
    "len(loader) was taken before prepare, but unlike torch's it was already this rank's count. A "
    "prepared scheduler steps once for each rank, so one made from it would end too soon: prepare "
    "the loader first, and give the scheduler len(loader) * accelerator.num_processes an epoch"
)


def _state() -> Mapping[str, Any]:
    module = sys.modules.get("accelerate.state")
    return {} if module is None else module.AcceleratorState._shared_state


def is_running() -> bool:
    """Whether the program has made an Accelerator, as Trainer does too."""
    return bool(_state())


def refuse_ranks_that_share_batches() -> None:
    """Raises if torch.distributed's rank is known not to be the data rank."""
    parallelism = _state().get("parallelism_config")
    sharers = 1 if parallelism is None else parallelism.tp_size * parallelism.cp_size
    if sharers > 1:
        raise ValueError(
            f"under this tensor or context parallelism, {sharers} ranks must get the same batches: "
            f"give the DataLoader rank=accelerator.process_index // {sharers} and "
            f"world_size=accelerator.num_processes // {sharers}"
        )


class _Progress:
    """What accelerate asks of the loader whose pass is under way."""

    # Gradients are applied after an epoch's last batch, however few have accumulated.
    end_of_dataloader = False
    # `gather_for_metrics` trims nothing.
    remainder = -1


def as_prepared(
    batches: Iterator[dict[str, Any]], count: int, is_pinned: bool
) -> Iterator[dict[str, Any]]:
    """Does for `count` batches what a loader that accelerate had prepared would do."""
    from accelerate.state import GradientState, PartialState
    from accelerate.utils import send_to_device

    device, gradients, progress = PartialState().device, GradientState(), _Progress()
    gradients._add_dataloader(progress)
    try:
        for number, batch in enumerate(batches, start=1):
            progress.end_of_dataloader = number == count
            yield send_to_device(batch, device, non_blocking=is_pinned)
    finally:
        gradients._remove_dataloader(progress)
