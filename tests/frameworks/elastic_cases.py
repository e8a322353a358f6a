"""Trains one model on 1, 2 and 4 ranks, and moves a run from 4 to 2, for test_elastic.py.

Usage: elastic_cases.py FOLDER

torch is imported once, and the ranks of each run are forked. Rank 0 writes the losses of its run to
FOLDER/NAME.json.
"""

import json
import multiprocessing
import os
import sys
from datetime import timedelta
from pathlib import Path

import numpy as np
import torch
from torch import distributed

import stridewise as sw
from stridewise.torch import ElasticLoader

# The batches in an update, on all ranks together.
GLOBAL_BATCHES = 4
UPDATES_IN_AN_EPOCH, EPOCHS = 4, 2
# The update after which each run saves a checkpoint, in the middle of an epoch.
SAVED = 2
TOKENS = 50


def write_shards(folder):
    folder.mkdir()
    rng = np.random.default_rng(0)
    for number, rows in enumerate([20, 7, 21]):
        ids = [rng.integers(1, TOKENS, rng.integers(2, 9)) for _ in range(rows)]
        sw.write_table({"ids": ids}, folder / f"part-{number}.parquet")


def mask_some(batch, rng):
    return {"ids": batch["ids"] * torch.from_numpy(rng.random(tuple(batch["ids"].shape)) > 0.2)}


def loaders(shards, ranks):
    options = {"batch_size": 3, "shuffle": True, "lanes": 4, "transform": mask_some}
    packs = {"pack_to": 12, "steps": UPDATES_IN_AN_EPOCH * GLOBAL_BATCHES // ranks}
    stream = sw.open_table(shards)
    sources = {"mapped": stream.map(lambda piece: piece), "table": sw.read_table(shards)}
    mix = sw.Mix(sources, weights={"mapped": 2, "table": 1}, by="ids")
    padded = {"ids": sw.Field()}
    return {
        "table": ElasticLoader(sources["table"], padded, **options),
        "stream": ElasticLoader(stream, padded, shuffle_buffer=6, **options),
        "packed mix": ElasticLoader(mix, {"ids": sw.Field(packed=True)}, **options, **packs),
    }


def train(loader, save_to, resume_from):
    """The mean loss of each update. Gradients accumulate until the global batch is full."""
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Embedding(TOKENS, 4), torch.nn.Linear(4, 1)).double()
    losses = []
    if resume_from is not None:
        saved = torch.load(resume_from)
        model.load_state_dict(saved["model"])
        loader.load_state_dict(saved["loader"])
        losses = saved["losses"]
    accumulation = GLOBAL_BATCHES // distributed.get_world_size()
    parts = []
    while True:
        for batch in loader:
            loss = (model(batch["ids"]).squeeze(-1) - batch["ids"] / TOKENS).square().mean()
            (loss / GLOBAL_BATCHES).backward()
            parts.append(loss.detach() / GLOBAL_BATCHES)
            if len(parts) < accumulation:
                continue
            total, parts = sum(parts), []
            distributed.all_reduce(total)
            losses.append(total.item())
            for weight in model.parameters():
                distributed.all_reduce(weight.grad)
                weight.data -= 0.1 * weight.grad
            model.zero_grad()
            if len(losses) == SAVED:
                parts_of_run = {"model": model.state_dict(), "loader": loader.state_dict()}
                if distributed.get_rank() == 0:
                    torch.save({**parts_of_run, "losses": losses}, save_to)
            if len(losses) == EPOCHS * UPDATES_IN_AN_EPOCH:
                return losses


def run_rank(folder, name, rank, ranks, resumes):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    store = (folder / f"{name}.store").as_uri()
    distributed.init_process_group("gloo", store, timedelta(minutes=1), ranks, rank)
    losses = {}
    for source, loader in loaders(folder / "shards", ranks).items():
        earlier = resumes and folder / f"{resumes} {source}.pt"
        losses[source] = train(loader, folder / f"{name} {source}.pt", earlier)
    if rank == 0:
        (folder / f"{name}.json").write_text(json.dumps(losses))
    distributed.barrier()
    distributed.destroy_process_group()


def main(folder):
    write_shards(folder / "shards")
    torch.set_num_threads(1)
    fork = multiprocessing.get_context("fork")
    for name, ranks, resumes in [
        ("1", 1, None),
        ("2", 2, None),
        ("4", 4, None),
        ("4 to 2", 2, "4"),
    ]:
        processes = [
            fork.Process(target=run_rank, args=(folder, name, rank, ranks, resumes), daemon=True)
            for rank in range(ranks)
        ]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
            if process.exitcode:
                sys.exit(1)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
