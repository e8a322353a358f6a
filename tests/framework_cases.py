"""Trains a tiny model in each framework on two ranks, for test_frameworks.py.

Usage: framework_cases.py FOLDER [CASE...]

The frameworks are slow to import, so this imports them once, forks the ranks, and runs every case
in that pair. Each rank writes what it saw to FOLDER/rank-N.json. Then this process resumes some of
their runs as the only rank, and writes FOLDER/alone.json.
"""

import json
import multiprocessing
import os
import sys
import warnings
from datetime import timedelta
from functools import partial
from multiprocessing.connection import wait
from pathlib import Path

import accelerate
import framework_tools as tools
import torch
from accelerate.state import AcceleratorState
from framework_tools import FIELDS, ElasticLoader, over_lazy_table, over_packed_stream, over_table
from torch import distributed
from torch.distributed import checkpoint

import stridewise as sw
from stridewise.torch import DataLoader

RANKS = 2
SOURCES = {"table": over_table, "lazy": over_lazy_table, "packed": over_packed_stream}
FRAMEWORKS = {
    "plain": tools.plain_loop,
    "lightning": tools.in_lightning,
    "accelerate": tools.in_accelerate,
    "trainer": tools.in_trainer,
}
over_elastic_stream = partial(over_packed_stream, kind=ElasticLoader)

# How each case trains, what on, and how many batches go into an update.
RUNS = {
    **{
        f"{framework} {source}": (train, make, 1)
        for framework, train in FRAMEWORKS.items()
        for source, make in SOURCES.items()
    },
    "lightning stopped": (tools.in_lightning_after_a_stop, over_lazy_table, 1),
    "lightning validating": (tools.in_lightning_with_validation, lambda shards: shards, 2),
    "lightning elastic": (tools.in_lightning, over_elastic_stream, 1),
    "fabric": (tools.in_fabric, over_table, 1),
    "accelerate skipping": (partial(tools.in_accelerate, skip=True), over_lazy_table, 1),
    "accelerate elastic": (partial(tools.in_accelerate, skip=True), over_elastic_stream, 1),
    "trainer prepared": (partial(tools.in_trainer, prepare=True, accumulation=2), over_table, 2),
    "trainer elastic": (tools.in_trainer_with_states, over_packed_stream, 1),
    "trainer collator": (tools.in_trainer_with_a_collator, sw.read_table, 1),
}


def with_complaints(work):
    """What `work` gives, with the warnings that stridewise raised, or else its ValueError."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = work()
        except ValueError as error:
            return {"error": str(error)}
    ours = ("replays", "starts over", "peek", "no rank", "resharded", "before prepare", "skips to")
    messages = [str(warning.message) for warning in caught]
    return {**result, "warnings": [word for word in ours if word in " ".join(messages)]}


def unbroken_and_resumed(train, make, accumulation, shards, folder):
    """Resumes within the second epoch, and at the end of the first."""
    folder.mkdir(exist_ok=True)
    unbroken = with_complaints(lambda: train(make(shards), folder, 0))
    distributed.barrier()
    steps = len(unbroken["batches"]) // tools.EPOCHS
    resumed = {
        done: with_complaints(partial(train, make(shards), folder, done // accumulation))
        for done in (steps + 2, steps)
    }
    return {"unbroken": unbroken, "resumed": resumed}


def rows(batches):
    return [batch["row"].tolist() for batch in batches]


def accumulation_in_accelerate(shards, folder):
    """After which batches the gradients are applied, when there is one step for every four."""
    accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=4)
    loader, applied = accelerator.prepare_data_loader(over_table(shards)), []
    for batches in (loader, accelerator.skip_first_batches(loader, 1)):
        for _ in batches:
            with accelerator.accumulate():
                applied.append(accelerator.sync_gradients)
    next(iter(accelerator.skip_first_batches(loader, 1)))
    return {"applied": applied, "is_still_in_a_pass": accelerator.gradient_state.in_dataloader}


def epochs_after_skipping(shards, folder):
    """The epoch and position after a pass that skipped some steps, and one that skipped all."""
    loader, places = over_table(shards), []
    for skipped in (2, len(loader)):
        batches = iter(loader)
        for _ in range(skipped):
            next(batches)
        loader.load_state_dict(loader.state_dict())
        rows(accelerate.skip_first_batches(loader, skipped))
        places.append([loader.epoch, loader.state_dict()["position"]])
    return {"places": places}


def length_before_prepare(shards, folder):
    loader = over_table(shards)
    return {"lengths": [len(loader), len(accelerate.Accelerator(cpu=True).prepare(loader))]}


def half_a_share(shards, folder):
    return {"batches": rows(DataLoader(sw.read_table(shards), FIELDS, batch_size=4, world_size=4))}


def tensor_parallelism(shards, folder):
    # An Accelerator refuses this on a CPU, but its state does not.
    AcceleratorState._reset_state()
    config = accelerate.ParallelismConfig(tp_size=RANKS)
    plugin = accelerate.utils.TorchDynamoPlugin()
    AcceleratorState(
        cpu=True, dynamo_plugin=plugin, parallelism_config=config, _from_accelerator=True
    )
    try:
        DataLoader(sw.read_table(shards), FIELDS, batch_size=4, rank=0, world_size=1)
        return {"batches": rows(over_table(shards))}
    finally:
        AcceleratorState._reset_state()


def distributed_checkpoint(make, shards, folder):
    loader, resumed = make(shards), make(shards)
    batches = iter(loader)
    next(batches)
    checkpoint.save({"loader": loader}, checkpoint_id=folder)
    try:
        checkpoint.load({"loader": resumed}, checkpoint_id=folder)
    except checkpoint.CheckpointException as error:
        return {"error": str(error)}
    return {"unbroken": rows(batches), "resumed": rows(resumed)}


def torch_loader_with_a_collator(shards, folder):
    table, collator = sw.read_table(shards), sw.Collator(FIELDS, format="torch")
    sampler = torch.utils.data.DistributedSampler(table)
    batches = torch.utils.data.DataLoader(table, batch_size=4, sampler=sampler, collate_fn=collator)
    return {"batches": rows(batches)}


CHECKS = {
    "accumulation": accumulation_in_accelerate,
    "epochs after skipping": epochs_after_skipping,
    "length before prepare": length_before_prepare,
    "half a share": half_a_share,
    "tensor parallelism": tensor_parallelism,
    "checkpoint lazy": partial(distributed_checkpoint, over_lazy_table),
    "checkpoint packed": partial(distributed_checkpoint, over_packed_stream),
    "checkpoint elastic": partial(distributed_checkpoint, over_elastic_stream),
    "torch collator": torch_loader_with_a_collator,
}


def run_rank(rank, folder, chosen):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(RANKS))
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="29500", GLOO_SOCKET_IFNAME="lo")
    shards = folder / "shards"
    early = over_table(shards)
    distributed.init_process_group("gloo", timeout=timedelta(minutes=2))
    results = {"early": {"batches": rows(early)}}
    for name in chosen:
        # Lightning removes this variable at the end of each run.
        os.environ["WORLD_SIZE"] = str(RANKS)
        if name in RUNS:
            results[name] = unbroken_and_resumed(*RUNS[name], shards, folder / name)
        else:
            results[name] = with_complaints(partial(CHECKS[name], shards, folder / name))
    (folder / f"rank-{rank}.json").write_text(json.dumps(results))
    distributed.barrier()
    distributed.destroy_process_group()


def resume_alone(folder, chosen):
    """Goes on from the middle of the second epoch on one rank, with batches of twice the size."""
    results = {}
    for name in ("lightning packed", "lightning elastic", "accelerate elastic", "trainer elastic"):
        if name in chosen:
            train, make, _ = RUNS[name]
            loader = make(folder / "shards", batch_size=4)
            results[name] = with_complaints(partial(train, loader, folder / name, len(loader) + 2))
    (folder / "alone.json").write_text(json.dumps(results))


def main(folder, *chosen):
    folder, chosen = Path(folder), chosen or [*RUNS, *CHECKS]
    tools.write_shards(folder / "shards")
    torch.set_num_threads(1)
    fork = multiprocessing.get_context("fork")
    ranks = [
        fork.Process(target=run_rank, args=(rank, folder, chosen), daemon=True)
        for rank in range(RANKS)
    ]
    for rank in ranks:
        rank.start()
    # A rank that fails would leave the other waiting, so the first failure ends both.
    while running := [rank.sentinel for rank in ranks if rank.is_alive()]:
        wait(running)
        if any(rank.exitcode for rank in ranks):
            break
    if any(rank.exitcode for rank in ranks):
        sys.exit(1)
    resume_alone(folder, chosen)


if __name__ == "__main__":
    main(*sys.argv[1:])
