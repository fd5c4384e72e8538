"""Tell the user what was read, repaired and left out."""

from typing import Any

import numpy as np

from stocklstm import console
from stocklstm.data.table import FEATURE_FILE
from stocklstm.data.windows import splits
from stocklstm.data.windows.samples import FittedData, Samples

SURVIVORS = "No stock ever leaves the file, so it holds only survivors. That flatters any return measured on it."
_RARE_CLASS = 0.001


def data_facts(samples: Samples) -> dict[str, Any]:
    """The `data` object of summary.json."""
    table, options = samples.table, samples.options
    names = "source kind returns joins synthetic rows left_out label horizon classes warnings fingerprint"
    return {name: getattr(table, name) for name in names.split()} | {
        "stocks": len(table.ids),
        "stocks_too_short": sum(rows < options.look_back + options.label_lag for rows in table.stock_rows),
        "first_date": table.dates and table.dates[0],
        "last_date": table.dates and table.dates[-1],
        "period": table.period.name,
        "target": options.target,
        "label_span": table.span,
        "features": samples.features,
        "class_shares": _class_shares(samples),
        "labels": samples.counts,
        "split": samples.dates,
        "rules": table.counts,
        "parquet": str(table.parquet),
    }


def show_data(samples: Samples, facts: dict[str, Any]) -> None:
    table, options = samples.table, samples.options
    if options.path is None:
        console.say("NO DATA GIVEN: using the built-in SYNTHETIC sample. Pass --data.path=FILE for your own.")
    kind = f"synthetic {table.kind}" if table.synthetic else table.kind
    span = f"{facts['first_date']} to {facts['last_date']}" if table.dates else "no dates"
    by_class = zip(table.classes, facts["class_shares"], strict=True)
    shares = ", ".join(f"{value}: {share:.1%}" for value, share in by_class)
    target = f"Training classes: {shares}" if table.classes else f"Target: the {options.target}"
    lines = {
        "Data": f"{table.source} ({kind}): {table.rows:,} rows, {len(table.ids):,} stocks, {span}",
        "Returns": table.returns,
        "Features": f"{len(samples.features)}: {', '.join(samples.features)}",
        "Joined": "; ".join(table.joins),
        "Left out": _by_reason(table.left_out),
        "Label": f"{table.label}, over {table.period.count(table.span)}. {target}",
        "Samples": _periods(samples),
    }
    console.say("\n".join(console.labelled(label, text) for label, text in lines.items() if text))
    rules = table.counts | {"stocks too short for a window": facts["stocks_too_short"]}
    console.say(console.table(["rule", "count"], [(rule, f"{count:,}") for rule, count in rules.items() if count]))
    for warning in table.warnings:
        console.warn(warning)
    if table.has_only_survivors and not table.synthetic:
        console.warn(SURVIVORS[0].lower() + SURVIVORS[1:])
    if options.scaling == "rank" and table.dates and (names := samples.fitted.scaler.market_wide):
        console.item("Scaling", f"over time, since they are the same for all stocks on a date: {', '.join(names)}")
    doubt = "Is it a code for a blank?" if table.kind == FEATURE_FILE else "Thresholds are fractions: 0.02 is 2%."
    for value, share in zip(table.classes, facts["class_shares"], strict=True):
        if share < _RARE_CLASS:
            console.warn(f"the class {value!r} is {share:.3%} of the training labels. {doubt}")


def _class_shares(samples: Samples) -> list[float]:
    training = samples.labels[samples.status == splits.TRAIN]
    return [int(np.count_nonzero(training == i)) / max(1, len(training)) for i in range(len(samples.table.classes))]


def _by_reason(left_out: dict[str, str]) -> str:
    reasons = dict.fromkeys(left_out.values())
    return "; ".join(f"{', '.join(n for n in left_out if left_out[n] == reason)} ({reason})" for reason in reasons)


def _periods(samples: Samples) -> str:
    counts, dates = samples.counts, samples.dates
    if samples.options.split == "none":
        return f"{counts['train']:,} for training; no split, so no validation"
    scored = f" (1 date in {samples.val_stride} is scored)" if samples.val_stride > 1 else ""
    return (
        f"train {counts['train']:,}; validation {counts['val']:,} from {dates['val_start']}{scored}; "
        f"test {counts['test']:,} from {dates['test_start']}; "
        f"{samples.table.period.count(samples.options.label_lag + samples.table.horizon)} purged before each"
    )


def warn_of_unlike_data(samples: Samples, trained: FittedData) -> None:
    """A checkpoint scores any file that has its features, but a short or narrow one changes what they mean."""
    table = samples.table
    spans = [
        int(span)
        for name in samples.features
        if name not in table.own_features and (span := name.rpartition("_")[2]).isdigit()
    ]
    needed = max(spans, default=0) + samples.options.look_back
    if table.kind != FEATURE_FILE and max(table.stock_rows) < needed:
        fix = "Give more history, and limit the dates with --start."
        cause = f"the features need {table.period.count(needed)}, and the file has {max(table.stock_rows)}"
        console.warn(f"{cause}, so some are fed as blank. {fix}")
    if (table.kind != FEATURE_FILE or samples.options.scaling == "rank") and len(table.ids) < trained.stocks / 4:
        stocks = f"the file has {len(table.ids):,} stocks, and training had {trained.stocks:,}"
        console.warn(f"{stocks}. Ranks and features against the market will differ; give the whole market.")
