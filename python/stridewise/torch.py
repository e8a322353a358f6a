"""A Loader in the shape that training frameworks expect.

Frameworks reach past a DataLoader into its parts: Lightning tells only the sampler of a new epoch,
and accelerate resumes by building a plain DataLoader from the dataset and the sampler. So the logic
lives in those two. They look map-style, but an index is the number of a step in the epoch.
"""

import warnings
from collections.abc import Generator, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, NoReturn, TypeAlias

import torch
from torch import distributed
from torch.utils import data

from . import _accelerate, _callers, _ranks, _trainer
from ._native import Field, Loader, Mix, Table

__all__ = ["DataLoader"]

_Batch: TypeAlias = dict[str, Any]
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
_RESHARDED_LENGTH = (
    "this epoch was resharded, so it has another len than the next. Lightning and Trainer measure "
    "len once, and would lose rows: with them, reshard only a loader that has steps. In a loop of "
    "your own, call the loader's set_epoch, not its sampler's"
)
# The entries of a state that say where a loader is, and not what it is.
_PLACE = ("version", "epoch", "position", "stages")


class DataLoader(data.DataLoader[_Batch]):
    """A `Loader` of torch's tensors, for a plain loop, Lightning, accelerate or Trainer.

    `table` is a Table, a LazyTable or a Mix. `options` are those of `stridewise.Loader`, such as
    `batch_size`, `max_tokens`, `pack_to`, `shuffle` and `seed`, and must be equal on all ranks.
    `rank` and `world_size` come from torch.distributed when the loader is used, unless they are
    given. The first pass then raises if the ranks' tables or options differ, or if they are
    tensor-parallel. `len` is this rank's count of batches. Frameworks measure it once, so `steps`
    is required where it is unknown or varies by epoch.

    Under accelerate and Trainer, an unshuffled loader with a plain `batch_size` fills its last
    step, and `gather_for_metrics` trims that to each row once.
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
        if self._steps.serves_accelerate and self.use_stateful_dataloader:
            # accelerate has every rank write its state to the same file at the same time.
            return loader._common_state_dict()
        return loader.state_dict()

    def load_state_dict(self, state: _State | Sequence[_State], *, reshard: bool = False) -> None:
        """Makes the next pass go on from `state`, as `Loader.load_state_dict` does."""
        try:
            self._steps.load_state_dict(state, reshard)
        except ValueError as error:
            if "reshard=True" in str(error):
                error.add_note(
                    "Where a framework saves and loads the state, override state_dict and "
                    'load_state_dict: see "Resuming on other ranks" in the manual.'
                )
            raise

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
        return True

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, is_prepared: bool) -> None:
        """`Accelerator.prepare` assigns this when it is done."""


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
        self._table: Any = table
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
        self._loader = self._make_loader(self.share)
        # An Arrow stream can be read only once.
        self._table = self._loader._table

    def _find_share(self, otherwise: tuple[int, int]) -> tuple[int, int]:
        """The rank and the world size."""
        if self._world_size == 1 and self._rank is None:
            return 0, 1
        if self._world_size is not None and self._rank is not None:
            return self._rank, self._world_size
        is_in_group = _is_in_group()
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
        if not _is_in_group():
            if self._rank is None and self._world_size is not None:
                raise ValueError(
                    f"world_size={self._world_size} needs rank, since there is no process group "
                    "to find it in: every process would read the first share"
                )
            return
        if self._rank is None or self._world_size is None:
            state = self._loader._common_state_dict()
            settings = {name: value for name, value in state.items() if name not in _PLACE}
            _ranks.refuse_other_settings(self._name, settings)
            _ranks.refuse_meshes_that_share_batches()
        self._checked_share = self.share

    def check_early_length(self) -> None:
        """By a pass, or by the next `len`, any scheduler of the early one has been prepared."""
        if self.early_length is not None:
            self.early_length.refuse_schedulers()
            self.early_length = None

    def _ending(self) -> _accelerate.Ending | None:
        """How the epoch's rows run out, if their count alone decides that."""
        state = self._loader.state_dict()
        is_counted = not any(
            state.get(name) for name in ("max_tokens", "pack_to", "steps", "stages")
        )
        is_in_order = not (state["shuffle"] and state["bucket_by"])
        if not (is_counted and is_in_order and state["uneven"] == "repeat"):
            return None
        if not _accelerate.gathers_from(self.share):
            return None
        size, indices = state["batch_size"], self._options.get("indices")
        rows = state["rows"] if indices is None else len(indices)
        is_packed = any(f.__getnewargs_ex__()[1].get("packed") for f in self._fields.values())
        return _accelerate.find_ending(
            rows - rows % size if state["drop_last"] else rows,
            size,
            self.share[1],
            is_stream=not isinstance(self._table, Table),
            fills=not (state["shuffle"] or is_packed),
        )

    def _make_loader(self, share: tuple[int, int]) -> Loader:
        rank, world_size = share
        loader = Loader(
            self._table, self._fields, rank=rank, world_size=world_size, **self._options
        )
        if loader._steady_len() is None:
            try:
                hint = f"rank {rank} of {world_size} has {len(loader)} in the first"
            except TypeError:
                hint = "about the size of the data / that of a batch / world_size"
            raise ValueError(
                "with these options the number of batches is unknown or varies by epoch, and "
                "frameworks measure it once, so they would lose rows: give steps, each rank's "
                f"number of batches in every epoch ({hint})"
            )
        return loader

    def loader(self) -> Loader:
        """The Loader for the process group of the moment, which may be younger than this object."""
        share = self._find_share(otherwise=self.share)
        if share != self.share:
            loader = self._make_loader(share)
            if self._loaded is not None:
                state, reshard = self._loaded
                loader.load_state_dict(state, reshard=reshard)
            loader.set_epoch(self._next_epoch())
            self.share, self._loader = share, loader
        return self._loader

    def _batches_done(self) -> int:
        return int(self._loader.state_dict()["position"])

    def _batches_left(self) -> int:
        return len(self._loader) - self._batches_done()

    def _next_epoch(self) -> int:
        """The current epoch, or the one after it if its last batch has been yielded."""
        return self._loader.epoch + (self._loaded is None and self._batches_left() == 0)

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
        if self._loaded is not None:
            # Fabric sets the epoch this way too, but never measures the length.
            if self._has_odd_length() and not _callers.locals_of("_FabricDataLoader", "__iter__"):
                raise ValueError(_RESHARDED_LENGTH)
            self._is_resuming = True
        if self._is_resuming and (self._batches_left() > 0 or count < loader.epoch):
            self._epoch_shift = loader.epoch - count
            loader._seek(loader.epoch, self._batches_done())
        else:
            loader.set_epoch(max(count + self._epoch_shift, 0))

    def _has_odd_length(self) -> bool:
        """Whether a reshard has given this epoch another count of batches than the next."""
        is_resharded = bool(self._loader.state_dict().get("stages"))
        return is_resharded and len(self._loader) != len(self._make_loader(self.share))

    def load_state_dict(self, state: _State | Sequence[_State], reshard: bool) -> None:
        self.loader().load_state_dict(state, reshard=reshard)
        self._loaded = (state, reshard)

    def one_pass(self) -> Generator[_Batch, None, None]:
        """The rest of the epoch. Nothing happens before the first batch is asked for, since
        Lightning makes its iterator before it sets the epoch."""
        loader = self.loader()
        self._check_ranks()
        self.check_early_length()
        batches = iter(loader)
        self._loaded = None
        if self.serves_accelerate or _trainer.is_evaluating():
            steps = range(self._batches_done(), len(loader))
            is_pinned = bool(self._options.get("pin_memory"))
            batches = _accelerate.as_prepared(batches, steps, self._ending(), is_pinned)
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
        done = self._batches_done() if epoch == loader.epoch else 0
        if self._loaded is None:
            _trainer.refuse_other_place(step, len(loader))
        elif step != done:
            raise ValueError(
                f"the loaded state is at step {done}, but this pass skips to step {step}, so rows "
                "would be lost or repeated: count batches, and resume with the same accumulation"
            )
        self._loaded = None
        if step not in (0, done) and "bookmark" in loader.state_dict():
            warnings.warn(
                f"skipping to step {step} replays the epoch so far, reading its files again: save "
                "each rank's state_dict with the checkpoint, and load it before training",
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
        # A pickle may lack what only the checks of a run need.
        self.early_length, self._name = None, _ranks.name_loader()
        vars(self).update(state, _checked_share=None)
        self._loader = self._make_loader(self.share)
        if self._loaded is not None:
            self.load_state_dict(*self._loaded)
        self._loader.set_epoch(epoch)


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


def _is_in_group() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def _unchanged(batch: Any) -> Any:
    return batch
