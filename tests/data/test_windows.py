"""What an epoch serves."""

import numpy as np
import pytest
from helpers import feature_frame, unsplit
from hypothesis import given
from hypothesis import strategies as st

from stocklstm import StockDataModule
from stocklstm.common.threads import prefetch
from stocklstm.data.windows.plan import TrainingPlan
from stocklstm.data.windows.scoring_plan import exact_windows


def plain_windows(frame, look_back, lag, max_gap):
    """Find the last row and the label of each window, one at a time."""
    day_of = {date: day for day, date in enumerate(sorted(frame.date.unique()))}
    found = []
    for _, stock in frame.groupby("PERMNO"):
        own = list(stock.itertuples())
        for start in range(len(own) - look_back - lag + 1):
            rows = own[start : start + look_back + lag]
            missing = day_of[rows[-1].date] - day_of[rows[0].date] + 1 - len(rows)
            label = rows[-1].cumret_5d_y
            if (max_gap is None or missing <= max_gap) and not np.isnan(label):
                found.append((rows[look_back - 1].row, label))
    return sorted(found)


def frame_with_gaps(seed):
    """Some rows are missing, and some labels. The first stock keeps every date, and so the calendar whole."""
    random = np.random.default_rng(seed)
    frame = feature_frame([40, 3, 25, 40], seed).astype({"cumret_5d_y": float})
    frame = frame[(random.random(len(frame)) > 0.15) | (frame.PERMNO == 10001)].copy()
    frame.loc[random.random(len(frame)) < 0.05, "cumret_5d_y"] = np.nan
    frame["row"] = np.arange(len(frame), dtype=float)
    return frame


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
    frame = frame_with_gaps(seed)
    data = StockDataModule(
        frame,
        split="none",
        scaling="none",
        look_back=look_back,
        label_lag=lag,
        max_gap=max_gap,
        labels_per_sequence=k,
        batch_size=batch_size,
        micro_batch_size=micro,
        shuffle=shuffle,
    )
    loader = data.train_dataloader()
    stock_of_row = frame.PERMNO.to_numpy()
    expected = plain_windows(frame, look_back, lag, max_gap)
    for _ in range(2):
        batches = list(loader)
        assert len(batches) == len(loader)
        served = []
        for batch in batches:
            assert batch.x.is_contiguous()
            assert batch.x.shape[1] <= micro
            assert batch.num_samples == (batch.y >= 0).sum()
            for day, sequence in (batch.y >= 0).nonzero().tolist():
                history = batch.x[: look_back + day, sequence, 0].long()
                assert history.diff().eq(1).all()
                assert len(set(stock_of_row[history.numpy()])) == 1
                served.append((float(history[-1]), float(batch.y[day, sequence])))
        assert sorted(served) == expected


def end_rows_served(epoch):
    rows = []
    for start, stop in zip(epoch.starts, epoch.stops, strict=True):
        for sequence in range(start, stop):
            count = 1 if epoch.count is None else epoch.count[sequence]
            rows.extend(range(epoch.first[sequence], epoch.first[sequence] + count))
    return rows


@given(
    is_end_row=st.lists(st.booleans(), min_size=1, max_size=200).filter(any),
    k=st.integers(1, 9),
    spare=st.integers(0, 40),
    micro=st.integers(1, 5),
    ranks=st.integers(1, 4),
)
def test_ranks_share_out_each_step(is_end_row, k, spare, micro, ranks):
    end_rows = np.flatnonzero(is_end_row)
    plan = TrainingPlan(np.array(is_end_row), k, k + spare, micro, ranks)
    epochs = [plan.epoch(np.random.default_rng(0), rank) for rank in range(ranks)]
    assert {len(epoch.starts) for epoch in epochs} == {plan.steps * plan.micro_batches}
    assert sorted(row for epoch in epochs for row in end_rows_served(epoch)) == end_rows.tolist()

    # If each label's loss is 1, so is each step's, once Lightning has averaged over ranks and micro-batches.
    losses = np.array([np.multiply(epoch.labels, epoch.weights) for epoch in epochs])
    np.testing.assert_allclose(losses.reshape(ranks, plan.steps, -1).mean(axis=(0, 2)), 1)

    scoring = [exact_windows(end_rows, micro, rank, ranks) for rank in range(ranks)]
    assert len({len(epoch.starts) for epoch in scoring}) == 1
    assert sum(sum(epoch.labels) for epoch in scoring) == len(end_rows)


def test_each_epoch_draws_new_cut_points():
    loader = unsplit(feature_frame([200] * 3), labels_per_sequence=10).train_dataloader()

    def cut_points_of_next_epoch():
        return {row for batch in loader for row in batch.first.tolist()}

    assert cut_points_of_next_epoch() != cut_points_of_next_epoch()


def test_prefetching_keeps_the_order_and_passes_errors_on():
    def failing():
        yield from (1, 2, 3)
        raise KeyError

    assert list(prefetch(iter(range(1, 50)))) == list(range(1, 50))
    with pytest.raises(KeyError):
        list(prefetch(failing()))


@given(
    lengths=st.lists(st.integers(1, 900), min_size=1, max_size=30),
    k=st.integers(1, 9),
    batch_size=st.integers(9, 2000),
    micro_batch_size=st.integers(1, 100),
    multiple=st.sampled_from([4, 16]),
    ranks=st.integers(1, 3),
)
def test_a_sequence_multiple_loses_no_label_and_gives_the_same_steps_on_any_machine(
    lengths, k, batch_size, micro_batch_size, multiple, ranks
):
    is_end_row = np.concatenate([[True] * length + [False] for length in lengths])

    def steps_of(micro_batch_size, ranks):
        plan = TrainingPlan(is_end_row, k, batch_size, micro_batch_size, ranks, multiple)
        steps = [[] for _ in range(plan.steps)]
        for rank in range(ranks):
            epoch = plan.epoch(np.random.default_rng(0), rank)
            for number, (start, stop) in enumerate(zip(epoch.starts, epoch.stops, strict=True)):
                assert 0 <= stop - start <= micro_batch_size
                for sequence in range(start, stop):
                    labels = 1 if k == 1 else epoch.count[sequence]
                    steps[number // plan.micro_batches] += range(epoch.first[sequence], epoch.first[sequence] + labels)
        return [sorted(step) for step in steps]

    steps = steps_of(micro_batch_size, ranks)
    assert steps == steps_of(10_000, 1)
    assert sorted(row for step in steps for row in step) == np.flatnonzero(is_end_row).tolist()


@pytest.mark.parametrize(
    ("batch_size", "fewest_steps", "micro_batches"),
    [(4096, 1, [96]), (2200, 1, [64]), (2200, 600, [32]), (32768, 1, [256, 256, 288]), (400, 1, [10])],
)
def test_steps_and_micro_batches_just_fill_the_multiple(batch_size, fewest_steps, micro_batches):
    is_end_row = np.tile([True] * 2500 + [False], 600)
    plan = TrainingPlan(is_end_row, 42, batch_size, 344, sequence_multiple=32, fewest_steps=fewest_steps)
    epoch = plan.epoch(np.random.default_rng(0))
    sizes = np.subtract(epoch.stops, epoch.starts).reshape(plan.steps, -1)
    assert plan.steps >= fewest_steps
    assert (sizes <= micro_batches).all()
    assert sizes.sum(axis=1).mean() > 0.96 * sum(micro_batches)


def test_days_without_a_label_add_no_sequences():
    frame = feature_frame([400, 400]).astype({"cumret_5d_y": float})
    with_blanks = frame.assign(cumret_5d_y=frame.cumret_5d_y.mask(frame.row % 9 == 5))
    sequences = []
    for each in (frame, with_blanks):
        data = StockDataModule(each, split="none", look_back=3, labels_per_sequence=20, shuffle=False)
        batches = list(data.train_dataloader())
        assert all(batch.num_samples == batch.is_labelled().sum() for batch in batches)
        sequences.append(sum(batch.x.shape[1] for batch in batches))
    assert sequences == [40, 40]
