"""Follow a training loop from what it asks of torch: where its batches and steps begin, and what each batch is for."""

from __future__ import annotations

import time
import weakref
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn

from stocklstm.timing.ledger import PURPOSES, HeldLedger
from stocklstm.timing.phase_timer import PhaseTimer
from stocklstm.timing.torch_facts import count_samples, first_shape
from stocklstm.watching.inside.epoch import Epoch
from stocklstm.watching.inside.lines import Lines
from stocklstm.watching.inside.modules import ModuleTimes
from stocklstm.watching.inside.switches import Switches


@dataclass
class _Batch:
    """The state of the batch in hand: what has happened since the last backward pass, or the last fetch."""

    is_from_loader: bool = False
    samples: int = 0
    has_forward: bool = False
    has_gradients: bool = False
    has_training_forward: bool = False  # with gradients, in train mode
    scored_by: nn.Module | None = None  # the latest model, if it ran without gradients or in eval mode


class Loop:
    """The state of a watched training loop, which drives the timer.

    The hooks call the `before_` and `after_` methods in every step, so these are not split into more calls.
    """

    def __init__(self, since: float | None, lines: Lines, after_step: Callable[[int], None]) -> None:
        ledger = HeldLedger()
        self.timer = PhaseTimer(since, ledger)
        self.timer.switch("other")
        self._lines = lines
        self._after_step = after_step
        # Made once, rather than for each batch.
        self._releases = {purpose: partial(ledger.release, purpose) for purpose in PURPOSES}
        self._cut_step = ledger.cut_step
        self.modules = ModuleTimes()
        self.switches = Switches()

        # What is known of the script.
        self.device = torch.device("cpu")
        self.precision = "32-true"
        self.settings: dict[str, Any] = {}
        self.backward_passes = 0
        self.uses_loader = False
        self.began_at: float | None = None  # the `time.perf_counter()` of the first fetch or pass
        self.first_epoch: Epoch | None = None  # of training
        self.trained_batches = 0  # in the steps that have ended
        self.is_count_sure = False  # of the samples
        self.has_trained = False
        self._samples_are_second = False  # in the model's input, as in [days, samples, features]
        self._input_shape: tuple[int, ...] = ()  # of the model's first input, until a layer has confirmed the count
        # Whether each module that was called has weights to train.
        self._is_model: weakref.WeakKeyDictionary[nn.Module, bool] = weakref.WeakKeyDictionary()

        # The batch in hand.
        self._batch = _Batch()
        self._epoch: Epoch | None = None  # that the latest fetch was from
        self._was_validating = False  # in the batch before it

        # The step in progress.
        self._samples = 0
        self._batches = 0
        self._step_has_loader = False
        self._first_model: nn.Module | None = None
        self._is_optimizing = False

        # The optimizers. The references are weak, so that the script can free them.
        self._optimizers: weakref.WeakSet[Any] = weakref.WeakSet()
        self._leader: Callable[[], object] = lambda: None  # the one whose `step` ends a training step
        self._followers: list[weakref.ref[Any]] = []  # the others that have stepped since it did
        self._by_hand: _UpdatesByHand | None = _UpdatesByHand()  # until an optimizer steps

    @property
    def is_in_step(self) -> bool:
        return self._batch.is_from_loader or self._batch.has_forward or self._samples > 0

    def before_fetch(self, epoch: Epoch | None) -> None:
        if self._by_hand:
            self.end_step_by_hand()
        self.began_at = self.began_at or time.perf_counter()
        batch = self._batch
        if epoch and epoch is self._epoch and batch.samples and not batch.has_forward:
            # Hugging Face's Trainer fetches all batches of a step before it uses the first.
            epoch.drawn_ahead.append(batch.samples)
        # A script may draw a batch before it trains, such as to print its shape.
        was_only_looked_at = batch.samples > 0 and not self.has_trained
        if batch.has_training_forward:  # the losses of several batches may be summed before one backward pass
            self._count_as_training()
        elif batch.has_forward or was_only_looked_at or not batch.is_from_loader:
            self._release(validation=batch.has_forward)
        self._batch.is_from_loader = True

    def after_fetch(self, batch: object, epoch: Epoch, seconds: float) -> None:
        """Record the size of the batch that was just fetched.

        That one may have been skipped, or be the other half of the same samples.
        """
        self._batch.samples = epoch.note_batch(batch, seconds)
        self._epoch = epoch

    def after_last_fetch(self) -> None:
        """Charge a loader's final, empty fetch to the same phase as its last batch."""
        has_drawn_ahead = self._batch.samples > 0 and self.has_trained  # then a batch is still waiting to be used
        if not has_drawn_ahead:
            self._release(validation=self._was_validating)

    def before_forward(self, module: nn.Module, inputs: tuple[Any, Any]) -> bool:
        """Note a call of a module, and return whether it may begin the training on a batch.

        `inputs` are its positional and keyword arguments.
        """
        is_model = self._is_model.get(module)
        if is_model is None:  # a loss, a metric or a frozen teacher has no weights to train
            is_model = any(weight.requires_grad for weight in module.parameters())
            self._is_model[module] = is_model
        if not is_model:
            return False
        if self._by_hand:
            self.end_step_by_hand()

        batch = self._batch
        has_gradients = torch.is_grad_enabled()
        trains = has_gradients and module.training
        scorer = batch.scored_by
        follows_scoring = scorer is not None and (scorer is module or not scorer.training)
        if not batch.is_from_loader and (not batch.has_forward or (trains and follows_scoring)):
            # Without a loader, a batch begins at its first forward pass, or where training resumes after validation.
            self._release(validation=batch.has_forward and not batch.has_training_forward)
            batch = self._batch
        elif not batch.has_forward and not self.has_trained:
            # The very first batch may have been drawn long ago, for a look. The time since then was set-up.
            self._charge("first batch")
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
            self.began_at = self.began_at or time.perf_counter()
            self._note_hardware(next(module.parameters()))
        if self._first_model is None:
            self._first_model = module
        if is_first and module is self._first_model and not batch.samples:
            batch.samples = self._samples_without_fetch(module, inputs)
        return is_first

    def before_layer(self, layer: nn.Module, args: Any) -> None:
        """Confirm the count of samples by a recurrent layer, which knows how many sequences it is given."""
        if not self._input_shape or not isinstance(layer, (nn.RNNBase, nn.RNNCellBase)):
            return
        is_time_major = isinstance(layer, nn.RNNBase) and not layer.batch_first
        sequences = first_shape(args)[1:2] if is_time_major else first_shape(args)[:1]
        if sequences and sequences[0] in self._input_shape[:2]:
            self._samples_are_second = self._input_shape[0] != sequences[0]
            self._batch.samples = sequences[0]
            self.is_count_sure = True
        self._input_shape = ()

    def before_backward(self, losses: Any) -> None:
        if self._by_hand or self.modules.is_on:
            self.before_gradients(losses)
        self.backward_passes += 1
        self.has_trained = True
        self._count_as_training()

    def before_gradients(self, losses: Any) -> None:
        """Note that gradients are asked for.

        `torch.autograd.grad` may serve a penalty or an attribution, so this is not yet a sign of training.
        """
        if self._by_hand:
            self.end_step_by_hand()
            self._by_hand.before_backward(losses)
        if not self.settings and isinstance(losses, torch.Tensor):  # no call of a model was seen
            self.began_at = self.began_at or time.perf_counter()
            self._note_hardware(losses)
            if not self._batch.is_from_loader:
                self._charge("setup")
        if self.modules.is_on:
            self.modules.before_backward(losses)

    def before_optimizer(self) -> None:
        self._by_hand = None
        self._is_optimizing = True
        self.timer.enter("optimizer")

    def after_optimizer(self, optimizer: object) -> None:
        if optimizer is self._leader() or self._takes_lead(optimizer):
            self._end_step()

    def end_step_by_hand(self) -> None:
        """End a step if the script has changed its weights without an optimizer."""
        if not self._by_hand or not self._by_hand.has_updated():
            return
        self.has_trained = True
        self._count_as_training()
        self._end_step()

    def cut_step(self) -> None:
        """Count the unfinished step's time as training."""
        self.timer.then(self._cut_step)
        self._lines.settle()

    def end_validation(self) -> None:
        """Charge the batch in hand to validation, if it was only scored. A save, or the watch's end, closes it."""
        if self._batch.has_forward and not self._batch.has_training_forward:
            self._release(validation=True)

    def _end_step(self) -> None:
        self.has_trained = True
        self._lines.end_step()
        self.timer.end_step(self._samples, 0)
        self.trained_batches += self._batches
        self._batch = _Batch()
        self._samples = 0
        self._batches = 0
        self._step_has_loader = False
        self._first_model = None
        self._is_optimizing = False
        self._followers.clear()
        self.modules.begin_step(self.timer.steps, self.device)
        self._after_step(self.timer.steps)

    def _samples_without_fetch(self, model: nn.Module, inputs: tuple[Any, Any]) -> int:
        """Count the samples of a pass that follows no fetch.

        They were fetched earlier. Or there is no loader, and the input of the step's first model tells.
        """
        if self._epoch and self._epoch.drawn_ahead and not self._is_optimizing and self.first_epoch:
            self._batch.is_from_loader = True
            return self._epoch.drawn_ahead.popleft()
        if self._step_has_loader:
            return 0
        if not self.timer.steps:
            self._input_shape = first_shape(inputs[0] or inputs[1])
        if self._samples_are_second:
            return sum(first_shape(inputs[0] or inputs[1])[1:2])
        return count_samples(inputs)

    def _takes_lead(self, optimizer: object) -> bool:
        """Tell whether this optimizer now ends the steps.

        With several optimizers, a step ends at the last. One that steps twice in a row has taken over.
        """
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
        # A batch that no model has seen was drawn ahead, and is counted when it is used; unless no call is seen at all.
        if batch.has_forward or not self._samples or self._first_model is None:
            self._samples += batch.samples
            self._batches += batch.is_from_loader
        self._input_shape = ()
        self._step_has_loader |= batch.is_from_loader
        self.uses_loader = self._step_has_loader
        if batch.is_from_loader and self._epoch and not self.first_epoch:
            self.first_epoch = self._epoch
            self.settings.update(self._epoch.settings)
            self.is_count_sure = self._epoch.is_count_sure
        self._release(validation=False)

    def _release(self, validation: bool) -> None:
        """Charge the time of the batch in hand, and begin a new batch."""
        if validation:
            purpose = "validation"
        elif self.has_trained:
            purpose = "train"
        else:
            purpose = "setup"
        self._charge(purpose)
        self._batch = _Batch()
        self._was_validating = validation

    def _charge(self, purpose: str) -> None:
        self.timer.then(self._releases[purpose])
        self._lines.release(purpose)

    def _note_hardware(self, weights: torch.Tensor) -> None:
        if weights.is_cuda and self.device.type != "cuda":
            self.timer.use_device(weights.device)
        self.device = weights.device
        self.precision = _precision_of(weights)
        self.settings["threads"] = torch.get_num_threads()


class _UpdatesByHand:
    """A detector of the updates of a script that has no optimizer. It looks for a change in one weight."""

    def __init__(self) -> None:
        self._weight: weakref.ref[torch.Tensor] | None = None
        self._values = torch.empty(0)  # that it had at the latest backward pass

    def before_backward(self, losses: Any) -> None:
        loss = losses[0] if isinstance(losses, (list, tuple)) and losses else losses
        weight = _nearest_weight(getattr(loss, "grad_fn", None))
        # A comparison would spoil the capture of a CUDA graph.
        if weight is None or weight.is_meta or (weight.is_cuda and torch.cuda.is_current_stream_capturing()):
            return
        self._weight = weakref.ref(weight)
        self._values = weight.detach().clone()

    def has_updated(self) -> bool:
        """Return True once for each update. The script may change the weight, or make a new one in its place."""
        if self._weight is None:
            return False
        weight = self._weight()
        if weight is not None and weight.device == self._values.device and torch.equal(weight, self._values):
            return False
        self._weight = None
        return True


def _nearest_weight(node: Any) -> torch.Tensor | None:
    """Return the parameter nearest to the loss, often a bias. Failing that, any tensor that gets a gradient."""
    plain_tensor = None
    waiting = deque([node] if node else [])
    seen = set(waiting)
    while waiting:
        node = waiting.popleft()
        leaf = getattr(node, "variable", None)
        if isinstance(leaf, nn.Parameter):
            return leaf
        if plain_tensor is None:
            plain_tensor = leaf
        for earlier, _ in node.next_functions:
            if earlier and earlier not in seen:
                seen.add(earlier)
                waiting.append(earlier)
    return plain_tensor


def _precision_of(weights: torch.Tensor) -> str:
    """Return Lightning's name for the precision that these weights are used in right now, such as "bf16-mixed"."""
    mixed = _autocast_dtype(weights.device.type)
    dtype = mixed or weights.dtype
    bits = "bf16" if dtype == torch.bfloat16 else torch.finfo(dtype).bits
    return f"{bits}-mixed" if mixed else f"{bits}-true"


def _autocast_dtype(device_type: str) -> torch.dtype | None:
    """Return the type that autocast computes in, or None while it is off. An older torch is asked in its own way."""
    if hasattr(torch.amp, "is_autocast_available"):
        is_on = torch.amp.is_autocast_available(device_type) and torch.is_autocast_enabled(device_type)
        return torch.get_autocast_dtype(device_type) if is_on else None
    if device_type == "cuda" and torch.is_autocast_enabled():
        return torch.get_autocast_gpu_dtype()
    if device_type == "cpu" and torch.is_autocast_cpu_enabled():
        return torch.get_autocast_cpu_dtype()
    return None
