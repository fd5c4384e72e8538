import errno
import threading

import pytest
from tensorboard.summary.writer.event_file_writer import EventFileWriter
from tensorboard.summary.writer.record_writer import RecordWriter

from stocklstm.training.failures import quiet_libraries


def test_a_full_disk_gives_no_traceback_from_tensorboards_thread_but_does_from_any_other(monkeypatch):
    def write_to_a_full_disk(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    shown = []
    monkeypatch.setattr(threading, "excepthook", lambda failure: shown.append(failure.thread.name))
    monkeypatch.setattr(RecordWriter, "write", write_to_a_full_disk)
    earlier_threads = set(threading.enumerate())
    with quiet_libraries():
        with pytest.raises(OSError, match="No space"):
            EventFileWriter("events")
        threading.Thread(target=write_to_a_full_disk, name="the user's").start()
        for thread in set(threading.enumerate()) - earlier_threads:
            thread.join()
    assert shown == ["the user's"]
