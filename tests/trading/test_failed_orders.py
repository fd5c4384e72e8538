"""Halts, closures, delistings, limits and bad prints, as several vendors write them, each with its right value.

Only stock 1 of these synthetic files really moves. When it has the best score, it is half the long side.
"""

import numpy as np
import pandas as pd
import pytest
from helpers import price_frame, rows_of, table_of
from troubled_markets import by_date_and_id, traded

import stocklstm
from stocklstm.ingest.table import Obstacle
from stocklstm.trading.policies import Sort

STOCKS = 6
DAYS = pd.bdate_range("2020-01-01", periods=70)
HALT = range(30, 45)


def quiet_market(dates=DAYS):
    close = 50 + 1e-5 * np.random.default_rng(0).random((STOCKS, len(dates)))
    index = pd.MultiIndex.from_product([range(1, STOCKS + 1), dates], names=["id", "date"])
    rows = pd.DataFrame({"close": close.ravel(), "volume": 1000.0}, index).reset_index()
    return rows.assign(day=dates.get_indexer(rows.date))


def on(rows, days):
    return (rows.id == 1) & rows.day.isin(days)


def moved(rows, day, change):
    return rows.assign(close=rows.close * np.where((rows.id == 1) & (rows.day >= day), 1 + change, 1))


def returns_of(rows):
    """Each return is from the stock's last price."""
    return rows.close / rows.groupby("id").close.ffill().groupby(rows.id).shift() - 1


def scores_for(rows, days, score=99):
    """Stock 1 has this score on these days, and a middling one on all others."""
    keys = rows[["id", "date", "day"]].drop_duplicates(["id", "date"]).query("day >= 2")
    usual = np.where(keys.id == 1, 4.5, keys.id)
    return keys[["id", "date"]].assign(score=np.where(on(keys, days), score, usual))


def trade(file, rows, days, score=99, hold=5, **options):
    file = file.drop(columns="day", errors="ignore")
    return traded(file, scores_for(rows, days, score), hold=hold, sort=Sort(2, top=2), **options)


def weights(test):
    return by_date_and_id(test, test.ledger.weights)[1]


def earned(test):
    """The sum of the strategy's returns, which is also that of its portfolios'."""
    assert test.returns.sum() == pytest.approx(test.long_short.sum() * test.schedule.share, abs=1e-9)
    return pytest.approx(test.returns.sum(), abs=1e-4)


# Each of these writes down a market in which stock 1 does not trade on the rows `halted`.


def missing_rows(rows, halted):
    return rows[~halted]


def blank_rows(rows, halted):
    """As Qlib's."""
    rows = rows.assign(close=rows.close.mask(halted), volume=rows.volume.mask(halted))
    return rows.rename(columns={"id": "instrument", "date": "datetime", "close": "$close", "volume": "$volume"})


def zero_prices(rows, halted):
    return rows.assign(close=rows.close.mask(halted, 0))


def repeated_closes(rows, halted):
    return rows.assign(close=rows.close.mask(halted).ffill()).drop(columns="volume")


def zero_volume(rows, halted):
    return repeated_closes(rows, halted).assign(volume=rows.volume.mask(halted, 0))


def blank_volume(rows, halted):
    return repeated_closes(rows, halted).assign(volume=rows.volume.mask(halted))


def suspension_flag(rows, halted):
    return repeated_closes(rows, halted).assign(volume=1000, paused=halted.astype(int))


def trade_status(rows, halted):
    return repeated_closes(rows, halted).assign(tradestatus=(~halted).astype(int))


def blank_returns_alone(rows, halted):
    return rows[["id", "date"]].assign(ret=returns_of(rows.assign(close=rows.close.mask(halted))))


def crsp_blanks(rows, halted):
    rows = rows.assign(close=rows.close.mask(halted))
    columns = {"PERMNO": rows.id, "date": rows.date, "PRC": rows.close, "RET": returns_of(rows).fillna(-99)}
    return pd.DataFrame(columns).assign(VOL=rows.volume.mask(halted, -99))


def crsp_quotes(rows, halted):
    rows = repeated_closes(rows, halted)
    rows["close"] += 1e-5 * halted * (rows.day % 2)  # so that only its sign tells
    signed = rows.close.mask(halted, -rows.close)
    return pd.DataFrame({"PERMNO": rows.id, "date": rows.date, "PRC": signed, "RET": returns_of(rows)})


def crsp_without_a_return_on_reopening(rows, halted):
    """CRSP gives no return from a price that is over ten periods old."""
    file = crsp_blanks(rows, halted)
    return file.assign(RET=file.RET.mask(halted.shift(fill_value=False), -66))


def crsp_with_a_reverse_split(rows, halted):
    file = crsp_without_a_return_on_reopening(rows, halted)
    is_before = (rows.id == 1) & ~halted.cummax()
    return file.assign(PRC=file.PRC.mask(is_before, file.PRC / 10), CFACPR=np.where(is_before, 0.1, 1))


def crsp_with_a_reverse_split_in_its_shares(rows, halted):
    file = crsp_with_a_reverse_split(rows, halted)
    return file.assign(SHROUT=100 / file.CFACPR).drop(columns="CFACPR")


def ciz(rows, halted):
    rows = rows.assign(close=rows.close.mask(halted))
    columns = {"PERMNO": rows.id, "DlyCalDt": rows.date, "DlyPrc": rows.close, "DlyRet": returns_of(rows)}
    return pd.DataFrame(columns).assign(DlyVol=rows.volume.mask(halted), DlyDelFlg="N")


SPELLINGS = [
    missing_rows,
    blank_rows,
    zero_prices,
    repeated_closes,
    zero_volume,
    blank_volume,
    suspension_flag,
    trade_status,
    blank_returns_alone,
    crsp_blanks,
    crsp_quotes,
    crsp_without_a_return_on_reopening,
    crsp_with_a_reverse_split,
    crsp_with_a_reverse_split_in_its_shares,
    ciz,
]


@pytest.mark.parametrize("spell", SPELLINGS)
def test_a_halted_stock_is_neither_bought_nor_sold(spell):
    rows = moved(quiet_market(), HALT.stop, -0.6)
    file = spell(rows, on(rows, HALT))

    held = trade(file, rows, range(20, 29))
    assert earned(held) == -0.3
    assert held.returns.idxmin() == DAYS[HALT.stop]
    assert weights(held)[DAYS[HALT]].tolist() == pytest.approx([0.5] * len(HALT), abs=1e-4)
    assert weights(held)[DAYS[HALT.stop] :].abs().max() < 1e-9
    assert earned(trade(file, rows, range(20, 29), score=-99)) == 0.3

    wanted = trade(file, rows, range(29, 44))
    assert earned(wanted) == 0
    assert not weights(wanted).any()


def test_each_portfolio_bears_the_loss_on_what_it_could_not_sell():
    rows = moved(quiet_market(), HALT.stop, -0.6)
    test = trade(rows[~on(rows, HALT)], rows, range(20, 29))
    assert test.long_short[DAYS[24:29]].tolist() == pytest.approx([-0.3] * 5, abs=1e-4)
    # Five sales fail, a tenth of the money each, however often they are tried again.
    assert test.ledger.orders[Obstacle.NO_ROW] == 5
    assert test.ledger.amounts[Obstacle.NO_ROW] == pytest.approx(0.5, abs=1e-4)


@pytest.mark.parametrize("spell", [missing_rows, crsp_without_a_return_on_reopening, crsp_with_a_reverse_split])
def test_the_label_before_a_halt_has_the_loss_too(spell):
    rows = moved(quiet_market(), HALT.stop, -0.6)
    table = rows_of(spell(rows, on(rows, HALT)), features=["ret_1"]).query("id == 1").set_index("date")
    assert table.forward_return[DAYS[HALT.start - 1].date()] == pytest.approx(-0.6, abs=1e-4)


@pytest.mark.parametrize("spell", [missing_rows, blank_rows, zero_volume, suspension_flag, crsp_blanks, crsp_quotes])
def test_one_day_without_a_trade_stops_a_sale_and_a_purchase(spell):
    rows = moved(quiet_market(), 31, -0.2)
    assert earned(trade(spell(rows, on(rows, [30])), rows, [28], hold=1)) == -0.1
    rows = moved(quiet_market(), 31, 2.42)
    assert earned(trade(spell(rows, on(rows, [30])), rows, [29], hold=1)) == 0


def delisted(layout, rows, day, loss):
    """Stock 1 halts on day 30, and is delisted on `day`."""
    rows = rows[(rows.id > 1) | (rows.day <= day)]
    is_last = on(rows, [day])
    if layout == "ciz":
        file = ciz(rows, on(rows, range(30, day + 1)))
        return file.assign(DlyRet=file.DlyRet.mask(is_last, loss), DlyDelFlg=np.where(is_last, "Y", "N"))
    file = crsp_blanks(rows, on(rows, range(30, day + 1)))
    file = file.assign(DLRET=np.where(is_last, loss, np.nan), DLSTCD=np.where(is_last, 574, np.nan))
    return file[~on(rows, range(30, day))] if layout == "legacy without the halt's rows" else file


@pytest.mark.parametrize("layout", ["legacy", "legacy without the halt's rows", "ciz"])
@pytest.mark.parametrize(("day", "loss"), [(50, -0.9), (30, -1)])
def test_a_stock_that_halts_and_is_delisted_loses_its_delisting_return(layout, day, loss):
    rows = moved(quiet_market(), 29, -0.01)
    test = trade(delisted(layout, rows, day, loss), rows, [27], hold=2)
    assert earned(test) == (0.99 * (1 + loss) - 1) / 4
    assert not weights(test)[DAYS[day] :].any()
    assert test.holding.market.leavers == 0


def test_a_delisting_for_poor_performance_without_a_return_loses_the_usual():
    rows = quiet_market()
    assert earned(trade(delisted("legacy", rows, 50, np.nan), rows, range(20, 29))) == -0.15


def test_a_stock_that_leaves_is_stuck_for_two_weeks_and_then_cash():
    rows = quiet_market()
    left = trade(rows[~on(rows, range(30, 70))], rows, range(20, 29))
    assert left.holding.market.leavers == 1
    assert weights(left)[DAYS[39:41]].tolist() == pytest.approx([0.5, 0], abs=1e-4)
    halted = trade(rows[~on(rows, range(60, 70))], rows, range(50, 59))
    assert halted.holding.market.leavers == 0
    assert weights(halted).iloc[-1] == pytest.approx(0.5, abs=1e-4)


def test_one_recorded_delisting_does_not_vouch_for_a_stock_that_just_ends():
    rows = quiet_market()
    file = delisted("legacy", rows, 50, -0.9)
    rows, file = rows[(rows.id != 2) | (rows.day < 40)], file[(file.PERMNO != 2) | (file.date < DAYS[40])]
    assert trade(file, rows, [27]).holding.market.leavers == 1


@pytest.mark.parametrize("volume", [0, 1000])
def test_a_bad_print_that_lasts_is_not_traded(volume):
    rows = quiet_market()
    rows.loc[on(rows, [30, 31]), "close"] /= 10
    rows.loc[on(rows, [31]), "volume"] = volume
    assert earned(trade(rows, rows, [29, 30])) == 0


@pytest.mark.parametrize("spell", [blank_rows, repeated_closes, zero_volume])
def test_a_dead_stock_has_left_however_long_its_rows_go_on(spell):
    rows = quiet_market()
    test = trade(spell(rows, on(rows, range(20, 70))), rows, range(30, 40))
    assert test.holding.market.leavers == 1
    assert not weights(test).any()


@pytest.mark.usefixtures("figures_only")
@pytest.mark.parametrize("spell", [missing_rows, blank_rows, zero_volume])
def test_the_loss_over_a_closure_of_the_whole_market_is_borne(spell):
    rows = moved(quiet_market(), 41, -0.3)
    file = spell(rows, rows.day.between(30, 40)).drop(columns="day")
    scores = scores_for(rows[~rows.day.between(30, 40)], range(20, 30))
    found = stocklstm.report(scores, file, overrides={"data.features": ["ret_1"]}, top=2)
    assert found.tables["strategy"]["dataframe, equal"].sum() == pytest.approx(-0.15, abs=1e-4)


@pytest.mark.parametrize("spell", [missing_rows, blank_rows, zero_volume, crsp_blanks])
def test_monthly_rows_have_halts_too(spell):
    rows = moved(quiet_market(pd.date_range("2010-01-31", periods=40, freq="ME")), 23, -0.6)
    file = spell(rows, on(rows, range(20, 23)))
    assert earned(trade(file, rows, [19], hold=1, lag=0)) == -0.3
    assert earned(trade(file, rows, [19, 20, 21], hold=1)) == 0


def with_limits(change, bars):
    """Stock 1 moves by `change` on each of the days 30 to 33, and closes at that end of its range."""
    rows = quiet_market()
    for day in range(30, 34):
        rows = moved(rows, day, change)
    if bars == "closes alone":
        return rows
    is_locked = on(rows, range(30, 34))
    spread = np.where(is_locked, 0 if bars == "one price" else 0.05, 0.01)
    high = rows.close * (1 + np.where(is_locked & (change > 0), 0, spread))
    low = rows.close * (1 - np.where(is_locked & (change < 0), 0, spread))
    return rows.assign(open=(high + low) / 2, high=high, low=low)


@pytest.mark.parametrize("bars", ["one price", "a range", "closes alone"])
def test_nothing_is_bought_at_the_upper_limit_or_sold_at_the_lower(bars):
    rising = with_limits(0.1, bars)
    assert earned(trade(rising, rising, range(29, 33), hold=1)) == 0
    assert earned(trade(rising, rising, [28], hold=1)) == 0.05  # a sale is allowed
    assert earned(trade(rising, rising, [28], score=-99, hold=1)) == -(1.1**4 - 1) / 2  # a short cannot be covered
    assert earned(trade(rising, rising, [29], score=-99, hold=1)) == -(1.1**3 - 1) / 2

    falling = with_limits(-0.1, bars)
    assert earned(trade(falling, falling, range(29, 33), score=-99, hold=1)) == 0
    assert earned(trade(falling, falling, [28], score=-99, hold=1)) == 0.05
    assert earned(trade(falling, falling, [28], hold=1)) == (0.9**4 - 1) / 2


def test_a_close_below_the_days_high_is_not_locked():
    rows = with_limits(0.1, "a range")
    rows["high"] *= 1.002
    assert earned(trade(rows, rows, [29], hold=1, price_limits=[0.1])) == 0.05


@pytest.mark.parametrize("factor", [0.25, 4])
@pytest.mark.parametrize("volume", [1000, 0])
def test_nothing_is_traded_or_valued_at_a_bad_print(factor, volume):
    rows = quiet_market()
    rows.loc[on(rows, [30]), ["close", "volume"]] = [50 * factor, volume]
    for day in (29, 28):  # the purchase is due at the bad print, and then the sale
        assert trade(rows, rows, [day], hold=1).returns.abs().max() < 1e-4
    labels = rows_of(rows, features=["ret_1"], horizon=1).forward_return
    assert labels.abs().max() < 1e-4


@pytest.mark.parametrize("spell", [missing_rows, blank_rows])
def test_a_bad_print_is_found_before_a_day_without_a_price(spell):
    rows = moved(moved(quiet_market(), 30, -0.75), 31, 3)
    assert earned(trade(spell(rows, on(rows, [31])), rows, [29], hold=1)) == 0


def test_a_crash_that_lasts_is_no_bad_print():
    rows = moved(moved(quiet_market(), 30, -0.75), 31, 0.5)
    assert earned(trade(rows.rename(columns={"close": "adj_close"}), rows, [28], hold=1)) == -0.375


def test_the_days_between_two_bad_prints_can_be_traded():
    close = [10, 10.1, 2.5, 10.2, 10.3, 10.1, 2.6, 10.4, 10.5]
    table = table_of(pd.DataFrame({"id": 1, "date": pd.bdate_range("2020-01-01", periods=9), "adj_close": close}))
    obstacles = table.traits(slice(None), ["obstacle"])["obstacle"]
    assert np.flatnonzero(obstacles == Obstacle.BAD_PRINT).tolist() == [2, 6]


def test_bars_with_only_an_adjusted_close_can_be_traded():
    rows = price_frame().drop(columns="ret").rename(columns={"close": "adj_close"})
    rows = rows.assign(high=rows.adj_close * 1.01, low=rows.adj_close * 0.99)
    assert traded(rows, rows[["id", "date"]].assign(score=rows.id), hold=2).ledger.orders[Obstacle.NONE] > 0
