"""A tiny model, its data, and a run of it in each framework, for framework_cases.py."""

import json
import os
from pathlib import Path

import accelerate
import lightning
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import distributed
from torch.nn.parallel import DistributedDataParallel
from transformers import Trainer, TrainerCallback, TrainingArguments

import stridewise as sw
import stridewise.torch
from stridewise.torch import DataLoader

EPOCHS, ROWS = 3, 48
# Each row group fills two packs of 16 exactly.
GROUP_LENGTHS = [8, 4, 4, 8, 4, 4]
FIELDS = {"input_ids": sw.Field(), "row": sw.Field()}


# What the manual of 0.2 had users paste into their programs.


class PastedElasticLoader(DataLoader):
    def state_dict(self):
        states = [None] * torch.distributed.get_world_size()
        torch.distributed.all_gather_object(states, super().state_dict())
        return {"ranks": json.dumps(states)}

    def load_state_dict(self, state):
        super().load_state_dict(json.loads(state["ranks"]), reshard=True)


class PastedSaveLoader(TrainerCallback):
    def on_save(self, args, state, control, train_dataloader, **others):
        folder = Path(args.output_dir, f"checkpoint-{state.global_step}")
        torch.save(train_dataloader.state_dict(), folder / f"loader-{args.process_index}.pt")


def pasted_load_loader(loader, checkpoint):
    states = [torch.load(path) for path in Path(checkpoint).glob("loader-*.pt")]
    loader.load_state_dict(states, reshard=True)


def write_shards(folder):
    lengths = GROUP_LENGTHS * (ROWS // len(GROUP_LENGTHS))
    tokens = [[row + place for place in range(length)] for row, length in enumerate(lengths)]
    table = pa.table({"input_ids": tokens, "row": range(ROWS)})
    folder.mkdir()
    for number, (start, count) in enumerate([(0, 18), (18, 30)]):
        path = folder / f"part-{number}.parquet"
        pq.write_table(table.slice(start, count), path, row_group_size=len(GROUP_LENGTHS))


def over_table(shards):
    return DataLoader(sw.read_table(shards), FIELDS, batch_size=4, shuffle=True)


def over_lazy_table(shards):
    return DataLoader(sw.open_table(shards), FIELDS, batch_size=4, shuffle=True, shuffle_buffer=12)


def over_packed_stream(shards, kind=DataLoader, **changes):
    stream = sw.open_table(shards).map(lambda piece: piece)
    fields = {**FIELDS, "input_ids": sw.Field(packed=True)}
    options = {"batch_size": 2, "pack_to": 16, "steps": 4, "shuffle": True}
    return kind(stream, fields, **options | changes)


class Model(lightning.LightningModule):
    """Its weights depend on every token and on the order of the batches, which it records."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.embedding = torch.nn.Embedding(ROWS + max(GROUP_LENGTHS), 4)
        self.head = torch.nn.Linear(4, 1)
        self.seen = []

    def forward(self, input_ids, row):
        self.seen.append(row.tolist())
        guess = self.head(self.embedding(input_ids)).squeeze(-1)
        return {"loss": (guess - input_ids / ROWS).square().mean()}

    def training_step(self, batch):
        return self(**batch)["loss"]

    def validation_step(self, batch):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.05, momentum=0.9)

    def outcome(self):
        weights = torch.cat([weight.detach().flatten() for weight in self.parameters()])
        return {"batches": self.seen, "weights": weights.tolist()}


# Each of these trains to the end and gives the model's outcome. It saves a checkpoint in `folder`
# after each update, or else resumes from the one that was saved after `resume` of them.


def plain_loop(loader, folder, resume):
    model = Model()
    parallel, optimizer = DistributedDataParallel(model), model.configure_optimizers()
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    if resume:
        for name, state in torch.load(folder / f"{resume}.pt", weights_only=True).items():
            parts[name].load_state_dict(state)
    while loader.epoch < EPOCHS:
        for batch in loader:
            parallel(**batch)["loss"].backward()
            optimizer.step()
            optimizer.zero_grad()
            if not resume and distributed.get_rank() == 0:
                states = {name: part.state_dict() for name, part in parts.items()}
                torch.save(states, folder / f"{len(model.seen)}.pt")
    return model.outcome()


def lightning_trainer(**options):
    ranks = distributed.get_world_size() if distributed.is_initialized() else 1
    # Lightning removes this variable at the end of each run.
    os.environ["WORLD_SIZE"] = str(ranks)
    return lightning.Trainer(
        accelerator="cpu",
        devices=ranks,
        strategy="ddp" if ranks > 1 else "auto",
        logger=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        enable_checkpointing="callbacks" in options,
        **options,
    )


def in_lightning(loader, folder, resume, every_n_train_steps=1, **options):
    """`loader` may be a DataModule."""
    model = Model()
    if resume:
        checkpoint = folder / f"step={resume}.ckpt"
        lightning_trainer(max_epochs=EPOCHS, **options).fit(model, loader, ckpt_path=checkpoint)
    else:
        saver = ModelCheckpoint(
            folder, "{step}", every_n_train_steps=every_n_train_steps, save_top_k=-1
        )
        lightning_trainer(max_epochs=EPOCHS, callbacks=[saver], **options).fit(model, loader)
    return model.outcome()


def in_lightning_with_validation(shards, folder, resume):
    """A DataModule makes the loaders, gradients accumulate, and checkpoints follow validation."""

    class Data(lightning.LightningDataModule):
        def train_dataloader(self):
            return over_lazy_table(shards)

        def val_dataloader(self):
            return over_table(shards)

    options = {"accumulate_grad_batches": 2, "val_check_interval": 2, "limit_val_batches": 2}
    return in_lightning(Data(), folder, resume, every_n_train_steps=None, **options)


def in_lightning_after_a_stop(loader, folder, resume):
    """As when a job's time is up: the checkpoint is saved after `fit` has returned."""
    model, checkpoint = Model(), None
    if resume:
        checkpoint, stopped = folder / f"{resume}.ckpt", lightning_trainer(max_steps=resume)
        stopped.fit(Model(), loader)
        stopped.save_checkpoint(checkpoint)
    lightning_trainer(max_steps=EPOCHS * len(loader)).fit(model, loader, ckpt_path=checkpoint)
    return model.outcome()


def in_fabric(loader, folder, resume):
    os.environ["WORLD_SIZE"] = str(distributed.get_world_size())
    fabric, model = lightning.Fabric(accelerator="cpu", devices=2, strategy="ddp"), Model()
    fabric.launch()
    parallel, optimizer = fabric.setup(model, model.configure_optimizers())
    parts = {"model": parallel, "optimizer": optimizer, "loader": loader}
    batches = fabric.setup_dataloaders(loader)
    if resume:
        fabric.load(folder / f"{resume}.pt", parts)
    while loader.epoch < EPOCHS:
        for batch in batches:
            fabric.backward(parallel(**batch)["loss"])
            optimizer.step()
            optimizer.zero_grad()
            if not resume:
                fabric.save(folder / f"{len(model.seen)}.pt", parts)
    return model.outcome()


def in_accelerate(loader, folder, resume, skip=False):
    """Either sets each epoch, or skips as the scripts of transformers do, which never set one."""
    accelerator, model = accelerate.Accelerator(cpu=True), Model()
    if isinstance(loader, PastedElasticLoader):
        loader.use_stateful_dataloader = False
        accelerator.register_for_checkpointing(loader)
    loader = accelerator.prepare(loader)
    # Preparing it a second time must change nothing.
    parallel, optimizer, loader = accelerator.prepare(model, model.configure_optimizers(), loader)
    first_epoch, steps_done = divmod(resume, len(loader))
    if resume:
        accelerator.load_state(folder / str(resume))
    for epoch in range(first_epoch, EPOCHS):
        batches = loader
        if not skip:
            loader.set_epoch(epoch)
        elif epoch == first_epoch:
            batches = accelerator.skip_first_batches(loader, steps_done)
        for batch in batches:
            accelerator.backward(parallel(**batch)["loss"])
            optimizer.step()
            optimizer.zero_grad()
            if not resume:
                accelerator.save_state(folder / str(len(model.seen)))
    return model.outcome()


def train_with(trainer_class, folder, resume, accumulation=1, **data):
    model = Model()
    arguments = TrainingArguments(
        folder,
        num_train_epochs=EPOCHS,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=accumulation,
        learning_rate=0.05,
        save_strategy="no" if resume else "steps",
        save_steps=1,
        use_cpu=True,
        ddp_backend="gloo" if distributed.is_initialized() else None,
        disable_tqdm=True,
        report_to=[],
    )
    trainer = trainer_class(model, arguments, **data)
    trainer.train(resume_from_checkpoint=str(folder / f"checkpoint-{resume}") if resume else None)
    return model.outcome()


def in_trainer(loader, folder, resume, prepare=False, **options):
    class LoaderTrainer(Trainer):
        def get_train_dataloader(self):
            return self.accelerator.prepare(loader) if prepare else loader

    return train_with(LoaderTrainer, folder, resume, **options)


def in_trainer_before_5_17(loader, folder, resume):
    """Those versions tell no epoch to the loader that they resume with."""

    class OlderTrainer(Trainer):
        def get_train_dataloader(self):
            return loader

        def get_resumed_dataloader(self, loader, steps):
            yield from accelerate.skip_first_batches(loader, steps)

    return train_with(OlderTrainer, folder, resume)


def in_our_trainer(loader, folder, resume, **options):
    return train_with(stridewise.torch.Trainer, folder, resume, train_dataset=loader, **options)


def in_trainer_with_states(loader, folder, resume):
    if resume:
        pasted_load_loader(loader, folder / f"checkpoint-{resume}")
    return in_trainer(loader, folder, resume, callbacks=[PastedSaveLoader])


def in_trainer_with_a_collator(table, folder, resume):
    collator = sw.Collator(FIELDS, format="torch")
    return train_with(Trainer, folder, resume, train_dataset=table, data_collator=collator)
