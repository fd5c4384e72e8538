"""Give a converted table other labels, without reading the user's file again or building its features.

The result is the table that a conversion with the new options would give.
"""

import shutil
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from stocklstm.config.options import ReadingOptions
from stocklstm.ingest.feature_files.feature_labels import BLANK_CODE, whole_numbers_warning, with_doubts_about_labels
from stocklstm.ingest.future import FUTURE, FutureSearch
from stocklstm.ingest.prices.price_labels import TOO_FEW_STOCKS, LabelMaker
from stocklstm.ingest.rows import Labels, Rows
from stocklstm.ingest.table import FEATURE_FILE, TRAITS, ClassValue, Table
from stocklstm.ingest.writer import UNLABELLED, TableWriter

LABEL_OPTIONS = ("target", "quantiles", "thresholds")  # these change nothing but the labels

_Labeller = Callable[[Rows], Labels]


def can_relabel(table: Table, options: ReadingOptions) -> bool:
    """Return whether the table holds all that the new labels are made from."""
    names = [*table.features, *table.extras, table.label]
    if len(set(names)) < len(names):  # of two columns with one name, only one was stored
        return False
    if table.kind != FEATURE_FILE:
        return True
    # A feature file's classes can become numbers. In slower files, the label's values also decide its span.
    has_numbered_classes = bool(table.label and table.classes) and all(type(each) is int for each in table.classes)
    return has_numbered_classes and table.period.name == "day" and not options.has_classes


def relabel(table: Table, options: ReadingOptions, folder: Path) -> None:
    """Write the new table into `folder`."""
    counts = Counter(table.counts)
    warnings = [warning for warning in table.warnings if warning not in table.feature_warnings]
    classes: list[ClassValue] = []
    if table.kind == FEATURE_FILE:
        labeller = _classes_as_numbers(table, options, warnings)
    else:
        classes, labeller = _from_forward_returns(table, options, folder, counts)

    calendar = table.calendar if table.dates else None
    writer = TableWriter([str(each) for each in table.ids], calendar, table.label, classes)
    relabelled = (replace(rows, labels=labeller(rows)) for rows in _stored_rows(table))
    searched = table.own_features + table.formulas_from_columns
    search = FutureSearch(searched, table.label, table.horizon, table.period, [*table.left_out])
    written = writer.write(relabelled, folder, table.counts["rows read"], search)
    doubts = [doubt for doubt in table.doubts if doubt.name not in (FUTURE, BLANK_CODE)] + written.pop("doubts")
    counts[UNLABELLED] = writer.counts[UNLABELLED]

    if (table.folder / TRAITS).exists():
        shutil.copyfile(table.folder / TRAITS, folder / TRAITS)
    for scratch in folder.glob("*.tmp"):
        scratch.unlink()
    new_table = replace(
        table,
        folder=folder,
        classes=classes,
        counts=dict(+counts),  # without the rules that touched no row
        warnings=written["feature_warnings"] + warnings,
        doubts=doubts,
        **written,
    )
    with_doubts_about_labels(new_table).write_facts()


def _from_forward_returns(
    table: Table, options: ReadingOptions, scratch: Path, counts: Counter[str]
) -> tuple[list[ClassValue], _Labeller]:
    maker = LabelMaker(options, len(table.calendar), scratch)
    for rows, chunk in table.chunks(["forward_return"]):
        index = table.index[rows]
        maker.observe(index["day"], chunk["forward_return"].to_numpy(), index["eligible"])
    label_returns = maker.labeller()
    counts[TOO_FEW_STOCKS] = 0

    def labeller(rows: Rows) -> Labels:
        forward = rows.extras["forward_return"]
        labels = label_returns(rows.day, forward)
        counts[TOO_FEW_STOCKS] += int((labels.missing & ~np.isnan(forward)).sum())
        return labels

    return maker.classes, labeller


def _classes_as_numbers(table: Table, options: ReadingOptions, warnings: list[str]) -> _Labeller:
    if "forward_return" in table.extras:
        name_in_file = (options.columns or {}).get("forward_return", "forward_return")
        warnings.append(whole_numbers_warning(str(table.label), name_in_file))
        return lambda rows: Labels.of_numbers(rows.extras["forward_return"])
    warnings.append(whole_numbers_warning(str(table.label), None))
    number_of_class = np.array([*table.classes, np.nan])  # a row without a label has the class -1
    return lambda rows: Labels.of_numbers(number_of_class[rows.labels.classes])


def _stored_rows(table: Table) -> Iterator[Rows]:
    for rows, chunk in table.chunks([*table.features, *table.extras]):
        index = table.index[rows]
        yield Rows(
            stock=table.stock_of(np.arange(rows.start, rows.stop)),
            day=index["day"],
            features={name: chunk[name].to_numpy() for name in table.features},
            labels=Labels(index["label"]),
            extras={name: chunk[name].to_numpy() for name in table.extras},
            traded=index["traded"],
            eligible=index["eligible"],
            overrun=index["overrun"],
        )
