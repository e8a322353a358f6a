"""A Loader in the shape that training frameworks expect.

Frameworks reach past a DataLoader into its parts: Lightning tells only the sampler of a new epoch,
and accelerate resumes by building a plain DataLoader from the dataset and the sampler. So the logic
lives in those two. They look map-style, but an index is the number of a step in the epoch.
"""

import json
import warnings
from collections.abc import Generator, Iterator, Mapping, Sequence, Sized
from contextlib import suppress
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import torch
from torch import distributed
from torch.utils import data

from . import _accelerate, _lightning, _ranks, _trainer
from ._native import Field, Loader, Mix, Table

if TYPE_CHECKING:
    from ._native.loader import _Report
    from ._transformers import SaveLoader as SaveLoader  # noqa: PLC0414
    from ._transformers import Trainer as Trainer  # noqa: PLC0414

# `Trainer` and `SaveLoader` are left out, so that importing these needs no transformers.
__all__ = ["DataLoader", "ElasticLoader", "load_loader"]

# A dict of tensors, unless a transform has made something else of it.
_Batch: TypeAlias = Any
_State: TypeAlias = Mapping[str, Any]

_NO_WORKERS = "batches are made on threads, not in workers, and prefetch says how many ahead"
_NO_SAMPLER = "shuffle, indices and bucket_by choose the rows, and each rank takes its own share"
# The options of torch's DataLoader that a program brings along, and what takes their place.
_REPLACED_OPTIONS = {
    "num_workers": _NO_WORKERS,
    "persistent_workers": _NO_WORKERS,
    "prefetch_factor": _NO_WORKERS,
    "worker_init_fn": _NO_WORKERS,
    "multiprocessing_context": _NO_WORKERS,
    "sampler": _NO_SAMPLER,
    "batch_sampler": _NO_SAMPLER,
    "collate_fn": "fields say how rows become a batch",
    "generator": "seed fixes the order",
}
# With any of these, not only an epoch's last batch may have fewer rows than `batch_size`, or the
# batch's entries need not have an item for each row.
_RAGGED_OPTIONS = ("max_tokens", "pack_to", "group_by", "transform")


class DataLoader(data.DataLoader[_Batch]):
    """A `Loader` of torch's tensors, for a plain loop, Lightning, accelerate or Trainer.

    `table` is a Table, a LazyTable or a Mix. `options` are those of `stridewise.Loader`, such as
    `batch_size`, `max_tokens`, `pack_to`, `shuffle` and `seed`, and must be equal on all ranks.
    `rank` and `world_size` come from torch.distributed when the loader is used, unless they are
    given. The first pass then raises if the ranks' tables or options differ, or if they are
    tensor-parallel. `len` is this rank's count of batches. Frameworks measure it once, so `steps`
    is required where it is unknown or varies by epoch.

    Evaluation counts each row once, also through accelerate's `gather_for_metrics` and in Trainer.
    """

    # accelerate's `save_state` and `load_state` then include this loader.
    use_stateful_dataloader = True

    def __init__(self, table: object, fields: Mapping[str, Field], **options: Any) -> None:
        for name, instead in _REPLACED_OPTIONS.items():
            if name in options:
                raise TypeError(f"leave out {name}: {instead}")
        if options.setdefault("format", "torch") != "torch":
            raise ValueError("a DataLoader gives torch's format: use a Loader for any other")
        self._steps = _Steps(table, fields, options)
        self._has_told_its_share = False
        super().__init__(
            self._steps,
            batch_size=None,
            sampler=_StepSampler(self._steps),
            collate_fn=_unchanged,
            # Starting a pass would otherwise draw from torch's generator, and so change dropout.
            generator=torch.Generator(),
        )

    @property
    def epoch(self) -> int:
        """The current epoch, from 0. A finished pass advances it."""
        return self._steps.loader().epoch

    def set_epoch(self, epoch: int) -> None:
        """Makes the next pass that of `epoch`. If a loaded state is in it, the position is kept."""
        self._steps.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that was yielded, as `Loader.state_dict` gives it."""
        loader = self._steps.loader()
        # accelerate has every rank write its state to the same file at the same time, and
        # torch.distributed.checkpoint takes each entry from whichever rank it likes.
        is_one_file = self._steps.serves_accelerate and self.use_stateful_dataloader
        if is_one_file or _ranks.is_in_distributed_checkpoint():
            return loader._common_state_dict()
        return loader.state_dict()

    def load_state_dict(self, state: _State | Sequence[_State], *, reshard: bool = False) -> None:
        """Makes the next pass go on from `state`, on any number of ranks, as a Loader's does.

        It also takes the state of an `ElasticLoader`.
        """
        if isinstance(state, Mapping) and "ranks" in state:
            state = json.loads(state["ranks"])
        try:
            self._steps.load_state_dict(state, reshard)
        except ValueError as error:
            if "reshard=True" in str(error) or "list of all" in str(error):
                error.add_note(
                    "Where a framework saves and loads the state, use stridewise.torch."
                    "ElasticLoader in place of DataLoader. It saves all ranks' states, and reshards."
                )
            raise

    def skip(self, n: int) -> None:
        """Passes over this rank's next `n` batches without making them, as `Loader.skip` does."""
        self._steps.loader().skip(n)

    def report(self) -> "_Report":
        """Where this rank's time went, as `Loader.report` gives it."""
        return self._steps.loader().report()

    def __len__(self) -> int:
        count = super().__len__()
        self._has_told_its_share |= self._steps.is_divided_unasked()
        self._steps.check_early_length()
        return count

    def __iter__(self) -> Iterator[_Batch]:  # type: ignore[override]
        return self._steps.one_pass()

    def __getitems__(self, indices: object) -> NoReturn:
        # torch calls this on what it was given as a dataset.
        raise TypeError(
            "a DataLoader is not a dataset: iterate it as it is. In transformers' Trainer, return "
            "it from get_train_dataloader, or give train_dataset=table and data_collator=Collator"
        )

    def __repr__(self) -> str:
        loader, (rank, world_size) = self._steps.loader(), self._steps.share
        return f"<DataLoader for rank {rank} of {world_size}, over {loader!r}>"

    @property
    def _is_accelerate_prepared(self) -> bool:
        # Only accelerate's `prepare_data_loader` asks this. On hearing yes it does not divide this
        # rank's share among the ranks again, but it also leaves its other work to the loader.
        if _accelerate.is_running() and not self._steps.serves_accelerate:
            self._steps.serves_accelerate = True
            if self._has_told_its_share:
                self._steps.early_length = _accelerate.EarlyLength()
        _accelerate.let_gather_ragged_batches()
        return True

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, is_prepared: bool) -> None:
        """`Accelerator.prepare` assigns this when it is done."""


class ElasticLoader(DataLoader):
    """A `DataLoader` whose state is that of all ranks, for frameworks that save only one.

    Packed and mapped streams then resume without reading earlier rows again, and on any number of
    ranks. Every rank must call `state_dict` together, as Lightning, accelerate's `save_state` and
    torch.distributed.checkpoint do.
    """

    def state_dict(self) -> dict[str, Any]:
        """The states of all ranks. It is the same on each."""
        # As one string, which torch.distributed.checkpoint does not take apart.
        return {"ranks": json.dumps(self._steps.states_of_all_ranks())}

    def load_state_dict(self, state: _State | Sequence[_State], *, reshard: bool = True) -> None:
        """As a DataLoader's, but it reshards by default. If `lanes` and the batch's size are as they
        were, the sequence of batches is kept."""
        super().load_state_dict(state, reshard=reshard)


def load_loader(loader: DataLoader, checkpoint: str | PathLike[str]) -> None:
    """Makes `loader` go on from the states that `SaveLoader` put into a checkpoint's folder."""
    files = {path.name for path in Path(checkpoint).glob("loader-*.pt")}
    if not files:
        raise FileNotFoundError(f"{checkpoint} has no loader-*.pt: train with SaveLoader")
    paths = [Path(checkpoint, f"loader-{rank}.pt") for rank in range(len(files))]
    loader.load_state_dict([torch.load(path, weights_only=True) for path in paths], reshard=True)


def __getattr__(name: str) -> Any:
    if name in ("SaveLoader", "Trainer"):
        from . import _transformers

        return getattr(_transformers, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


class _Steps(data.Dataset[_Batch]):
    """This rank's batches. It owns the Loader, and makes another if the ranks change."""

    def __init__(self, table: object, fields: Mapping[str, Field], options: dict[str, Any]) -> None:
        self.serves_accelerate = False
        self.early_length: _accelerate.EarlyLength | None = None
        self._name = _ranks.name_loader()
        # The share for which the other ranks have been checked.
        self._checked_share: tuple[int, int] | None = None
        self._rank: int | None = options.pop("rank", None)
        self._world_size: int | None = options.pop("world_size", None)
        # An Arrow stream can be read only once.
        is_stream = hasattr(table, "__arrow_c_stream__") and not isinstance(table, Sized)
        self._table: Any = Table(table) if is_stream else table
        # The Loader says what is wrong with fields of another kind.
        self._fields = dict(fields) if isinstance(fields, Mapping) else fields
        self._options = options
        # The arguments of `load_state_dict`, until a batch has been yielded.
        self._loaded: tuple[_State | Sequence[_State], bool] | None = None
        # Whether a framework's count of epochs has met a loaded state, and no pass has since gone
        # beyond its first batch.
        self._is_resuming = False
        # How far this loader's epoch is ahead of the framework's count.
        self._epoch_shift = 0
        # The pass that `__getitems__` is in, and the step that it gives next.
        self._pass: tuple[Generator[_Batch, None, None], int] | None = None
        self.share = self._find_share(otherwise=(0, 1))
        self._make_loader(self.share)
        # The rows of a dict or a list are copied only once.
        self._table = self._loader._table

    def _find_share(self, otherwise: tuple[int, int]) -> tuple[int, int]:
        """The rank and the world size."""
        if self._world_size == 1 and self._rank is None:
            return 0, 1
        if self._world_size is not None and self._rank is not None:
            return self._rank, self._world_size
        is_in_group = _ranks.is_in_group()
        found = (distributed.get_rank(), distributed.get_world_size()) if is_in_group else otherwise
        share = (
            found[0] if self._rank is None else self._rank,
            found[1] if self._world_size is None else self._world_size,
        )
        if is_in_group and share != found:
            raise ValueError(
                f"this is rank {found[0]} of {found[1]} in torch.distributed, so rank {share[0]} "
                f"of {share[1]} would lose or repeat rows: give both rank and world_size, or none"
            )
        if is_in_group:
            _accelerate.refuse_ranks_that_share_batches()
        return share

    def is_divided_unasked(self) -> bool:
        """Whether the rows are divided among ranks although no `world_size` was given."""
        return self._world_size is None and self.share[1] > 1

    def _check_ranks(self) -> None:
        """Refuses a share that was found, and not given, unless it is sure to be this rank's."""
        if self._checked_share == self.share or self.share[1] == 1:
            return
        if not _ranks.is_in_group():
            if self._rank is None and self._world_size is not None:
                raise ValueError(
                    f"world_size={self._world_size} needs rank, since there is no process group "
                    "to find it in: every process would read the first share"
                )
            return
        if self._rank is None or self._world_size is None:
            _ranks.refuse_other_settings(self._name, self._loader._settings())
            _ranks.refuse_meshes_that_share_batches()
        self._checked_share = self.share

    def check_early_length(self) -> None:
        """By a pass, or by the next `len`, any scheduler of the early one has been prepared."""
        if self.early_length is not None:
            self.early_length.refuse_schedulers()
            self.early_length = None

    def _has_steps(self) -> bool:
        return self._options.get("steps") is not None

    def _find_fill(self, share: tuple[int, int]) -> int | None:
        """The rows that the last step's batches are filled to, if that gives accelerate one shape
        to gather at every step of an evaluation."""
        options = self._options
        is_prepared = self.serves_accelerate and _accelerate.is_running()
        if not (is_prepared and share[1] > 1 and _accelerate.gathers_from(share)):
            return None
        is_ragged = (
            any(options.get(name) is not None for name in _RAGGED_OPTIONS)
            or options.get("bad_rows") == "drop"
            or any(field.__getnewargs_ex__()[1].get("packed") for field in self._fields.values())
        )
        is_evaluation = not (
            options.get("shuffle") or options.get("drop_last") or self._has_steps()
        )
        fills = is_evaluation and not is_ragged and options.get("uneven", "repeat") == "repeat"
        return int(options["batch_size"]) if fills else None

    def _make_loader(self, share: tuple[int, int]) -> None:
        rank, world_size = share
        options = {**self._options, "rank": rank, "world_size": world_size}
        fill_to = self._find_fill(share)
        if fill_to is not None:
            options["uneven"] = "repeat"
        loader = None
        refusal = None
        try:
            loader = Loader(self._table, self._fields, **options)
        except ValueError as error:
            if "cannot be spread" not in str(error) or "uneven" in options:
                raise
            # accelerate or Trainer, which may yet take this loader, leave out the repeated rows.
            refusal = str(error)
        if loader is None:
            loader = Loader(self._table, self._fields, **options, uneven="repeat")
        if loader._steady_len() is None:
            try:
                hint = f"rank {rank} of {world_size} has {len(loader)} in the first"
            except TypeError:
                hint = "about the size of the data / that of a batch / world_size"
            raise ValueError(
                "with these options the number of batches is unknown or varies by epoch, and "
                "frameworks measure it once, so they would lose rows: give steps, each rank's "
                f"number of batches in every epoch ({hint}). To evaluate on each row once, give "
                'an unshuffled Table in memory, or iterate a plain Loader with uneven="allow"'
            )
        self.share = share
        self._loader: Loader = loader
        self._fill_to: int | None = fill_to
        # Why a pass raises, unless a framework gathers its rows.
        self._refusal: str | None = refusal

    def loader(self) -> Loader:
        """The Loader for the process group and the framework of the moment, which may be younger
        than this object."""
        share = self._find_share(otherwise=self.share)
        if (share, self._find_fill(share)) != (self.share, self._fill_to):
            self._remake_loader(share, self._next_epoch())
        return self._loader

    def _remake_loader(self, share: tuple[int, int], epoch: int) -> None:
        before = dict(vars(self))
        try:
            self._make_loader(share)
            if self._loaded is None:
                self._loader.set_epoch(epoch)
            else:
                self._load(*self._loaded)
        except BaseException:
            # The next call then raises too, and does not go on without the state.
            vars(self).update(before)
            raise

    def _batches_left(self) -> int:
        return len(self._loader) - self._loader._step

    def _next_epoch(self) -> int:
        """The current epoch, or the one after it if its last batch has been yielded."""
        is_done = self._loaded is None and 0 < self._loader._step == len(self._loader)
        return self._loader.epoch + is_done

    def set_epoch(self, epoch: int) -> None:
        loader = self.loader()
        if epoch != loader.epoch:
            self._loaded = None
        loader.set_epoch(epoch)
        self._epoch_shift, self._is_resuming = 0, False

    def follow_epoch(self, count: int) -> None:
        """Sets the epoch from a framework's count of them, which a loaded state overrules.

        Fabric counts from 0 in every run. Lightning counts an epoch that it stopped in as done, yet
        runs only the rest of it. Under `max_steps` it also follows a checkpoint from the end of an
        epoch with an "epoch" of one batch or none.
        """
        loader = self.loader()
        if self._has_steps() and _lightning.is_evaluating():
            # Validations can be compared only if they are of the same rows.
            loader._seek(0, 0)
            return
        if self._loaded is not None:
            # Fabric sets the epoch this way too, but never measures the length.
            if not _lightning.is_fabric():
                self._refuse_odd_length()
            self._is_resuming = True
        taken = len(loader)
        if (loop := _lightning.fit_loop()) is not None:
            taken = _lightning.batches_taken(loop, taken)
            if taken < len(loader) and not (self._options.get("shuffle") or self._has_steps()):
                _lightning.refuse_the_same_rows(loop, taken)
        epoch = max(count + self._epoch_shift, 0)
        is_cut_short = loop is not None and self._has_steps() and 0 < loader._step < len(loader)
        if self._is_resuming and (loader._step < taken or count < loader.epoch):
            self._epoch_shift = loader.epoch - count
            loader._seek(loader.epoch, loader._step)
        elif is_cut_short and epoch > loader.epoch and not loop.trainer.overfit_batches:
            # The steps that Lightning left out of the last epoch come first in this one.
            loader._renumber(epoch, 0)
        else:
            loader.set_epoch(epoch)

    def _refuse_odd_length(self) -> None:
        if len(self._loader) != self._loader._steady_len():
            raise ValueError(
                "more batches are left of this resharded epoch than a whole one has. Lightning and "
                "Trainer measure len once, and would lose rows: give the loader steps. In a loop "
                "of your own, call the loader's set_epoch, not its sampler's"
            )

    def resume_at(self, epoch: int, step: int) -> None:
        """Makes a loaded state's next batch that of `step` in `epoch`, where Trainer resumes."""
        loader = self.loader()
        own = (loader.epoch, loader._step) if self._batches_left() else (loader.epoch + 1, 0)
        if self._loaded is None or own == (epoch, step):
            return
        if not self._has_steps():
            raise ValueError(
                f"the loader's state is at step {own[1]} of epoch {own[0]}, but Trainer resumes at "
                f"step {step} of epoch {epoch}, so rows would be lost or repeated: keep the product "
                "of the ranks, batch_size and gradient accumulation, or give the loader steps"
            )
        loader._renumber(epoch, step)

    def states_of_all_ranks(self) -> list[_State]:
        return _ranks.gather_states(self.loader().state_dict(), self.share)

    def load_state_dict(self, state: _State | Sequence[_State], reshard: bool) -> None:
        self.loader()
        self._load(state, reshard)
        self._loaded = (state, reshard)

    def _load(self, state: _State | Sequence[_State], reshard: bool) -> None:
        """Loads a state, and counts the steps of its epoch as if these ranks had taken them all.

        Frameworks measure `len` once, so the epoch must have the same as those that follow.
        """
        loader = self._loader
        loader.load_state_dict(state, reshard=reshard)
        saved_step = loader._step
        step = (loader._steady_len() or 0) - self._batches_left()
        if step != saved_step and step >= 0:
            # Where the step cannot change, `_refuse_odd_length` tells the frameworks that mind.
            with suppress(ValueError):
                loader._renumber(loader.epoch, step)
                _lightning.recount(saved_step, step)

    def one_pass(self) -> Generator[_Batch, None, None]:
        """The rest of the epoch. Nothing happens before the first batch is asked for, since
        Lightning makes its iterator before it sets the epoch."""
        loader = self.loader()
        self._check_ranks()
        self.check_early_length()
        is_evaluating = _trainer.is_evaluating()
        is_gathered = self.serves_accelerate or is_evaluating
        if self._refusal is not None and not is_gathered:
            raise ValueError(self._refusal)
        if is_evaluating and self._has_steps():
            loader._seek(0, 0)
        batches = iter(loader)
        self._loaded = None
        if is_gathered:
            is_pinned = bool(self._options.get("pin_memory"))
            batches = _accelerate.as_prepared(
                loader, batches, share=self.share, fill_to=self._fill_to, is_pinned=is_pinned
            )
        yield from islice(batches, 1)
        self._is_resuming = False
        yield from batches

    def __getitem__(self, index: object) -> NoReturn:
        raise TypeError("the dataset of a stridewise DataLoader has no rows: index the table")

    def __getitems__(self, steps: Sequence[int]) -> _Batch:
        """The batch of a step. The first call of a pass may name any, and the others go on."""
        batches, step = self._pass or (None, steps[0])
        if list(steps) != [step]:
            raise RuntimeError(
                f"steps {list(steps)} were asked for in place of [{step}]: the dataset and sampler "
                "of a stridewise DataLoader cannot be batched, divided or given to workers again. "
                "Iterate the loader itself, and call skip_first_batches after prepare"
            )
        self._pass = None
        batches = batches or self._pass_from(step)
        batch = next(batches)
        self._pass = (batches, step + 1)
        return batch

    def _pass_from(self, step: int) -> Generator[_Batch, None, None]:
        """A pass that skips to `step`, which must be where a loaded state is."""
        loader = self.loader()
        # A state from the end of an epoch has no step left, so this one is of the next.
        epoch = loader.epoch + (self._batches_left() == 0)
        done = loader._step if epoch == loader.epoch else 0
        if self._loaded is None:
            _trainer.refuse_other_place(step, len(loader))
        elif step != done:
            raise ValueError(
                f"the loaded state is at step {done}, but this pass skips to step {step}, so rows "
                "would be lost or repeated: count batches, and resume with the same accumulation"
            )
        self._loaded = None
        if step not in (0, done) and loader._seeks_by_replay():
            warnings.warn(
                f"skipping to step {step} replays the batches so far, reading their files again: "
                "use stridewise.torch.Trainer, or save and load the state of an ElasticLoader",
                stacklevel=2,
            )
        loader._seek(epoch, step)
        return self.one_pass()

    def leave_pass(self) -> None:
        """Lets go of the pass of `__getitems__`, and of the batches that it has made ahead."""
        self._pass = None

    def finish_pass(self) -> None:
        """Advances the epoch if its steps are all done, as the end of `one_pass` would."""
        loader = self.loader()
        if self._batches_left() == 0:
            loader.set_epoch(loader.epoch + 1)
            self._loaded, self._is_resuming = None, False

    def __len__(self) -> int:
        """The rows of all ranks, which Trainer reports. On TypeError it makes an estimate."""
        if isinstance(self._table, Mix):
            raise TypeError("a Mix has no length: len(loader) counts its batches")
        indices = self._options.get("indices")
        return len(self._table if indices is None else indices)

    def __getstate__(self) -> dict[str, Any]:
        # The Loader would bring a second copy of the table.
        return {**vars(self), "_pass": None, "early_length": None, "_loader": self._next_epoch()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        epoch = state.pop("_loader")
        if "_name" not in state:
            # The pickles of 0.2 leave out the options that had their default of that time.
            state["_options"] = {"uneven": "repeat", **state["_options"]}
        # A pickle may lack what only the checks of a run need.
        self.early_length, self._name = None, _ranks.name_loader()
        vars(self).update(state, _checked_share=None)
        self._remake_loader(self.share, epoch)


class _StepSampler(data.BatchSampler, data.DistributedSampler[list[int]]):
    """`[0]`, `[1]` and so on, for each step of an epoch.

    It uses the code of neither base. accelerate can skip the steps of a BatchSampler, and Lightning
    does not replace a DistributedSampler.
    """

    def __init__(self, steps: _Steps) -> None:
        self._steps = steps

    def __len__(self) -> int:
        return len(self._steps.loader())

    def __iter__(self) -> Iterator[list[int]]:
        self._steps.leave_pass()
        if (epoch := _trainer.epoch()) is not None:
            self.set_epoch(epoch)
        try:
            for step in range(len(self)):
                yield [step]
            self._steps.finish_pass()
        finally:
            self._steps.leave_pass()

    def set_epoch(self, epoch: int) -> None:
        self._steps.follow_epoch(epoch)


def _unchanged(batch: Any) -> Any:
    return batch
