"""Tell the user what was read, repaired and left out."""

from collections import defaultdict
from typing import Any

import numpy as np

from stocklstm import console
from stocklstm.data.table import FEATURE_FILE, ClassValue, Table
from stocklstm.data.windows import splits
from stocklstm.data.windows.fitted import FittedData
from stocklstm.data.windows.samples import Samples

_LEAST_EXIT_RATE = 0.01  # a year. Mergers alone take several times as many stocks out of the US market.
_RARE_CLASS = 0.001


def data_facts(samples: Samples) -> dict[str, Any]:
    """The `data` object of summary.json."""
    table = samples.table
    options = samples.options
    rows_in_sample = options.look_back + options.label_lag
    return {
        "source": table.source,
        "kind": table.kind,
        "returns": table.returns,
        "joins": table.joins,
        "synthetic": table.synthetic,
        "rows": table.rows,
        "left_out": table.left_out,
        "label": table.label,
        "horizon": table.horizon,
        "classes": table.classes,
        "warnings": table.warnings,
        "fingerprint": table.fingerprint,
        "stocks": len(table.ids),
        "stocks_too_short": sum(rows < rows_in_sample for rows in table.stock_rows),
        "first_date": table.dates[0] if table.dates else None,
        "last_date": table.dates[-1] if table.dates else None,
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


def _class_shares(samples: Samples) -> list[float]:
    """Each class's share of the training labels."""
    training = samples.labels[samples.status == splits.TRAIN]
    counts = [int(np.count_nonzero(training == place)) for place in range(len(samples.table.classes))]
    return [count / max(1, len(training)) for count in counts]


def show_data(samples: Samples, facts: dict[str, Any]) -> None:
    """`facts` is what `data_facts` gave."""
    table = samples.table
    if samples.options.path is None:
        console.say("NO DATA GIVEN: using the built-in SYNTHETIC sample. Pass --data.path=FILE for your own.")
    class_shares = dict(zip(table.classes, facts["class_shares"], strict=True))
    lines = {
        "Data": _describe_file(table),
        "Returns": table.returns,
        "Features": f"{len(samples.features)}: {', '.join(samples.features)}",
        "Joined": "; ".join(table.joins),
        "Left out": _describe_left_out(table.left_out),
        "Label": _describe_label(samples, class_shares),
        "Samples": _describe_periods(samples),
    }
    console.say("\n".join(console.labelled(label, text) for label, text in lines.items() if text))
    rules = table.counts | {"stocks too short for a window": facts["stocks_too_short"]}
    console.say(console.table(["rule", "count"], [(rule, f"{count:,}") for rule, count in rules.items() if count]))

    for warning in table.warnings:
        console.warn(warning)
    survivors = survivors_warning(table)
    if survivors and not table.synthetic:
        console.warn(survivors[0].lower() + survivors[1:])
    _tell_of_market_wide_features(samples)
    _warn_of_rare_classes(table, class_shares)


def survivors_warning(table: Table) -> str | None:
    if not table.dates or table.exit_rate >= _LEAST_EXIT_RATE:
        return None
    if table.exit_rate == 0:
        cause = "No stock ever leaves the file, so it holds only survivors"
    else:
        cause = f"Just {table.exit_rate:.2%} of the stocks leave the file in a year, so it seems to hold only survivors"
    return f"{cause}. That flatters any return measured on it."


def _describe_file(table: Table) -> str:
    kind = f"synthetic {table.kind}" if table.synthetic else table.kind
    span = f"{table.dates[0]} to {table.dates[-1]}" if table.dates else "no dates"
    return f"{table.source} ({kind}): {table.rows:,} rows, {len(table.ids):,} stocks, {span}"


def _describe_left_out(reason_of_column: dict[str, str]) -> str:
    columns_by_reason = defaultdict(list)
    for column, reason in reason_of_column.items():
        columns_by_reason[reason].append(column)
    return "; ".join(f"{', '.join(columns)} ({reason})" for reason, columns in columns_by_reason.items())


def _describe_label(samples: Samples, class_shares: dict[ClassValue, float]) -> str:
    table = samples.table
    label = f"{table.label}, over {table.period.count(table.span)}"
    if not class_shares:
        return f"{label}. Target: the {samples.target.name}"
    shares = ", ".join(f"{value}: {share:.1%}" for value, share in class_shares.items())
    return f"{label}. Training classes: {shares}"


def _describe_periods(samples: Samples) -> str:
    counts = samples.counts
    if samples.options.split == "none":
        return f"{counts['train']:,} for training; no split, so no validation"
    stride = f" (1 date in {samples.val_stride} is scored)" if samples.val_stride > 1 else ""
    purge = samples.table.period.count(samples.options.label_lag + samples.table.horizon)
    return (
        f"train {counts['train']:,}; "
        f"validation {counts['val']:,} from {samples.dates['val_start']}{stride}; "
        f"test {counts['test']:,} from {samples.dates['test_start']}; "
        f"{purge} purged before each"
    )


def _tell_of_market_wide_features(samples: Samples) -> None:
    if samples.options.scaling != "rank" or not samples.table.dates:
        return
    names = samples.fitted.scaler.market_wide
    if names:
        console.item("Scaling", f"over time, since they are the same for all stocks on a date: {', '.join(names)}")


def _warn_of_rare_classes(table: Table, class_shares: dict[ClassValue, float]) -> None:
    hint = "Is it a code for a blank?" if table.kind == FEATURE_FILE else "Thresholds are fractions: 0.02 is 2%."
    for value, share in class_shares.items():
        if share < _RARE_CLASS:
            console.warn(f"the class {value!r} is {share:.3%} of the training labels. {hint}")


def tell_of_scored_data(samples: Samples, trained: FittedData) -> None:
    """Training has already shown the warnings about the run's own data, so only other data gets them all."""
    if samples.options.path is None:
        console.say("Scoring the built-in SYNTHETIC sample. Pass --data.path=FILE for your own data.")
    for warning in samples.table.warnings:
        if samples.is_new_data or warning in samples.table.kept_faults:
            console.warn(warning)
    if samples.is_new_data:
        warn_of_unlike_data(samples, trained)


def warn_of_unlike_data(samples: Samples, trained: FittedData) -> None:
    """A checkpoint scores any file that has its features, but a short or narrow one changes what they mean."""
    table = samples.table
    builds_features = table.kind != FEATURE_FILE
    needed_rows = _longest_feature_span(samples) + samples.options.look_back
    if builds_features and max(table.stock_rows) < needed_rows:
        cause = f"the features need {table.period.count(needed_rows)}, and the file has {max(table.stock_rows)}"
        console.warn(f"{cause}, so some are fed as blank. Give more history, and limit the dates with --start.")

    compares_stocks = builds_features or samples.options.scaling == "rank"
    if compares_stocks and len(table.ids) < trained.stocks / 4:
        cause = f"the file has {len(table.ids):,} stocks, and training had {trained.stocks:,}"
        console.warn(f"{cause}. Ranks and features against the market will differ; give the whole market.")


def short_history_warning(samples: Samples, trained: FittedData, first_day: int) -> str | None:
    """For new data that is scored from this day on, though its long features are still blank there."""
    table = samples.table
    if not samples.is_new_data or table.kind == FEATURE_FILE or not table.dates or not trained.seen_until:
        return None
    first_day = max(first_day, table.day_after(trained.seen_until), samples.options.look_back - 1)
    first_whole_day = _longest_feature_span(samples) + samples.options.look_back - 2
    if first_day >= min(first_whole_day, len(table.dates)):
        return None
    fix = "Give a file that begins earlier"
    if first_whole_day < len(table.dates):
        fix += f", or add --start={table.dates[first_whole_day]}"
    return (
        f"The features need {table.period.count(first_whole_day + 1)} of history, and the file begins on "
        f"{table.dates[0]}. Until it has that many, some are fed as blank, which changes the scores. {fix}."
    )


def _longest_feature_span(samples: Samples) -> int:
    """A built-in feature's name holds the number of periods that it looks back, as in ma_20."""
    built_in = [name for name in samples.features if name not in samples.table.own_features]
    return max((int(part) for name in built_in for part in name.split("_") if part.isdigit()), default=0)
