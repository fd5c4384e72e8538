"""Samples/s of `fit` against plain PyTorch loops and the peers."""

import statistics
from dataclasses import dataclass
from pathlib import Path

from benchmarks.bench import WORKERS, Bench, python_module
from benchmarks.tables import table
from benchmarks.turns import Ratio, ratio, take_turns
from stocklstm.common.charts import COLOURS, new_figure, save_png
from stocklstm.hardware.devices import choose_precision
from stocklstm.hardware.machine import this_machine

PEERS = ("Qlib", "Darts", "NeuralForecast", "PyTorch Forecasting")
FP32 = "32-true"
SMALL_BATCHES = (2000, 4000)
_SHORT_NAMES = {FP32: "fp32", "bf16-mixed": "bf16"}
_COLOUR_OF_WINDOWS = {"exact": COLOURS[0], "shared": COLOURS[2], None: COLOURS[4]}


@dataclass(frozen=True)
class Contender:
    command: list[str]
    windows: str | None = None  # for stocklstm's own loops: "exact", "shared", or "small" for shared in small batches


@dataclass(frozen=True)
class Loop:
    name: str
    windows: str | None
    samples_per_second: float
    times_plain: Ratio


@dataclass(frozen=True)
class Speed:
    loops: list[Loop]  # the slowest first
    default_precision: str

    @property
    def default_loop(self) -> Loop:
        """`fit` with v100.yaml as it is."""
        name = our_name("shared", self.default_precision)
        return next(loop for loop in self.loops if loop.name == name)

    def markdown(self) -> str:
        rows = [
            (
                loop.name,
                f"{loop.samples_per_second:,.0f}",
                f"{loop.times_plain.median:.2f}",
                f"{loop.times_plain.low:.2f} to {loop.times_plain.high:.2f}",
            )
            for loop in self.loops
        ]
        return table(("training loop", "samples/s", "times plain", "quartiles"), rows)

    def save_chart(self, device: str, path: Path) -> None:
        loops = [loop for loop in self.loops if loop.windows in _COLOUR_OF_WINDOWS]
        names = [loop.name for loop in loops]
        multiples = [loop.times_plain.median for loop in loops]
        colours = [_COLOUR_OF_WINDOWS[loop.windows] for loop in loops]
        labels = [f"{multiple:.2f}x" if multiple < 10 else f"{multiple:.0f}x" for multiple in multiples]
        with new_figure(8.5, 3.9) as figure:
            axes = figure.subplots()
            bars = axes.barh(names, multiples, color=colours)
            axes.bar_label(bars, labels, padding=3)
            axes.set_xlabel("samples/s, as a multiple of a plain PyTorch loop")
            axes.set_title(f"Training a 3 x 72 LSTM on {device}")
            axes.margins(x=0.08)
            save_png(figure, path)


def speed(bench: Bench, rounds: int = 15, seconds: float = 0.5, variants: bool = False) -> Speed:
    """A GPU always gets the `variants`: the choices that bear on cuDNN and on the bus."""
    precision = choose_precision(None, bench.accelerator, this_machine()).value
    precisions = list(dict.fromkeys([FP32, precision]))
    # The plain loop takes its turn between our exact and shared ones, whose ratios to it matter most.
    contenders = {
        "per-sample": _baseline(bench, "per-sample"),
        **_peers(bench),
        **_exact_loops(bench, precisions),
        "plain": _baseline(bench, "plain"),
        **_shared_loops(bench, precisions[::-1]),
    }
    if bench.accelerator == "cpu" and not variants:
        contenders |= _small_batches(bench, precisions)
    if variants or bench.accelerator == "cuda":
        contenders |= _variants(bench)

    commands = {name: contender.command for name, contender in contenders.items()}
    rates = take_turns(commands, rounds, seconds, bench.work)
    loops = [
        Loop(name, contender.windows, statistics.median(rates[name]), ratio(rates[name], rates["plain"]))
        for name, contender in contenders.items()
    ]
    return Speed(sorted(loops, key=lambda loop: loop.times_plain.median), precision)


def our_name(windows: str, setting: str) -> str:
    return f"stocklstm, {windows} windows, {_SHORT_NAMES.get(setting, setting)}"


def _baseline(bench: Bench, name: str) -> Contender:
    return Contender(python_module("benchmarks.baselines", name, bench.arrays, bench.accelerator))


def _peers(bench: Bench) -> dict[str, Contender]:
    if bench.peers is None:
        return {}
    loops = [str(bench.peers), "-m", "benchmarks.peers.loops"]
    return {name: Contender([*loops, name, str(bench.arrays), bench.accelerator]) for name in PEERS}


def _ours(bench: Bench, windows: str, *options: str, worker: str = "fit") -> Contender:
    return Contender(python_module(WORKERS, worker, *bench.options("v100", *options)), windows)


def _exact_loops(bench: Bench, precisions: list[str]) -> dict[str, Contender]:
    options = ["--data.labels_per_sequence=1"]
    if bench.accelerator != "cuda":  # on a CPU, a step of v100.yaml's size would outlast a turn many times over
        options.append("--data.batch_size=4096")
    return {
        our_name("exact", precision): _ours(bench, "exact", *options, f"--trainer.precision={precision}")
        for precision in precisions
    }


def _shared_loops(bench: Bench, precisions: list[str]) -> dict[str, Contender]:
    return {
        our_name("shared", precision): _ours(bench, "shared", f"--trainer.precision={precision}")
        for precision in precisions
    }


def _small_batches(bench: Bench, precisions: list[str]) -> dict[str, Contender]:
    contenders = {}
    for precision in precisions:
        for labels in SMALL_BATCHES:
            options = [f"--trainer.precision={precision}", f"--data.batch_size={labels}"]
            contenders[f"{our_name('shared', precision)}, batch {labels:,}"] = _ours(bench, "small", *options)
    return contenders


def _variants(bench: Bench) -> dict[str, Contender]:
    return {
        our_name("shared", "packed"): _ours(bench, "shared", "--model.layout=packed", "--model.kernel=torch"),
        our_name("shared", "unpadded"): _ours(bench, "shared", "--model.pad_features_to=1", "--model.kernel=torch"),
        our_name("shared", "streamed"): _ours(bench, "shared", worker="fit_streamed"),
    }
