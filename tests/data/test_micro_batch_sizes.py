"""Sizes on a GPU, which are arithmetic and so need none."""

import pytest
import torch
from helpers import loaded

from stocklstm import StockDataModule
from stocklstm.hardware import memory

GB = 2**30


def test_all_crsp_fits_a_v100():
    all_crsp = 110_000_000 * (36 * 2 + 9)
    assert memory.panel_fits(all_crsp, 15 * GB, 16 * GB)
    assert not memory.panel_fits(all_crsp, 5 * GB, 6 * GB)


def test_the_micro_batch_follows_the_gpu():
    small, v100, h100 = (memory.micro_batch_size(21, 216, torch.float16, size * GB) for size in (6, 16, 80))
    assert small < v100 < h100 < 118_000 / 1.9
    assert v100 * 54_000 < 4 * GB


def test_the_micro_batch_follows_the_features():
    narrow = memory.micro_batch_size(21, 25, torch.float16, 16 * GB, features=1)
    wide = memory.micro_batch_size(21, 25, torch.float16, 16 * GB, features=2000)
    wide_sequence_bytes = 21 * 2000 * torch.float16.itemsize
    assert wide * wide_sequence_bytes < GB < narrow * wide_sequence_bytes


@pytest.mark.parametrize(("free", "usable"), [(15, 16), (1, 2)])
def test_the_usable_memory_follows_what_is_free(monkeypatch, free, usable):
    monkeypatch.setattr(memory, "gpu_memory", lambda device: (free * GB, 16 * GB))
    assert memory.usable_gpu_bytes(None) == usable * GB


def test_scoring_holds_no_more_days_than_a_training_step(small_file):
    data = loaded(StockDataModule(small_file, batch_size=32768))
    training_days = 32768 // 42 * 62
    for labels, days in ((1, 21), (42, 62)):
        on_v100 = data.micro_batch_size_for(labels, 216, torch.float16, 16 * GB, scoring=True)
        on_tiny_gpu = data.micro_batch_size_for(labels, 216, torch.float16, GB // 4, scoring=True)
        assert 0.9 < on_v100 * days / training_days < 1.01
        assert on_tiny_gpu * days < training_days / 3
