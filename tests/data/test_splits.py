"""Which dates go to training, validation and the test."""

import pandas as pd
import pytest
from helpers import feature_frame, loaded, saved

from stocklstm import StockDataModule, UserError


def dates_in(data, period):
    dates = pd.read_parquet(data.load().table.parquet).date.astype(str)
    return sorted(set(dates.iloc[data.samples.end_rows(period)]))


@pytest.mark.parametrize(
    ("lag", "last_train", "last_val", "last_test"),
    [(0, "2020-02-21", "2020-03-24", "2020-05-19"), (1, "2020-02-20", "2020-03-23", "2020-05-18")],
)
def test_exact_split_dates(lag, last_train, last_val, last_test):
    data = StockDataModule(
        saved(feature_frame([100] * 2)), label_lag=lag, val_start="2020-02-29", test_start="2020-04-01", val_stride=1
    )
    spans = [(dates_in(data, period)[0], dates_in(data, period)[-1]) for period in ("train", "val", "test")]
    assert spans == [("2020-01-29", last_train), ("2020-03-02", last_val), ("2020-04-01", last_test)]


def test_validation_takes_every_horizon_th_date():
    data = loaded(StockDataModule(saved(feature_frame([100] * 2)), val_start="2020-03-02", test_start="2020-04-01"))
    assert dates_in(data, "val") == ["2020-03-02", "2020-03-09", "2020-03-16", "2020-03-23"]


def test_train_start_and_test_end_are_the_first_and_the_last_day_used():
    options = {"train_start": "2020-02-05", "val_start": "2020-03-02", "test_start": "2020-04-01"}
    data = StockDataModule(saved(feature_frame([100] * 2)), **options, test_end="2020-04-15")
    assert (dates_in(data, "train")[0], dates_in(data, "test")[-1]) == ("2020-02-05", "2020-04-15")


def test_a_halt_cannot_carry_a_training_label_into_validation():
    frame = feature_frame([100] * 2)
    frame = frame[(frame.PERMNO == 10002) | ~frame.date.between("2020-02-18", "2020-03-10")]
    data = loaded(StockDataModule(saved(frame), val_start="2020-03-02", test_start="2020-04-01", max_gap=None))
    assert frame.date.iloc[data.samples.end_rows("train") + 1].max() < pd.Timestamp("2020-02-24")


def test_a_halt_cannot_carry_a_validation_label_into_the_test():
    frame = feature_frame([100] * 2)
    frame = frame[(frame.PERMNO == 10002) | ~frame.date.between("2020-03-18", "2020-04-08")]
    options = {"val_start": "2020-03-02", "test_start": "2020-04-01", "max_gap": None, "val_stride": 1}
    data = loaded(StockDataModule(saved(frame), **options))
    assert frame.date.iloc[data.samples.end_rows("val") + 1].max() == pd.Timestamp("2020-03-24")


def test_an_empty_split_names_the_dates():
    data = StockDataModule(saved(feature_frame([100] * 2)), val_start="2020-03-02", test_start="2020-03-04")
    with pytest.raises(UserError, match=r"validation period holds no sample.*2020-05-19.*val_start"):
        data.train_dataloader()


def test_weights_have_seen_every_day_before_their_test_and_none_of_it():
    path = saved(feature_frame([100] * 2))
    source = StockDataModule(path, val_start="2020-03-02", test_start="2020-04-01").state_dict()
    assert source["seen_until"] == "2020-03-31"
    for test_start, was_seen in (("2020-03-31", True), ("2020-04-01", False)):
        tuned = StockDataModule(path, val_start="2020-03-02", test_start=test_start)
        tuned.use_fitted_state(source)
        assert tuned.load().test_was_seen == was_seen
