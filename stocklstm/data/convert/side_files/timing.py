"""Settle a join's timing: as the user gives it, or else as the run stored it, or else by a guess."""

from dataclasses import replace
from typing import Any

from stocklstm.compat.reading import Fault
from stocklstm.data.convert.job import Job
from stocklstm.data.convert.side_files.joins import JoinedFile
from stocklstm.data.convert.side_files.lags import Timing, guess_timing
from stocklstm.data.convert.side_files.older_lags import older_timing
from stocklstm.data.periods import Period


def settle_timing(joined: JoinedFile, job: Job, period: Period, stored: list[dict[str, Any]]) -> Timing:
    """`stored` are a checkpoint's timings, each with the `features` that it is for."""
    options = joined.reader.options
    given = {name: days for name, days in (("lag", options.lag), ("max_age", options.max_age)) if days is not None}
    guess = guess_timing(joined.distinct_rows, joined.date_column, is_main_monthly=period.name == "month")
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
    if guess.reason and "lag" not in given:
        job.warnings.append(
            f"{joined.source}: the lag of {timing.lag} days is a guess, since {guess.reason}. Say after how many days "
            f"a row was known, as in {joined.reader.written_with('lag', timing.lag)}"
        )
    return timing


def _stored_for(joined: JoinedFile, stored: list[dict[str, Any]]) -> Timing | None:
    names = {name.casefold() for name in joined.values}
    for each in stored:
        if names & {name.casefold() for name in each["features"]}:
            return Timing(each["lag"], each["max_age"], each["by_month"])
    return None


def _in_words(timing: Timing) -> str:
    return f"lag {timing.lag}, max_age {timing.max_age}" + (", month by month" if timing.by_month else "")
