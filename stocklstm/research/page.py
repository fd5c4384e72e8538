"""Write an evaluation as report.html, evaluation.json and CSV tables."""

import json
import math
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from stocklstm import console
from stocklstm.research.evaluation import Evaluation
from stocklstm.research.pictures import pictures
from stocklstm.research.portfolios import COSTS_BPS
from stocklstm.research.tables import write_csv
from stocklstm.storage import stamp, write_json, write_text
from stocklstm.training.run import Run

EVALUATION_VERSION = 1
_SERIES = ("daily_ic", "long_short")  # too long for the page and the JSON; they are in the CSV files
_NET = {f"return_net_{cost}bps": (f"net of {cost} bp", ".1%") for cost in COSTS_BPS}
# A column's heading and number format on the page.
_COLUMNS = _NET | {
    "log_loss": ("log loss", ".4f"),
    "accuracy": ("accuracy", ".1%"),
    "mcc": ("MCC", ".3f"),
    "ic": ("IC", ".4f"),
    "rank_ic": ("rank IC", ".4f"),
    **dict.fromkeys(("t", "ic_t", "rank_ic_t"), ("t", ".1f")),
    "advantage": ("LSTM's advantage", "+.4f"),
    "model_is": ("LSTM is", ""),
    "sharpe": ("Sharpe", ".2f"),
    "break_even_bps": ("break-even cost, bp", ".1f"),
    "val_loss": ("validation loss", ".4f"),
    **{
        name: (name.replace("_", " "), ".1%")
        for name in ("annual_return", "return", "max_drawdown", "turnover", "true_share", "predicted_share")
    },
}


def write_report(folder: Path, title: str, evaluation: Evaluation, runs: list[Run], config: str) -> None:
    data = runs[0].summary["data"]
    for name, table in evaluation.tables.items():
        write_csv(
            table.assign(date=table.date.dt.strftime("%Y-%m-%d")) if "date" in table else table,
            folder / "tables" / f"{name}.csv",
        )
    shown = {name: table for name, table in evaluation.tables.items() if name not in _SERIES}
    content = stamp("evaluation", EVALUATION_VERSION) | {"answer": evaluation.answer, "notes": evaluation.notes}
    content |= {"synthetic": data["synthetic"], "method": evaluation.method, "data": data}
    content |= {name: json.loads(table.to_json(orient="records", double_precision=12)) for name, table in shown.items()}
    write_json(folder / "evaluation.json", content)

    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = environment.from_string(Path(__file__).with_name("report.html.jinja").read_text(encoding="utf-8"))
    headings = {f"predicted_as_{i}": (f"predicted {value}", ",") for i, value in enumerate(data["classes"])}
    page = template.render(
        title=title,
        evaluation=evaluation,
        data=data,
        config=config,
        net=list(_NET),
        tables=shown,
        cells=lambda table, columns=None: _cells(table[columns] if columns else table, _COLUMNS | headings),
        pictures=pictures(evaluation.tables, runs),
    )
    write_text(folder / "report.html", page)
    console.say(console.labelled("Answer", f"{evaluation.answer['headline']} {evaluation.answer['detail']}"))
    for note in [*(["The data is synthetic."] if data["synthetic"] else []), *evaluation.notes]:
        console.say(console.labelled("Note", note))
    console.say(f"{'Report':<11}{folder / 'report.html'}")


def _cells(table: pd.DataFrame, columns: dict[str, tuple[str, str]]) -> dict[str, Any]:
    styles = [columns.get(name, (name.replace("_", " "), "")) for name in table.columns]

    def shown(value: Any, style: str) -> str:
        return "n/a" if isinstance(value, float) and not math.isfinite(value) else format(value, style)

    return {
        "headings": [heading for heading, _ in styles],
        "numeric": [pd.api.types.is_numeric_dtype(dtype) for dtype in table.dtypes],
        "rows": [
            [shown(value, style) for value, (_, style) in zip(row, styles, strict=True)]
            for row in table.itertuples(index=False)
        ],
    }
