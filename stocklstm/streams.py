"""The standard output and error of a process of ours. It imports nothing heavy."""

import sys


def escape_what_cannot_be_printed() -> None:
    """The name of a file or a column may not fit a Windows code page. Each spawned process must call this anew."""
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
