"""The files that describe a run: metrics.csv, summary.json and TensorBoard's events."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from stocklstm.storage import flush_to_disk, stamp, write_json, write_text, writing
from stocklstm.timing.timer import StepTimer
from stocklstm.training.record import COLUMNS, RunRecord
from stocklstm.training.run import RUN_VERSION, Run

_EVENTS = "events.out.tfevents.*"


@dataclass(frozen=True)
class RunFiles:
    run: Run
    record: RunRecord
    timer: StepTimer
    facts: dict[str, Any]  # the part of the summary that does not change during the run

    def write(self, status: str) -> dict[str, Any]:
        """Both files are written whole from the record, so a resume leaves no gap and no repeat."""
        progress = self.record.progress
        write_text(
            self.run.folder / "metrics.csv",
            pd.DataFrame(progress.rows, columns=COLUMNS).to_csv(index=False, lineterminator="\n"),
        )
        best: dict[str, Any] = progress.best or {
            "epoch": len(progress.rows) - 1 if progress.rows else None,
            "val_loss": None,
        }
        summary = stamp("run", RUN_VERSION) | {"status": status, "epochs": len(progress.rows), "best": best}
        summary |= self.facts | self.timer.summary()
        write_json(self.run.folder / "summary.json", summary)
        return summary


def event_sizes(folder: Path) -> dict[str, int]:
    files = list(folder.glob(_EVENTS))
    for file in files:
        flush_to_disk(file)
    return {file.name: file.stat().st_size for file in files}


def rewind_events(folder: Path, sizes: dict[str, int]) -> None:
    """Cut off what was logged after the checkpoint. Those steps are about to be trained and logged again."""
    with writing(folder):
        for file in folder.glob(_EVENTS):
            if file.name not in sizes:
                file.unlink()
            elif file.stat().st_size > sizes[file.name]:
                os.truncate(file, sizes[file.name])
