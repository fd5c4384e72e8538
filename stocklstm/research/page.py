"""Write an evaluation as report.html, evaluation.json and CSV tables."""

import json
import math
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from stocklstm import console
from stocklstm.data.table import FEATURE_FILE
from stocklstm.research.evaluation import Evaluation
from stocklstm.research.latex import latex_table
from stocklstm.research.pictures import pictures
from stocklstm.research.predictions import Predictions
from stocklstm.spreadsheets import write_csv
from stocklstm.storage import stamp, write_json, write_text

_SERIES = ("daily_ic", "long_short", "strategy")  # too long for the page and the JSON; they are in the CSV files
_OPTIONAL = {
    "alphas",
    "importance",
    "portfolios",
    "portfolios_delayed",
    "legs",
    "groups",
    "years",
    "long_short",
    "strategy",
}
_FACTORS = {"mkt": "market", "smb": "SMB", "hml": "HML", "mom": "momentum", "rmw": "RMW", "cma": "CMA"}
# A column's heading and number format on the page.
_COLUMNS = {
    "log_loss": ("log loss", ".4f"),
    "accuracy": ("accuracy", ".1%"),
    "mcc": ("MCC", ".3f"),
    "ic": ("IC", ".4f"),
    "rank_ic": ("rank IC", ".4f"),
    **dict.fromkeys(("t", "ic_t", "rank_ic_t", "equal_t", "value_t"), ("t", ".2f")),
    "advantage": ("advantage", "+.4f"),
    "rmse": ("root mean squared error", ".4g"),
    "r2": ("R²", ".3%"),
    "error_saved": ("squared error saved", "+.3g"),
    "loss_increase": ("rise in loss", ".5f"),
    **{name: (heading, ".2f") for name, heading in _FACTORS.items()},
    **{f"{name}_t": ("t", ".2f") for name in (*_FACTORS, "beyond_market")},
    **{name: (name.replace("_", " "), ".1%") for name in ("annual_alpha", "beyond_market")},
    "sharpe": ("Sharpe", ".2f"),
    **{name: (f"{name}-weighted", ".1%") for name in ("equal", "value")},
    "break_even_bps": ("break-even cost, bp", ".1f"),
    "val_loss": ("validation loss", ".4f"),
    **{
        name: (name.replace("_", " "), ".1%")
        for name in ("annual_return", "return", "max_drawdown", "turnover", "volatility")
    },
    **{name: (name.replace("_", " "), ".1%") for name in ("true_share", "predicted_share")},
}


def write_report(folder: Path, title: str, evaluation: Evaluation, found: Predictions, config: str) -> str:
    """Returns the page."""
    data, period, model = found.facts, found.samples.table.period, found.model.name
    net = {f"return_net_{cost:g}bps": (f"net of {cost:g} bp", ".1%") for cost in evaluation.method.get("costs_bps", [])}
    headings = {f"predicted_as_{i}": (f"predicted {value}", ",") for i, value in enumerate(data["classes"])}
    headings |= {name.replace("return", "sharpe"): (f"Sharpe, {heading}", ".2f") for name, (heading, _) in net.items()}
    headings |= {
        "advantage": (f"{model}'s advantage", "+.4f" if data["classes"] else "+.3g"),
        "model_is": (f"{model} is", ""),
    }
    cells = partial(_cells, _COLUMNS | net | headings)
    for name in _OPTIONAL - evaluation.tables.keys():  # an earlier report's, with other options
        for suffix in ("csv", "tex"):
            (folder / "tables" / f"{name}.{suffix}").unlink(missing_ok=True)
    for name, table in evaluation.tables.items():
        dates = {key: column.dt.strftime("%Y-%m-%d") for key, column in table.select_dtypes("datetime").items()}
        write_csv(table := table.assign(**dates), folder / "tables" / f"{name}.csv")
        wanted = [column for column in table if "_net_" not in column or column in net | headings]
        write_text(folder / "tables" / f"{name}.tex", latex_table(**cells(table, wanted)))
    shown = {name: table for name, table in evaluation.tables.items() if name not in _SERIES}
    content = stamp("evaluation") | {"answer": evaluation.answer, "notes": evaluation.notes}
    content |= {"synthetic": data["synthetic"], "method": evaluation.method, "data": data}
    content |= {name: json.loads(table.to_json(orient="records", double_precision=12)) for name, table in shown.items()}
    fits = shown["forecasts"].set_index("forecaster")
    content["r2"] = float(fits.r2[model]) if "r2" in fits and math.isfinite(fits.r2[model]) else None
    write_json(folder / "evaluation.json", content)

    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    template = environment.from_string(Path(__file__).with_name("report.html.jinja").read_text(encoding="utf-8"))
    content = {"title": title, "evaluation": evaluation, "data": data, "config": config, "net": list(net)}
    content |= {"count": period.count, "has_returns_by_period": data["kind"] != FEATURE_FILE}
    page = template.render(
        content, tables=shown, cells=cells, pictures=pictures(evaluation.tables, found.runs, period, model)
    )
    write_text(folder / "report.html", page)
    console.item("Answer", f"{evaluation.answer['headline']} {evaluation.answer['detail']}")
    for note in [*(["The data is synthetic."] if data["synthetic"] else []), *evaluation.notes]:
        console.item("Note", note)
    console.say(f"{'Report':<11}{folder / 'report.html'}")
    return page


def _cells(columns: dict[str, tuple[str, str]], table: pd.DataFrame, only: list[str] | None) -> dict[str, Any]:
    table = table[only] if only else table
    styles = [columns.get(name, (name.replace("_", " "), "")) for name in table.columns]

    def shown(value: Any, style: str) -> str:
        if not isinstance(value, float):
            return format(value, style)
        return format(value, (style or ".4g").replace(".", "z.")) if math.isfinite(value) else "n/a"  # z: never -0.0

    values = table.itertuples(index=False)
    rows = [[shown(value, style) for value, (_, style) in zip(row, styles, strict=True)] for row in values]
    numeric = [pd.api.types.is_numeric_dtype(dtype) for dtype in table.dtypes]
    return {"headings": [heading for heading, _ in styles], "numeric": numeric, "rows": rows}
