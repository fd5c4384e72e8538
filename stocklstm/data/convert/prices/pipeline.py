"""Convert a price file: read it, clean it, and build its features and labels."""

from dataclasses import replace

import numpy as np

from stocklstm.data.convert.job import Job
from stocklstm.data.convert.layouts.returns import RAW
from stocklstm.data.convert.prices.cleaning import Cleaner
from stocklstm.data.convert.prices.delisting_returns import delisting_warnings
from stocklstm.data.convert.prices.labels import choose_label_maker
from stocklstm.data.convert.prices.return_checks import GIVEN_SOURCES, better_return_warnings, repeats_the_close
from stocklstm.data.convert.prices.scans import PriceScans, Survey
from stocklstm.data.convert.prices.schema import (
    PriceSchema,
    column_warnings,
    for_period,
    make_schema,
    name_clash_warnings,
    require_possible_horizon,
    require_same_returns,
)
from stocklstm.data.convert.prices.trading_returns import SPLIT_JUMPS
from stocklstm.data.convert.recognise.kind import recognise_prices
from stocklstm.data.convert.rows import Converted
from stocklstm.data.convert.side_files.delistings import DelistingTable
from stocklstm.data.convert.side_files.universe import Universe
from stocklstm.data.convert.staging.records import stage
from stocklstm.data.convert.staging.sorted_rows import SortedRows
from stocklstm.data.read.header import Header


def convert_prices(job: Job) -> Converted:
    options = job.options
    layout, roles = recognise_prices(job)
    schema = make_schema(job, layout, roles)
    require_same_returns(job, schema)
    job.warnings.extend(name_clash_warnings(schema, job.header))
    job.check_features(schema.features, schema.label)
    require_possible_horizon(job, schema.horizon, periods=None)

    staged = stage(job, schema.wanted_columns)
    sorted_rows = SortedRows(staged, job)
    calendar = sorted_rows.calendar
    assert calendar is not None  # a price file is not recognised without dates
    require_possible_horizon(job, schema.horizon, len(calendar))
    schema = for_period(job, schema, sorted_rows.period)
    universe = Universe.read(options, sorted_rows.ids, calendar, job.rules, job.warnings) if options.universe else None
    delistings = DelistingTable.read(job, sorted_rows, layout) if options.delistings else None

    label_maker = choose_label_maker(options, len(calendar), job.folder)
    scans = PriceScans(sorted_rows, Cleaner(job, schema, delistings, universe), job.counts)
    survey = scans.survey(label_maker)
    is_only_the_close = repeats_the_close(job.counts)
    if schema.return_source in GIVEN_SOURCES and not is_only_the_close:  # the vendor has allowed for splits
        survey = replace(survey, first_split=None)
        del job.counts[SPLIT_JUMPS]
    job.warnings.extend(better_return_warnings(schema, is_only_the_close))
    job.warnings.extend(_market_warnings(job, schema, survey, calendar, len(sorted_rows.ids)))
    job.counts["weekend dates of a few stocks, market days for all"] += _thin_weekends(calendar, survey.stocks_on_day)

    return Converted(
        sorted_rows=sorted_rows,
        rows=scans.rows(survey),
        kind=layout.kind,
        returns=_describe_returns(schema, job.header, is_only_the_close),
        features=schema.features,
        own_features=schema.own_features,
        label=schema.label,
        classes=label_maker.classes,
        horizon=schema.horizon,
        span=schema.horizon,
        left_out=schema.left_out,
        universe=universe,
        column_warnings=column_warnings(schema, options),
    )


def _market_warnings(job: Job, schema: PriceSchema, survey: Survey, calendar: np.ndarray, stocks: int) -> list[str]:
    warnings = []
    if survey.first_split:
        warnings.append(
            f"{job.counts[SPLIT_JUMPS]:,} closes jump by a split's ratio, such as {survey.first_split}. If they are "
            "not adjusted for splits, or are adjusted twice, those returns are false. Export returns or adjusted "
            "closes, and name them with --data.columns.ret, ret_percent or adj_close."
        )
    warnings.extend(delisting_warnings(schema, job.options, job.counts, survey.exits))
    warnings.extend(schema.layout.caveats(schema.roles, schema.features, calendar[0]))
    if stocks == 1:
        warnings.append("the file has one stock, so features against the market, such as excess_1, are zero.")
    return warnings


def _thin_weekends(calendar: np.ndarray, stocks_on_day: np.ndarray) -> int:
    """Count the weekend dates that have under half the stocks of one of the two dates before.

    They are in the calendar, so every stock without a row on them seems to have missed a market day.
    """
    stocks_before = np.maximum(np.roll(stocks_on_day, 1), np.roll(stocks_on_day, 2))
    is_thin = 2 * stocks_on_day < stocks_before
    return int((is_thin & ~np.is_busday(calendar)).sum())


def _describe_returns(schema: PriceSchema, header: Header, is_only_the_close: bool) -> str:
    if is_only_the_close:
        formula = schema.return_source.formula.format_map(schema.roles)
        return f"from {formula}, which only repeats the change in {schema.roles['close']}: {RAW.dividends}"
    # A table with one column for each stock has no column named `close` or `ret` that the user would know.
    has_one_column_a_stock = header.wide is not None and len(header.cells) == 3  # the stock, the date and one field
    if not has_one_column_a_stock:
        return schema.layout.describe_returns(schema.roles)
    meanings = {role: "return" if role == "ret" else name for role, name in schema.roles.items()}
    described = {role: f"each stock's column, read as its {meaning}" for role, meaning in meanings.items()}
    return schema.layout.describe_returns(described)
