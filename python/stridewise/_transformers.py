"""The classes of `stridewise.torch` that need transformers, which is imported only for them."""

from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR, get_last_checkpoint

from .torch import DataLoader, load_loader


class SaveLoader(transformers.TrainerCallback):
    """A callback that puts every rank's loader state into each of Trainer's checkpoints.

    Give the checkpoint to `load_loader` before resuming. `stridewise.torch.Trainer` does both.
    """

    def on_train_begin(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        loader = others.get("train_dataloader")
        if isinstance(loader, DataLoader) and state.global_step and not args.ignore_data_skip:
            # Trainer works out where it resumes from its count of updates alone.
            accumulation = args.gradient_accumulation_steps
            epoch, updates = divmod(state.global_step, -(-len(loader) // accumulation))
            loader._steps.resume_at(epoch, updates * accumulation)

    def on_save(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        loader = others.get("train_dataloader")
        if not isinstance(loader, DataLoader):
            return
        states = loader._steps.states_of_all_ranks()
        folder = Path(args.output_dir, f"{PREFIX_CHECKPOINT_DIR}-{state.global_step}")
        # The trials of a search have folders of other names, and are not resumed this way.
        if args.should_save and folder.is_dir():
            for earlier in folder.glob("loader-*.pt"):
                earlier.unlink()
            for rank, rank_state in enumerate(states):
                torch.save(rank_state, folder / f"loader-{rank}.pt")


def _holds_loaders(dataset: object) -> bool:
    all_given = dataset.values() if isinstance(dataset, dict) else [dataset]
    return any(isinstance(one, DataLoader) for one in all_given)


def _stand_in() -> Any:
    """A Dataset of one row. TRL's trainers take nothing else when they are made, and tokenise it."""
    import datasets

    columns = ["prompt", "completion", "chosen", "rejected"]
    return datasets.Dataset.from_dict({name: [" text"] for name in columns})


class Trainer(transformers.Trainer):
    """transformers' Trainer, whose datasets may be `stridewise.torch.DataLoader`s.

    A loader's options take the place of `per_device_train_batch_size`, `data_seed` and the
    `dataloader_*` arguments. Each checkpoint holds the state of every rank's loader, so a run resumes
    with the next batch, on any number of ranks and without reading earlier rows again.

    For TRL, inherit from both: `class Both(stridewise.torch.Trainer, trl.SFTTrainer)`.
    """

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        names = ("train_dataset", "eval_dataset") if self._is_of_trl() else ()
        loaders = {name: keywords[name] for name in names if _holds_loaders(keywords.get(name))}
        super().__init__(*arguments, **keywords | {name: _stand_in() for name in loaders})
        if loaders and getattr(self.args, "precompute_ref_log_probs", False):
            raise ValueError(
                "precompute_ref_log_probs adds columns to a Dataset, which a DataLoader is not: "
                "leave it out"
            )
        for name, loader in loaders.items():
            setattr(self, name, loader)
        if not any(isinstance(one, SaveLoader) for one in self.callback_handler.callbacks):
            self.add_callback(SaveLoader)

    def _is_of_trl(self) -> bool:
        return any(base.__module__.startswith("trl.") for base in type(self).__mro__)

    def evaluate(self, eval_dataset: Any = None, *arguments: Any, **keywords: Any) -> Any:
        if not (self._is_of_trl() and _holds_loaders(eval_dataset)):
            return super().evaluate(eval_dataset, *arguments, **keywords)
        # TRL would tokenise what it is given here, but leaves the trainer's own alone.
        own = self.eval_dataset
        self.eval_dataset = eval_dataset
        try:
            return super().evaluate(None, *arguments, **keywords)
        finally:
            self.eval_dataset = own

    def get_train_dataloader(self) -> Any:
        given: Any = self.train_dataset
        return given if isinstance(given, DataLoader) else super().get_train_dataloader()

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        own: Any = self.eval_dataset
        given = own if eval_dataset is None else eval_dataset
        given = own[given] if isinstance(given, str) else given
        return given if isinstance(given, DataLoader) else super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if isinstance(test_dataset, DataLoader):
            return test_dataset
        return super().get_test_dataloader(test_dataset)

    def train(self, resume_from_checkpoint: Any = None, *arguments: Any, **keywords: Any) -> Any:
        checkpoint = resume_from_checkpoint
        if checkpoint is True:
            checkpoint = get_last_checkpoint(self.args.output_dir)  # type: ignore[no-untyped-call]
        # Without states in the checkpoint, Trainer skips as many steps as were done.
        has_states = checkpoint and any(Path(checkpoint).glob("loader-*.pt"))
        loader: Any = self.train_dataset
        if has_states and isinstance(loader, DataLoader) and not self.args.ignore_data_skip:
            load_loader(loader, checkpoint)
        return super().train(resume_from_checkpoint, *arguments, **keywords)
