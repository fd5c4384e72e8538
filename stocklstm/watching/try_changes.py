"""`watch --try`: rerun a script briefly with one change at a time, and measure what each gains."""

import os
import statistics
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from stocklstm.common import console
from stocklstm.timing.ledger import WARM_UP_STEPS
from stocklstm.watching.hot_spots import place
from stocklstm.watching.inside.recording import Limit, Record
from stocklstm.watching.inside.script import Program
from stocklstm.watching.other_process import watch_in
from stocklstm.watching.projection import saw_several_epochs

ROUNDS = 3
TRIAL_SECONDS = 2.0
_LEAST_STEPS = WARM_UP_STEPS + 6
_TIE = 0.05
_SHORT_STEP_SECONDS = 0.02  # then a much larger batch is worth a trial too

Change = dict[str, Any]  # `threads`, or arguments of the DataLoader


@dataclass
class _Trial:
    """One change, with its speed in each round or the reason why it has none."""

    change: Change  # empty for the script as it is
    rates: list[float] = field(default_factory=list)  # one for each round
    failure: str | None = None

    @property
    def name(self) -> str:
        return ", ".join(f"{key}={value}" for key, value in self.change.items())


class Trials:
    """The brief runs of one script, each in a process of its own."""

    def __init__(self, python: str, program: Program, limit: Limit) -> None:
        self._python = python
        self._program = program
        seconds = limit.seconds or (None if limit.steps else TRIAL_SECONDS)
        self._limit = Limit(limit.steps, seconds, _LEAST_STEPS)
        descriptor, self._journal = tempfile.mkstemp(prefix="stocklstm-")  # of the files that the trials make
        os.close(descriptor)
        weakref.finalize(self, os.remove, self._journal)

    def first_run(self) -> tuple[int, Record | None]:
        """Run the script as it is, with its output shown. Return its exit status and its record."""
        return watch_in(self._python, self._program, self._limit, self._terms({}, None))

    def run(self, record: Record, changes: Sequence[Change]) -> list[dict[str, Any]]:
        """Time each change against the script as it is, and return a row for each.

        They take turns, forwards and then backwards, so that a drift in the machine's speed favours none.
        """
        loader_line = record["epoch"]["made_at"] if record["epoch"] else None
        plain = _Trial({})
        changed = [_Trial(change) for change in changes]
        middle = len(changed) // 2
        order = [*changed[:middle], plain, *changed[middle:]]
        turns = [trial for number in range(ROUNDS) for trial in (order[::-1] if number % 2 else order)]
        with console.progress("Trying", len(turns), " runs", unit_scale=False) as bar:
            for trial in turns:
                if not trial.failure:
                    self._take_turn(trial, loader_line)
                bar.update()
        return [_row(trial, plain, loader_line) for trial in changed]

    def _take_turn(self, trial: _Trial, loader_line: Record | None) -> None:
        terms = self._terms(trial.change, loader_line)
        with tempfile.TemporaryFile() as output:
            status, record = watch_in(self._python, self._program, self._limit, terms, output)
            output.seek(0)
            last_words = output.read().decode(errors="replace").strip().rpartition("\n")[2].strip()
        trial.failure = _failure(status, record, trial.change, last_words)
        if record and not trial.failure:
            timing = record["timing"]
            # Steps can be compared as they are, unless their size differs.
            trial.rates.append(timing["samples_per_second"] or 1 / timing["step_seconds"]["mean"])

    def _terms(self, change: Change, loader_line: Record | None) -> dict[str, Any]:
        return {"change": change, "loader_line": loader_line, "journal": self._journal}


def why_not_measurable(record: Record) -> str | None:
    """Return why a run made too few steps to be timed, or None if it made enough."""
    steps = record["timing"]["steps"]
    if steps > WARM_UP_STEPS:
        return None
    if record["stopped_before"]:
        return f"it was about to {record['stopped_before']} after {steps} steps, and was stopped"
    return f"it made {steps} steps, and the first {WARM_UP_STEPS} only warm up"


def changes_to_try(summary: Mapping[str, Any]) -> list[Change]:
    settings = summary["settings"]
    cores = summary["machine"]["cores"]
    changes: list[Change] = []
    if settings.get("batch_size"):
        factors = (4, 16) if summary["step_seconds"]["mean"] < _SHORT_STEP_SECONDS else (4,)
        changes += [{"batch_size": factor * settings["batch_size"]} for factor in factors]
    if "num_workers" in settings:
        workers = settings["num_workers"]
        changes += [{"num_workers": count} for count in sorted({0, 2, min(8, cores)} - {workers})]
        if not settings["persistent_workers"]:
            changes.append({"persistent_workers": True} if workers else {"num_workers": 2, "persistent_workers": True})
        if summary["device"] == "cuda":
            changes.append({"pin_memory": not settings["pin_memory"]})
    changes += [{"threads": count} for count in sorted({1, max(1, cores // 2), cores} - {settings.get("threads")})]
    return changes


def trials_text(rows: Sequence[Mapping[str, Any]]) -> str:
    cells = []
    for row in rows:
        gain = "-" if row["failure"] else "tie" if row["is_tie"] else f"{row['speedup']:.2f}x"
        cells.append((row["change"], row["edit"], "alters learning" if row["alters_learning"] else "", gain))
    lines = [console.table(["change", "edit", "", "speed"], cells, text_columns=3)]
    lines += [console.labelled("Not timed", f"{row['change']}: {row['failure']}") for row in rows if row["failure"]]
    caveat = (
        f"Each speed is of the training steps against the script as it is, as the median of {ROUNDS} rounds. Another "
        "batch size makes other updates, so check the validation loss. The rest can change only the rounding, or "
        "the random numbers that a dataset draws."
    )
    return "\n".join([*lines, console.labelled("Note", caveat)])


def _failure(status: int, record: Record | None, change: Change, last_words: str) -> str | None:
    """Return why a trial gives no speed, or None if it gives one."""
    if status or not record:
        return f"the script failed with status {status}: {last_words}"
    cause = why_not_measurable(record)
    if cause:
        return f"{cause}."
    if any(record["settings"].get(key) != value for key, value in change.items()):
        return "the script or its framework overrides this setting."
    if change == {"persistent_workers": True} and not saw_several_epochs(record):
        return "it gains only when a second epoch starts, and the trial ended in the first. Raise --seconds."
    return None


def _row(trial: _Trial, plain: _Trial, loader_line: Record | None) -> dict[str, Any]:
    failure = trial.failure or (plain.failure and f"without the change, {plain.failure}")
    ratios = [] if failure else [rate / usual for rate, usual in zip(trial.rates, plain.rates, strict=True)]
    speedup = statistics.median(ratios) if ratios else None
    return {
        "change": trial.name,
        "speedup": speedup,
        "is_tie": speedup is not None and (abs(speedup - 1) < _TIE or min(ratios) < 1 < max(ratios)),
        "edit": _edit(trial.change, loader_line),
        "alters_learning": "batch_size" in trial.change,
        "failure": failure,
    }


def _edit(change: Change, loader_line: Record | None) -> str:
    if "threads" in change:
        return f"add torch.set_num_threads({change['threads']})"
    return place(loader_line) if loader_line and loader_line["file"] else "the DataLoader"
