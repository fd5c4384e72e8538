"""StockDataModule, which joins all steps from a file to a batch and gives them to Lightning."""

import os
from dataclasses import fields, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning.pytorch import LightningDataModule, LightningModule

from stocklstm.common import console
from stocklstm.common.errors import UserError, suggestion
from stocklstm.common.storage import plain
from stocklstm.config.migrations import upgrade_data_state, without_removed_options
from stocklstm.config.options import DataOptions
from stocklstm.data.batches.gather import BatchSource
from stocklstm.data.batches.loader import Loader, scoring_loader, set_accumulation, training_loader
from stocklstm.data.frames import store_frame
from stocklstm.data.windows import splits
from stocklstm.data.windows.fitted import FittedData
from stocklstm.data.windows.panel import fits_fp16
from stocklstm.data.windows.plan import BatchPlan
from stocklstm.data.windows.planner import BlockPlan, EpochPlan, Planner
from stocklstm.data.windows.samples import Samples
from stocklstm.data.windows.scoring_plan import exact_windows, shared_windows
from stocklstm.hardware import memory


class StockDataModule(LightningDataModule):
    """Converts a file to Parquet once, then serves its windows from one panel in memory.

    Takes the `data.` keys of a config as arguments. `path` is a file, a folder, a glob or a DataFrame.
    It sets the trainer's `accumulate_grad_batches` to the micro-batches that one `batch_size` needs.
    """

    def __init__(self, path: str | os.PathLike | pd.DataFrame | None = None, **options: Any) -> None:
        super().__init__()
        options = without_removed_options(options, "data.")  # load_from_checkpoint passes the stored ones
        _require_known(options)
        # save_hyperparameters compares each argument with ==, which fails on an array or a frame. So both are replaced.
        options = {name: plain(value) for name, value in options.items()}
        if isinstance(path, pd.DataFrame | pd.Series):
            path = store_frame(path, DataOptions(**options).cache)
        self.options = DataOptions(**options, path=None if path is None else os.fspath(path))
        # For load_from_checkpoint. A checkpoint must not choose where files are written.
        self.save_hyperparameters(self.options.as_dict() | {"cache_dir": None}, logger=False)

        # Made on first use.
        self._samples: Samples | None = None
        self._sources: dict[tuple[torch.device, torch.dtype], BatchSource] = {}
        self._seed: int | None = None
        # Taken from a checkpoint: the state of the data module that trained the weights, and parts of it.
        self._trained: dict[str, Any] | None = None
        self._fitted: FittedData | None = None
        self._saved_micro_batch_size: int | None = None
        # Settled with the trainer.
        self._gpu_bytes: int | None = None
        self._accumulation = 1  # the `accumulate_grad_batches` that this module last set, to tell it from a user's
        self._warned_of_exact_scoring = False
        self.labels_in_step = self.options.batch_size  # as the epoch's plan has it, once there is one
        self.can_split_steps = True  # whether a step may be divided into micro-batches

    def load(self, samples: Samples | None = None) -> Samples:
        """Convert the file, unless the cache has it. A lock lets one process do that while the others wait.

        `samples` are taken instead, if the caller has already read the file with the same options.
        """
        if self._samples is None:
            self._samples = samples or Samples(self.options, self._fitted)
        return self._samples

    def __getattr__(self, name: str) -> Any:
        """Return `num_features` or `num_classes`, reading the file on first use.

        As properties, any inspection would read it.
        """
        if name == "num_features":
            return len(self.load().features)
        if name == "num_classes":
            return self.load().num_classes
        return object.__getattribute__(self, name)

    @property
    def samples(self) -> Samples:
        if self._samples is None:
            raise AttributeError("StockDataModule has not read its file yet. Call load() first.")
        return self._samples

    def model_arguments(self) -> dict[str, Any]:
        """Return the arguments that tell StockLSTM the data's sizes."""
        samples = self.load()
        return {
            "num_features": self.num_features,
            "num_classes": self.num_classes,
            "set_of_features": samples.fitted.set_of_features,
            "look_back": self.options.look_back,
            "longest_sequence": self._days_in_sequence(self.labels_per_sequence),
            "target_scale": None if self.options.has_classes else samples.fitted.target_scale,
        }

    @property
    def fits_fp16(self) -> bool:
        return fits_fp16(self.samples.table, self.options.scaling, self.samples.features)

    @property
    def batch_size(self) -> int:
        """`data.batch_size`, lowered where `data.min_steps_per_epoch` asks for more steps."""
        if self._samples is None:
            return self.options.batch_size
        largest = self.samples.counts["train"] // self.options.min_steps_per_epoch
        return max(1, min(self.options.batch_size, largest))

    @property
    def labels_per_sequence(self) -> int:
        """The most windows that share one sequence in training. docs/training.md has a drawing."""
        if self.options.look_back == 1:  # every row ends a window, so a sequence could span two stocks
            return 1
        return min(self.options.labels_per_sequence, self.batch_size)

    @property
    def sharing(self) -> dict[str, int]:
        """How windows shared sequences in training. It is saved, so that scoring never uses longer sequences.

        `labels` is the most in one sequence. `weeks` is the whole weeks between a stock's rows, and 0 for daily data.
        """
        is_fitting = self.trainer is not None and self.trainer.state.fn == "fit"
        if self._trained is not None and not is_fitting:
            return self._trained["sharing"]
        samples = self.samples
        labels = min(self.labels_per_sequence, samples.longest_training_run)
        return {"labels": max(1, labels), "weeks": round(samples.table.period.calendar_days / 7)}

    @property
    def scored_per_sequence(self) -> int:
        """The most windows that one sequence scores outside training. It is 1 for exact windows."""
        if self.options.scoring == "exact":
            return 1
        return min(self.sharing["labels"], self.options.labels_per_sequence)

    @property
    def scoring(self) -> str:
        """`data.scoring`, or "exact" if the weights were never trained on shared windows."""
        return "shared" if self.scored_per_sequence > 1 else "exact"

    @property
    def micro_batch_size(self) -> int:
        """The most sequences that training computes at once."""
        given = self.options.micro_batch_size or self._saved_micro_batch_size
        return given or self._micro_batch_size_in_trainer(self.labels_per_sequence, scoring=False)

    @property
    def last_micro_batch_size(self) -> int | None:
        """The number of sequences in the latest micro-batch that was served."""
        sizes = [source.served[0] for source in self._sources.values() if source.served]
        return sizes[-1] if sizes else None

    def micro_batch_size_for(
        self, labels_per_sequence: int, state_width: int, dtype: torch.dtype, gpu_bytes: int | None, scoring: bool
    ) -> int:
        """Return `data.micro_batch_size`, or else a size that suits the model's shape and the memory.

        `gpu_bytes` is None on a CPU.
        """
        options = self.options
        if options.micro_batch_size:
            return options.micro_batch_size
        days = self._days_in_sequence(labels_per_sequence)
        size = memory.micro_batch_size(days, state_width, dtype, gpu_bytes, len(self.samples.features))
        if scoring and gpu_bytes is not None:
            # Scoring should not be what sets a run's peak memory, so it is held to the days of a training step.
            days_in_training = self._days_in_sequence(options.labels_per_sequence)
            days_in_step = options.batch_size * days_in_training // options.labels_per_sequence
            return min(size, memory.scoring_limit(days, days_in_step))
        return size

    def _days_in_sequence(self, labels: int) -> int:
        return self.options.look_back - 1 + labels

    def setup(self, stage: str) -> None:
        """Find the least usable memory of any rank's GPU, since all ranks need the same micro-batch size."""
        self._gpu_bytes = None
        if self.trainer and self._device.type == "cuda":
            own = torch.tensor(memory.usable_gpu_bytes(self._device), device=self._device)
            self._gpu_bytes = int(self.trainer.strategy.reduce(own, reduce_op="min"))

    def state_dict(self) -> dict[str, Any]:
        return {
            **self.load().fitted.as_dict(),
            "seed": self._seed,
            "device": self._device.type,
            "micro_batch_size": self.micro_batch_size,
            "sharing": self.sharing,
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.use_fitted_state(state_dict)
        self._seed = state_dict["seed"]
        # Keep the micro-batch size on a CPU, so a resume is bit-exact. On a GPU, it depends on the memory instead.
        if state_dict["device"] == self._device.type == "cpu":
            self._saved_micro_batch_size = state_dict["micro_batch_size"]

    def use_fitted_state(self, state_dict: dict[str, Any]) -> None:
        """Use a checkpoint's scaler, features, classes and target."""
        self._trained = upgrade_data_state(state_dict)
        fitted = FittedData.from_dict(self._trained)
        # In a resume, Lightning hands over the same state again, but without what the run's summary added to it.
        if self._fitted and (fitted.fingerprint, fitted.scaler) == (self._fitted.fingerprint, self._fitted.scaler):
            return
        trained = self._trained["options"]
        _warn_of_other_windows(trained, self.options)
        self.options = replace(self.options, target=trained["target"])
        self._fitted = fitted
        self._samples = None
        self._sources.clear()

    def train_dataloader(self) -> Loader:
        self.load().require_for_training()
        plan = self._training_plan()
        if self._seed is None:
            seed = torch.initial_seed()
            self._seed = self.trainer.strategy.broadcast(seed) if self.trainer else seed  # all ranks draw one epoch
        if self.trainer:
            if self.trainer.accumulate_grad_batches not in (1, self._accumulation):
                raise UserError("--trainer.accumulate_grad_batches is set for you. Raise --data.batch_size instead.")
            set_accumulation(self.trainer, plan.micro_batches, plan.steps)
            self._accumulation = plan.micro_batches
        self.labels_in_step = plan.labels_in_step
        self.can_split_steps = not isinstance(plan, BlockPlan)
        _tell_of_changed_batch(self.options, self.batch_size, plan)
        return training_loader(self.windows(), plan, self._seed if self.options.shuffle else None, self.trainer)

    def val_dataloader(self) -> Loader | list[Loader]:
        if self.options.split == "none":
            return []
        return self.loader(self.load().with_unlabelled(self.samples.end_rows("val")))

    def test_dataloader(self) -> Loader:
        return self.loader(self.load().with_unlabelled(self.samples.end_rows("test")))

    def predict_dataloader(self) -> Loader:
        return self.loader(self.load().all_end_rows())

    def loader(self, end_rows: np.ndarray) -> Loader:
        """Return a loader that scores the windows that end on these rows."""
        micro_batch_size = self._micro_batch_size_in_trainer(self.scored_per_sequence, scoring=True)
        plan = self.scoring_plan(end_rows, micro_batch_size)
        return scoring_loader(self.windows(), plan)

    def scoring_plan(self, end_rows: np.ndarray, micro_batch_size: int) -> BatchPlan:
        """Plan this rank's micro-batches for the windows that end on these rows."""
        rank = self.trainer.global_rank if self.trainer else 0
        if self.scoring == "shared":
            weeks = self.sharing["weeks"]
            return shared_windows(
                self.samples, end_rows, self.scored_per_sequence, weeks, micro_batch_size, rank, self._ranks
            )
        if self.options.scoring == "shared" and self.sharing["labels"] == 1 and not self._warned_of_exact_scoring:
            console.warn("data.scoring is shared, but a model trained on exact windows is scored on exact windows.")
            self._warned_of_exact_scoring = True
        return exact_windows(end_rows, micro_batch_size, rank, self._ranks)

    def windows(self, device: torch.device | None = None, dtype: torch.dtype | None = None) -> BatchSource:
        """Return the source that batches are gathered from. The defaults are the trainer's device and type."""
        device = device or self._device
        dtype = dtype or self._dtype
        if (device, dtype) not in self._sources:
            self._sources[device, dtype] = BatchSource.load(self.load(), device, dtype)
        return self._sources[device, dtype]

    def _training_plan(self) -> EpochPlan:
        """Let the model's objective choose how an epoch is drawn."""
        planner = Planner(
            samples=self.samples,
            is_end_row=self.samples.status == splits.TRAIN,
            labels_per_sequence=self.labels_per_sequence,
            batch_size=self.batch_size,
            micro_batch_size=self.micro_batch_size,
            ranks=self._ranks,
        )
        objective: Any = getattr(self._model, "objective", None)
        if hasattr(objective, "training_plan"):
            return objective.training_plan(planner)
        return planner.single_sequences()  # for a LightningModule of the user's own

    def _micro_batch_size_in_trainer(self, labels_per_sequence: int, scoring: bool) -> int:
        state_width = getattr(self._model, "state_width", memory.DEFAULT_STATE_WIDTH)
        return self.micro_batch_size_for(labels_per_sequence, state_width, self._dtype, self._gpu_bytes, scoring)

    # Without a trainer, the module serves one process, in fp32 on the CPU.

    @property
    def _device(self) -> torch.device:
        return self.trainer.strategy.root_device if self.trainer else torch.device("cpu")

    @property
    def _dtype(self) -> torch.dtype:
        return memory.input_dtype(self.trainer.precision, self._device.type) if self.trainer else torch.float32

    @property
    def _ranks(self) -> int:
        return self.trainer.world_size if self.trainer else 1

    @property
    def _model(self) -> LightningModule | None:
        return self.trainer.lightning_module if self.trainer else None


def _require_known(options: dict[str, Any]) -> None:
    known = [field.name for field in fields(DataOptions)]
    unknown = [name for name in options if name not in known]
    if unknown:
        raise UserError(f"StockDataModule has no option {unknown[0]!r}.{suggestion(unknown[0], known)}")


def _warn_of_other_windows(trained: dict[str, Any], options: DataOptions) -> None:
    for key in ("look_back", "label_lag"):
        value = getattr(options, key)
        if trained[key] != value:
            console.warn(f"the weights were trained with data.{key} {trained[key]}, and this data has {value}.")


def _tell_of_changed_batch(options: DataOptions, batch_size: int, plan: EpochPlan) -> None:
    if batch_size < options.batch_size and options.min_steps_per_epoch > 1:
        reason = f"so that an epoch has {options.min_steps_per_epoch} steps (data.min_steps_per_epoch)"
        console.item("Batch", f"lowered from {options.batch_size:,} to {batch_size:,} {reason}")
    labels_in_step = plan.labels_in_step
    if isinstance(plan, BlockPlan):
        console.item("Batch", f"up to {plan.stocks:,} stocks over the same {plan.dates:,} dates")
    elif labels_in_step != batch_size:
        reason = f"so that its sequences fill a multiple of {options.sequence_multiple} (data.sequence_multiple)"
        console.item("Batch", f"rounded from {batch_size:,} to {labels_in_step:,} labels {reason}")
