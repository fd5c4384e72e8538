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

from stocklstm.common.charts import COLOURS, new_figure, png_bytes
from stocklstm.evaluation.performance import wealth
from stocklstm.ingest.periods import Period

_WIDTH = 5.4  # inches
_LEGEND_ROW = 0.19
_LONGEST_PAIRED_LABEL = 32  # characters


@dataclass(frozen=True)
class Picture:
    """A chart that is drawn when the page is written."""

    description: str  # for a reader who cannot see it
    draw: Callable[..., None]  # takes the axes of each panel
    # In inches. The margins are fixed, since measuring them takes as long as drawing.
    height: float = 2.9  # without the legend
    left_margin: float = 0.7
    panels: int = 1  # one below another

    def as_base64_png(self) -> str:
        with new_figure(_WIDTH, self.height, layout=None) as figure:
            panels = figure.subplots(self.panels, squeeze=False, gridspec_kw={"hspace": 0.45})[:, 0]
            self.draw(*panels)
            axes = panels[-1]
            _, labels = axes.get_legend_handles_labels()
            longest = max(map(len, labels), default=0)
            columns = 1 + (longest <= _LONGEST_PAIRED_LABEL) + (longest <= _LONGEST_PAIRED_LABEL // 2)
            legend_height = _LEGEND_ROW * math.ceil(len(labels) / columns)
            if labels:
                figure.legend(loc="lower center", ncols=columns, borderaxespad=0)
            height = self.height + legend_height
            bottom = legend_height + (0.5 if axes.get_xlabel() else 0.35)
            figure.set_figheight(height)
            figure.subplots_adjust(self.left_margin / _WIDTH, bottom / height, right=0.97, top=1 - 0.3 / height)
            return base64.b64encode(png_bytes(figure)).decode()


def draw_cumulative_returns(returns: pd.DataFrame, emphasised: Collection[str], title: str, axes: Axes) -> None:
    """Draw what each column of `returns`, which has a row for each date, compounds to."""
    for name, column in returns.items():
        gain = wealth(column.fillna(0)) - 1
        axes.plot(returns.index, gain, label=_as_label(name), linewidth=2 if name in emphasised else 1)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    _finish_time_series(axes, title)


def _as_label(name: str) -> str:
    """Escape a name for a legend. Matplotlib reads $ as mathematics, and leaves out a label that starts with _."""
    label = name.replace("$", r"\$")
    if label.startswith("_"):
        return f" {label}"
    return label


def draw_group_returns(returns: pd.DataFrame, axes: Axes) -> None:
    """Draw bars of `returns`, which has a row for each group and a column for each weighting."""
    bars = len(returns.columns)
    width = 0.8 / bars
    for number, weighting in enumerate(returns.columns):
        offset = (number - (bars - 1) / 2) * width
        axes.bar(returns.index + offset, returns[weighting], width, label=f"{weighting}-weighted")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.axhline(0, color="black", linewidth=0.6)
    axes.set_title("Annual return by group, on paper")
    axes.set(xlabel="group, from the lowest score to the highest", xticks=returns.index)


def draw_rank_ic(by_date: pd.DataFrame, period: Period, axes: Axes) -> None:
    span = max(12, round(period.per_year / 4))
    rolling_mean = by_date["rank_ic"].rolling(span, min_periods=span // 4).mean()
    axes.plot(by_date["date"], by_date["rank_ic"], color="#c9d6e3", linewidth=0.7, label=f"each {period.name}")
    axes.plot(by_date["date"], rolling_mean, color=COLOURS[0], label=f"mean of {period.count(span)}")
    _finish_time_series(axes, "Rank IC over time")


def draw_account(account: pd.DataFrame, sharpe_title: str, period: Period, *panels: Axes) -> None:
    """Draw the drawdown, the rolling Sharpe ratio if there are four panels, the turnover and the exposure."""
    by_date = account.set_index("date")
    drawdown, *for_sharpe, turnover, exposure = panels
    fall = -by_date["drawdown"].dropna()
    drawdown.fill_between(fall.index, fall, facecolor="#f3d9c2", edgecolor=COLOURS[1], linewidth=0.7)
    drawdown.set_title("Drawdown, after costs", y=1)  # with a fixed place, a title is not measured
    for axes in for_sharpe:
        axes.plot(by_date["rolling_sharpe"].dropna(), linewidth=1)
        axes.axhline(0, color="black", linewidth=0.6)
        axes.set_title(f"{sharpe_title}, after costs", y=1)

    positions = by_date.dropna(subset="long")
    turnover.plot(positions["traded"], linewidth=0.7)
    turnover.set_ylim(bottom=0)
    turnover.set_title(f"Turnover: bought plus sold in a {period.name}", y=1)
    exposure.plot(positions["long"], label="long", linewidth=1)
    exposure.plot(-positions["short"], label="short", linewidth=1)
    exposure.plot(positions["net"], label="net", linewidth=1)
    exposure.set_title("Exposure", y=1)

    _label_dates(exposure)
    for axes in panels:
        axes.set_xlim(by_date.index[0], by_date.index[-1])
        axes.yaxis.set_major_locator(MaxNLocator(3, steps=[1, 2, 5, 10]))
        if axes not in for_sharpe:
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        if axes is not exposure:
            axes.set_xticks([])


def _finish_time_series(axes: Axes, title: str) -> None:
    _label_dates(axes)
    axes.axhline(0, color="black", linewidth=0.6)
    axes.set_title(title)


def _label_dates(axes: Axes) -> None:
    locator = AutoDateLocator(minticks=3, maxticks=8)
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator, show_offset=False))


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
    """Draw the seconds of each phase, summed over the runs."""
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
