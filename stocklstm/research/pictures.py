"""The report's pictures, as PNG data that the page embeds."""

import base64
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator, PercentFormatter

from stocklstm.charts import COLOURS, new_figure, png_bytes
from stocklstm.data.periods import Period
from stocklstm.research.portfolios import wealth
from stocklstm.run_store.run import Run


def pictures(tables: dict[str, pd.DataFrame], runs: list[Run], period: Period, model: str) -> dict[str, str]:
    drawings = {"ic": partial(_ic, tables["daily_ic"], period)}
    if runs := [run for run in runs if len(run.metrics)]:  # imported weights have no curves
        drawings |= {"learning": partial(_learning, runs), "time": partial(_time, [run.summary for run in runs])}
    if "long_short" in tables:
        drawings["cumulative"] = partial(_cumulative, tables["strategy"], model)
        drawings["groups"] = partial(_groups, tables["groups"])
    encoded = {}
    for name, draw in drawings.items():
        with new_figure(5.4, 3.5) as figure:
            draw(axes := figure.subplots())
            if axes.get_legend_handles_labels()[0]:
                figure.legend(loc="outside lower center", ncols=2)
            encoded[name] = base64.b64encode(png_bytes(figure)).decode()
    return encoded


def _cumulative(returns: pd.DataFrame, model: str, axes: Axes) -> None:
    for name in returns.columns[1:]:
        ours = name.rpartition(", ")[0] == model
        if ours or name.endswith("equal"):
            axes.plot(
                returns.date, wealth(returns[name].fillna(0)) - 1, label=_as_text(name), linewidth=2 if ours else 1
            )
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    _dated(axes, "Cumulative long-short return, before costs")


def _as_text(name: str) -> str:
    """Matplotlib reads $ as mathematics, and leaves out a label that starts with an underscore."""
    return " " * name.startswith("_") + name.replace("$", r"\$")


def _groups(groups: pd.DataFrame, axes: Axes) -> None:
    weightings = list(groups.columns.intersection(["equal", "value"]))
    width = 0.8 / len(weightings)
    for i, name in enumerate(weightings):
        axes.bar(groups.group + (i - (len(weightings) - 1) / 2) * width, groups[name], width, label=f"{name}-weighted")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.axhline(0, color="black", linewidth=0.6)
    axes.set(title="Annual return by group", xlabel="group, from the lowest score to the highest", xticks=groups.group)


def _ic(daily: pd.DataFrame, period: Period, axes: Axes) -> None:
    axes.plot(daily.date, daily.rank_ic, color="#c9d6e3", linewidth=0.7, label=f"each {period.name}")
    span = max(12, round(period.per_year / 4))
    axes.plot(
        daily.date,
        daily.rank_ic.rolling(span, span // 4).mean(),
        color=COLOURS[0],
        label=f"mean of {period.count(span)}",
    )
    _dated(axes, "Rank IC over time")


def _dated(axes: Axes, title: str) -> None:
    locator = AutoDateLocator(minticks=3, maxticks=8)
    axes.xaxis.set_major_locator(locator)
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator, show_offset=False))
    axes.axhline(0, color="black", linewidth=0.6)
    axes.set_title(title)


def _learning(runs: list[Run], axes: Axes) -> None:
    for i, run in enumerate(runs):
        metrics = run.metrics
        for column, name, colour in (("train_loss", "training", COLOURS[0]), ("val_loss", "validation", COLOURS[1])):
            axes.plot(metrics.epoch, metrics[column], marker="o", markersize=3, color=colour, label=None if i else name)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.ticklabel_format(axis="y", useOffset=False)
    axes.set(title="Learning curves", xlabel="epoch", ylabel="loss")


def _time(summaries: list[dict[str, Any]], axes: Axes) -> None:
    def seconds(summary: dict[str, Any]) -> dict[str, float]:
        wall = summary["wall_seconds"]
        in_steps = {f"step: {phase}": share * wall["train"] for phase, share in summary["step_share"].items()}
        return in_steps | {phase: wall[phase] for phase in ("validation", "checkpoint", "setup")}

    total = pd.DataFrame(map(seconds, summaries)).sum()
    axes.barh(total.index, total, color=np.where(total.index.str.startswith("step"), COLOURS[0], COLOURS[4]))
    axes.invert_yaxis()
    axes.set(title="Where the time went", xlabel="seconds")
