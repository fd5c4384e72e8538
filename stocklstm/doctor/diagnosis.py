"""Present the doctor's result: on the terminal, as a chart, and as the config fast.yaml."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from stocklstm.common import console
from stocklstm.common.charts import COLOURS, new_figure, save_png
from stocklstm.common.storage import write_json, write_text
from stocklstm.config.config_files import config_text
from stocklstm.doctor.experiments import NO_CHANGE
from stocklstm.doctor.measurements import Measurements, Outcome

_HEADER = ("experiment", "samples/s", "against config", "step ms", "memory MB", "updates/epoch")
_MOST_TICKS = 5.5  # the axis is this many times as wide as a label
_EXPERIMENT_COLOUR = COLOURS[0]
_CONFIG_COLOUR = COLOURS[1]
_GREY = COLOURS[4]


def save_diagnosis(folder: Path, result: Mapping[str, Any], measured: Measurements) -> None:
    """Write doctor.json, whose content is `result`, with doctor.png and fast.yaml."""
    write_json(folder / "doctor.json", result)
    _save_chart(measured, result["device_name"], folder / "doctor.png")
    write_text(folder / "fast.yaml", _fast_config(measured.tuning.changes, result["device_name"]))


def show_diagnosis(folder: Path, result: Mapping[str, Any], measured: Measurements) -> None:
    """Print the checks, the experiments and the findings, and say what was saved."""
    for check in measured.checks:
        console.item(check.label, check.found)
    table = console.table(_HEADER, map(_cells, measured.outcomes))
    console.say(f"\n{table}\n")
    for rank, finding in enumerate(result["findings"], start=1):
        console.item(f"{rank}. {finding['topic']}", finding["text"], indent=13)
    console.say("")
    console.path_item("Saved", f"doctor.json, doctor.png and fast.yaml in {folder}")
    if measured.tuning.changes:
        flag = console.command_line("--config", folder / "fast.yaml")
        console.path_item("To use", f"add {flag} after your config")


def _cells(outcome: Outcome) -> list[str]:
    if outcome.step_seconds is None:
        return [outcome.experiment.name, "out of memory", "", "", "", ""]
    return [
        outcome.experiment.name,
        f"{outcome.speed.rate:,.0f}",
        _against_config(outcome),
        f"{1000 * outcome.step_seconds:,.1f}",
        f"{outcome.speed.memory_bytes / 1e6:,.0f}",
        f"{outcome.updates_per_epoch:,}",
    ]


def _against_config(outcome: Outcome) -> str:
    if outcome.varies == NO_CHANGE:
        return ""
    return "tie" if outcome.against_config.is_tie else f"{outcome.ratio:.2f}x"


def _fast_config(changes: Mapping[str, Any], device_name: str) -> str:
    note = f"From `stocklstm doctor`, for {device_name}. Stack it after your config with a second --config."
    if not changes:
        note += "\nNothing beat the config."
    return config_text(changes, note)


def _save_chart(measured: Measurements, device_name: str, path: Path) -> None:
    with new_figure(10, 3.6) as figure:
        left, right = figure.subplots(1, 2)
        _draw_batch_sizes(left, measured)
        left.set_title(f"Batch size, on {device_name}")
        figure.legend(loc="outside lower left", ncols=3)
        _draw_other_changes(right, measured)
        save_png(figure, path)


def _draw_batch_sizes(axes: Any, measured: Measurements) -> None:
    outcomes = [each for each in measured.by_batch_size if not each.speed.out_of_memory]
    sizes = [each.batch_size for each in outcomes]
    axes.errorbar(sizes, _rates(outcomes), _error_bars(outcomes), marker="o", capsize=3, label="median and range")
    config = measured.of_config
    config_rate = config.speed.rate / 1000
    axes.plot(config.batch_size, config_rate, "o", color=_CONFIG_COLOUR, ms=10, zorder=3, label="your config")
    if measured.has_found_enough_batch:
        axes.axvline(measured.enough_batch.batch_size, color=_GREY, linestyle=":", label="bigger stops helping")
    axes.set(xscale="log", xlabel="batch size, in labels", ylabel="thousand samples/s")
    fastest = max(max(each.speed.rates) for each in outcomes) / 1000
    axes.set(xlim=(min(sizes) / 1.5, max(sizes) * 1.5), ylim=(0, 1.1 * fastest))
    ticks = _far_apart(sizes, keep=config.batch_size)
    axes.set_xticks(ticks, [f"{size:,}" for size in ticks])
    axes.minorticks_off()


def _far_apart(sizes: Sequence[int], keep: int) -> list[int]:
    """Return those of the sizes whose labels fit side by side on a log scale, `keep` among them."""
    least_ratio = (max(sizes) / min(sizes)) ** (1 / _MOST_TICKS)
    ticks = [keep]
    for size in sizes:
        if all(max(size / tick, tick / size) > least_ratio for tick in ticks):
            ticks.append(size)
    return sorted(ticks)


def _draw_other_changes(axes: Any, measured: Measurements) -> None:
    outcomes = [each for each in measured.outcomes if each.varies != "batch_size" and not each.speed.out_of_memory]
    names = [each.experiment.name for each in outcomes]
    colours = [_colour(each) for each in outcomes]
    axes.barh(names, _rates(outcomes), xerr=_error_bars(outcomes), color=colours, capsize=3)
    axes.invert_yaxis()
    axes.set(xlabel="thousand samples/s", title="One change at a time (grey is a tie)")


def _colour(outcome: Outcome) -> str:
    if outcome.varies == NO_CHANGE:
        return _CONFIG_COLOUR
    return _GREY if outcome.against_config.is_tie else _EXPERIMENT_COLOUR


def _rates(outcomes: Sequence[Outcome]) -> list[float]:
    """Return each outcome's speed, in thousands of samples/s."""
    return [outcome.speed.rate / 1000 for outcome in outcomes]


def _error_bars(outcomes: Sequence[Outcome]) -> list[list[float]]:
    """Return the distances from each median down to the slowest round, and up to the fastest."""
    speeds = [outcome.speed for outcome in outcomes]
    below = [(speed.rate - min(speed.rates)) / 1000 for speed in speeds]
    above = [(max(speed.rates) - speed.rate) / 1000 for speed in speeds]
    return [below, above]
