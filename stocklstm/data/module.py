"""StockDataModule joins all steps from a file to a batch, and gives them to Lightning."""

import os
from dataclasses import asdict, fields, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from lightning.pytorch import LightningDataModule

from stocklstm import console
from stocklstm.compat.upgrade import upgrade_data_state
from stocklstm.config.options import DataOptions
from stocklstm.data.batches.accumulation import set_accumulation
from stocklstm.data.batches.gather import BatchSource
from stocklstm.data.batches.loader import Loader, scoring_loader, training_loader
from stocklstm.data.batches.sizing import days_in_sequence, suitable_micro_batch_size
from stocklstm.data.batches.trainer_facts import TrainerFacts
from stocklstm.data.store.frames import store_frame
from stocklstm.data.windows import splits
from stocklstm.data.windows.blocks import BlockPlan
from stocklstm.data.windows.fitted import FittedData
from stocklstm.data.windows.panel import fits_fp16
from stocklstm.data.windows.plan import BatchPlan
from stocklstm.data.windows.planner import EpochPlan, Planner
from stocklstm.data.windows.samples import Samples
from stocklstm.data.windows.scoring import exact_windows, shared_windows
from stocklstm.data.windows.sharing import Sharing, estimated_sharing, most_labels_in_sequence, sharing_of_training
from stocklstm.errors import UserError, suggestion
from stocklstm.storage import plain


class StockDataModule(LightningDataModule):
    """Converts a file to Parquet once, then serves its windows from one panel in memory.

    Takes the `data.` keys of a config as arguments. `path` is a file, a folder, a glob or a DataFrame.
    It sets the trainer's `accumulate_grad_batches` to the micro-batches that one `batch_size` needs.
    """

    def __init__(self, path: str | os.PathLike | pd.DataFrame | None = None, **options: Any) -> None:
        super().__init__()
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
        self._windows: dict[tuple[torch.device, torch.dtype], BatchSource] = {}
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
        self.can_split_steps = True  # into micro-batches

    def load(self) -> Samples:
        """Convert the file, unless the cache has it. A lock lets one process do that while the others wait."""
        if self._samples is None:
            same_file = self._trained is not None and self._trained["options"]["path"] == self.options.path
            self._samples = Samples(self.options, self._fitted, same_file)
        return self._samples

    def __getattr__(self, name: str) -> Any:
        """Two sizes that read the file on first use. As properties, they would read it whenever this is inspected."""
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
        """What StockLSTM must know of the data."""
        samples = self.load()
        return {
            "num_features": self.num_features,
            "num_classes": self.num_classes,
            "look_back": self.options.look_back,
            "longest_sequence": days_in_sequence(self.options.look_back, self.labels_per_sequence),
            "target_scale": None if samples.target.has_classes else samples.fitted.target_scale,
        }

    @property
    def fits_fp16(self) -> bool:
        return fits_fp16(self.samples.table, self.options.scaling, self.samples.features)

    @property
    def batch_size(self) -> int:
        """The option, lowered where `min_steps_per_epoch` asks for more steps."""
        if self._samples is None:
            return self.options.batch_size
        largest = self.samples.counts["train"] // self.options.min_steps_per_epoch
        return max(1, min(self.options.batch_size, largest))

    @property
    def labels_per_sequence(self) -> int:
        return most_labels_in_sequence(self.options.look_back, self.options.labels_per_sequence, self.batch_size)

    @property
    def sharing(self) -> Sharing:
        """How windows were shared in training: by this module if it is training, else as the checkpoint says."""
        if self._trained is None or self._facts.is_fitting:
            return sharing_of_training(self.samples, self.labels_per_sequence)
        if self._trained["sharing"] is None:
            return estimated_sharing(self._trained["options"], self.samples, self.labels_per_sequence)
        return Sharing(**self._trained["sharing"])

    @property
    def scored_per_sequence(self) -> int:
        """The most windows that one sequence scores outside training. It is 1 for exact windows."""
        if self.options.scoring == "exact":
            return 1
        return min(self.sharing.labels, self.options.labels_per_sequence)

    @property
    def scoring(self) -> str:
        """`data.scoring`, or "exact" if the weights were never trained on shared windows."""
        return "shared" if self.scored_per_sequence > 1 else "exact"

    @property
    def micro_batch_size(self) -> int:
        given = self.options.micro_batch_size or self._saved_micro_batch_size
        return given or self._micro_batch_size_in_trainer(self.labels_per_sequence, scoring=False)

    @property
    def last_micro_batch_size(self) -> int | None:
        """The number of sequences in the latest micro-batch that was served."""
        sizes = [source.served[0] for source in self._windows.values() if source.served]
        return sizes[-1] if sizes else None

    def micro_batch_size_for(
        self, labels_per_sequence: int, state_width: int, dtype: torch.dtype, gpu_bytes: int | None, scoring: bool
    ) -> int:
        """`data.micro_batch_size` if it is set, or else a size that suits the model's shape and the memory."""
        return self.options.micro_batch_size or suitable_micro_batch_size(
            self.options,
            labels_per_sequence=labels_per_sequence,
            features=len(self.samples.features),
            state_width=state_width,
            dtype=dtype,
            gpu_bytes=gpu_bytes,
            scoring=scoring,
        )

    def setup(self, stage: str) -> None:
        self._gpu_bytes = self._facts.least_gpu_bytes()

    def state_dict(self) -> dict[str, Any]:
        return {
            **self.load().fitted.as_dict(),
            "options": self.options.as_dict(),
            "seed": self._seed,
            "device": self._facts.device.type,
            "micro_batch_size": self.micro_batch_size,
            "sharing": asdict(self.sharing),
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.use_fitted_state(state_dict)
        self._seed = state_dict["seed"]
        # Keep the micro-batch size on a CPU, so a resume is bit-exact. On a GPU, it depends on the memory instead.
        if state_dict["device"] == self._facts.device.type == "cpu":
            self._saved_micro_batch_size = state_dict["micro_batch_size"]

    def use_fitted_state(self, state_dict: dict[str, Any]) -> None:
        """Use a checkpoint's scaler, features, classes and target, and read the file by the same rules."""
        self._trained = upgrade_data_state(state_dict)
        fitted = FittedData.from_dict(self._trained)
        if fitted == self._fitted:
            return
        trained = self._trained["options"]
        _warn_of_other_windows(trained, self.options)
        self.options = replace(self.options, reading_version=trained["reading_version"], target=trained["target"])
        self._fitted = fitted
        self._samples = None
        self._windows.clear()

    def train_dataloader(self) -> Loader:
        self.load().require_for_training()
        plan = self._training_plan()
        if self._seed is None:
            self._seed = self._facts.common_seed()
        if self.trainer:
            if self.trainer.accumulate_grad_batches not in (1, self._accumulation):
                raise UserError("--trainer.accumulate_grad_batches is set for you. Raise --data.batch_size instead.")
            set_accumulation(self.trainer, plan.micro_batches, plan.steps)
            self._accumulation = plan.micro_batches
        self.labels_in_step = plan.labels_in_step
        self.can_split_steps = not isinstance(plan, BlockPlan)
        _tell_of_changed_batch(self.options, self.batch_size, plan)
        seed = self._seed if self.options.shuffle else None
        return training_loader(self.windows(), plan, seed, self.trainer)

    def val_dataloader(self) -> Loader | list[Loader]:
        if self.options.split != "date":
            return []
        return self.loader(self.load().end_rows("val"))

    def test_dataloader(self) -> Loader:
        return self.loader(self.load().end_rows("test"))

    def predict_dataloader(self) -> Loader:
        return self.loader(self.load().all_end_rows())

    def loader(self, end_rows: np.ndarray) -> Loader:
        """The windows that end on these rows."""
        micro_batch_size = self._micro_batch_size_in_trainer(self.scored_per_sequence, scoring=True)
        plan = self.scoring_plan(end_rows, micro_batch_size)
        return scoring_loader(self.windows(), plan)

    def scoring_plan(self, end_rows: np.ndarray, micro_batch_size: int) -> BatchPlan:
        facts = self._facts
        if self.scoring == "shared":
            sharing = replace(self.sharing, labels=self.scored_per_sequence)
            samples = self.samples
            return shared_windows(
                samples.table, samples.status, end_rows, sharing, micro_batch_size, facts.rank, facts.ranks
            )
        if self.options.scoring == "shared" and self.sharing.labels == 1 and not self._warned_of_exact_scoring:
            console.warn("data.scoring is shared, but a model trained on exact windows is scored on exact windows.")
            self._warned_of_exact_scoring = True
        return exact_windows(end_rows, micro_batch_size, facts.rank, facts.ranks)

    def windows(self, device: torch.device | None = None, dtype: torch.dtype | None = None) -> BatchSource:
        """What batches are gathered from. The defaults are the trainer's device and type."""
        device = device or self._facts.device
        dtype = dtype or self._facts.dtype
        if (device, dtype) not in self._windows:
            self._windows[device, dtype] = BatchSource.load(self.load(), device, dtype)
        return self._windows[device, dtype]

    def _training_plan(self) -> EpochPlan:
        facts = self._facts
        planner = Planner(
            samples=self.samples,
            is_end_row=self.samples.status == splits.TRAIN,
            labels_per_sequence=self.labels_per_sequence,
            batch_size=self.batch_size,
            micro_batch_size=self.micro_batch_size,
            ranks=facts.ranks,
        )
        if facts.objective is None:
            return planner.single_sequences()
        return facts.objective.training_plan(planner)

    def _micro_batch_size_in_trainer(self, labels_per_sequence: int, scoring: bool) -> int:
        facts = self._facts
        return self.micro_batch_size_for(labels_per_sequence, facts.state_width, facts.dtype, self._gpu_bytes, scoring)

    @property
    def _facts(self) -> TrainerFacts:
        return TrainerFacts(self.trainer)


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
