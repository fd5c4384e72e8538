"""Replay the training step as one CUDA graph, so that the host launches one thing a step and not some hundreds.

A graph repeats its kernels on the addresses, and with the Python numbers, that it saw. So all that changes between
steps lives in tensors that stay where they are: the batch, the loss's weight, the learning rate and the metrics' sums.
"""

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Any

import torch
from lightning.pytorch import Callback

from stocklstm.common.errors import UserError
from stocklstm.common.lightning_internals import INNER_STEP_HOOKS, overrides
from stocklstm.data.batches.batch import Batch
from stocklstm.data.windows.plan import divide_up
from stocklstm.model.module import StockLSTM
from stocklstm.model.networks import BUILT_IN
from stocklstm.model.objectives import CrossEntropy, Huber, SquaredError

# Real steps before a capture. They make what is made on first use, such as the optimizer's state and cuDNN's plans.
WARM_UP_STEPS = 3
_SEQUENCE_MULTIPLE = 32  # of the graph's batch, so that a slightly larger one needs no new capture

Step = Callable[[Batch], torch.Tensor]  # trains on a batch and returns the loss


def why_no_graph(trainer: Any, model: StockLSTM, others: Sequence[Callback]) -> str:
    """Say why a graph would not train as the ordinary step does, or return "". `others` are the user's callbacks."""
    if not is_on_gpu(model):
        return "it needs an NVIDIA GPU"
    if trainer.accumulate_grad_batches > 1:
        return f"a step takes {trainer.accumulate_grad_batches} micro-batches, and a graph holds one"
    if model.hparams["network"] not in BUILT_IN:
        return "it would not run the Python of your own network again"
    if type(model.objective) not in (CrossEntropy, SquaredError, Huber):
        return f"the steps of the loss {model.objective.loss} differ in more than their batches"
    if trainer.datamodule is not None and trainer.datamodule.windows().streams_to_gpu:
        return "the panel does not fit on the GPU, and the thread that copies batches would spoil a capture"
    for callback in others:
        for hook in INNER_STEP_HOOKS:
            if overrides(callback, Callback, hook):
                return f"it would skip {type(callback).__name__}.{hook}"
    return ""


def is_on_gpu(model: StockLSTM) -> bool:
    return model.device.type == "cuda"


class Cuda:
    """All that is asked of CUDA."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._side = torch.cuda.Stream(device)

    @contextmanager
    def warming_up(self) -> Iterator[None]:
        """Run on the stream that the capture will use, since libraries keep a workspace for each."""
        usual = torch.cuda.current_stream(self._device)
        self._side.wait_stream(usual)
        with torch.cuda.stream(self._side):
            yield
        usual.wait_stream(self._side)

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        """Record the kernels of `work` without running them, and return a function that runs them."""
        graph = torch.cuda.CUDAGraph()
        # After a failed capture, torch.cuda.graph would leave the side stream as the current one.
        with torch.cuda.stream(self._side), torch.cuda.graph(graph, stream=self._side):
            work()
        return graph.replay


class StepGraph:
    """Trains on batches as `step` does. A smaller batch is padded, and a larger one is warmed up and captured anew."""

    def __init__(self, step: Step, model: StockLSTM, optimizer: torch.optim.Optimizer) -> None:
        self._step = step
        self._scores = model.train_scores
        (self._options,) = optimizer.param_groups
        self._cuda = Cuda(model.device)
        self._rate = torch.zeros((), device=model.device)
        self._loss = next(model.parameters()).new_zeros(())
        self._batch: Any = None
        self._sums: dict[str, torch.Tensor] = {}
        self._warm_steps = 0
        self._replay: Callable[[], None] | None = None

    def train(self, batch: Batch) -> torch.Tensor:
        """Take one step at the optimizer's present learning rate, and return the loss."""
        self._take_in(batch)
        self._rate.fill_(self._options["lr"])
        if self._warm_steps < WARM_UP_STEPS:
            self._warm_steps += 1
            with self._cuda.warming_up():
                self._work()
        else:
            self._replay = self._replay or self._capture()
            self._gather_sums()
            self._replay()
            self._scores.note_update()
        return self._loss.clone()

    def _take_in(self, batch: Batch) -> None:
        days, sequences, _ = batch.x.shape
        if self._batch is None or days > len(self._batch.x) or sequences > self._batch.x.shape[1]:
            self._make_room(batch)
        own = self._batch
        own.x[:days, :sequences] = batch.x  # what is left of earlier batches gets no label, and so no gradient
        if batch.y.shape != own.y.shape:
            own.y.fill_(torch.nan if own.y.is_floating_point() else -1)
        own.y[: len(batch.y), :sequences] = batch.y
        own.weight.fill_(batch.weight)

    def _make_room(self, batch: Batch) -> None:
        days, sequences, features = batch.x.shape
        unscored_days = days - len(batch.y)
        if self._batch is not None:
            days = max(days, len(self._batch.x))
            sequences = max(sequences, self._batch.x.shape[1])
        sequences = _SEQUENCE_MULTIPLE * divide_up(sequences, _SEQUENCE_MULTIPLE)
        weight: Any = torch.zeros_like(self._loss)
        x = batch.x.new_zeros(days, sequences, features)
        self._batch = replace(batch, x=x, y=batch.y.new_zeros(days - unscored_days, sequences), weight=weight)
        self._replay = None
        self._sums = {}
        self._warm_steps = 0

    def _work(self) -> None:
        with _replaced(self._options, lr=self._rate):
            self._loss.copy_(self._step(self._batch))
        self._gather_sums()

    def _gather_sums(self) -> None:
        """Move the metrics' sums back into the graph's tensors. Adding to a sum, or resetting it, makes a new one."""
        for name, own in self._sums.items():
            latest = getattr(self._scores, name)
            if latest is not own:
                setattr(self._scores, name, own.copy_(latest))

    def _capture(self) -> Callable[[], None]:
        self._sums = {name: self._scores.like_sum(name) for name in self._scores.metric_state}
        self._gather_sums()
        try:
            # Outside a capture, torch would warn of `capturable`. The fused update is the same without it.
            with _replaced(self._options, capturable=True), _without_garbage_collection():
                return self._cuda.capture(self._work)
        except RuntimeError as error:
            first = _first_failure(error)
            if isinstance(first, torch.OutOfMemoryError):
                raise first from None
            cause = str(first).strip().partition("\n")[0].rstrip(".")
            fix = "Run again with --cuda_graph=false, which gives the same model, and --ckpt_path=last to go on."
            raise UserError(f"The step could not be captured as a CUDA graph: {cause}. {fix}") from error


def _first_failure(error: RuntimeError) -> RuntimeError:
    """Return what spoiled a capture. Ending that capture raises a second error, which names no cause."""
    while isinstance(error.__context__, RuntimeError):
        error = error.__context__
    return error


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Keep an earlier trainer's graph from being destroyed during a capture, which CUDA forbids."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def without_cast_cache(
    autocast: Callable[[], AbstractContextManager[Any]],
) -> Callable[[], AbstractContextManager[Any]]:
    """Return an autocast that keeps no copies of weights, which a graph would go on reading."""

    @contextmanager
    def uncached() -> Iterator[None]:
        was_enabled = torch.is_autocast_cache_enabled()
        with autocast():
            torch.set_autocast_cache_enabled(False)
            try:
                yield
            finally:
                torch.set_autocast_cache_enabled(was_enabled)

    return uncached


@contextmanager
def _replaced(options: dict[str, Any], **values: Any) -> Iterator[None]:
    """Change the optimizer's options for a while. A checkpoint must hold the usual ones, to resume on any device."""
    usual = {name: options[name] for name in values}
    options.update(values)
    try:
        yield
    finally:
        options.update(usual)
