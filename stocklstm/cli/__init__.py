"""The `stocklstm` command. It imports nothing heavy until it knows what to do, so --help answers at once."""

import gc
import os
import signal
import sys
import time
import traceback
from collections.abc import Sequence
from typing import NoReturn

from stocklstm import __version__
from stocklstm.cli.usage import COMMANDS, HELP
from stocklstm.common import inputs
from stocklstm.common.console import escape_what_cannot_be_printed
from stocklstm.common.errors import UserError, suggestion
from stocklstm.hardware import slurm

_TAKE_NO_CONFIG = ("sample", "compare", "watch", "export")
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


def main() -> NoReturn:
    """Run the program's own command line, and exit."""
    started = time.perf_counter()
    escape_what_cannot_be_printed()
    # Until training installs its own handler, unwind on SIGTERM so that scratch files are removed.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    words = sys.argv[1:]
    command = words[0] if words else None
    if command != "watch":  # a watched script keeps its own signals
        slurm.listen()
    if command == "report":
        # It imports torch midway, if at all. Scanning those million objects, then and at exit, would take seconds.
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    status = run(words, started)
    if command == "report":
        gc.freeze()
    sys.exit(status)


def run(words: Sequence[str], started: float | None = None) -> int:
    """Run a command line, and return the exit status. `started` is the `time.perf_counter()` at which it began."""
    started = started or time.perf_counter()
    command = words[0] if words else "--help"
    if command in ("-h", "--help", "help", "--version"):
        print(f"stocklstm {__version__}" if command == "--version" else HELP)
        return 0
    try:
        if command not in COMMANDS:
            raise UserError(f"unknown command {command!r}.{suggestion(command, COMMANDS)} --help lists them.")
        return _run_command(command, list(words[1:]), started)
    except BrokenPipeError:  # as in `stocklstm fit --help | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except OSError as error:  # it may come from the user's own callback or logger, so say where
        raised_at = traceback.extract_tb(error.__traceback__)[-1]
        print(f"error: {error} (raised in {raised_at.filename}, line {raised_at.lineno})", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 128 + signal.SIGINT


@inputs.of_one_command()
def _run_command(command: str, args: list[str], started: float) -> int:
    if command not in _TAKE_NO_CONFIG and ("-h" in args or "--help" in args):
        from stocklstm.config.commands import help_text

        print(help_text(command))
        return 0
    if command == "watch":  # it stands apart, so that as little as possible is loaded before the user's script
        from stocklstm.cli import watch

        return watch.run(args)
    from stocklstm.cli import subcommands

    return subcommands.run(command, args, started)
