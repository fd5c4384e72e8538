"""`--against`: another run, walk-forward or file of scores as one more forecaster."""

from pathlib import Path

import numpy as np
import pandas as pd

from stocklstm.config.commands import ReportOptions
from stocklstm.config.options import iso_date
from stocklstm.config.settings import Settings
from stocklstm.data.read.side_files import matching_key
from stocklstm.errors import UserError
from stocklstm.research import predictions
from stocklstm.research.forecasters import BASELINES, Forecaster
from stocklstm.research.predictions import Predictions
from stocklstm.research.score_files import find_rows, read_scores
from stocklstm.run_store.folds import is_study, stored_folds
from stocklstm.run_store.run import find_run


def with_rival(
    frame: pd.DataFrame,
    ours: Predictions,
    path: Path,
    settings: Settings,
    options: ReportOptions,
    forecasters: list[Forecaster],
    notes: list[str],
) -> pd.DataFrame:
    """The samples that both have, with the rival's columns. It is added to `forecasters`."""
    table, end_rows, key = ours.samples.table, frame.end_row.to_numpy(), f"rival{len(forecasters)}"
    if path.is_dir():
        if is_study(path):
            rival = predictions.of_walk_forward(stored_folds(path), settings)
        else:
            rival = predictions.of_run(find_run(path), settings, iso_date("start", options.start), baselines=False)
        numbers = {matching_key(word): number for number, word in enumerate(table.ids)}
        stock = np.array([numbers.get(matching_key(word), -1) for word in rival.samples.table.ids])
        stock = stock[rival.samples.table.stock_of(rival.frame.end_row.to_numpy())]
        rows = find_rows(table, end_rows, stock, rival.frame.date.to_numpy("datetime64[D]"))
        theirs = rival.frame[rows >= 0].set_axis(rows[rows >= 0])
        truth = "class" if table.classes else "label"
        same_target = rival.samples.table.classes == table.classes and np.allclose(
            theirs[truth], frame.set_index("end_row")[truth][theirs.index]
        )
        columns = theirs.filter(regex=r"^p_\d+$") if same_target and table.classes else theirs[["score"]]
        columns = columns.rename(columns=lambda name: key + name.removeprefix("score").removeprefix("p"))
        name = "/".join(path.resolve().parts[-2:]) if path.name.startswith("version_") else path.resolve().name
    else:
        columns, name, same_target = read_scores(path, table, end_rows)[0].to_frame(key), path.stem, False
    common = frame.join(columns, "end_row", "inner")
    if common.empty:
        raise UserError(
            f"{path}: it has no test sample in common with this report. Give one on the same stocks and dates."
        )
    if len(common) < len(frame):
        notes.append(f"Every figure is of the {len(common):,} of {len(frame):,} samples that {name} scores too.")
    is_taken = name in [each.name for each in forecasters]
    forecasters.append(
        Forecaster(key, f"{name} ({len(forecasters) - len(BASELINES)})" if is_taken else name, same_target)
    )
    return common
