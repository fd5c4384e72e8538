"""Convert a file in a second process, while this one imports torch and Lightning, which takes about as long."""

import multiprocessing
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from stocklstm import console
from stocklstm.config.options import DataOptions
from stocklstm.data.store.cache import cached_table
from stocklstm.data.windows.samples import Samples
from stocklstm.errors import UserError

# Forking saves importing pandas again, but is safe only on Linux, and only before torch has started its threads.
_START_METHOD = "fork" if sys.platform == "linux" else "spawn"


@contextmanager
def converting_ahead(options: DataOptions) -> Iterator[Callable[[], None]]:
    """Gives a function that waits until the cache is filled, and raises the conversion's error if the file is bad.

    If the other process fails in any other way, the cache stays empty, and the caller converts the file as usual.
    """
    if not _needs_converting(options):
        yield lambda: None
        return
    context: Any = multiprocessing.get_context(_START_METHOD)
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_fill_cache, args=(options, sender), name="stocklstm-convert")
    process.start()
    sender.close()

    def wait() -> None:
        with suppress(EOFError):  # it has ended with nothing to say
            raise receiver.recv()
        process.join()

    try:
        yield wait
    finally:
        process.terminate()
        process.join()


def _needs_converting(options: DataOptions) -> bool:
    try:
        return cached_table(options) is None
    except UserError:  # the caller meets it again, in its usual place
        return False


def _end_with_parent() -> None:
    """Unwind when the parent says so or dies, so that scratch files are removed."""
    for name in ("SIGINT", "SIGHUP"):  # a terminal sends these to both processes
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))

    def wait_for_parent() -> None:
        parent: Any = multiprocessing.parent_process()
        parent.join()
        signal.raise_signal(signal.SIGTERM)

    threading.Thread(target=wait_for_parent, daemon=True).start()


def _fill_cache(options: DataOptions, sender: Any) -> None:
    _end_with_parent()
    try:
        with console.muted():  # the parent gives the warnings. The conversion still shows its progress.
            samples = Samples(options)
            samples.require_for_training()
            samples.fitted  # noqa: B018, since it fits the scaler and keeps it beside the table
    except UserError as error:
        sender.send(error)
    except OSError:
        return
