"""Follow a training loop from what it asks of torch. Only later events show what a stretch of time was for."""

import weakref
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn

from stocklstm.timing.ledger import STEP_PHASES, Ledger
from stocklstm.timing.phase_timer import PhaseTimer, count_samples
from stocklstm.timing.watching.lines import Lines


class HeldLedger(Ledger):
    """Holds time back until it is known to be training. A batch that gets no backward pass was validation."""

    def __init__(self) -> None:
        super().__init__()
        self._held: dict[str, float] = defaultdict(float)  # of the batch in hand
        self._unfinished: dict[str, float] = defaultdict(float)  # since the last step's end
        self._gpu_waiting: dict[str, float] = defaultdict(float)

    def add(self, phase: str, seconds: float, gpu_waiting: float | None = None) -> None:
        if phase not in STEP_PHASES:
            super().add(phase, seconds)
            return
        self._held[phase] += seconds
        if gpu_waiting is not None:
            self._gpu_waiting["held"] += gpu_waiting

    def release(self, purpose: str) -> None:
        """`purpose` is "train", or another part of the whole run."""
        waiting = self._gpu_waiting.pop("held", None)
        if purpose == "train":
            for phase, seconds in self._held.items():
                self._unfinished[phase] += seconds
            if waiting is not None:
                self._gpu_waiting["unfinished"] += waiting
        else:
            super().add(purpose, sum(self._held.values()))
        self._held.clear()

    def end_step(self, samples: int, flops: float) -> None:
        self.release("train")
        waiting, total = self._gpu_waiting.pop("unfinished", None), sum(self._unfinished.values()) or 1
        for phase, seconds in self._unfinished.items():
            super().add(phase, seconds, None if waiting is None else waiting * seconds / total)
        self._unfinished.clear()
        super().end_step(samples, flops)

    def figures(self) -> dict[str, Any]:
        """What came after the last step counts as the teardown."""
        figures = super().figures()
        for part in ("total", "teardown" if figures["steps"] else "setup"):
            figures["wall_seconds"][part] += sum(self._held.values()) + sum(self._unfinished.values())
        return figures


@dataclass
class _Batch:
    """What has happened since the last backward pass, or the last batch from a loader."""

    is_from_loader: bool = False
    samples: int = 0
    has_forward: bool = False
    has_gradients: bool = False
    has_training_forward: bool = False  # with gradients, in train mode
    scored_by: nn.Module | None = None  # a model that ran without gradients, or in eval mode


class Loop:
    def __init__(self, since: float | None, lines: Lines, after_step: Callable[[int], None]) -> None:
        self._ledger, self._lines, self._after_step = HeldLedger(), lines, after_step
        self._releases = {each: partial(self._ledger.release, each) for each in ("setup", "train", "validation")}
        self.timer = PhaseTimer(since, self._ledger)
        self.timer.switch("other")
        self.backward_passes, self._has_begun, self._was_validating = 0, False, False
        self.facts: dict[str, Any] = {"device": torch.device("cpu"), "precision": "32-true", "settings": {}}
        self.uses_loader = False
        self._batch, self._loader, self._samples, self._step_has_loader = _Batch(), None, 0, False
        self._first_model: nn.Module | None = None  # of this step
        self._is_optimizing = False  # an optimizer has begun in this step
        self._leader: Callable[[], object] = lambda: None  # the optimizer whose step ends a step
        self._followers: list[weakref.ref[Any]] = []  # the others that have stepped since
        self._optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._is_model: weakref.WeakKeyDictionary[nn.Module, bool] = weakref.WeakKeyDictionary()

    def before_fetch(self) -> None:
        batch = self._batch
        if batch.has_training_forward:  # the losses of several batches may be summed before one backward pass
            self._count_as_training()
        elif batch.has_forward or not batch.is_from_loader or (batch.samples and not self._has_begun):
            self._release(validation=batch.has_forward)
        self._batch.is_from_loader = True

    def after_fetch(self, batch: object, loader: Any) -> None:
        """Only the latest counts: an earlier one was skipped, or is the other half of the same samples."""
        self._batch.samples, self._loader = _samples_in(batch), loader

    def after_last_fetch(self) -> None:
        if not self._batch.samples or not self._has_begun:  # else the script drew batches ahead of their use
            self._release(validation=self._was_validating)

    def before_forward(self, module: nn.Module, inputs: Any) -> bool:
        """True if this call may begin the training on a batch."""
        if (is_model := self._is_model.get(module)) is None:  # and not a loss, a metric or a frozen teacher
            is_model = self._is_model[module] = any(each.requires_grad for each in module.parameters())
        batch, trains = self._batch, torch.is_grad_enabled() and module.training
        if not is_model:
            return False
        follows_scoring = batch.scored_by is not None and (batch.scored_by is module or not batch.scored_by.training)
        if not batch.is_from_loader and (not batch.has_forward or (trains and follows_scoring)):
            self._release(validation=batch.has_forward and not batch.has_training_forward)
        elif not batch.has_forward and not self._has_begun:  # the batch may have been drawn long ago, for a look
            self._release(validation=False)
            self._batch = batch
        batch = self._batch
        batch.has_forward, batch.scored_by = True, None if trains else module
        batch.has_training_forward |= trains
        if not torch.is_grad_enabled():
            return False
        # A closure, or a second optimizer, passes over the samples that the step already has.
        is_first = not batch.has_gradients and not (self._is_optimizing and self._samples)
        batch.has_gradients = True
        if not self.timer.steps:
            self._note_hardware(module)
        self._first_model = self._first_model or module
        if is_first and not self._step_has_loader and not batch.samples and module is self._first_model:
            is_time_major = isinstance(module, nn.RNNBase) and not module.batch_first and inputs[0]
            batch.samples = count_samples(
                inputs[0][0][0] if is_time_major and torch.is_tensor(inputs[0][0]) else inputs
            )
        return is_first

    def before_backward(self) -> None:
        self.backward_passes, self._has_begun = self.backward_passes + 1, True
        self._count_as_training()

    def before_optimizer(self) -> None:
        self._is_optimizing = True
        self.timer.enter("optimizer")

    def after_optimizer(self, optimizer: object) -> None:
        if optimizer is not self._leader() and not self._takes_lead(optimizer):
            return
        self._first_model, self._is_optimizing, self._has_begun, self._followers = None, False, True, []
        self._lines.end_step()
        self.timer.end_step(self._samples, 0)
        self._batch, self._samples, self._step_has_loader = _Batch(), 0, False
        self._after_step(self.timer.steps)

    def before_save(self) -> None:
        if self._batch.has_forward and not self._batch.has_training_forward:
            self._release(validation=True)

    def _takes_lead(self, optimizer: object) -> bool:
        """With several optimizers, a step ends at the last. One that steps twice in a row has taken over."""
        has_leader, is_new, this = self._leader() is not None, optimizer not in self._optimizers, weakref.ref(optimizer)
        self._optimizers.add(optimizer)
        if has_leader and is_new and self.timer.steps == 1:  # the first step was ended too early
            self._leader, self._samples, self._first_model, self._is_optimizing = this, 0, None, False
            return False
        if has_leader and this not in self._followers:
            self._followers.append(this)
            return False
        self._leader = this
        return True

    def _count_as_training(self) -> None:
        batch = self._batch
        if batch.is_from_loader and batch.has_forward and not self._step_has_loader:
            self._samples = 0  # a pass before the loader's batch, such as a generator's, had no data of its own
        if batch.has_forward or not self._samples:  # else it was drawn ahead, and is counted when it is used
            self._samples += batch.samples
        self._step_has_loader |= batch.is_from_loader
        self.uses_loader = self._step_has_loader
        if batch.is_from_loader and not self.timer.steps:
            self.facts["settings"] |= self._loader or {}
        self._release(validation=False)

    def _release(self, validation: bool) -> None:
        purpose = "validation" if validation else "train" if self._has_begun else "setup"
        self.timer.then(self._releases[purpose])
        self._lines.release(purpose)
        self._batch, self._was_validating = _Batch(), validation

    def _note_hardware(self, module: nn.Module) -> None:
        weights = next(module.parameters())
        kind, self.facts["device"], before = weights.device.type, weights.device, self.facts["device"]
        is_mixed = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
        dtype = torch.get_autocast_dtype(kind) if is_mixed else weights.dtype
        bits = "bf16" if dtype == torch.bfloat16 else 8 * dtype.itemsize
        self.facts["precision"] = f"{bits}-{'mixed' if is_mixed else 'true'}"
        self.facts["settings"]["threads"] = torch.get_num_threads()
        if kind == "cuda" and before.type != "cuda":
            self.timer.use_device(weights.device)


def _samples_in(batch: Any) -> int:
    """In a time-major batch, the labels show which dimension holds the samples."""
    first, last = (batch[0], batch[-1]) if isinstance(batch, (list, tuple)) and batch else (batch, batch)
    if isinstance(first, torch.Tensor) and isinstance(last, torch.Tensor) and (shape := first.shape):
        is_time_major = first is not last and len(shape) == 3 and last.dim() and shape[1] == last.shape[0]
        return shape[1 if is_time_major else 0]
    return count_samples(batch)
