"""A report refuses samples that the model has seen."""

import pandas as pd
from helpers import TINY, saved, words

import stocklstm


def test_weights_that_saw_the_test_period_get_no_report(command, small_file):
    source = stocklstm.fit(None, TINY | {"data.path": small_file, "data.split": "none"})
    output = command("fit", *words(TINY), f"--data.path={small_file}", f"--init_from={source.folder}", "--name=x")
    assert "`test` and `report` will refuse those dates" in output
    assert "is not out of sample" in command("report", "runs/x", status=2)


def test_a_file_with_other_rows_is_not_judged_on_dates_that_were_seen(command, small_file):
    frame = pd.read_csv(small_file)
    run = stocklstm.fit(None, TINY | {"data.path": saved(frame), "trainer.max_epochs": 1})
    saved(frame[:-1])
    assert "not the file" in command("report", run.folder, status=2)
