import time

import fake_clock
import pytest
from torch.utils.data.dataloader import _MultiProcessingDataLoaderIter

from stocklstm.watching.inside import save_guard


@pytest.fixture(autouse=True)
def remove_guards():
    """The command leaves a stopped script's guard on until Python exits."""
    yield
    for guard in save_guard._in_force[::-1]:
        guard.remove()


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """Run every test on a fake clock. A worker has a clock of its own, so each wait for one is given 20 ms."""
    next_data = _MultiProcessingDataLoaderIter._next_data

    @fake_clock.hidden
    def wait_for_worker(iterator):
        time.sleep(0.02)
        return next_data(iterator)

    monkeypatch.setattr(_MultiProcessingDataLoaderIter, "_next_data", wait_for_worker)
    with fake_clock.installed() as clock:
        yield clock
