"""Ask child processes to stop, in a way that lets them save and clean up on every system.

On Windows `Process.terminate` kills at once, and no handler runs. So the parent closes a pipe, and the child then
sends itself SIGTERM. The pipe also closes when the parent dies.
"""

import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any


def stop_when_closed(pipe: Any, then: Callable[[], None] = lambda: None) -> None:
    """Send this process SIGTERM once the pipe closes, and then call `then`.

    Call this in the child, with the reading end. Only the parent may hold the other end open.
    """

    def wait() -> None:
        with suppress(EOFError, OSError):
            pipe.recv_bytes()
        signal.raise_signal(signal.SIGTERM)
        then()

    threading.Thread(target=wait, daemon=True).start()
