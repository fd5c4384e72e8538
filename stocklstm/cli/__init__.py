"""The `stocklstm` command. It imports nothing heavy until it knows what to do, so --help answers at once."""

import os
import signal
import sys
import time
import traceback
from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple, NoReturn

from stocklstm import __version__
from stocklstm.cli.importing import import_without_gc
from stocklstm.errors import UserError, suggestion
from stocklstm.hardware import slurm
from stocklstm.streams import escape_what_cannot_be_printed

# Each command's module under stocklstm.cli, and its line in the help.
COMMANDS = {
    "fit": ("fit", "train, or resume with --ckpt_path=last"),
    "validate": ("evaluate", "score a checkpoint on the validation period"),
    "test": ("evaluate", "score a checkpoint on the test period"),
    "predict": ("predict", "write predictions for every window of a file"),
    "prepare": ("prepare", "convert a file to Parquet, and tell what was read, repaired and left out"),
    "sample": ("sample", "write synthetic data"),
    "doctor": ("doctor", "find out by experiment why training is slow here"),
    "watch": ("watch", "run your own PyTorch script, and name the lines that make it slow"),
    "compare": ("compare", "explain the gap between runs, watched scripts or doctor results"),
    "report": ("report", "evaluate a run against baselines, in one HTML page"),
    "walk-forward": ("study", "refit period by period, and report the joined predictions"),
    "sweep": ("study", "search config keys by grid or with Optuna"),
    "import": ("import_weights", "turn the state_dict of your own LSTM into a run"),
    "export": ("export", "write a run's model for ONNX or plain PyTorch"),
}
_TAKE_NO_CONFIG = ("sample", "compare", "watch", "export")
_LISTED = "\n".join(f"  {name:<14}{line}" for name, (_, line) in COMMANDS.items())
HELP = f"""usage: stocklstm COMMAND [options]

Train LSTMs on stock data fast, and see where the time goes.

{_LISTED}

Try it on synthetic data:  stocklstm fit --config configs/v100.yaml
Then on your own:          stocklstm fit --config configs/v100.yaml --data.path=FILE
A command's options:       stocklstm COMMAND --help"""


def main() -> NoReturn:
    started = time.perf_counter()
    escape_what_cannot_be_printed()
    # Until training installs its own handler, unwind on SIGTERM so that scratch files are removed.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    words = sys.argv[1:]
    command = words[0] if words else None
    if command != "watch":  # a watched script keeps its own signals
        slurm.listen()
    sys.exit(run(words, started))


def _module_of(command: str) -> ModuleType:
    module_name, _ = COMMANDS[command]
    return import_without_gc(f"stocklstm.cli.{module_name}")


def _asks_for_help(words: Sequence[str]) -> bool:
    return "-h" in words or "--help" in words


def run(words: Sequence[str], started: float | None = None) -> int:
    """Returns the exit status."""
    started = started or time.perf_counter()
    command = words[0] if words else "--help"
    if command in ("-h", "--help", "help", "--version"):
        print(f"stocklstm {__version__}" if command == "--version" else HELP)
        return 0
    try:
        if command not in COMMANDS:
            raise UserError(f"unknown command {command!r}.{suggestion(command, COMMANDS)} --help lists them.")
        if command not in _TAKE_NO_CONFIG and _asks_for_help(words):
            from stocklstm.config.help import help_text

            print(help_text(command))
            return 0
        status = _module_of(command).run(Call(command, list(words[1:]), started))
        return status or 0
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


class Call(NamedTuple):
    """What each command's `run` is given."""

    command: str
    args: list[str]  # the words after the command
    started: float  # the `time.perf_counter()` at which the command began
