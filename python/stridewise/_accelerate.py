"""What `stridewise.torch.DataLoader` does in accelerate's stead.

It leans on private names of accelerate, which tests/frameworks checks against the real one.
Nothing here imports accelerate unless the program has.
"""

import sys
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import torch

from . import _callers
from ._native import Loader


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


def gathers_from(share: tuple[int, int]) -> bool:
    """Whether accelerate's processes are just the ranks that divide the rows."""
    from accelerate.state import PartialState

    return share == (PartialState().process_index, PartialState().num_processes)


class _Pass:
    """What accelerate asks of the loader whose pass is under way, and what `_gather` does."""

    # Gradients are applied after an epoch's last batch, however few have accumulated.
    end_of_dataloader = False
    # There `gather_for_metrics` keeps so many rows, or with 0 all of them.
    remainder = 0
    # Whether the ranks' batches may have different counts of rows.
    is_ragged = False
    # Whether all ranks have one count of batches.
    is_even = True
    # Whether this rank's batch only makes up that count.
    is_repeat = False


def _ragged_pass() -> _Pass | None:
    from accelerate.state import GradientState

    current = GradientState().active_dataloader
    return current if isinstance(current, _Pass) and current.is_ragged else None


def _refuse_uneven_counts(current: _Pass) -> None:
    if not current.is_even:
        raise ValueError(
            'under uneven="allow" some ranks have a batch more, and would wait for ever to gather '
            "it: leave out uneven, and each row is still counted once"
        )


def _gather(current: _Pass, data: Any, as_objects: bool) -> Any:
    """All ranks' rows of `data`, however many each has, but for those of a repeated batch."""
    from accelerate.utils import gather, gather_object, recursively_apply

    def rows(tensor: torch.Tensor) -> torch.Tensor:
        own = (tensor if tensor.ndim else tensor[None])[: 0 if current.is_repeat else None]
        counts = gather(torch.tensor([len(own)], device=own.device)).tolist()
        padding = own.new_zeros(max(counts) - len(own), *own.shape[1:])
        parts = gather(torch.cat([own, padding])).tensor_split(len(counts))
        return torch.cat([part[:count] for part, count in zip(parts, counts, strict=True)])

    _refuse_uneven_counts(current)
    try:
        recursively_apply(lambda tensor: tensor, data, error_on_other_type=True)
    except TypeError:
        as_objects = True
    if as_objects:
        return gather_object([] if current.is_repeat else data)
    return recursively_apply(rows, data)


def _gather_for_metrics(accelerator: Any, input_data: Any, use_gather_object: bool = False) -> Any:
    if (current := _ragged_pass()) is not None:
        return _gather(current, input_data, use_gather_object)
    return type(accelerator).gather_for_metrics(accelerator, input_data, use_gather_object)


def let_gather_ragged_batches() -> None:
    """Wraps `gather_for_metrics` of the Accelerator that is preparing a loader.

    Its own needs one shape on all ranks, and can only cut a tail off the last step. No filling can
    give it that under a budget, where every step has its own counts of rows.
    """
    preparing = _callers.locals_of("Accelerator", "prepare_data_loader")
    if preparing is not None and preparing["self"].num_processes > 1:
        preparing["self"].gather_for_metrics = partial(_gather_for_metrics, preparing["self"])


def _gather_in_trainer(trainer: Any, data: Any) -> Any:
    as_objects = trainer.args.eval_use_gather_object
    loop = _callers.locals_of("Trainer", "evaluation_loop")
    if (current := _ragged_pass()) is None or loop is None:
        return trainer.accelerator.gather_for_metrics(data, use_gather_object=as_objects)
    # Trainer gathers a batch's mean loss first, repeated as often as its own arguments have rows in
    # a batch. Until that is done, its variable is still the mean.
    if getattr(loop.get("losses"), "ndim", None) == 0 and loop.get("observed_batch_size"):
        data = loop["losses"].repeat(loop["observed_batch_size"])
    return _gather(current, data, as_objects)


def _filled(entry: Any, size: int) -> Any:
    """An entry of a batch, with its rows repeated until there are `size`."""
    if isinstance(entry, int) or len(entry) == size:
        return entry
    copies = -(-size // len(entry))
    return (entry * copies if isinstance(entry, list) else torch.cat([entry] * copies))[:size]


def as_prepared(
    loader: Loader,
    batches: Iterator[Any],
    *,
    share: tuple[int, int],
    fill_to: int | None,
    is_pinned: bool,
) -> Iterator[Any]:
    """Does for a pass of `loader` what a loader of accelerate's would do.

    With `fill_to`, the last step's batches all get so many rows, if all earlier ones have.
    """
    from accelerate.state import GradientState, PartialState
    from accelerate.utils import send_to_device

    current = _Pass()
    steps = len(loader)
    current.is_even, ends_in_repeat, last_rows = loader._last_step()
    evaluation = _callers.locals_of("Trainer", "evaluation_loop")
    # Trainer sees only each batch's mean loss, from which filled rows could not be taken out again.
    if last_rows is None or evaluation is not None:
        fill_to = None
    current.is_ragged = fill_to is None and gathers_from(share)
    if evaluation is not None and current.is_ragged:
        _refuse_uneven_counts(current)
        # Trainer puts its own function back when the evaluation ends.
        evaluation["self"].gather_function = partial(_gather_in_trainer, evaluation["self"])
    GradientState()._add_dataloader(current)
    try:
        for batch in batches:
            current.end_of_dataloader = loader._step == steps
            current.is_repeat = current.end_of_dataloader and ends_in_repeat
            if current.end_of_dataloader and fill_to is not None and last_rows is not None:
                current.remainder = last_rows % (fill_to * share[1])
                batch = {name: _filled(entry, fill_to) for name, entry in batch.items()}
            yield send_to_device(batch, PartialState().device, non_blocking=is_pinned)
    finally:
        GradientState()._remove_dataloader(current)
