"""A doctor's result on the terminal and as a chart."""

from pathlib import Path
from typing import Any

from stocklstm import console
from stocklstm.charts import COLOURS, new_figure, save_png


def show_result(result: dict[str, Any], folder: Path) -> None:
    console.say(
        "\n".join(console.labelled(check["name"].replace("card", "GPU"), check["found"]) for check in result["checks"])
    )
    header = ["experiment", "samples/s", "against config", "step ms", "memory MB", "updates/epoch"]
    console.say(f"\n{console.table(header, map(_cells, result['experiments']))}\n")
    for rank, finding in enumerate(result["findings"], start=1):
        console.item(f"{rank}. {finding['topic']}", finding["text"], indent=13)
    console.say(f"\n{'Saved':<11}doctor.json, doctor.png and fast.yaml in {folder}")
    if result["faster_settings"]:
        console.say(f"{'To use':<11}add {console.command_line('--config', folder / 'fast.yaml')} after your config")


def save_chart(result: dict[str, Any], path: Path) -> None:
    rows = [row for row in result["experiments"] if not row["out_of_memory"]]
    by_batch = [row for row in rows if row["varies"] in ("config", "batch_size")]
    by_batch.sort(key=lambda row: row["batch_size"])
    others = [row for row in rows if row["varies"] != "batch_size"]
    with new_figure(10, 3.6) as figure:
        left, right = figure.subplots(1, 2)
        sizes = [row["batch_size"] for row in by_batch]
        left.errorbar(sizes, _rates(by_batch), _spread(by_batch), marker="o", capsize=3, label="median and range")
        left.plot(rows[0]["batch_size"], _rates(rows)[0], "o", color=COLOURS[1], ms=10, zorder=3, label="your config")
        left.axvline(result["enough_batch_size"], color=COLOURS[4], linestyle=":", label="bigger stops helping")
        left.set(xscale="log", xlabel="batch size, in labels", ylabel="thousand samples/s", ylim=(0, None))
        left.set_xticks(sizes, [f"{size:,}" for size in sizes], rotation=30)
        left.minorticks_off()
        left.set_title(f"Batch size, on {result['device_name']}")
        figure.legend(loc="outside lower left", ncols=3)
        colours = [COLOURS[1 if row["varies"] == "config" else 4 if row["tie"] else 0] for row in others]
        right.barh([_name(row) for row in others], _rates(others), xerr=_spread(others), color=colours, capsize=3)
        right.invert_yaxis()
        right.set(xlabel="thousand samples/s", title="One change at a time (grey is a tie)")
        save_png(figure, path)


def _name(row: dict[str, Any]) -> str:
    names = {"config": f"your config ({row['kernel']} kernel)", "preallocated": "preallocated batches"}
    return names.get(row["varies"], f"{row['varies']} {row['value']}")


def _cells(row: dict[str, Any]) -> list[str]:
    if row["out_of_memory"]:
        return [_name(row), "out of memory", "", "", "", ""]
    against = "" if row["varies"] == "config" else "tie" if row["tie"] else f"{row['ratio']:.2f}x"
    figures = [f"{1000 * row['step_seconds']:,.1f}", f"{row['memory_bytes'] / 1e6:,.0f}"]
    figures.append(f"{row['updates_per_epoch']:,}")
    return [_name(row), f"{row['samples_per_second']:,.0f}", against, *figures]


def _rates(rows: list[dict[str, Any]]) -> list[float]:
    return [row["samples_per_second"] / 1000 for row in rows]


def _spread(rows: list[dict[str, Any]]) -> list[list[float]]:
    return [[abs(end(row["rounds"]) - row["samples_per_second"]) / 1000 for row in rows] for end in (min, max)]
