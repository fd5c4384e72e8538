"""Tell the user what was read, repaired and left out."""

import math
from collections import defaultdict
from typing import Any

import numpy as np

from stocklstm.common import console
from stocklstm.data.windows import splits
from stocklstm.data.windows.fitted import FittedData
from stocklstm.data.windows.samples import Samples
from stocklstm.ingest.doubts import ADJUSTED_PRICES
from stocklstm.ingest.features import history_needed
from stocklstm.ingest.side_files.as_of import IN_SLOWER_STRETCH
from stocklstm.ingest.table import FEATURE_FILE, ClassValue, Table

_LEAST_EXIT_RATE = 0.01  # a year. Mergers alone take several times as many stocks out of the US market.
_RARE_CLASS = 0.001


def data_facts(samples: Samples) -> dict[str, Any]:
    """Return the `data` object of summary.json."""
    table = samples.table
    options = samples.options
    rows_in_sample = options.look_back + options.label_lag
    return table.overview() | {
        "stocks_too_short": sum(rows < rows_in_sample for rows in table.stock_rows),
        "target": options.target,
        "features": samples.features,
        "class_shares": _class_shares(samples),
        "labels": samples.counts,
        "split": samples.dates,
    }


def _class_shares(samples: Samples) -> list[float]:
    """Return each class's share of the training labels."""
    training = samples.labels[samples.status == splits.TRAIN]
    counts = [int(np.count_nonzero(training == place)) for place in range(len(samples.table.classes))]
    return [count / max(1, len(training)) for count in counts]


def show_data(samples: Samples, facts: dict[str, Any]) -> None:
    """Print the overview of the data and its warnings. `facts` is what `data_facts` returned."""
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
    tell_of_doubts(samples, with_survivors=not table.synthetic)
    _tell_of_market_wide_features(samples)
    _warn_of_rare_classes(table, class_shares)


def doubts_about(table: Table, has_price_filter: bool, with_survivors: bool = True) -> list[str]:
    """Return, in words, all in the table that can make an answer wrong."""
    survivors = _on_survivors(table) if with_survivors else None
    doubts = [doubt for doubt in table.doubts if has_price_filter or doubt.name != ADJUSTED_PRICES]
    return [doubt.in_words() for doubt in doubts] + ([survivors] if survivors else [])


def tell_of_doubts(samples: Samples, with_survivors: bool = False) -> None:
    for doubt in doubts_about(samples.table, bool(samples.options.min_price), with_survivors):
        console.item("Doubt", doubt)


def _on_survivors(table: Table) -> str | None:
    """Return a doubt if so few stocks leave the file that it seems to hold only survivors."""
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
        return f"{label}. Target: the {samples.options.target}"
    shares = ", ".join(f"{value}: {share:.1%}" for value, share in class_shares.items())
    return f"{label}. Training classes: {shares}"


def _describe_periods(samples: Samples) -> str:
    counts = samples.counts
    if samples.options.split == "none":
        return f"{counts['train']:,} for training; no split, so no validation"
    stride = f" (1 date in {samples.val_stride} is scored)" if samples.val_stride > 1 else ""
    purge = samples.table.period.count(samples.options.label_lag + samples.table.horizon)
    test = f"test {counts['test']:,} from {samples.dates['test_start']}" if counts["test"] else "no test"
    return (
        f"train {counts['train']:,}; "
        f"validation {counts['val']:,} from {samples.dates['val_start']}{stride}; "
        f"{test}; "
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
    """Warn about the data that a trained model is to score. Training has already warned about the run's own."""
    if samples.options.path is None:
        console.say("Scoring the built-in SYNTHETIC sample. Pass --data.path=FILE for your own data.")
    if samples.is_new_data:
        for warning in samples.table.warnings:
            console.warn(warning)
        _warn_of_unlike_data(samples, trained)


def reading_note(samples: Samples, trained: FittedData) -> str | None:
    """Return a note on how today's reading of a stored run's files differs from that in training, if it does."""
    sentences = []
    if samples.is_reread:
        sentences.append(
            "The table differs from the one that this run was trained on: our reading has changed, not your file. "
            "The run keeps its weights, features, scaler and split dates."
        )
    if samples.is_reread and not trained.checksum:
        sentences.append("It stored no checksum, so an edit that kept the number of rows would pass unnoticed.")
    sentences += _describe_longer_lags(samples.table, trained)
    return " ".join(sentences) or None


def _describe_longer_lags(table: Table, trained: FittedData) -> list[str]:
    """Name the joined features that wait longer than in training, where a release's guess could look ahead."""
    suspect = [timing for timing in trained.join_timings if timing.get("may_look_ahead") or "trained_lag" in timing]
    lag_of = {name: timing.get("trained_lag", timing["lag"]) for timing in suspect for name in timing["features"]}
    sentences = []
    for timing in table.join_timings:
        is_longer = [name for name in timing["features"] if lag_of.get(name, math.inf) < timing["lag"]]
        names = [name for name in timing["features"] if name in lag_of] if timing["awaits_filing"] else is_longer
        if names:
            then = f"The run's lag of {lag_of[names[0]]} days could look ahead"
            now = "once its filing is due" if timing["awaits_filing"] else f"with a lag of {timing['lag']}"
            sentences.append(f"{then}, so {', '.join(names)} is now joined {now}.")
    if suspect and IN_SLOWER_STRETCH in table.counts:
        count = table.counts[IN_SLOWER_STRETCH]
        sentences.append(f"{count:,} joined values are slower than their column, and now get a lag of their own.")
    return sentences


def tell_of_reading(samples: Samples, trained: FittedData) -> None:
    """Show `reading_note`, if there is one."""
    note = reading_note(samples, trained)
    if note:
        console.item("Note", note)


def _warn_of_unlike_data(samples: Samples, trained: FittedData) -> None:
    """Warn of a file with so few days or stocks that its features do not mean what they did in training."""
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
    """Return a warning if new data is scored from `first_day` on, while its long features are still blank."""
    table = samples.table
    if not samples.is_new_data or not table.dates or not trained.seen_until:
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
    """Return the rows that the longest feature spans. One that reads all of a stock's is whole from the first."""
    computed = [name for name in samples.features if name not in samples.table.own_features]
    spans = [history_needed([name], samples.options.formulas)[0] for name in computed]
    return int(max(filter(math.isfinite, spans), default=0))
