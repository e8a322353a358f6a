"""`pin_memory`, with a counting allocator and a lagging device in place of torch's and a GPU."""

import gc
import threading
import weakref
from dataclasses import dataclass

import numpy as np
import pytest
import torch

import stridewise as sw

ROWS = [np.arange(number, 2 * number % 7 + number + 1, dtype="int32") for number in range(96)]
BATCH_SIZE = 4
BLOCK_BYTES = 4096
DEVICE = 3


@dataclass
class Block:
    memory: np.ndarray
    # The storage of the tensor that it was last lent as, while that lives.
    storage: int | None = None
    copies_under_way: int = 0


class Accelerator:
    """Recycles a block once its storage is freed and the copies that it knows of have ended.

    It knows of a copy only if that is from the very storage that it lent.
    """

    def __init__(self):
        self.blocks, self.queued_copies = [], []
        self.allocating_threads, self.device_of_thread = [], {}
        self.second_copies = 0

    def allocate(self, shape, dtype):
        self.allocating_threads.append(threading.get_ident())
        idle = (b for b in self.blocks if b.storage is None and not b.copies_under_way)
        block = next(idle, None)
        if block is None:
            block = Block(np.asarray(sw.zeros((BLOCK_BYTES,), "uint8")))
            self.blocks.append(block)
        block.storage = 0
        block.memory[:] = 0xA5
        lent = block.memory[: int(np.prod(shape)) * dtype.itemsize]
        weakref.finalize(lent, setattr, block, "storage", None)
        tensor = torch.from_numpy(lent)
        block.storage = tensor.untyped_storage()._cdata
        return tensor.view(dtype).view(shape)

    def pin_a_copy(self, tensor):
        self.second_copies += 1
        return self.allocate(tensor.shape, tensor.dtype).copy_(tensor)

    def block_of(self, tensor):
        storage = tensor.untyped_storage()._cdata
        return next((block for block in self.blocks if block.storage == storage), None)

    def start_copy(self, tensor):
        """Like `tensor.to(device, non_blocking=True)`: it keeps an address, and no reference."""
        block = self.block_of(tensor)
        if block:
            block.copies_under_way += 1
        holder = self.block_holding(tensor.data_ptr())
        offset = tensor.data_ptr() - holder.memory.ctypes.data
        source = np.ndarray(tensor.shape, tensor.numpy().dtype, holder.memory, offset)
        self.queued_copies.append((block, source))

    def finish_oldest_copy(self):
        block, source = self.queued_copies.pop(0)
        arrived = source.copy()
        if block:
            block.copies_under_way -= 1
        return arrived

    def block_holding(self, address):
        return next(b for b in self.blocks if 0 <= address - b.memory.ctypes.data < BLOCK_BYTES)


@pytest.fixture
def accelerator(monkeypatch):
    fake, plain_empty = Accelerator(), torch.empty
    # Allocations come from several threads, and a collection may free a block inside one.
    lock = threading.RLock()

    def empty(*args, pin_memory=False, **options):
        if not pin_memory:
            return plain_empty(*args, **options)
        with lock:
            return fake.allocate(args[0], options["dtype"])

    def pin_memory(tensor):
        with lock:
            return fake.pin_a_copy(tensor)

    def set_device_index(index):
        fake.device_of_thread[threading.get_ident()] = index

    monkeypatch.setattr(torch, "empty", empty)
    monkeypatch.setattr(torch.Tensor, "pin_memory", pin_memory)
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch.accelerator, "current_device_index", lambda: DEVICE)
    monkeypatch.setattr(torch.accelerator, "set_device_index", set_device_index)
    return fake


def loader_of(fields=None, **options):
    table = sw.Table({"x": sw.Column(ROWS), "id": np.arange(len(ROWS))})
    options = {"format": "torch", "pin_memory": True, "batch_size": BATCH_SIZE} | options
    return sw.Loader(table, fields or {"x": sw.Field()}, **options)


def expected_batches():
    for first in range(0, len(ROWS), BATCH_SIZE):
        rows = ROWS[first : first + BATCH_SIZE]
        longest = max(map(len, rows))
        yield [[*row.tolist(), *[0] * (longest - len(row))] for row in rows]


@pytest.mark.parametrize("options", [{}, {"packed": True, "positions": "p", "offsets": "o"}])
def test_each_output_is_written_once_off_the_training_thread(accelerator, options):
    fields = {"x": sw.Field(**(options or {"mask": "m", "lengths": "n"})), "id": sw.Field()}
    outputs = 0
    for batch, plain in zip(loader_of(fields), loader_of(fields, pin_memory=False), strict=True):
        assert batch.keys() == plain.keys()
        for name, tensor in batch.items():
            assert accelerator.block_of(tensor), name
            assert tensor.dtype == plain[name].dtype
            assert torch.equal(tensor, plain[name])
            outputs += 1
    assert len(accelerator.allocating_threads) == outputs
    assert accelerator.second_copies == 0
    assert threading.get_ident() not in accelerator.allocating_threads
    assert accelerator.device_of_thread == dict.fromkeys(accelerator.allocating_threads, DEVICE)


@pytest.mark.parametrize("prefetch", [0, 4])
def test_no_block_is_reused_while_a_lagging_device_reads_it(accelerator, prefetch):
    lag, arrived = 6, []
    for batch in loader_of(prefetch=prefetch):
        accelerator.start_copy(batch.pop("x"))
        if len(accelerator.queued_copies) > lag:
            arrived.append(accelerator.finish_oldest_copy().tolist())
    arrived += [accelerator.finish_oldest_copy().tolist() for _ in range(lag)]
    assert arrived == list(expected_batches())
    assert len(accelerator.blocks) < len(arrived), "no block was reused at all"


@pytest.mark.parametrize("format", ["numpy", "dlpack"])
def test_other_formats_keep_their_blocks_while_they_live(accelerator, format):
    arrays = [np.asarray(batch["x"]) for batch in loader_of(format=format)]
    assert [array.tolist() for array in arrays] == list(expected_batches())
    assert all(accelerator.block_holding(array.ctypes.data).storage for array in arrays)


def test_an_abandoned_pass_gives_every_block_back(accelerator):
    batches = iter(loader_of())
    next(batches)
    del batches
    gc.collect()
    assert accelerator.blocks
    assert all(block.storage is None for block in accelerator.blocks)


def test_the_allocators_own_error_reaches_the_loop(accelerator, monkeypatch):
    def refuse(*_):
        raise RuntimeError("no pinned memory is left")

    monkeypatch.setattr(accelerator, "allocate", refuse)
    with pytest.raises(RuntimeError, match="no pinned memory is left"):
        next(iter(loader_of()))
