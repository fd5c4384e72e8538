"""Processes that measure the host's part of a step: python -m benchmarks.host_workers NAME [OPTION ...].

They use only stocklstm's public interface, since --before runs them on an earlier commit too.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import lightning
import torch
from torch.autograd import DeviceType
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.profiler import ProfilerActivity, profile
from torch.utils._python_dispatch import TorchDispatchMode

import stocklstm
from benchmarks.baselines import turn_on

ENDLESS = ["--trainer.max_epochs=1000", "--trainer.limit_val_batches=0", "--name=host"]
STEPS = 20
STEPS_WITHOUT_GPU = 5  # each takes a CPU far longer


class TakeTurns(lightning.Callback):
    def on_train_start(self, trainer: lightning.Trainer, module: Any) -> None:
        self.turn = turn_on(module.device.type)
        self.samples = 0
        self.step = 0

    def on_train_batch_end(self, trainer: lightning.Trainer, module: Any, outputs: Any, batch: Any, index: int) -> None:
        self.samples += getattr(batch, "num_samples", 1)
        if trainer.global_step > self.step:
            self.turn.step(self.samples)
            self.samples = 0
            self.step = trainer.global_step


def hollow_steps(*options: str) -> None:
    """Take turns, with one sample for each step."""
    turn = turn_on("cpu")
    _hollow_out_the_lstm()
    _fit(options, after_step=lambda device: turn.step(1))


def real_steps(*options: str) -> None:
    """Take turns with the whole model, and count its samples."""
    stocklstm.fit(None, [*options, *ENDLESS, "--trainer.callbacks=benchmarks.host_workers.TakeTurns"])


def operations(*options: str) -> None:
    """Count torch's operations in a step, views included."""
    counter = _OperationCounter()
    totals = []  # after each step

    def after_step(device: torch.device) -> None:
        totals.append(counter.total)
        if len(totals) > 2 * STEPS:  # the first half warms up
            _finish({"operations": (totals[-1] - totals[-1 - STEPS]) / STEPS})

    _hollow_out_the_lstm()
    with counter:
        _fit(options, after_step)


def host_against_gpu(*options: str) -> None:
    """The real model. The host's time to queue a step on an idle GPU, then the time of the step's kernels."""
    _fit(options, _HostAgainstGpu().after_step)


class _HostAgainstGpu:
    """Times the host over the first STEPS steps, and profiles the GPU over as many more."""

    def __init__(self) -> None:
        self._host_seconds: list[float] = []
        self._step_started = time.perf_counter()
        self._profiler = profile(activities=[ProfilerActivity.CUDA]) if torch.cuda.is_available() else None

    def after_step(self, device: torch.device) -> None:
        self._host_seconds.append(time.perf_counter() - self._step_started)
        steps = len(self._host_seconds)
        if device.type == "cuda":
            torch.cuda.synchronize()  # so that the next step is queued on an idle GPU
            if steps == STEPS:
                self._profiler.start()
            elif steps == 2 * STEPS:
                self._profiler.stop()
                _finish({"host_ms": self._host_ms(), "gpu_ms": self._gpu_ms()})
        elif steps == STEPS_WITHOUT_GPU:
            _finish({"host_ms": self._host_ms(), "gpu_ms": None})
        self._step_started = time.perf_counter()

    def _host_ms(self) -> float:
        return 1000 * statistics.median(self._host_seconds[:STEPS])

    def _gpu_ms(self) -> float:
        kernels = [event for event in self._profiler.events() if event.device_type == DeviceType.CUDA]
        microseconds = sum(kernel.time_range.elapsed_us() for kernel in kernels)
        return microseconds / 1000 / STEPS


class _OperationCounter(TorchDispatchMode):
    total = 0

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.total += 1
        return operation(*args, **(kwargs or {}))


class _HollowLSTM(torch.autograd.Function):
    """Gives zeros in the shape of an LSTM's output and of its weights' gradients, in one operation each way."""

    @staticmethod
    def forward(context: Any, x: torch.Tensor, hidden_size: int, *weights: torch.Tensor) -> torch.Tensor:
        context.weights = weights
        return x.new_zeros(*x.shape[:2], hidden_size)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return None, None, *torch._foreach_mul(context.weights, 0)


def _hollow_out_the_lstm() -> None:
    def forward(lstm: torch.nn.LSTM, x: torch.Tensor) -> tuple[torch.Tensor, None]:
        return _HollowLSTM.apply(x, lstm.hidden_size, *lstm._flat_weights), None

    torch.nn.LSTM.forward = forward


def _fit(options: Sequence[str], after_step: Callable[[torch.device], None]) -> None:
    """Train until `after_step` ends the process."""

    def hook(optimizer: torch.optim.Optimizer, *_: Any) -> None:
        first_weights = optimizer.param_groups[0]["params"][0]
        after_step(first_weights.device)

    register_optimizer_step_post_hook(hook)
    stocklstm.fit(None, [*options, *ENDLESS])


def _finish(result: dict[str, Any]) -> NoReturn:
    print(f"\n{json.dumps(result)}", flush=True)
    sys.exit()


if __name__ == "__main__":
    workers = {
        "hollow_steps": hollow_steps,
        "real_steps": real_steps,
        "operations": operations,
        "host_against_gpu": host_against_gpu,
    }
    workers[sys.argv[1]](*sys.argv[2:])
