"""What `stridewise.torch.DataLoader` reads of Lightning's loops, which do not tell it.

tests/frameworks checks these private names against the real ones.
"""

from typing import Any

from . import _callers


def fit_loop() -> Any:
    """The loop that is beginning an epoch of training, or None."""
    loop = _callers.locals_of("_FitLoop", "on_advance_start")
    return None if loop is None else loop["self"]


def is_evaluating() -> bool:
    return _callers.locals_of("_EvaluationLoop", "run") is not None


def is_fabric() -> bool:
    return _callers.locals_of("_FabricDataLoader", "__iter__") is not None


def batches_taken(loop: Any, batches: int) -> int:
    """How many of an epoch's `batches` are used, under `limit_train_batches`."""
    limit = loop.trainer.limit_train_batches
    return min(batches, limit) if isinstance(limit, int) else int(batches * limit)


def refuse_the_same_rows(loop: Any, taken: int) -> None:
    """Raises if several epochs would each be the first `taken` batches, unless that is the aim."""
    trainer = loop.trainer
    ends_within = 0 <= trainer.max_steps * trainer.accumulate_grad_batches <= taken
    if trainer.max_epochs != 1 and not ends_within and not trainer.overfit_batches:
        raise ValueError(
            f"under limit_train_batches every epoch would be the same first {taken} batches, and "
            f"no other row would ever be used: give the DataLoader steps={taken}, or shuffle=True"
        )


def recount(saved_step: int, step: int) -> None:
    """Moves Lightning's count of an epoch's batches from `saved_step` to `step`, if it is resuming.

    It ends the epoch when that count reaches `len`, so the two must be of the same ranks.
    """
    loop = _callers.locals_of("_FitLoop", "_load_combined_loader_states")
    if loop is None:
        return
    counts = loop["self"].epoch_loop.batch_progress.current
    if counts.ready == saved_step:
        for name in ("ready", "started", "processed", "completed"):
            setattr(counts, name, getattr(counts, name) + step - saved_step)
