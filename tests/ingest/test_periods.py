"""The period between a file's rows: a day, a week, a month or another."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import price_frame, rows_of, table_of

from stocklstm.common.errors import UserError


@pytest.mark.parametrize(
    ("frequency", "name", "per_year"),
    [
        ("B", "day", 252),
        ("D", "day", 365),
        ("W-WED", "week", 52),
        ("5B", "week", 52),
        ("BME", "month", 12),
        ("MS", "month", 12),
        ("QE", "quarter", 4),
        ("YE", "year", 1),
        ("2W", "period", 365.25 / 14),
    ],
)
def test_the_period_is_found_whatever_the_exits(frequency, name, per_year):
    table = table_of(price_frame(frequency, 8, 60, exits=0 if frequency == "D" else 5))
    assert (table.period.name, table.period.per_year, len(table.dates)) == (name, pytest.approx(per_year), 60)


@pytest.mark.parametrize("frequency", ["ME", "MS", "W-FRI"])
def test_an_exit_between_two_dates_shortens_no_other_label(frequency):
    prices = price_frame(frequency, 6, 40, exits=2)
    with_exits, without = (rows_of(frame, horizon=3).query("id >= 2") for frame in (prices, prices.query("id >= 2")))
    np.testing.assert_array_equal(with_exits.forward_return, without.forward_return)
    leaver = rows_of(prices, horizon=1).query("id == 0")
    assert leaver.forward_return.iloc[-2] == pytest.approx(leaver.ret.iloc[-1])
    assert sum(count for rule, count in table_of(prices).counts.items() if "between the usual dates" in rule) == 2


def test_exchanges_whose_months_end_on_other_days_share_a_period():
    prices = price_frame("ME", 8, 30)
    early = prices.assign(date=prices.date - pd.to_timedelta((prices.id < 3) * (prices.date.dt.month % 3), "D"))
    assert table_of(early).fingerprint == table_of(prices).fingerprint


def test_stocks_with_dates_of_their_own_keep_them():
    prices = price_frame("QE", 40, 12)
    prices["date"] += pd.to_timedelta(prices.id * 2, "D")
    assert rows_of(prices).date.astype(str).tolist() == prices.date.astype(str).tolist()


def test_our_own_monthly_label_is_known_by_its_overlap_and_the_horizon_can_be_given():
    rows = rows_of(price_frame("ME", 20, 80), horizon=3)[["id", "date", "ret_1", "cumret_3d_y"]]
    table = table_of(rows)
    assert (table.horizon, table.span) == (3, 3) and "is taken to span 3 months" in table.warnings[-1]
    assert table_of(rows, label="cumret_3d_y", horizon=2).horizon == 2
    shuffled = table_of(rows.assign(cumret_3d_y=rows.cumret_3d_y.sample(frac=1, random_state=0).to_numpy()))
    assert (shuffled.horizon, shuffled.span) == (1, pytest.approx(3 / 21))


@pytest.mark.parametrize("name", ["data.csv", "data.parquet"])
def test_intraday_rows_are_called_so(name):
    prices = price_frame("h", 2, 30)
    if name.endswith("parquet"):
        prices.to_parquet(name)
    else:
        prices.to_csv(name, index=False)
    with pytest.raises(UserError, match="01:00:00, so the file is intraday"):
        table_of(Path(name))
