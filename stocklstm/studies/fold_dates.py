"""Cut a file's dates into a walk-forward's folds. In the arithmetic, a day is its position in the table's calendar."""

from dataclasses import replace
from itertools import pairwise

from stocklstm.config.commands import WalkForwardOptions
from stocklstm.config.options import DataOptions
from stocklstm.data.table import Table
from stocklstm.data.windows.samples import Samples
from stocklstm.errors import UserError

FoldDates = dict[str, str]  # train_start, val_start, test_start and test_end
_MOST_FOLDS = 1000
_SHARE_BEFORE_FIRST_TEST = 0.6


def plan_folds(table: Table, data: DataOptions, options: WalkForwardOptions) -> list[FoldDates]:
    """Each fold's split dates. The data module purges between them, as in any run."""
    if data.split == "none" or not table.dates:
        raise UserError(f"{table.source}: walk-forward needs dates. Set --data.split=date, and --data.date_column.")
    if options.val_days and data.val_start:
        raise UserError("--val_days and --data.val_start both set the validation period. Remove one of them.")
    earliest = table.day_from(data.train_start) if data.train_start else 0
    stop = table.day_after(data.test_end) if data.test_end else len(table.dates)

    # The first fold. Each later one is this one, moved on.
    if data.test_start:
        test_start = table.day_from(data.test_start)
    else:
        test_start = earliest + (options.train_days or int(_SHARE_BEFORE_FIRST_TEST * (stop - earliest)))
    train_start = test_start - options.train_days if options.train_days else earliest
    if data.val_start:
        val_start = table.day_from(data.val_start)
    else:
        val_start = test_start - (options.val_days or (test_start - train_start) // 6)

    count = _fold_count(test_start, stop, options)
    if not earliest <= train_start < val_start < test_start <= stop - count:
        raise _no_room(table, count, options)
    if count > _MOST_FOLDS:
        raise UserError(
            f"That makes {count:,} folds, and the limit is {_MOST_FOLDS:,}. Raise --test_days, or lower --folds."
        )

    folds = []
    for start, end in pairwise([*_test_starts(test_start, stop, count, options), stop]):
        moved_by = start - test_start
        own_train_start = train_start + moved_by if options.window == "rolling" else train_start
        dates = {
            "train_start": table.dates[own_train_start],
            "val_start": table.dates[val_start + moved_by],
            "test_start": table.dates[start],
            "test_end": table.dates[end - 1],
        }
        folds.append(dates)
    return folds


def _fold_count(first_test: int, stop: int, options: WalkForwardOptions) -> int:
    if options.test_days:
        return max(1, len(range(first_test, stop, options.test_days)))
    return options.folds


def _test_starts(first_test: int, stop: int, count: int, options: WalkForwardOptions) -> list[int]:
    if options.test_days:  # the last test may be shorter
        return list(range(first_test, stop, options.test_days))
    return [first_test + (stop - first_test) * number // count for number in range(count)]


def _no_room(table: Table, count: int, options: WalkForwardOptions) -> UserError:
    calendar = table.calendar
    span = f"The file has {table.period.count(len(calendar))}, from {calendar[0]} to {calendar[-1]}"
    if options.train_days or options.val_days:
        fix = "lower --train_days or --val_days"
    else:
        fix = "set --data.val_start and --data.test_start"
    return UserError(f"{table.source}: no room for {count} folds. {span}; {fix}.")


def trainable_folds(
    planned: list[FoldDates], data: DataOptions, options: WalkForwardOptions
) -> tuple[list[FoldDates], Samples]:
    """Check every fold before any is trained. Returns those to train, and the first one's samples.

    With --test_days, the last folds may hold only the file's last dates, which have no label yet. They are dropped.
    """
    kept: list[FoldDates] = []
    for dates in reversed(planned):
        samples = Samples(replace(data, **dates))  # type: ignore[arg-type]
        has_test = samples.counts["test"] > 0
        may_be_dropped = options.test_days and not kept and dates is not planned[0]
        if not has_test and may_be_dropped:
            continue
        if not has_test and samples.counts["val"]:
            cause = f"the fold from {dates['test_start']} has no labelled sample"
            raise UserError(f"{samples.table.source}: {cause}. Lower --folds.")
        samples.require_for_training()
        kept.insert(0, dates)
    return kept, samples
