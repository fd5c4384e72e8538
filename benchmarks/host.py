"""What a step costs the host, which is what limits a GPU: `fit` with the model's arithmetic taken out.

As a worker: python -m benchmarks.host NAME [OPTION ...].
"""

import json
import statistics
import sys
import time
from typing import Any

import torch
from torch.autograd import DeviceType
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.profiler import ProfilerActivity, profile
from torch.utils._python_dispatch import TorchDispatchMode

import stocklstm
from benchmarks.baselines import turn_on
from benchmarks.bench import Bench
from benchmarks.turns import ROOT, ratio, take_turns

MODULE = "benchmarks.host"
ENDLESS = ["--trainer.max_epochs=1000", "--trainer.limit_val_batches=0", "--name=host"]
# Two sequences and eight units leave the gather, the head and the optimizer next to nothing to compute.
SMALL = ["--data.batch_size=84", "--model.hidden_size=8", "--threads=1"]
STEPS = 20


def host(bench: Bench) -> dict[str, Any]:
    sources = {"before": bench.source_before, "now": ROOT}
    options = {name: bench.options("v100", *SMALL, *["--model.kernel=torch"] * (name == "now")) for name in sources}
    commands = {name: [sys.executable, "-m", MODULE, "hollow_steps", *options[name]] for name in sources}
    rates = take_turns(commands, 31, 0.2, bench.work, sources)
    return {
        "milliseconds": {name: 1000 / statistics.median(each) for name, each in rates.items()},
        "share_of_before": ratio(rates["before"], rates["now"])["median"],
        "operations": {
            name: bench.call("operations", *options[name], source=source, module=MODULE)["operations"]
            for name, source in sources.items()
        },
    }


class _HollowLSTM(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: torch.Tensor, hidden: int, *weights: torch.Tensor) -> torch.Tensor:
        context.weights = weights
        return x.new_zeros(*x.shape[:2], hidden)

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        return None, None, *torch._foreach_mul(context.weights, 0)


def _fit(options: tuple[str, ...], after_step: Any, hollow: bool) -> None:
    if hollow:
        torch.nn.LSTM.forward = lambda lstm, x: (_HollowLSTM.apply(x, lstm.hidden_size, *lstm._flat_weights), None)
    register_optimizer_step_post_hook(lambda optimizer, *_: after_step(optimizer.param_groups[0]["params"][0].device))
    stocklstm.fit(None, [*options, *ENDLESS])


def _finish(result: dict[str, Any]) -> None:
    print(f"\n{json.dumps(result)}", flush=True)
    sys.exit()


def hollow_steps(*options: str) -> None:
    turn = turn_on("cpu")
    _fit(options, lambda device: turn.step(1), hollow=True)


def operations(*options: str) -> None:
    """torch's operations in a step, views included."""
    counts, total = [], 0

    class Counting(TorchDispatchMode):
        def __torch_dispatch__(self, operation: Any, kinds: Any, args: Any = (), kwargs: Any = None) -> Any:
            nonlocal total
            total += 1
            return operation(*args, **kwargs or {})

    def after_step(device: torch.device) -> None:
        counts.append(total)
        if len(counts) == 2 * STEPS + 1:
            _finish({"operations": (counts[-1] - counts[STEPS]) / STEPS})

    with Counting():
        _fit(options, after_step, hollow=True)


def host_against_gpu(*options: str) -> None:
    """The real model. The host's time to queue a step on an idle GPU, then the time of the step's kernels."""
    times, step, started = [], 0, 0.0
    kernels = profile(activities=[ProfilerActivity.CUDA]) if torch.cuda.is_available() else None

    def after_step(device: torch.device) -> None:
        nonlocal step, started
        times.append(time.perf_counter() - started)
        result = {"host_ms": 1000 * statistics.median(times[:STEPS]), "gpu_ms": None}
        step += 1
        if kernels is None or device.type != "cuda":
            if step == STEPS // 4:
                _finish(result)
        else:
            torch.cuda.synchronize()
            if step == STEPS:
                kernels.start()
            elif step == 2 * STEPS:
                kernels.stop()
                spans = [
                    each.time_range.elapsed_us() for each in kernels.events() if each.device_type == DeviceType.CUDA
                ]
                _finish(result | {"gpu_ms": sum(spans) / STEPS / 1000})
        started = time.perf_counter()

    _fit(options, after_step, hollow=False)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
