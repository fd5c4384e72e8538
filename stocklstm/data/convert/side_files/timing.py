"""Settle a join's timing: as the user gives it, or else as the run stored it, or else by a guess."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from stocklstm.compat.reading import Fault
from stocklstm.data.convert.column_names import ANNOUNCEMENT_DATE_NAMES, simple_name
from stocklstm.data.convert.job import Job
from stocklstm.data.convert.side_files.joins import JoinedFile
from stocklstm.data.convert.side_files.lags import Spacing, Timing, first_spacing, guess_timing, usual_spacing
from stocklstm.data.convert.side_files.older_lags import older_timing
from stocklstm.data.periods import Period
from stocklstm.errors import UserError

_SPARSE = 0.3  # a column with more blanks than this may be slower than its file


def settle_timing(joined: JoinedFile, job: Job, period: Period, stored: list[dict[str, Any]]) -> Timing:
    """`stored` are a checkpoint's timings, each with the `features` that it is for."""
    options = joined.reader.options
    given = {name: days for name, days in (("lag", options.lag), ("max_age", options.max_age)) if days is not None}
    # Chosen columns may be slower than the file's other rows.
    rows = _rows_with_values(joined, list(joined.values)) if options.columns else joined.distinct_rows
    guess = guess_timing(rows, joined.date_column, is_main_monthly=period.name == "month")
    timing = replace(guess.timing, **given)  # type: ignore[arg-type]
    trained = _stored_for(joined, stored)
    if job.rules.has(Fault.JOIN_TIMING_GUESSED_LOOSELY):
        former = replace(trained or older_timing(joined.distinct_rows, joined.date_column), **given)  # type: ignore[arg-type]
        if former != timing:
            details = {"file": joined.source, "former": _in_words(former), "now": _in_words(timing)}
            job.rules.keeps(Fault.JOIN_TIMING_GUESSED_LOOSELY, **details)
        return former
    if trained:
        return replace(trained, **given)  # type: ignore[arg-type]
    if "lag" not in given and simple_name(joined.date_column) not in ANNOUNCEMENT_DATE_NAMES.split():
        job.warnings.extend(_doubts_about_one_lag(joined, rows, timing))
    if guess.reason and "lag" not in given:
        job.warnings.append(
            f"{joined.source}: the lag of {timing.lag} days is a guess, since {guess.reason}. Say after how many days "
            f"a row was known, as in {joined.reader.written_with('lag', timing.lag)}"
        )
    return timing


def _rows_with_values(joined: JoinedFile, names: list[str]) -> pd.DataFrame:
    rows = joined.distinct_rows
    has_value = np.zeros(len(joined.dates), bool)
    for name in names:
        has_value |= ~np.isnan(joined.values[name])
    filled = rows[has_value[rows.index]]
    return rows if filled.empty else filled


def _doubts_about_one_lag(joined: JoinedFile, rows: pd.DataFrame, timing: Timing) -> list[str]:
    """A file has one lag, which is too short for any part of it that is slower than its first rows."""

    def with_lag(spacing: Spacing) -> str:
        return joined.reader.written_with("lag", spacing.lag)

    guessed = first_spacing(rows)
    usual = usual_spacing(rows)
    if usual and usual.days > guessed.days:
        cause = f"its first rows are {guessed.name} and most are {usual.name}, so a lag of {timing.lag} may look ahead"
        return [f"{joined.source}: {cause}. Split the file, or give a lag, as in {with_lag(usual)}"]
    for name, values in joined.values.items():
        spacing = usual_spacing(_rows_with_values(joined, [name])) if np.isnan(values).mean() > _SPARSE else None
        if spacing and spacing.days > guessed.days:
            cause = f"{name!r} is {spacing.name} among {guessed.name} rows, so a lag of {timing.lag} may look ahead"
            fix = f"Join the file twice, each time with its own `columns`, or give a lag, as in {with_lag(spacing)}"
            message = f"{joined.source}: {cause}. {fix}"
            if not joined.id_columns:  # among stocks, a column may just be seldom reported
                raise UserError(message)
            return [message]
    return []


def _stored_for(joined: JoinedFile, stored: list[dict[str, Any]]) -> Timing | None:
    names = {name.casefold() for name in joined.values}
    for each in stored:
        if names & {name.casefold() for name in each["features"]}:
            return Timing(each["lag"], each["max_age"], each["by_month"])
    return None


def _in_words(timing: Timing) -> str:
    return f"lag {timing.lag}, max_age {timing.max_age}" + (", month by month" if timing.by_month else "")
