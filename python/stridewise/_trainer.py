"""What `stridewise.torch.DataLoader` reads of transformers' Trainer, which does not tell it.

tests/frameworks checks these private names against the real one.
"""

import math
from typing import Any

from . import _callers


def _training_loop() -> dict[str, Any] | None:
    """The locals of the method that is going through an epoch, if Trainer is training."""
    loop = _callers.locals_of("Trainer", "_run_epoch", "_inner_training_loop")
    if loop is not None and "epoch" not in loop:
        raise RuntimeError(
            "this Trainer does not tell which epoch it resumes: use transformers 5.17 or later"
        )
    return loop


def epoch() -> int | None:
    """The epoch that Trainer is in. Before 5.17, it tells no loader that it skips steps of."""
    loop = _training_loop()
    return None if loop is None else int(loop["epoch"])


def is_evaluating() -> bool:
    return _callers.locals_of("Trainer", "evaluation_loop") is not None


def refuse_other_place(step: int, steps: int) -> None:
    """Raises if Trainer resumes at `step` of an epoch of `steps`, but was saved somewhere else."""
    loop = _training_loop()
    saved = None if loop is None else loop["self"].state.epoch
    if loop is None or not saved:
        return
    resumed = loop["epoch"] + step / steps
    if not math.isclose(saved, resumed, abs_tol=0.5 / steps):
        raise ValueError(
            f"the checkpoint was saved at epoch {saved:.4g}, but Trainer resumes at {resumed:.4g}, "
            "so rows would be lost or repeated: resume with the same rows, batch size, ranks and "
            "gradient accumulation, or give ignore_data_skip=True to start the epoch again. The "
            "checkpoints of stridewise.torch.Trainer resume on any ranks"
        )
