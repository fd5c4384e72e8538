"""The report's pictures. The page embeds them, so they leave no files."""

import base64
import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator, PercentFormatter

from stocklstm.charts import COLOURS, new_figure, png_bytes
from stocklstm.data.periods import Period
from stocklstm.evaluation.performance import wealth

_WIDTH = 5.4  # inches
_LEGEND_ROW = 0.19
_LONGEST_PAIRED_LABEL = 32  # characters


@dataclass(frozen=True)
class Picture:
    description: str  # for a reader who cannot see it
    draw: Callable[[Axes], None]
    # In inches. The margins are fixed, since measuring them takes as long as drawing.
    height: float = 2.9  # without the legend
    left_margin: float = 0.7

    def as_base64_png(self) -> str:
        with new_figure(_WIDTH, self.height, layout=None) as figure:
            axes = figure.subplots()
            self.draw(axes)
            _, labels = axes.get_legend_handles_labels()
            columns = 2 if max(map(len, labels), default=0) <= _LONGEST_PAIRED_LABEL else 1
            legend_height = _LEGEND_ROW * math.ceil(len(labels) / columns)
            if labels:
                figure.legend(loc="lower center", ncols=columns, borderaxespad=0)
            height = self.height + legend_height
            bottom = legend_height + (0.5 if axes.get_xlabel() else 0.35)
            figure.set_figheight(height)
            figure.subplots_adjust(self.left_margin / _WIDTH, bottom / height, right=0.97, top=1 - 0.3 / height)
            return base64.b64encode(png_bytes(figure)).decode()


def draw_cumulative_returns(returns: pd.DataFrame, emphasised: Collection[str], title: str, axes: Axes) -> None:
    """`returns` has a row for each date and a column for each line."""
    for name, column in returns.items():
        gain = wealth(column.fillna(0)) - 1
        axes.plot(returns.index, gain, label=_as_label(name), linewidth=2 if name in emphasised else 1)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    _finish_time_series(axes, title)


def _as_label(name: str) -> str:
    """Matplotlib reads $ as mathematics, and leaves out a label that starts with an underscore."""
    label = name.replace("$", r"\$")
    if label.startswith("_"):
        return f" {label}"
    return label


def draw_group_returns(returns: pd.DataFrame, axes: Axes) -> None:
    """`returns` has a row for each group and a column for each weighting."""
    bars = len(returns.columns)
    width = 0.8 / bars
    for number, weighting in enumerate(returns.columns):
        offset = (number - (bars - 1) / 2) * width
        axes.bar(returns.index + offset, returns[weighting], width, label=f"{weighting}-weighted")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.axhline(0, color="black", linewidth=0.6)
    axes.set(title="Annual return by group", xlabel="group, from the lowest score to the highest", xticks=returns.index)


def draw_rank_ic(by_date: pd.DataFrame, period: Period, axes: Axes) -> None:
    span = max(12, round(period.per_year / 4))
    rolling_mean = by_date["rank_ic"].rolling(span, min_periods=span // 4).mean()
    axes.plot(by_date["date"], by_date["rank_ic"], color="#c9d6e3", linewidth=0.7, label=f"each {period.name}")
    axes.plot(by_date["date"], rolling_mean, color=COLOURS[0], label=f"mean of {period.count(span)}")
    _finish_time_series(axes, "Rank IC over time")


def _finish_time_series(axes: Axes, title: str) -> None:
    locator = AutoDateLocator(minticks=3, maxticks=8)
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator, show_offset=False))
    axes.axhline(0, color="black", linewidth=0.6)
    axes.set_title(title)


def draw_learning_curves(metrics_by_run: list[pd.DataFrame], axes: Axes) -> None:
    curves = (("train_loss", "training", COLOURS[0]), ("val_loss", "validation", COLOURS[1]))
    for number, metrics in enumerate(metrics_by_run):
        for column, name, colour in curves:
            label = name if number == 0 else None  # one entry in the legend serves all runs
            axes.plot(metrics["epoch"], metrics[column], marker="o", markersize=3, color=colour, label=label)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.set(title="Learning curves", xlabel="epoch", ylabel="loss")


def draw_time_spent(summaries: list[dict[str, Any]], axes: Axes) -> None:
    """The seconds of each phase, summed over the runs."""
    seconds = pd.DataFrame([_seconds_by_phase(summary) for summary in summaries]).sum()
    is_in_step = seconds.index.str.startswith("step")
    axes.barh(seconds.index, seconds, color=np.where(is_in_step, COLOURS[0], COLOURS[4]))
    axes.invert_yaxis()
    axes.set(title="Where the time went", xlabel="seconds")


def _seconds_by_phase(summary: dict[str, Any]) -> dict[str, float]:
    wall = summary["wall_seconds"]
    in_steps = {f"step: {phase}": share * wall["train"] for phase, share in summary["step_share"].items()}
    outside_steps = {phase: wall[phase] for phase in ("validation", "checkpoint", "setup")}
    return in_steps | outside_steps
