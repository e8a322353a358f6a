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
import lightning
import numpy as np
import torch
from accelerate.state import AcceleratorState
from framework_tools import FIELDS, over_lazy_table, over_packed_stream, over_table
from lightning.pytorch.strategies import ModelParallelStrategy
from torch import distributed
from torch.distributed import checkpoint
from transformers import TrainingArguments

import stridewise as sw
import stridewise.torch
from stridewise.torch import DataLoader, ElasticLoader

RANKS = 2
SOURCES = {"table": over_table, "lazy": over_lazy_table, "packed": over_packed_stream}
FRAMEWORKS = {
    "plain": tools.plain_loop,
    "lightning": tools.in_lightning,
    "accelerate": tools.in_accelerate,
    "trainer": tools.in_trainer,
}
over_elastic_stream = partial(over_packed_stream, kind=ElasticLoader)
over_pasted_stream = partial(over_packed_stream, kind=tools.PastedElasticLoader)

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
    "trainer elastic": (tools.in_our_trainer, over_packed_stream, 1),
    "accelerate pasted": (partial(tools.in_accelerate, skip=True), over_pasted_stream, 1),
    "trainer pasted": (tools.in_trainer_with_states, over_packed_stream, 1),
    "our trainer": (tools.in_our_trainer, over_table, 1),
    "trainer before 5.17": (tools.in_trainer_before_5_17, over_table, 1),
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
    ours = ("replays",)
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


def schedule(is_early, shards, folder):
    """The rate at each step, of a schedule that is to reach 0 with the end of the epoch."""
    accelerator, loader = accelerate.Accelerator(cpu=True), over_table(shards)
    steps = len(loader)
    if not is_early:
        steps = len(accelerator.prepare(loader)) * accelerator.num_processes
    optimizer = torch.optim.SGD(tools.Model().parameters(), lr=steps)
    scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / steps)
    optimizer, loader, scheduler = accelerator.prepare(optimizer, loader, scheduler)
    rates = []
    for _ in loader:
        rates.append(round(optimizer.param_groups[0]["lr"]))
        optimizer.step()
        scheduler.step()
    return {"rates": rates}


def gathered_rows(shards, folder):
    """What `gather_for_metrics` gives of tables and streams whose ends fall in each place."""
    accelerator, gathered = accelerate.Accelerator(cpu=True), {}
    for count in (3, 4, 6, 8, 9, 12, 15, 18):
        table = {"row": np.arange(count), "name": [str(row) for row in range(count)]}
        path = folder.with_name(f"{count}-{distributed.get_rank()}.parquet")
        sw.write_table(table, path)
        sources = {"table": table, "lazy": sw.open_table(path), "mix": sw.Mix({"only": table})}
        for kind, source in sources.items():
            loader = DataLoader(source, {"row": sw.Field(), "name": sw.Field()}, batch_size=4)
            numbers, names = [], []
            for batch in accelerator.prepare(loader):
                numbers += accelerator.gather_for_metrics(batch["row"]).tolist()
                names += accelerator.gather_for_metrics(batch["name"], use_gather_object=True)
            gathered[f"{kind} of {count}"] = [count, numbers, names]
    return {"gathered": gathered}


def evaluations(shards):
    """Unshuffled loaders of 11 rows, or of 3, in each way of batching."""
    table = sw.read_table(shards)[:11]
    lazy = sw.open_table(shards)
    packed = {**FIELDS, "input_ids": sw.Field(packed=True)}
    odd_or_even = sw.col("row").apply(lambda row: np.int64(row % 2))
    return {
        "plain": DataLoader(table, FIELDS, batch_size=4),
        "spread": DataLoader(table, FIELDS, batch_size=4, uneven="spread"),
        "stream": DataLoader(lazy, FIELDS, batch_size=4, indices=range(11), lanes=4),
        "buckets": DataLoader(table, FIELDS, batch_size=4, bucket_by="input_ids"),
        "streamed buckets": DataLoader(
            lazy, FIELDS, batch_size=4, indices=range(11), bucket_by="input_ids"
        ),
        "groups": DataLoader(table, FIELDS, batch_size=4, group_by=odd_or_even),
        "budget": DataLoader(table, FIELDS, max_tokens=16),
        "repeated budget": DataLoader(table, FIELDS, max_tokens=32, uneven="repeat"),
        "packs": DataLoader(table, packed, batch_size=1, pack_to=24),
        "too few": DataLoader(table[:3], FIELDS, batch_size=1),
        "too few for a budget": DataLoader(table[:3], FIELDS, max_tokens=64, batch_size=1),
    }


def evaluation_in_accelerate(shards, folder):
    accelerator, gathered = accelerate.Accelerator(cpu=True), {}
    for name, loader in evaluations(shards).items():
        tensors, objects = gathered[name] = [], []
        for batch in accelerator.prepare(loader):
            tensors += accelerator.gather_for_metrics(batch["row"]).tolist()
            objects += accelerator.gather_for_metrics(batch["row"].tolist())
    return {"gathered": gathered}


def gathering_uneven_counts(shards, folder):
    accelerator = accelerate.Accelerator(cpu=True)
    loader = DataLoader(sw.read_table(shards)[:11], FIELDS, batch_size=4, uneven="allow")
    return {"rows": [accelerator.gather_for_metrics(b["row"]) for b in accelerator.prepare(loader)]}


def evaluation_in_trainer(shards, folder):
    """The predictions, and a loss that is the mean of the rows' numbers."""

    class Echo(tools.Model):
        def forward(self, input_ids, row, return_loss=True):
            return {"loss": row.double().mean(), "logits": row}

    arguments = TrainingArguments(
        folder, use_cpu=True, ddp_backend="gloo", disable_tqdm=True, report_to=[]
    )
    trainer, results = stridewise.torch.Trainer(Echo(), arguments), {}
    for name, loader in evaluations(shards).items():
        output = trainer.predict(loader)
        results[name] = [output.predictions.tolist(), output.metrics["test_loss"]]
    return {"results": results, "loss": trainer.evaluate(evaluations(shards)["plain"])["eval_loss"]}


def evaluation_in_lightning(shards, folder):
    class Model(tools.Model):
        def validation_step(self, batch):
            self(**batch)

    seen = {}
    for name, loader in evaluations(shards).items():
        if name in ("plain", "stream", "buckets", "budget", "packs"):
            tools.lightning_trainer().validate(model := Model(), loader, verbose=False)
            seen[name] = model.seen
    return {"seen": seen}


def limited_in_lightning(options, shards, folder):
    """Three epochs of two batches, and the same from a checkpoint at the end of the first."""
    folder.mkdir(exist_ok=True)
    runs = []
    for resume in (0, 2):
        loader = DataLoader(sw.read_table(shards), FIELDS, batch_size=4, **options)
        runs.append(tools.in_lightning(loader, folder, resume, limit_train_batches=2)["batches"])
        distributed.barrier()
    return {"runs": runs}


def differing_ranks(difference, shards, folder):
    rank, table = distributed.get_rank(), sw.read_table(shards)
    options = {"seed": rank} if difference == "seed" else {}
    if difference == "batch_size":
        options = {"batch_size": 2 + rank}
    elif difference == "lanes":
        options = {"lanes": 2 + 2 * rank}
    elif difference == "table":
        table = table[rank::2]
    return {"batches": rows(DataLoader(table, FIELDS, **{"batch_size": 4, **options}))}


def loader_of_one_rank(shards, folder):
    """One rank makes a loader that the other does not, before both make the same."""
    if distributed.get_rank() == 0:
        DataLoader(sw.read_table(shards), FIELDS, batch_size=1)
    return {"batches": rows(over_table(shards))}


def lightning_tensor_parallelism(share, shards, folder):
    class Model(tools.Model):
        def configure_model(self):
            pass

    strategy = ModelParallelStrategy(data_parallel_size=1, tensor_parallel_size=RANKS)
    trainer = lightning.Trainer(
        accelerator="cpu", devices=RANKS, strategy=strategy, max_epochs=1, barebones=True
    )
    trainer.fit(model := Model(), DataLoader(sw.read_table(shards), FIELDS, batch_size=4, **share))
    return {"batches": model.seen}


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
    checkpoint.load({"loader": resumed}, checkpoint_id=folder)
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
    "early schedule": partial(schedule, True),
    "schedule": partial(schedule, False),
    "gathering": gathered_rows,
    "accelerate evaluating": evaluation_in_accelerate,
    "gathering uneven counts": gathering_uneven_counts,
    "trainer evaluating": evaluation_in_trainer,
    "lightning evaluating": evaluation_in_lightning,
    "limited": partial(limited_in_lightning, {}),
    "limited shuffle": partial(limited_in_lightning, {"shuffle": True}),
    "limited steps": partial(limited_in_lightning, {"steps": 5}),
    "other seed": partial(differing_ranks, "seed"),
    "other batch_size": partial(differing_ranks, "batch_size"),
    "other lanes": partial(differing_ranks, "lanes"),
    "other sources": partial(differing_ranks, "table"),
    "loader of one rank": loader_of_one_rank,
    "half a share": half_a_share,
    "tensor parallelism": tensor_parallelism,
    "checkpoint lazy": partial(distributed_checkpoint, over_lazy_table),
    "checkpoint packed": partial(distributed_checkpoint, over_packed_stream),
    "checkpoint elastic": partial(distributed_checkpoint, over_elastic_stream),
    "torch collator": torch_loader_with_a_collator,
    # These come last, since their device meshes may outlive them.
    "lightning mesh": partial(lightning_tensor_parallelism, {}),
    "lightning mesh with ranks": partial(
        lightning_tensor_parallelism, {"rank": 0, "world_size": 1}
    ),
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
    """Goes on from the middle of the second epoch on one rank."""
    shards, results = folder / "shards", {}

    def resume(name, case, loader, done, **options):
        if case in chosen:
            results[name] = with_complaints(
                partial(RUNS[case][0], loader, folder / case, done, **options)
            )

    for case in RUNS:
        if case.endswith(("elastic", "pasted")) or case == "lightning packed":
            resume(case, case, RUNS[case][1](shards, batch_size=4), 6)
    resume("trainer table", "trainer table", over_table(shards), 8)
    resume("another global batch", "our trainer", over_table(shards), 8)
    resume("our trainer", "our trainer", over_table(shards), 8, accumulation=2)
    lanes = over_packed_stream(shards, lanes=2, steps=8)
    resume("our trainer with steps", "trainer elastic", lanes, 6, accumulation=2)
    resume("lightning table", "lightning table", over_table(shards), 8)
    resume("lightning table at an end", "lightning table", over_table(shards), 6)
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
