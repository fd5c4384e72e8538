"""The results as Markdown tables and a chart."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from stocklstm.charts import COLOURS, new_figure, save_png


def markdown(results: dict[str, Any]) -> str:
    parts = []
    if speed := results.get("speed"):
        rows = [
            (
                _loop_name(name, speed),
                f"{loop['samples_per_second']:,.0f}",
                f"{loop['median']:.2f}",
                f"{loop['low']:.2f} to {loop['high']:.2f}",
            )
            for name, loop in _by_speed(speed)
        ]
        parts.append(_table(("training loop", "samples/s", "times plain", "quartiles"), rows))
    if learning := results.get("learning"):
        rows = [
            (
                name,
                ", ".join(f"{loss:.4f}" for loss in run["val_loss"]),
                "{mean:.4f} ± {deviation:.4f}".format(**run["test_loss"]) if run["test_loss"] else "",
                f"{run['seconds']:.0f}",
                "" if name == "exact" else _sooner(learning["exact"]["seconds"], run["seconds_to_target"]),
            )
            for name, run in learning.items()
        ]
        parts.append(
            _table(("run", "best validation loss, 3 seeds", "test loss", "s in all", "reaches exact's mean"), rows)
        )
    if kernel := results.get("kernel"):
        rows = [
            (*map(str, row["shape"]), row["kernel"], f"{row['training']:.2f}", f"{row['scoring']:.2f}")
            for row in kernel["auto"]["rows"]
        ]
        header = ("days", "sequences", "features", "units", "layers", "threads", "`auto` is", "training", "scoring")
        parts.append(_table(header, rows))
    if calibration := results.get("calibration"):
        rows = [(name, *map(str, counts.values())) for name, counts in calibration.items()]
        parts.append(_table(("market", "markets", "log loss beats the prior", "rank IC beats zero", "skill"), rows))
    if watching := results.get("watching"):
        rows = [(name, *(f"{value:.3f}" for value in each.values())) for name, each in watching.items()]
        parts.append(_table(("watched loop", "step, ms", "added, ms", "times unwatched"), rows))
    if measures := list(_measures(results)):
        parts.append(_table(("measure", "result"), measures))
    sizes = {
        f"{layout}, {size}": run for layout, runs in results.get("scale", {}).items() for size, run in runs.items()
    }
    if sizes:
        formats = {
            "rows": ",.0f",
            "stocks": ",.0f",
            "convert_seconds": ".0f",
            "convert_gb": ".2f",
            "train_seconds": ".0f",
        }
        formats |= {"train_own_gb": ".2f", "train_peak_gb": ".2f", "input_share": ".1%"}
        header = (
            "synthetic file",
            "rows",
            "stocks",
            "conversion, s",
            "its peak, GB",
            "one epoch, s",
            "GB beside the panel",
            "GB with it",
            "input wait",
        )
        parts.append(
            _table(
                header,
                [(name, *(format(run[key], style) for key, style in formats.items())) for name, run in sizes.items()],
            )
        )
    return "\n\n".join(parts)


def save_chart(speed: dict[str, Any], machine: str, path: Path) -> None:
    loops = _by_speed(speed)
    with new_figure(8.5, 3.9) as figure:
        axes = figure.subplots()
        colours = [
            {"exact": COLOURS[0], "shared": COLOURS[2]}.get(name.partition(",")[0], COLOURS[4]) for name, _ in loops
        ]
        bars = axes.barh(
            [_loop_name(name, speed) for name, _ in loops], [loop["median"] for _, loop in loops], color=colours
        )
        axes.bar_label(
            bars,
            [f"{loop['median']:.2f}x" if loop["median"] < 10 else f"{loop['median']:.0f}x" for _, loop in loops],
            padding=3,
        )
        axes.set(
            xlabel="samples/s, as a multiple of a plain PyTorch loop", title=f"Training a 3 x 72 LSTM on {machine}"
        )
        axes.margins(x=0.08)
        save_png(figure, path)


def _sooner(exact_seconds: float, seconds: float | None) -> str:
    return f"{exact_seconds / seconds:.1f} times sooner" if seconds else "no"


def _against_before(job: dict[str, Any], key: str) -> str:
    return f"{job['sooner'][key]:.1f} times sooner: {job['now'][key]:,.1f} s against {job['before'][key]:,.1f} s"


def _by_speed(speed: dict[str, Any]) -> list[tuple[str, Any]]:
    return sorted(speed["loops"].items(), key=lambda item: item[1]["median"])


def _loop_name(name: str, speed: dict[str, Any]) -> str:
    windows, comma, setting = name.partition(", ")
    return f"stocklstm, {windows} windows, {speed['mixed'] if setting == 'mixed' else setting}" if comma else name


def _measures(results: dict[str, Any]) -> Iterable[tuple[str, str]]:
    if kernel := results.get("kernel"):
        for windows, share in kernel["share_of_matmul"].items():
            rate = f"{share:.0%} of a large matrix product's {kernel['matmul_gflops']:,.0f} GFLOP/s"
            yield f"the kernel alone, fp32, {windows} windows", rate
    if job := results.get("job"):
        yield "`fit` with `cpu.yaml`, then `report`", _against_before(job, "seconds")
        yield "its validation loss", f"{job['now']['val_loss']:.4f}; before, {job['before']['val_loss']:.4f}"
        yield "scoring the test period, shared against exact before", _against_before(job, "scoring_seconds")
        yield (
            "one checkpoint's validation loss",
            "{shared:.4f} shared, {exact:.4f} exact".format(**job["val_loss_by_scoring"]),
        )
    if folds := results.get("walk_forward"):
        yield "four walk-forward folds, `look_back` 240", _against_before(folds, "seconds")
    for name, each in (("`fit` and `report`", job), ("walk-forward", folds)):
        if each:
            yield (
                f"peak memory of {name}",
                f"{each['now']['peak_gb']:.2f} GB; before, {each['before']['peak_gb']:.2f} GB",
            )
    if host := results.get("host"):
        now, before = (
            f"{host['milliseconds'][name]:.2f} ms and {host['operations'][name]:.0f} operations"
            for name in ("now", "before")
        )
        yield "the host's cost of a step", f"{now}, {host['share_of_before']:.2f} of the time before: {before}"
    if cost := results.get("overhead"):
        slower = {key: f"{value - 1:.1%}" for key, value in cost["bare_over_fit"].items()}
        yield "`fit`'s loop against a bare loop", "{median} slower (quartiles {low} to {high})".format(**slower)
        yield (
            "`StepTimer`'s cost",
            f"{cost['timer_microseconds']:.0f} µs a pass, {cost['timer_share']:.2%} of a default step",
        )
    if run := results.get("default_run"):
        for stocks, share in run["input_share"].items():
            yield f"waiting for data, {stocks} synthetic stocks", f"{share:.1%} of a step"
        yield "validation in a default epoch, on every date", f"{run['validation_share']:.1%}"
        yield "a later start: from the imports to the first step's end", f"{run['first_step_seconds']:.1f} s"
        yield "`original.yaml` on 40 stocks, peak memory", f"{run['original_peak_gb']:.2f} GB"
        yield "verdict on a default epoch", ", ".join(run["bound_by"])
        yield (
            "verdict on the per-sample loader",
            f"{run['per_sample_bound_by']} ({run['per_sample_input_share']:.0%} of a step)",
        )
    if first := results.get("conversion"):
        figures = "{seconds:.1f} s, {over_read_csv:.2f} times `pandas.read_csv`, peak {peak_gb:.2f} GB".format(**first)
        yield f"first conversion of the {first['file_gb']:.2f} GB file", figures
    if crsp := results.get("all_crsp"):
        memory = "conversion {convert_gb:.2f} GB; training {train_own_gb:.2f} GB, {train_peak_gb:.2f} GB with the panel"
        yield "all CRSP: {rows:,} synthetic CIZ rows, {stocks:,} stocks".format(**crsp), memory.format(**crsp)
    for layout, runs in results.get("scale", {}).items():
        ratios = [runs["large"][key] / runs["small"][key] for key in ("rows", "convert_seconds", "train_seconds")]
        yield (
            f"{layout}: {ratios[0]:.1f} times the rows",
            f"{ratios[1]:.1f} times the conversion, {ratios[2]:.1f} times the epoch",
        )


def _table(header: tuple[str, ...], rows: Iterable[tuple[str, ...]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ("---",) * len(header), *rows))
