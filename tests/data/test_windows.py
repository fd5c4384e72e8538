import numpy as np
import pandas as pd
import pytest
import scipy.stats
import torch
from helpers import feature_frame, loaded, saved, unsplit
from hypothesis import given
from hypothesis import strategies as st

from stocklstm import StockDataModule, UserError
from stocklstm.data import external_sort
from stocklstm.data.background import prefetch
from stocklstm.data.windows.plan import TrainingPlan
from stocklstm.data.windows.scoring import exact_windows
from stocklstm.hardware import memory


def plain_windows(frame, look_back, lag, max_gap):
    """The last row and the label of each window, found one at a time."""
    calendar, found = sorted(frame.date.unique()), {}
    for _, stock in frame.groupby("PERMNO"):
        for start in range(len(stock) - look_back - lag + 1):
            rows = stock.iloc[start : start + look_back + lag]
            missing = calendar.index(rows.date.iloc[-1]) - calendar.index(rows.date.iloc[0]) + 1 - len(rows)
            if (max_gap is None or missing <= max_gap) and not np.isnan(rows.cumret_5d_y.iloc[-1]):
                found[rows.row.iloc[look_back - 1]] = rows.cumret_5d_y.iloc[-1]
    return found


@given(
    seed=st.integers(0, 99),
    look_back=st.integers(1, 6),
    lag=st.integers(0, 2),
    max_gap=st.sampled_from([None, 0, 2]),
    k=st.integers(1, 30),
    batch_size=st.integers(1, 70),
    micro=st.integers(1, 9),
    shuffle=st.booleans(),
)
def test_each_label_is_served_once_after_its_own_history(seed, look_back, lag, max_gap, k, batch_size, micro, shuffle):
    random = np.random.default_rng(seed)
    frame = feature_frame([40, 3, 25, 40], seed).astype({"cumret_5d_y": float})
    frame = frame[(random.random(len(frame)) > 0.15) | (frame.PERMNO == 10001)].copy()
    frame.loc[random.random(len(frame)) < 0.05, "cumret_5d_y"] = np.nan
    frame["row"] = np.arange(len(frame), dtype=float)
    options = {"look_back": look_back, "label_lag": lag, "max_gap": max_gap, "labels_per_sequence": k}
    loader = unsplit(
        frame, **options, batch_size=batch_size, micro_batch_size=micro, shuffle=shuffle
    ).train_dataloader()
    stock_of_row, expected = frame.PERMNO.to_numpy(), sorted(plain_windows(frame, look_back, lag, max_gap).items())
    for _ in range(2):
        batches, served = list(loader), []
        assert len(batches) == len(loader)
        for batch in batches:
            assert batch.x.is_contiguous() and batch.x.shape[1] <= micro
            assert batch.num_samples == (batch.y >= 0).sum()
            for step, sequence in (batch.y >= 0).nonzero().tolist():
                history = batch.x[: look_back + step, sequence, 0].long()
                assert history.diff().eq(1).all() and len(set(stock_of_row[history.numpy()])) == 1
                served.append((float(history[-1]), float(batch.y[step, sequence])))
        assert sorted(served) == expected


@given(
    st.lists(st.booleans(), min_size=1, max_size=200).filter(any),
    st.integers(1, 9),
    st.integers(0, 40),
    st.integers(1, 5),
    st.integers(1, 4),
)
def test_ranks_share_out_each_step(end_rows, k, spare, micro, ranks):
    plan = TrainingPlan(np.array(end_rows), k, k + spare, micro, ranks)
    epochs = [plan.epoch(np.random.default_rng(0), rank) for rank in range(ranks)]
    assert {len(epoch.starts) for epoch in epochs} == {plan.steps * plan.micro_batches}
    parts = [
        (epoch, i)
        for epoch in epochs
        for start, stop in zip(epoch.starts, epoch.stops, strict=True)
        for i in range(start, stop)
    ]
    rows = [epoch.first[i] + j for epoch, i in parts for j in range(1 if k == 1 else epoch.count[i])]
    assert sorted(rows) == np.flatnonzero(end_rows).tolist()
    mass = (
        sum(np.multiply(epoch.labels, epoch.weights).reshape(plan.steps, -1).mean(axis=1) for epoch in epochs) / ranks
    )
    np.testing.assert_allclose(mass, 1)
    scoring = [exact_windows(np.flatnonzero(end_rows), micro, rank, ranks) for rank in range(ranks)]
    assert len({len(epoch.starts) for epoch in scoring}) == 1
    assert sum(sum(epoch.labels) for epoch in scoring) == sum(end_rows)


def test_each_epoch_draws_new_cut_points():
    loader = unsplit(feature_frame([200] * 3), labels_per_sequence=10).train_dataloader()
    first, second = ({row for batch in loader for row in batch.first.tolist()} for _ in range(2))
    assert first != second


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


def test_a_halt_cannot_carry_a_training_label_into_validation():
    frame = feature_frame([100] * 2)
    frame = frame[(frame.PERMNO == 10002) | ~frame.date.between("2020-02-18", "2020-03-10")]
    data = loaded(StockDataModule(saved(frame), val_start="2020-03-02", test_start="2020-04-01", max_gap=None))
    assert frame.date.iloc[data.samples.end_rows("train") + 1].max() < pd.Timestamp("2020-02-24")


def test_an_empty_split_names_the_dates():
    with pytest.raises(UserError, match=r"validation period holds no sample.*2020-05-19.*val_start"):
        StockDataModule(
            saved(feature_frame([100] * 2)), val_start="2020-03-02", test_start="2020-03-04"
        ).train_dataloader()


def test_rank_scaling_matches_scipy(monkeypatch):
    monkeypatch.setattr(external_sort, "CHUNK_BYTES", 500)
    frame = feature_frame([30, 25, 30, 12, 30]).assign(x=lambda f: f.x.round().where(f.row % 7 > 0))
    panel = unsplit(frame, scaling="rank", features=["x"]).windows().panel
    ranks = frame.groupby("date").x.transform(lambda x: (scipy.stats.rankdata(x, nan_policy="omit") - 0.5) / x.count())
    np.testing.assert_allclose(panel[:, 0], ((2 * ranks - 1) * 3**0.5).fillna(0), atol=1e-6)


def test_values_too_large_for_fp16_are_never_stored_in_it():
    def stored(scaling):
        return unsplit(feature_frame().assign(x=7e4), scaling=scaling).windows(dtype=torch.float16).panel.dtype

    assert (stored("none"), stored("robust")) == (torch.float32, torch.float16)


def test_all_crsp_fits_a_v100_and_the_micro_batch_follows_the_gpu():
    all_crsp, gb = 110_000_000 * (36 * 2 + 9), 2**30
    assert memory.panel_fits(all_crsp, 15 * gb, 16 * gb)
    assert not memory.panel_fits(all_crsp, 5 * gb, 6 * gb)
    small, v100, h100 = (memory.micro_batch_size(21, 216, torch.float16, size * gb) for size in (6, 16, 80))
    assert small < v100 < h100 < 118_000 / 1.9
    assert v100 * 54_000 < 4 * gb


def test_a_pass_follows_the_features_and_the_free_memory_and_scoring_follows_training(monkeypatch, small_file):
    gb, half = 2**30, torch.float16
    narrow, wide = (memory.micro_batch_size(21, 25, half, 16 * gb, features) for features in (1, 2000))
    assert wide * 21 * 2000 * half.itemsize < gb < narrow * 21 * 2000 * half.itemsize
    for free, usable in ((15, 16), (1, 2)):
        monkeypatch.setattr(memory, "gpu_memory", lambda device, free=free: (free * gb, 16 * gb))
        assert memory.usable_gpu_bytes(None) == usable * gb
    data = loaded(StockDataModule(small_file, batch_size=32768))
    training_days = 32768 // 42 * 62
    for k, days in ((1, 21), (42, 62)):
        assert 0.9 < data.micro_batch_size_for(k, 216, half, 16 * gb, scoring=True) * days / training_days < 1.01
        assert data.micro_batch_size_for(k, 216, half, gb // 4, scoring=True) * days < training_days / 3


def test_prefetching_keeps_the_order_and_passes_errors_on():
    def failing():
        yield from (1, 2, 3)
        raise KeyError

    assert list(prefetch(iter(range(1, 50)))) == list(range(1, 50))
    with pytest.raises(KeyError):
        list(prefetch(failing()))


def test_a_halt_cannot_carry_a_validation_label_into_the_test():
    frame = feature_frame([100] * 2)
    frame = frame[(frame.PERMNO == 10002) | ~frame.date.between("2020-03-18", "2020-04-08")]
    options = {"val_start": "2020-03-02", "test_start": "2020-04-01", "max_gap": None, "val_stride": 1}
    data = loaded(StockDataModule(saved(frame), **options))
    assert frame.date.iloc[data.samples.end_rows("val") + 1].max() == pd.Timestamp("2020-03-24")


def test_train_start_and_test_end_are_the_first_and_the_last_day_used():
    options = {"train_start": "2020-02-05", "val_start": "2020-03-02", "test_start": "2020-04-01"}
    data = StockDataModule(saved(feature_frame([100] * 2)), **options, test_end="2020-04-15")
    assert (dates_in(data, "train")[0], dates_in(data, "test")[-1]) == ("2020-02-05", "2020-04-15")


def test_weights_have_seen_every_day_before_their_test_and_none_of_it():
    path = saved(feature_frame([100] * 2))
    source = StockDataModule(path, val_start="2020-03-02", test_start="2020-04-01").state_dict()
    assert source["seen_until"] == "2020-03-31"
    for test_start, was_seen in (("2020-03-31", True), ("2020-04-01", False)):
        tuned = StockDataModule(path, val_start="2020-03-02", test_start=test_start)
        tuned.use_fitted_state(source)
        assert tuned.load().test_was_seen == was_seen


def test_each_split_of_a_file_is_scaled_by_its_own_training_days_less_the_purge():
    frame = feature_frame([100])
    path, days = saved(frame), frame.date.astype(str)
    for first, val in ((0, 50), (0, 70), (20, 70)):
        dates = {"train_start": days[first], "val_start": days[val], "test_start": days[85]}
        data, training = loaded(StockDataModule(path, features=["row"], **dates)), frame.row[first : val - 6]
        assert data.samples.fitted.scaler.center == [training.median()]
        expected = (frame.row - training.median()) / scipy.stats.median_abs_deviation(training, scale="normal")
        np.testing.assert_allclose(data.windows().panel[:, 0], expected.clip(-3, 3), atol=1e-4)


def test_a_dummy_that_is_mostly_zero_is_scaled_by_its_mean_distance():
    frame = feature_frame([40]).assign(x=[0, 0, 0, 0.01, -0.01] * 8)
    panel = unsplit(frame, scaling="robust", features=["x"]).windows().panel
    assert panel[:5, 0].tolist() == pytest.approx([0, 0, 0, 2.5, -2.5])
