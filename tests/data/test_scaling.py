"""The scaler, and the panel that it gives."""

import numpy as np
import pytest
import scipy.stats
import torch
from helpers import feature_frame, loaded, saved, unsplit

from stocklstm import StockDataModule
from stocklstm.ingest import external_sort


def test_each_split_of_a_file_is_scaled_by_its_own_training_days_less_the_purge():
    frame = feature_frame([100])
    path = saved(frame)
    days = frame.date.astype(str)
    for first, val in ((0, 50), (0, 70), (20, 70)):
        dates = {"train_start": days[first], "val_start": days[val], "test_start": days[85]}
        data = loaded(StockDataModule(path, features=["row"], **dates))
        training = frame.row[first : val - 6]
        assert data.samples.fitted.scaler.center == [training.median()]
        expected = (frame.row - training.median()) / scipy.stats.median_abs_deviation(training, scale="normal")
        np.testing.assert_allclose(data.windows().panel[:, 0], expected.clip(-3, 3), atol=1e-4)


def test_a_dummy_that_is_mostly_zero_is_scaled_by_its_mean_distance():
    frame = feature_frame([40]).assign(x=[0, 0, 0, 0.01, -0.01] * 8)
    panel = unsplit(frame, scaling="robust", features=["x"]).windows().panel
    assert panel[:5, 0].tolist() == pytest.approx([0, 0, 0, 2.5, -2.5])


def test_rank_scaling_matches_scipy(monkeypatch):
    monkeypatch.setattr(external_sort, "CHUNK_BYTES", 500)
    frame = feature_frame([30, 25, 30, 12, 30]).assign(x=lambda f: f.x.round().where(f.row % 7 > 0))
    panel = unsplit(frame, scaling="rank", features=["x"]).windows().panel
    ranks = frame.groupby("date").x.transform(lambda x: (scipy.stats.rankdata(x, nan_policy="omit") - 0.5) / x.count())
    np.testing.assert_allclose(panel[:, 0], ((2 * ranks - 1) * 3**0.5).fillna(0), atol=1e-6)


def test_values_too_large_for_fp16_are_never_stored_in_it():
    def stored(scaling):
        return unsplit(feature_frame().assign(x=7e4), scaling=scaling).windows(dtype=torch.float16).panel.dtype

    assert stored("none") == torch.float32
    assert stored("robust") == torch.float16
