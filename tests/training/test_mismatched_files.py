"""A file that does not fit a checkpoint gets advice that can be followed without training again."""

import pytest
from helpers import TINY, feature_frame, saved

import stocklstm


def test_the_advice_is_about_the_file_and_not_about_options():
    frame = feature_frame([120] * 3)
    run = stocklstm.fit(None, TINY | {"data.path": saved(frame), "trainer.max_epochs": 1})
    with pytest.raises(stocklstm.UserError, match=r"no column 'x'.*give a file that has all its features"):
        stocklstm.predict(run, frame.drop(columns="x"))
    with pytest.raises(stocklstm.UserError, match="remove the column to only predict"):
        stocklstm.predict(run, frame.assign(cumret_5d_y=7))
    assert len(stocklstm.predict(run, frame.drop(columns="cumret_5d_y"))) == len(stocklstm.predict(run))
