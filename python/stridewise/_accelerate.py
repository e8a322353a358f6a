"""What `stridewise.torch.DataLoader` does in accelerate's stead.

It leans on private names of accelerate, which tests/frameworks/test_frameworks.py checks against the real one.
Nothing here imports accelerate unless the program has.
"""

import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch

from . import _callers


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


class EarlyLength:
    """A loader's `len` that was taken before `prepare`, which is now under way.

    torch's would have counted all ranks' batches then, and a prepared scheduler relies on that: it
    steps once for each rank.
    """

    def __init__(self) -> None:
        preparing = _callers.locals_of("Accelerator", "prepare_data_loader")
        # The Accelerator's own list, to which it adds each scheduler that it prepares.
        self._schedulers = [] if preparing is None else preparing["self"]._schedulers

    def refuse_schedulers(self) -> None:
        """Raises if a scheduler that may have been made from it has been prepared."""
        if any(one.step_with_optimizer and not one.split_batches for one in self._schedulers):
            raise ValueError(
                "len(loader) was taken before prepare, but unlike torch's it was already this "
                "rank's count. A prepared scheduler steps once for each rank, so one made from it "
                "would end too soon: prepare the loader first, and then give the scheduler "
                "len(loader) * accelerator.num_processes steps an epoch"
            )


class Ending(NamedTuple):
    """How an epoch's rows run out, for `gather_for_metrics`."""

    # For each step at which the ranks' batches end in repeats, the real rows that come first.
    remainders: Mapping[int, int]
    # The rows that a short batch is filled to, so that all ranks gather one shape.
    fill_to: int | None


def find_ending(rows: int, batch_size: int, ranks: int, *, is_stream: bool, fills: bool) -> Ending:
    """The ending of an epoch of `rows`, under `uneven="repeat"`.

    The first ranks have any odd batches, and the others repeat one. The only short batch is a
    Table's last, or in a stream the last of the last rank, which may be a step earlier.
    """
    batches, lacking = -(-rows // batch_size), -rows % batch_size
    last_step, real = divmod(batches - 1, ranks)
    remainders = {last_step: (real + 1) * batch_size}
    is_earlier = is_stream and last_step > 0 and real + 1 < ranks
    short_step = last_step - is_earlier
    remainders[short_step] = remainders.get(short_step, ranks * batch_size) - lacking
    trimmed = {step: kept for step, kept in remainders.items() if kept < ranks * batch_size}
    return Ending(trimmed, batch_size if fills else None)


def gathers_from(share: tuple[int, int]) -> bool:
    """Whether accelerate's processes are just the ranks that divide the rows."""
    from accelerate.state import PartialState

    return share[1] > 1 and share == (PartialState().process_index, PartialState().num_processes)


class _Progress:
    """What accelerate asks of the loader whose pass is under way."""

    is_last = False
    # `gather_for_metrics` keeps so many rows, or with 0 all of them.
    remainder = 0

    @property
    def end_of_dataloader(self) -> bool:
        """Gradients are applied after an epoch's last batch, however few have accumulated.

        `gather_for_metrics` trims only there, so it alone is told so of an earlier step too.
        """
        if self.is_last or not self.remainder:
            return self.is_last
        return _callers.locals_of("Accelerator", "gather_for_metrics") is not None


def _filled(entry: Any, size: int) -> Any:
    """An entry of a batch, with its rows repeated until there are `size`."""
    if len(entry) == size:
        return entry
    copies = -(-size // len(entry))
    return (entry * copies if isinstance(entry, list) else torch.cat([entry] * copies))[:size]


def as_prepared(
    batches: Iterator[dict[str, Any]], steps: range, ending: Ending | None, is_pinned: bool
) -> Iterator[dict[str, Any]]:
    """Does for the batches of an epoch's last `steps` what a loader of accelerate's would do."""
    from accelerate.state import GradientState, PartialState
    from accelerate.utils import send_to_device

    device, gradients, progress = PartialState().device, GradientState(), _Progress()
    remainders, fill_to = ending or Ending({}, None)
    gradients._add_dataloader(progress)
    try:
        for step, batch in enumerate(batches, start=steps.start):
            progress.is_last, progress.remainder = step == steps.stop - 1, remainders.get(step, 0)
            if fill_to is not None:
                batch = {name: _filled(entry, fill_to) for name, entry in batch.items()}
            yield send_to_device(batch, device, non_blocking=is_pinned)
    finally:
        gradients._remove_dataloader(progress)
