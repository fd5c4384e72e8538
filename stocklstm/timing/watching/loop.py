"""Follow a training loop from what it asks of torch: where its batches and steps begin, and what each batch is for."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn

from stocklstm.timing.phase_timer import PhaseTimer
from stocklstm.timing.samples import count_loaded_samples, count_samples
from stocklstm.timing.watching.held_ledger import HeldLedger
from stocklstm.timing.watching.lines import Lines


@dataclass
class _Batch:
    """What has happened since the last backward pass, or the last batch from a loader."""

    is_from_loader: bool = False
    samples: int = 0
    has_forward: bool = False
    has_gradients: bool = False
    has_training_forward: bool = False  # with gradients, in train mode
    scored_by: nn.Module | None = None  # the latest model, if it ran without gradients or in eval mode


class Loop:
    """The hooks call the `before_` and `after_` methods in every step, so these are not split into more calls."""

    def __init__(self, since: float | None, lines: Lines, after_step: Callable[[int], None]) -> None:
        ledger = HeldLedger()
        self.timer = PhaseTimer(since, ledger)
        self.timer.switch("other")
        self._lines = lines
        self._after_step = after_step
        # Made once, rather than for each batch.
        self._releases = {purpose: partial(ledger.release, purpose) for purpose in ("setup", "train", "validation")}

        # What is known of the script.
        self.device = torch.device("cpu")
        self.precision = "32-true"
        self.settings: dict[str, Any] = {}
        self.backward_passes = 0
        self.uses_loader = False
        self._has_trained = False
        # Whether each module that was called has weights to train.
        self._is_model: weakref.WeakKeyDictionary[nn.Module, bool] = weakref.WeakKeyDictionary()

        # The batch in hand.
        self._batch = _Batch()
        self._loader_settings: dict[str, Any] | None = None
        self._was_validating = False  # in the batch before it

        # The step in progress.
        self._samples = 0
        self._step_has_loader = False
        self._first_model: nn.Module | None = None
        self._is_optimizing = False

        # The optimizers. The references are weak, so that the script can free them.
        self._optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._leader: Callable[[], object] = lambda: None  # the one whose `step` ends a training step
        self._followers: list[weakref.ref[Any]] = []  # the others that have stepped since it did

    def before_fetch(self) -> None:
        batch = self._batch
        # A script may draw a batch before it trains, such as to print its shape.
        was_only_looked_at = batch.samples > 0 and not self._has_trained
        if batch.has_training_forward:  # the losses of several batches may be summed before one backward pass
            self._count_as_training()
        elif batch.has_forward or was_only_looked_at or not batch.is_from_loader:
            self._release(validation=batch.has_forward)
        self._batch.is_from_loader = True

    def after_fetch(self, batch: object, loader_settings: dict[str, Any] | None) -> None:
        """Only the latest fetch counts: an earlier one was skipped, or is the other half of the same samples."""
        self._batch.samples = count_loaded_samples(batch)
        self._loader_settings = loader_settings

    def after_last_fetch(self) -> None:
        """The fetch that finds a loader empty belongs with the batch before it."""
        has_drawn_ahead = self._batch.samples > 0 and self._has_trained  # then a batch is still waiting to be used
        if not has_drawn_ahead:
            self._release(validation=self._was_validating)

    def before_forward(self, module: nn.Module, inputs: tuple[Any, Any]) -> bool:
        """True if this call may begin the training on a batch. `inputs` are its positional and keyword arguments."""
        is_model = self._is_model.get(module)
        if is_model is None:  # a loss, a metric or a frozen teacher has no weights to train
            is_model = any(weight.requires_grad for weight in module.parameters())
            self._is_model[module] = is_model
        if not is_model:
            return False

        batch = self._batch
        has_gradients = torch.is_grad_enabled()
        trains = has_gradients and module.training
        scorer = batch.scored_by
        follows_scoring = scorer is not None and (scorer is module or not scorer.training)
        if not batch.is_from_loader and (not batch.has_forward or (trains and follows_scoring)):
            # Without a loader, a batch begins at its first forward pass, or where training resumes after validation.
            self._release(validation=batch.has_forward and not batch.has_training_forward)
            batch = self._batch
        elif not batch.has_forward and not self._has_trained:
            # The very first batch may have been drawn long ago, for a look. The time since then was set-up.
            self._release(validation=False)
            self._batch = batch
        batch.has_forward = True
        batch.has_training_forward |= trains
        batch.scored_by = None if trains else module
        if not has_gradients:
            return False

        # A closure, or a second optimizer, passes over the samples that the step already has.
        repeats_samples = self._is_optimizing and self._samples > 0
        is_first = not batch.has_gradients and not repeats_samples
        batch.has_gradients = True
        if not self.timer.steps:
            self._note_hardware(module)
        if self._first_model is None:
            self._first_model = module
        # With no loader to count the samples, the input of the step's first model does.
        if is_first and module is self._first_model and not self._step_has_loader and not batch.samples:
            args = inputs[0]
            is_time_major = isinstance(module, nn.RNNBase) and not module.batch_first
            if is_time_major and args and torch.is_tensor(args[0]):
                batch.samples = count_samples(args[0][0])  # the rows of the first day
            else:
                batch.samples = count_samples(inputs)
        return is_first

    def before_backward(self) -> None:
        self.backward_passes += 1
        self._has_trained = True
        self._count_as_training()

    def before_optimizer(self) -> None:
        self._is_optimizing = True
        self.timer.enter("optimizer")

    def after_optimizer(self, optimizer: object) -> None:
        if optimizer is not self._leader() and not self._takes_lead(optimizer):
            return
        self._has_trained = True
        self._lines.end_step()
        self.timer.end_step(self._samples, 0)
        self._batch = _Batch()
        self._samples = 0
        self._step_has_loader = False
        self._first_model = None
        self._is_optimizing = False
        self._followers.clear()
        self._after_step(self.timer.steps)

    def end_validation(self) -> None:
        """If the batch in hand was only scored, charge it to validation. A save, or the end of the watch, closes it."""
        if self._batch.has_forward and not self._batch.has_training_forward:
            self._release(validation=True)

    def _takes_lead(self, optimizer: object) -> bool:
        """With several optimizers, a step ends at the last. One that steps twice in a row has taken over."""
        has_leader = self._leader() is not None
        is_new = optimizer not in self._optimizers
        self._optimizers.add(optimizer)
        reference = weakref.ref(optimizer)
        if has_leader and is_new and self.timer.steps == 1:
            # The first step was ended too early, at another optimizer. This one ends the steps from now on.
            self._leader = reference
            self._samples = 0
            self._first_model = None
            self._is_optimizing = False
            return False
        if has_leader and reference not in self._followers:
            self._followers.append(reference)
            return False
        self._leader = reference
        return True

    def _count_as_training(self) -> None:
        batch = self._batch
        if batch.is_from_loader and batch.has_forward and not self._step_has_loader:
            self._samples = 0  # a pass before the loader's batch, such as a generator's, had no data of its own
        if batch.has_forward or not self._samples:  # else it was drawn ahead, and is counted when it is used
            self._samples += batch.samples
        self._step_has_loader |= batch.is_from_loader
        self.uses_loader = self._step_has_loader
        if batch.is_from_loader and not self.timer.steps and self._loader_settings:
            self.settings.update(self._loader_settings)
        self._release(validation=False)

    def _release(self, validation: bool) -> None:
        """Charge the time of the batch in hand, and begin a new batch."""
        if validation:
            purpose = "validation"
        elif self._has_trained:
            purpose = "train"
        else:
            purpose = "setup"
        self.timer.then(self._releases[purpose])
        self._lines.release(purpose)
        self._batch = _Batch()
        self._was_validating = validation

    def _note_hardware(self, model: nn.Module) -> None:
        weights = next(model.parameters())
        if weights.is_cuda and self.device.type != "cuda":
            self.timer.use_device(weights.device)
        self.device = weights.device
        self.precision = _precision_of(weights)
        self.settings["threads"] = torch.get_num_threads()


def _precision_of(weights: torch.Tensor) -> str:
    """Lightning's name for the precision that these weights are used in right now, such as "bf16-mixed"."""
    device_type = weights.device.type
    is_mixed = torch.amp.is_autocast_available(device_type) and torch.is_autocast_enabled(device_type)
    dtype = torch.get_autocast_dtype(device_type) if is_mixed else weights.dtype
    bits = "bf16" if dtype == torch.bfloat16 else 8 * dtype.itemsize
    return f"{bits}-mixed" if is_mixed else f"{bits}-true"
