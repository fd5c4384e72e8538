"""Judging a model on data that it was not trained with, as one does after an import."""

from pathlib import Path

import pandas as pd
import pytest
from helpers import TINY, saved
from plain_windows import FRAME, TEST, TRAIN

import stocklstm
from stocklstm import UserError


def test_a_run_without_a_split_is_judged_on_a_later_file_alone():
    options = {"data.path": saved(TRAIN, "train.csv"), "data.split": "none", "data.look_back": 2}
    run = stocklstm.fit(None, TINY | options)
    for data, message in ((None, "no test period"), (FRAME, "Add --start=2020-04-15"), (TRAIN[:-1], "later dates")):
        with pytest.raises(UserError, match=message):
            stocklstm.report(run, data)

    found = stocklstm.report(run, FRAME, start="2020-04-15")
    assert found.method["first_date"] == "2020-04-20"
    assert "labels overlap" in " ".join(found.notes)

    Path("train.csv").unlink()
    assert "no baseline could learn" in str(stocklstm.report(run, TEST).notes)


def test_a_forward_return_that_was_added_after_training_is_used():
    run = stocklstm.fit(None, TINY | {"data.path": saved(FRAME), "data.look_back": 2})
    before = stocklstm.report(run)
    saved(FRAME.assign(forward_return=(FRAME.cumret_5d_y - 1) / 100))
    after = stocklstm.report(run)
    assert "portfolios" in after.tables.keys() - before.tables.keys()
    pd.testing.assert_frame_equal(before.tables["forecasts"], after.tables["forecasts"])
