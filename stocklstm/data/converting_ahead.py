"""Convert a file in a second process, while this one imports torch and Lightning, which takes about as long."""

import multiprocessing
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from stocklstm.common import console
from stocklstm.common.child_processes import stop_when_closed
from stocklstm.common.console import escape_what_cannot_be_printed
from stocklstm.common.errors import UserError
from stocklstm.config.options import DataOptions
from stocklstm.data.cache import cached_table
from stocklstm.data.windows.samples import Samples

# Forking saves importing pandas again, but is safe only on Linux, and only before torch has started its threads.
_START_METHOD = "fork" if sys.platform == "linux" else "spawn"


@contextmanager
def converting_ahead(options: DataOptions) -> Iterator[Callable[[], None]]:
    """Start the conversion, and yield a function that waits for it and raises its error if the file is bad.

    If the other process fails in any other way, the cache stays empty, and the caller converts the file as usual.
    """
    if not _needs_converting(options):
        yield lambda: None
        return
    context: Any = multiprocessing.get_context(_START_METHOD)
    receiver, sender = context.Pipe(duplex=False)
    stop_receiver, stop_sender = context.Pipe(duplex=False)
    arguments = (options, sender, stop_receiver, stop_sender)
    process = context.Process(target=_fill_cache, args=arguments, name="stocklstm-convert")
    process.start()
    sender.close()

    def wait() -> None:
        with suppress(EOFError):  # it has ended with nothing to say
            raise receiver.recv()
        process.join()

    try:
        yield wait
    finally:
        stop_sender.close()
        process.join()


def _needs_converting(options: DataOptions) -> bool:
    try:
        return cached_table(options) is None
    except UserError:  # the caller meets it again, in its usual place
        return False


def _end_with_parent(stop_receiver: Any) -> None:
    """Make this process unwind when its parent says so or dies, so that scratch files are removed."""
    for name in ("SIGINT", "SIGHUP"):  # a terminal sends these to both processes
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    stop_when_closed(stop_receiver)


def _fill_cache(options: DataOptions, sender: Any, stop_receiver: Any, stop_sender: Any) -> None:
    """Convert the file and fit its scaler. This is what the second process runs."""
    stop_sender.close()  # a forked process has a copy, which would keep the pipe open
    _end_with_parent(stop_receiver)
    escape_what_cannot_be_printed()
    try:
        with console.muted():  # the parent gives the warnings. The conversion still shows its progress.
            samples = Samples(options)
            samples.require_for_training()
            samples.fitted  # noqa: B018, since it fits the scaler and keeps it beside the table
    except UserError as error:
        sender.send(error)
    except OSError:
        return
