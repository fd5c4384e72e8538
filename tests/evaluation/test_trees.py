"""Our boosted trees, against scikit-learn's."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.ensemble import HistGradientBoostingRegressor

from stocklstm.evaluation.trees import boosting
from stocklstm.evaluation.trees.boosting import bin_edges, boost, to_bins


def synthetic(samples, inputs, seed, noise=1.0):
    """Return bins, and a target with a step, a slope and an interaction."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(samples, inputs))
    y = (x[:, 0] > 0.5) + 0.5 * x[:, -1] + x[:, 0] * x[:, inputs // 2] + noise * random.standard_t(3, samples)
    return to_bins(x, bin_edges(x)), y


def scikit_learns(bins, y, val_bins, val_y, leaf_samples):
    trees = HistGradientBoostingRegressor(
        max_iter=boosting.MOST_TREES,
        min_samples_leaf=leaf_samples,
        early_stopping=True,
        random_state=0,
        max_features=0.5,
    )
    return trees.fit(bins, y, X_val=val_bins, y_val=val_y)


@settings(max_examples=12)
@given(inputs=st.integers(1, 20), leaf_samples=st.sampled_from([20, 100, 900]), seed=st.integers(0, 99))
def test_they_are_scikit_learns_trees(inputs, leaf_samples, seed):
    bins, y = synthetic(2500, inputs, seed)
    given = (bins[:2000], y[:2000], bins[2000:], y[2000:], leaf_samples)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(boosting, "MOST_TREES", 12)
        expected = scikit_learns(*given).predict(bins[:2000])
        np.testing.assert_allclose(boost(*given).predict(bins[:2000]), expected, atol=1e-5)


def test_they_stop_where_scikit_learns_do():
    bins, y = synthetic(30_000, 24, seed=0)
    given = (bins[:10_000], y[:10_000], bins[10_000:15_000], y[10_000:15_000], 50)
    ours, theirs = boost(*given), scikit_learns(*given)
    assert np.square(ours.predict(bins[15_000:]) - y[15_000:]).mean() < 0.8 * y.var()
    assert boosting.PATIENCE < len(ours.trees) == theirs.n_iter_ < boosting.MOST_TREES


def test_neither_the_threads_nor_the_targets_unit_change_them(monkeypatch):
    monkeypatch.setattr(boosting, "_FEWEST_ROWS_IN_SHARD", 100)
    bins, y = synthetic(1000, 11, seed=0)

    def forecasts(unit, threads):
        return boost(bins[:800], unit * y[:800], bins[800:], unit * y[800:], 20, threads).predict(bins) / unit

    assert np.array_equal(forecasts(1, threads=3), forecasts(1, threads=1))
    assert np.array_equal(forecasts(2.0**-20, threads=1), forecasts(1, threads=1))


def test_a_constant_target_is_forecast_as_that():
    bins, _ = synthetic(100, 2, seed=0)
    assert (boost(bins, np.full(100, 3.0), bins[:5], np.full(5, 3.0), 20).predict(bins) == 3).all()


def test_a_rare_value_gets_a_bin_of_its_own_and_many_values_share_the_bins_evenly():
    x = np.column_stack([np.r_[-1.0, np.zeros(6398), 1.0], np.arange(6400.0), np.ones(6400)])
    bins = to_bins(x, bin_edges(x))
    assert np.bincount(bins[:, 0]).tolist() == [1, 6398, 1]
    assert np.ptp(np.bincount(bins[:, 1])) <= 1
    assert not bins[:, 2].any()
