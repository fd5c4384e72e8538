"""How the fused kernel shares its work among threads."""

import gc
import signal
import time

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from stocklstm.hardware.machine import compute_settings
from stocklstm.model.kernel import processor
from stocklstm.model.kernel.lstm import fused_lstms
from stocklstm.model.kernel.threads import in_parallel, share_out


@given(batch=st.integers(1, 3000), cores=st.integers(1, 70))
def test_tiles_cover_the_batch_once_and_evenly(batch, cores):
    shares = share_out(batch, cores)
    tiles = np.concatenate(shares)
    covered = [lane for first, lanes in tiles for lane in range(first, first + lanes)]
    assert covered == list(range(len(covered)))
    assert batch <= len(covered) < batch + processor.WIDTH
    assert tiles[:, 1].max() <= processor.TILE
    assert len(shares) <= cores
    lanes_of_threads = [share[:, 1].sum() for share in shares]
    assert np.ptp(lanes_of_threads) <= processor.WIDTH


@pytest.mark.parametrize("openmp", [True, False])
def test_an_error_in_one_part_is_passed_on(monkeypatch, openmp):
    if not openmp:
        monkeypatch.setattr("stocklstm.model.kernel.threads._openmp", lambda: None)

    def interrupted(part, thread):
        if part == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        in_parallel(interrupted, 3, 2)


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs an interval timer")
def test_no_interrupt_is_lost():
    pauses = 1e-4 + np.random.default_rng(0).random(300) / 1000
    usual_handler = signal.signal(signal.SIGALRM, signal.default_int_handler)
    gc.disable()  # an interrupt inside a finalizer of another test's garbage would be lost to Python itself
    try:
        for pause in pauses:
            with pytest.raises(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, pause)
                while signal.getitimer(signal.ITIMER_REAL)[0]:
                    in_parallel(lambda part, thread: None, 2, 2)
                time.sleep(1)
    finally:
        gc.enable()
        signal.signal(signal.SIGALRM, usual_handler)


@pytest.mark.parametrize(("before", "after"), [(2, 1), (1, 2), (3, 2)])
def test_the_number_of_threads_may_change_between_the_passes(before, after):
    torch.manual_seed(0)
    lstm = torch.nn.LSTM(5, 8)
    x = torch.randn(4, 65, 5)
    expected = torch.autograd.grad(lstm(x)[0][-1].sum(), list(lstm.parameters()))
    with compute_settings(before):
        loss = fused_lstms([lstm], x, 1).sum()
    with compute_settings(after):
        found = torch.autograd.grad(loss, list(lstm.parameters()))
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-4)
