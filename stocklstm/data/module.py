"""StockDataModule joins all steps from a file to a batch."""

import os
from dataclasses import asdict, fields, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning.pytorch import LightningDataModule

from stocklstm import console
from stocklstm.config.options import FORMER_VALUES, DataOptions
from stocklstm.data.batches.accumulation import set_accumulation
from stocklstm.data.batches.gather import BatchSource
from stocklstm.data.batches.loader import Loader, scoring_loader, training_loader
from stocklstm.data.store.frames import store_frame
from stocklstm.data.windows import splits
from stocklstm.data.windows.panel import fits_fp16
from stocklstm.data.windows.plan import BatchPlan, Planner, TrainingPlan
from stocklstm.data.windows.samples import FittedData, Samples
from stocklstm.data.windows.scoring import Sharing, exact_windows, shared_windows
from stocklstm.errors import UserError, suggestion
from stocklstm.hardware import memory
from stocklstm.objectives import Objective
from stocklstm.storage import plain

_CPU = torch.device("cpu")


class StockDataModule(LightningDataModule):
    """Converts a file to Parquet once, then serves its windows from one panel in memory.

    Takes the `data.` keys of a config as arguments. `path` is a file, a folder, a glob or a DataFrame.
    It sets the trainer's `accumulate_grad_batches` to the micro-batches that one `batch_size` needs.
    """

    def __init__(self, path: str | os.PathLike | pd.DataFrame | None = None, **options: Any) -> None:
        super().__init__()
        known = [field.name for field in fields(DataOptions)]
        for name in options.keys() - known:
            raise UserError(f"StockDataModule has no option {name!r}.{suggestion(name, known)}")
        options = {name: plain(value) for name, value in options.items()}  # save_hyperparameters reads it
        self.options = DataOptions(**options)
        if isinstance(path, pd.DataFrame | pd.Series):
            path = store_frame(path, self.options.cache)
        self.options = replace(self.options, path=None if path is None else os.fspath(path))
        # For load_from_checkpoint. A checkpoint must not choose where files are written.
        self.save_hyperparameters(self.options.as_dict() | {"cache_dir": None}, logger=False)
        self._samples: Samples | None = None
        self._fitted: FittedData | None = None
        self._trained: dict[str, Any] | None = None  # the state of the data module that trained the weights
        self._seed: int | None = None
        self._saved_micro_batch_size: int | None = None
        self._gpu_bytes: int | None = None
        self._accumulation = 1
        self._said_exact = False
        self._windows: dict[tuple[torch.device, torch.dtype], BatchSource] = {}

    def load(self) -> Samples:
        """Convert the file, unless the cache has it. A lock lets one process do that while the others wait."""
        if self._samples is None:
            same_file = self._trained is not None and self._trained["options"]["path"] == self.options.path
            self._samples = Samples(self.options, self._fitted, same_file)
            self.num_features = len(self._samples.features)
            self.num_classes = len(self._samples.table.classes) or 1  # one output for a rank or a return
        return self._samples

    def __getattr__(self, name: str) -> Any:
        """Load on first use of the two sizes. As properties, they would load whenever the object is inspected."""
        if name in ("num_features", "num_classes"):
            self.load()
        return object.__getattribute__(self, name)

    @property
    def samples(self) -> Samples:
        if self._samples is None:
            raise AttributeError("StockDataModule has not read its file yet. Call load() first.")
        return self._samples

    def model_arguments(self) -> dict[str, Any]:
        """What StockLSTM must know of the data."""
        sizes = {
            "num_features": self.num_features,
            "num_classes": self.num_classes,
            "look_back": self.options.look_back,
        }
        sizes["longest_sequence"] = self.options.look_back - 1 + self.labels_per_sequence
        return sizes | {"target_scale": self.samples.fitted.target_scale if self.num_classes == 1 else None}

    @property
    def fits_fp16(self) -> bool:
        return fits_fp16(self.samples.table, self.options.scaling, self.samples.features)

    @property
    def batch_size(self) -> int:
        """The option, lowered where `min_steps_per_epoch` asks for more steps."""
        if self._samples is None:
            return self.options.batch_size
        return max(1, min(self.options.batch_size, self.samples.counts["train"] // self.options.min_steps_per_epoch))

    @property
    def labels_per_sequence(self) -> int:
        """1 if a window is a single day: every row then has a window, so a sequence could run into the next stock."""
        return 1 if self.options.look_back == 1 else min(self.options.labels_per_sequence, self.batch_size)

    @property
    def sharing(self) -> Sharing:
        """How windows were shared in training: by this module if it is training now, else as the checkpoint says."""
        trained = None if self.trainer and self.trainer.state.fn == "fit" else self._trained
        if trained and "sharing" in trained:
            return Sharing(**trained["sharing"])
        labels = self.labels_per_sequence if trained is None else _most_labels(trained["options"])
        if trained is None or not self.samples.is_new_data:
            labels = min(labels, self.labels_per_sequence, self.samples.longest_training_run)
        return Sharing(max(1, labels), round(self.samples.table.period.calendar_days / 7))

    @property
    def scored_per_sequence(self) -> int:
        """The most windows that one sequence scores outside training. It is 1 for exact windows."""
        return min(self.sharing.labels, self.options.labels_per_sequence) if self.options.scoring == "shared" else 1

    @property
    def scoring(self) -> str:
        """`data.scoring`, or "exact" if the weights were never trained on shared windows."""
        return "shared" if self.scored_per_sequence > 1 else "exact"

    @property
    def micro_batch_size(self) -> int:
        given = self.options.micro_batch_size or self._saved_micro_batch_size
        return given or self._sequences_in_trainer(self.labels_per_sequence)

    def setup(self, stage: str) -> None:
        """All ranks need the same micro-batch size, so they size it by the GPU with the least usable memory."""
        self._gpu_bytes = None
        if self.trainer and self._device.type == "cuda":
            own = torch.tensor(memory.usable_gpu_bytes(self._device), device=self._device)
            self._gpu_bytes = int(self.trainer.strategy.reduce(own, reduce_op="min"))

    def state_dict(self) -> dict[str, Any]:
        fitted = self.load().fitted
        state = {"options": self.options.as_dict(), "seed": self._seed, "device": self._device.type}
        state |= {"micro_batch_size": self.micro_batch_size, "sharing": asdict(self.sharing)}
        return fitted.as_dict() | state

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.use_fitted_state(state_dict)
        self._seed = state_dict["seed"]
        # Keep the micro-batch size on a CPU, so a resume is bit-exact. On a GPU, it depends on the memory instead.
        if state_dict["device"] == self._device.type == "cpu":
            self._saved_micro_batch_size = state_dict["micro_batch_size"]

    def use_fitted_state(self, state_dict: dict[str, Any]) -> None:
        """Use a checkpoint's scaler, features and classes."""
        fitted, self._trained = FittedData.from_dict(state_dict), state_dict
        if fitted != self._fitted:
            self._fitted = fitted
            for key in ("look_back", "label_lag"):
                if (trained := state_dict["options"][key]) != (now := getattr(self.options, key)):
                    console.warn(f"the weights were trained with data.{key} {trained}, and this data has {now}.")
            version = state_dict["options"].get("reading_version", FORMER_VALUES["data.reading_version"])
            target = state_dict["options"].get("target", FORMER_VALUES["data.target"])
            self.options = replace(self.options, reading_version=version, target=target)
            self._windows.clear()
            self._samples = None
            for name in ("num_features", "num_classes"):
                vars(self).pop(name, None)

    def train_dataloader(self) -> Loader:
        self.load().require_for_training()
        trainer = self.trainer
        plan = self._training_plan()
        if self._seed is None:
            self._seed = trainer.strategy.broadcast(torch.initial_seed()) if trainer else torch.initial_seed()
        if trainer:
            if trainer.accumulate_grad_batches not in (1, self._accumulation):
                fix = "Raise --data.batch_size instead."
                raise UserError(f"--trainer.accumulate_grad_batches is set for you. {fix}")
            set_accumulation(trainer, plan.micro_batches, plan.steps)
            self._accumulation = plan.micro_batches
        if self.batch_size < self.options.batch_size and self.options.min_steps_per_epoch > 1:
            reason = f"so that an epoch has {self.options.min_steps_per_epoch} steps (data.min_steps_per_epoch)"
            console.item("Batch", f"lowered from {self.options.batch_size:,} to {self.batch_size:,} {reason}")
        return training_loader(self.windows(), plan, self._seed if self.options.shuffle else None, trainer)

    def _training_plan(self) -> TrainingPlan:
        is_end_row = self.samples.status == splits.TRAIN
        planner = Planner(is_end_row, self.labels_per_sequence, self.batch_size, self.micro_batch_size, self._rank[1])
        objective = getattr(self.trainer and self.trainer.lightning_module, "objective", None)
        if isinstance(objective, Objective):
            return objective.training_plan(planner)
        return planner.single_sequences()

    def val_dataloader(self) -> Loader | list[Loader]:
        return self.loader(self.load().end_rows("val")) if self.options.split == "date" else []

    def test_dataloader(self) -> Loader:
        return self.loader(self.load().end_rows("test"))

    def predict_dataloader(self) -> Loader:
        return self.loader(self.load().all_end_rows())

    def loader(self, end_rows: np.ndarray) -> Loader:
        """The windows that end on these rows."""
        epoch = self.scoring_plan(end_rows, self._sequences_in_trainer(self.scored_per_sequence, scoring=True))
        return scoring_loader(self.windows(), epoch)

    def scoring_plan(self, end_rows: np.ndarray, micro_batch_size: int) -> BatchPlan:
        if self.scoring == "shared":
            sharing = replace(self.sharing, labels=self.scored_per_sequence)
            table, status = self.samples.table, self.samples.status
            return shared_windows(table, status, end_rows, sharing, micro_batch_size, *self._rank)
        if self.options.scoring == "shared" and self.sharing.labels == 1 and not self._said_exact:
            console.warn("data.scoring is shared, but a model trained on exact windows is scored on exact windows.")
            self._said_exact = True
        return exact_windows(end_rows, micro_batch_size, *self._rank)

    def windows(self, device: torch.device | None = None, dtype: torch.dtype | None = None) -> BatchSource:
        device, dtype = device or self._device, dtype or self._dtype
        if (device, dtype) not in self._windows:
            self._windows[device, dtype] = BatchSource.load(self.load(), device, dtype)
        return self._windows[device, dtype]

    def micro_batch_size_for(
        self, labels_per_sequence: int, state_width: int, dtype: torch.dtype, gpu_bytes: int | None, scoring: bool
    ) -> int:
        """`data.micro_batch_size` if it is set, or else a size that suits the model's shape and the memory."""
        options = self.options
        steps, k = options.look_back - 1 + labels_per_sequence, options.labels_per_sequence
        size = memory.micro_batch_size(steps, state_width, dtype, gpu_bytes, len(self.samples.features))
        if scoring and gpu_bytes is not None:
            size = min(size, memory.scoring_limit(steps, options.batch_size * (options.look_back - 1 + k) // k))
        return options.micro_batch_size or size

    @property
    def last_micro_batch_size(self) -> int | None:
        """The number of sequences in the latest micro-batch that was served."""
        return next((each.served[0] for each in reversed(self._windows.values()) if each.served), None)

    def _sequences_in_trainer(self, labels_per_sequence: int, scoring: bool = False) -> int:
        model = self.trainer and self.trainer.lightning_module
        state_width = getattr(model, "state_width", memory.DEFAULT_STATE_WIDTH)
        return self.micro_batch_size_for(labels_per_sequence, state_width, self._dtype, self._gpu_bytes, scoring)

    @property
    def _device(self) -> torch.device:
        return self.trainer.strategy.root_device if self.trainer else _CPU

    @property
    def _dtype(self) -> torch.dtype:
        return memory.input_dtype(self.trainer.precision, self._device.type) if self.trainer else torch.float32

    @property
    def _rank(self) -> tuple[int, int]:
        return (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)


def _most_labels(options: dict[str, Any]) -> int:
    """The most labels in a training sequence, worked out from the options of a checkpoint that stores no `sharing`."""
    return 1 if options["look_back"] == 1 else min(options["labels_per_sequence"], options["batch_size"])
