"""Training on a portfolio's Sharpe ratio after costs."""

import math
from collections import defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import TINY, loaded, price_frame, rows_of, saved
from hypothesis import given
from hypothesis import strategies as st
from report_helpers import backtest

import stocklstm
from stocklstm import StockDataModule, StockLSTM, UserError
from stocklstm.data.windows import splits
from stocklstm.data.windows.planner import BlockPlan
from stocklstm.model.portfolio_loss import net_sharpe
from stocklstm.trading.holding import Holding
from stocklstm.trading.market import Market

SHARPE = TINY | {"model.loss": "sharpe", "data.look_back": 3, "data.features": ["ret_1", "ma_5"], "data.horizon": 2}
FP16_DATA = {"look_back": 5, "features": ["ret_1", "ma_5"], "horizon": 2}


def ragged_prices(seed):
    """Stocks leave, and some days are missing. The last stock has every date."""
    prices = price_frame(stocks=7, periods=90, seed=seed, exits=5)
    return prices[(np.random.default_rng(seed).random(len(prices)) > 0.08) | (prices.id == 6)]


def blocks_of(data, seed=0, batch_size=10_000):
    plan = BlockPlan(data.samples, 3 * batch_size, batch_size, ranks=1, sequence_multiple=1)
    return list(data.windows().batches(plan.epoch(np.random.default_rng(seed))))


def slow_sharpe(scores, returns_of, days, horizon, cost_bps):
    """An account, day by day. `scores[day]` is by stock, and `returns_of(stock, day)` lists a position's returns."""
    profit = defaultdict(float)
    at_sale = {}
    earned = []
    traded = []
    for day in days:
        mean = np.mean(list(scores[day].values()))
        gross = sum(abs(score - mean) for score in scores[day].values())
        bought = {stock: 2 * (score - mean) / gross if gross else 0 for stock, score in scores[day].items()}
        value = dict(bought)
        for stock in value:
            for age, ret in enumerate(returns_of(stock, day)):
                profit[day + age] += value[stock] * ret / horizon
                value[stock] *= 1 + ret
        earned.append(sum(value.values()) - sum(bought.values()))
        long = sum(each for each in value.values() if each > 0)
        short = -sum(each for each in value.values() if each < 0)
        at_sale[day] = {stock: each / (long if each > 0 else short) for stock, each in value.items() if each}
        if day - horizon in at_sale:
            sold = at_sale[day - horizon]
            traded.append(sum(abs(bought.get(stock, 0) - sold.get(stock, 0)) for stock in {*bought, *sold}))
    annual_return = (np.mean(earned) - cost_bps / 1e4 * np.mean(traded)) * 252 / horizon
    return annual_return / (np.std([profit[day] for day in days[horizon - 1 :]], ddof=1) * math.sqrt(252))


@given(seed=st.integers(0, 20), horizon=st.integers(1, 4), lag=st.integers(0, 2), look_back=st.integers(1, 3))
def test_the_loss_is_that_of_a_slow_backtest(seed, horizon, lag, look_back):
    options = {"horizon": horizon, "label_lag": lag, "look_back": look_back, "labels_per_sequence": 20, "max_gap": 1}
    data = loaded(StockDataModule(ragged_prices(seed), features=["ret_1"], target="return", **options))
    samples = data.samples
    table = samples.table
    rows = pd.read_parquet(table.parquet).assign(day=table.index["day"], status=samples.status)
    rows["score"] = np.random.default_rng(seed).normal(size=len(rows))

    rows_of_stock = defaultdict(list)
    for row in rows[["id", "day", "status", "score", "ret"]].fillna(0).itertuples():
        rows_of_stock[row.id].append(row)

    def returns_of(stock, day):
        own = rows_of_stock[stock]
        place = [row.day for row in own].index(day)
        bought_on = day + lag
        if own[place].status != splits.TRAIN or own[place + lag].day != bought_on:
            return []
        sold_on = next((row.day for row in own if row.day >= bought_on + horizon), bought_on + horizon)
        assert sold_on < samples.split.val_start
        returns = [row.ret for row in own if bought_on < row.day <= min(sold_on, bought_on + horizon)]
        if sold_on > bought_on + horizon:  # the wait for the next price counts with the last period
            returns += [0] * (horizon - len(returns))
            returns[-1] = (1 + returns[-1]) * (1 + next(row.ret for row in own if row.day == sold_on)) - 1
        return returns

    batch = blocks_of(data, seed)[0]
    first_day = int(batch.dates().min())
    days = list(range(first_day, first_day + 20))
    windows = [row for own in rows_of_stock.values() for row in own if row.status != splits.NO_WINDOW]
    scores = {day: {row.id: row.score for row in windows if row.day == day} for day in days}
    found = net_sharpe(torch.tensor(rows.score.to_numpy())[batch.end_rows], batch.block, cost_bps=25)
    assert float(found) == pytest.approx(slow_sharpe(scores, returns_of, days, horizon, 25), rel=1e-4, abs=1e-4)


@pytest.mark.parametrize(("frequency", "as_features"), [("B", False), ("ME", False), ("B", True)])
def test_the_loss_is_the_sharpe_ratio_that_the_report_shows(frequency, as_features):
    frame = price_frame(frequency, periods=100)
    if as_features:
        frame = rows_of(frame, horizon=3)[["id", "date", "ret_1", "forward_return", "cumret_3d_y"]]
    data = loaded(StockDataModule(saved(frame), features=["ret_1"], look_back=2, horizon=3, labels_per_sequence=30))
    batch = blocks_of(data)[0]
    scores = torch.randn(batch.y.shape, generator=torch.Generator().manual_seed(0))

    table = data.samples.table
    end_rows = batch.end_rows.flatten().numpy()
    holding = Holding(Market.of(table, end_rows, "auto"), lag=1)
    columns = {
        "date": table.calendar[table.index["day"][end_rows]],
        "forward_return": holding.forward_returns(end_rows),
    }
    samples = pd.DataFrame({"id": table.stock_of(end_rows), "end_row": end_rows, "score": scores.flatten(), **columns})
    report = backtest(samples, holding, "score")
    # The report also pays for buying its first portfolios, which a block leaves out.
    net_return = report.annualised(report.long_short) - 1e-3 * report.annualised(report.traded[3:])
    assert float(net_sharpe(scores, batch.block, 10)) == pytest.approx(net_return / report.volatility, abs=1e-3)


@pytest.mark.parametrize("obstacle", ["locked at the limit", "no volume"])
def test_the_loss_earns_nothing_from_a_purchase_that_could_not_be_made(obstacle):
    """Stock 0 has the best score on one day, and cannot be bought on the next. Then it jumps, or does not."""

    def sharpe(jump, is_blocked):
        prices = price_frame(stocks=6, periods=100).assign(volume=100)
        prices.loc[20, "ret"] = 0.1 if is_blocked and obstacle == "locked at the limit" else 0.01
        prices.loc[20, "volume"] = 0 if is_blocked and obstacle == "no volume" else 100
        prices.loc[21, "ret"] = jump
        options = {"features": ["ret_1"], "look_back": 2, "horizon": 1, "labels_per_sequence": 60}
        data = loaded(StockDataModule(saved(prices.drop(columns="close")), price_limits=[0.1], **options))
        batch = next(each for each in blocks_of(data) if (each.end_rows == 19).any())
        stock = batch.end_rows // 100
        scores = (
            (stock == 1).double() - (stock == 2).double() + (batch.end_rows == 19) - (batch.end_rows == 319).double()
        )
        return float(net_sharpe(scores, batch.block, cost_bps=0))

    assert sharpe(0.08, is_blocked=True) == sharpe(0, is_blocked=True)
    assert sharpe(0.08, is_blocked=False) > sharpe(0, is_blocked=False)


def test_no_return_after_the_purge_and_no_later_label_changes_a_batch():
    prices = ragged_prices(0).drop(columns="close")
    options = {"features": ["ret_1"], "look_back": 2, "labels_per_sequence": 60, "val_start": "2001-03-20"}
    before = blocks_of(loaded(StockDataModule(saved(prices), **options)))
    changed = prices.assign(ret=prices.ret.where(prices.date < "2001-03-20", 0.2))
    after = blocks_of(loaded(StockDataModule(saved(changed), **options)))
    for first, second in zip(before, after, strict=True):
        assert first.block.gains.equal(second.block.gains)
        assert first.x.equal(second.x)

    # A stock's last windows have no label, and it is held all the same.
    data = loaded(StockDataModule(saved(prices), **options))
    block = before[0].block
    held_rows = before[0].end_rows[block.cells < block.dates * block.stocks].numpy()
    assert (data.samples.status[held_rows] == splits.UNLABELLED).any()


def slow_and_fast_signals():
    """`fast` says more about tomorrow, but is new each day, and trading on it costs more than it earns."""
    random = np.random.default_rng(0)
    days, stocks = 500, 40
    slow = np.tile(random.normal(size=stocks), (days, 1))
    fast = random.normal(size=(days, stocks))
    forward = 0.001 * slow + 0.002 * fast + 0.01 * random.normal(size=(days, stocks))
    keys = {"id": np.tile(range(stocks), days), "date": pd.bdate_range("2001-01-01", periods=days).repeat(stocks)}
    values = {"slow": slow, "fast": fast, "forward_return": forward, "cumret_1d_y": forward}
    return pd.DataFrame(keys | {name: each.ravel() for name, each in values.items()})


@pytest.mark.parametrize(("cost_bps", "learnt", "ignored"), [(0, "fast", "slow"), (40, "slow", "fast")])
def test_it_learns_the_signal_that_survives_costs(cost_bps, learnt, ignored):
    frame = slow_and_fast_signals()
    options = {
        "data.path": frame,
        "data.target": "return",
        "data.look_back": 1,
        "data.label_lag": 0,
        "data.batch_size": 1680,
        "model.network": "linear",
        "model.loss": "sharpe",
        "model.cost_bps": cost_bps,
        "model.learning_rate": 0.03,
        "trainer.max_epochs": 3,
        "data.min_steps_per_epoch": 40,
    }
    run = stocklstm.fit(None, TINY | options)
    scored = stocklstm.predict(run).astype({"date": frame.date.dtype}).merge(frame, on=["id", "date"])
    correlations = scored[["slow", "fast"]].corrwith(scored.score)
    assert correlations[learnt] > 0.8
    assert abs(correlations[ignored]) < 0.55
    assert run.summary["best"]["val_sharpe"] == -run.summary["best"]["val_loss"] > 2


@pytest.mark.parametrize("target", ["classes", "rank"])
def test_a_run_validates_reports_and_exports(command, target):
    members = saved("id,start,end\n" + "".join(f"{id},2001-01-15,2001-06-{id + 1:02}\n" for id in range(11)), "u.csv")
    options = {"data.path": price_frame(exits=3), "data.target": target, "data.universe": members}
    run = stocklstm.fit(None, SHARPE | options | {"model.ensemble": 2})
    assert run.summary["kernel"] == "fused"
    validated = command("validate", "--ckpt_path", run.folder)
    assert float(validated.split("val_sharpe ")[1].split()[0]) == pytest.approx(
        run.summary["best"]["val_sharpe"], abs=1e-4
    )

    report = stocklstm.report(run, importance=True)
    assert "LSTM" not in report.tables["forecasts"].forecaster.tolist()
    shown = report.tables["portfolios"].set_index(["forecaster", "weighting"]).return_net_10bps["LSTM", "score"]
    assert any(f"earns {shown:z.1%} a year" in note for note in report.notes)
    pytest.importorskip("onnxruntime")
    assert "in proportion" in command("export", run.folder, "--output=model.onnx")


def test_validate_gives_a_sharpe_ratio_on_every_date_or_says_why_not(command):
    features = rows_of(price_frame(), horizon=2)[["id", "date", "ret_1", "ma_5", "forward_return", "cumret_2d_y"]]
    options = SHARPE | {"data.path": saved(features, "features.csv")}
    validate = ["validate", "--ckpt_path", stocklstm.fit(None, options).folder]
    assert "needs every date" in command(*validate, "--data.val_stride=5", status=2)
    other = saved(features.drop(columns="forward_return"), "other.csv")
    without_returns = command(*validate, "--data.path", other, "--data.val_start=2001-04-02")
    assert "there is no Sharpe ratio" in without_returns
    assert "val_loss" not in without_returns

    validate = ["validate", "--ckpt_path", stocklstm.fit(None, options | {"model.loss": "squared"}).folder]
    assert "1 date in 2" in command(*validate)
    asked = command(*validate, "--model.cost_bps=30")
    assert "val_sharpe" in asked
    assert "1 date in 2" not in asked


def test_equal_scores_have_no_loss_and_a_clean_report(price_file, command, monkeypatch):
    forward = stocklstm.StockLSTM.forward
    monkeypatch.setattr(stocklstm.StockLSTM, "forward", lambda *args: 0 * forward(*args))
    run = stocklstm.fit(None, SHARPE | {"data.path": price_file})
    assert run.summary["best"]["val_loss"] is None
    assert " nan" not in command("report", run.folder)


def test_out_of_memory_advises_what_this_loss_allows(price_file, monkeypatch):
    def fail(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(stocklstm.StockLSTM, "forward", fail)
    with pytest.raises(UserError, match=r"lower --data\.batch_size"):
        stocklstm.fit(None, SHARPE | {"data.path": price_file})


def test_a_walk_forward_on_monthly_prices():
    options = {"data.path": saved(price_frame("ME", exits=2)), "data.horizon": 1, "folds": 2, "seeds": [0, 1]}
    study = stocklstm.walk_forward(None, SHARPE | options | {"monitor": "sharpe", "trainer.max_epochs": 1})
    assert study.tables["seeds"].sharpe.notna().all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data.labels_per_sequence": 1}, "Raise --data.labels_per_sequence"),
        ({"data.micro_batch_size": 4}, "cannot split a step"),
        ({"data.val_stride": 2}, "needs every date"),
        ({"data.look_back": 1}, "mlp or linear"),
    ],
)
def test_what_it_cannot_train_on_is_refused(price_file, options, message):
    with pytest.raises(UserError, match=message):
        stocklstm.fit(None, SHARPE | {"data.path": price_file} | options)


@pytest.mark.parametrize("stocks", [16, 600])
def test_its_gradients_survive_fp16_with_the_loss_scaler(stocks):
    """A new network's scores are nearly equal, so their gradients are large, and the scaler must come down for them."""
    data = StockDataModule(saved(price_frame(stocks=stocks, periods=130), "prices.parquet"), **FP16_DATA)
    data.load()
    batch = blocks_of(data, batch_size=42 * stocks)[0]
    torch.manual_seed(0)
    model = StockLSTM(loss="sharpe", hidden_size=16, num_layers=2, kernel="torch", **data.model_arguments())

    def gradients(model, x, scale):
        loss = model.summed_loss(replace(batch, x=x)) * scale
        return torch.cat([each.float().flatten() for each in torch.autograd.grad(loss, model.parameters())]) / scale

    exact = gradients(model, batch.x, 1)
    with torch.backends.mkldnn.flags(enabled=False):  # few processors have its fp16
        by_scale = (gradients(model.half(), batch.x.half(), 2.0**power) for power in range(16, 3, -1))
        rounded = next(each for each in by_scale if each.isfinite().all())
    assert (rounded - exact).norm() < 0.03 * exact.norm()
