"""A sweep's table of trials, best first."""

from typing import Any

import pandas as pd

from stocklstm import console
from stocklstm.studies.trials import Trial


def ranked(trials: list[Trial]) -> list[Trial]:
    """By the monitor. Those that failed come last."""
    with_loss = [trial for trial in trials if trial.val_loss is not None]
    without_loss = [trial for trial in trials if trial.val_loss is None]
    return sorted(with_loss, key=lambda trial: trial.costs[-1]) + without_loss


def trials_table(trials: list[Trial]) -> pd.DataFrame:
    """A row for each, in the given order. The searched values are text, as trials.csv holds them."""
    rows = [_row(trial, {key: str(value) for key, value in trial.values.items()}) for trial in trials]
    table = pd.DataFrame(rows).astype(dict.fromkeys(trials[0].best, float))
    return table.assign(error=[trial.error for trial in trials])


def show_trials(trials: list[Trial]) -> None:
    rows = [_row(trial, {key: _short(value) for key, value in trial.values.items()}) for trial in trials]
    names = list(rows[0])  # the best trial has every column
    header = [name.replace("_seconds", " s").replace("samples_per_second", "samples/s") for name in names]
    cells = [[_cell(name, row.get(name)) for name in names] for row in rows]
    console.say(f"\n{console.table(header, cells, text_columns=2)}\n")

    sample_counts = {trial.val_labels for trial in trials if trial.val_labels}
    if len(sample_counts) > 1:
        console.warn(
            f"the trials' losses are not on the same samples: their validation periods hold {min(sample_counts):,} to "
            f"{max(sample_counts):,}, as a longer window needs more history. Read small differences as ties."
        )


def values_text(trial: Trial) -> str:
    return ", ".join(f"{key}={_short(value)}" for key, value in trial.values.items())


def _row(trial: Trial, values: dict[str, str]) -> dict[str, Any]:
    return {
        "trial": trial.number,
        "status": trial.status,
        **values,
        **trial.best,
        "samples_per_second": trial.samples_per_second,
        **{f"{phase}_seconds": seconds for phase, seconds in trial.seconds.items()},
    }


def _cell(name: str, value: Any) -> str:
    if value is None:
        return ""
    if name.startswith("val_"):
        return f"{value:.4f}"
    if name == "samples_per_second":
        return f"{value:,.0f}"
    if name.endswith("_seconds") and isinstance(value, float):
        return f"{value:.1f}"
    return str(value)


def _short(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
