"""The command `watch`. Nothing here may import torch or NumPy before the script does."""

import sys
from argparse import REMAINDER, Namespace
from pathlib import Path
from typing import Any

from stocklstm import console
from stocklstm.cli import Call
from stocklstm.cli.plain_parser import PlainParser
from stocklstm.errors import UserError
from stocklstm.storage import read_bytes, write_json, writing
from stocklstm.timing.watching.inside.child import watch_here
from stocklstm.timing.watching.inside.notebook import read_cells
from stocklstm.timing.watching.inside.recording import Record
from stocklstm.timing.watching.inside.script import Program
from stocklstm.timing.watching.other_process import Outcome, find_python, watch_in
from stocklstm.timing.watching.projection import has_rising_cost
from stocklstm.timing.watching.text import watch_text
from stocklstm.timing.watching.trials import ROUNDS, Trials, changes_to_try, trials_text, why_not_measurable
from stocklstm.timing.watching.watcher import checked_limit

_ABOUT_TRIALS = (
    "--try runs your script several times, briefly. Each run is stopped before it can save a checkpoint, and "
    "leaves your files as they are. What else the script does, such as logging to a server, it does each time."
)


_RISING_COST = (
    "The trials see only the epoch's start, and later items cost more. That understates what workers gain, and counts "
    "against a larger batch, which gets further. Mend the rising cost first."
)


def run(call: Call) -> int:
    options = _parse(call)
    limit = checked_limit(options.steps, options.seconds)
    program = _program(options, call.args)
    python = find_python(options.python) if options.python else None
    folder = _output_folder(options.output, program)

    trials = Trials(python or sys.executable, program, limit) if options.tries else None
    if trials:
        console.item("Trials", _ABOUT_TRIALS)
        outcome = trials.first_run()
    else:
        outcome = watch_in(python, program, limit) if python else Outcome(*watch_here(program, limit))
    if outcome.record is None:
        raise UserError(f"{program.name}: its Python ended with status {outcome.status}, and left no timings.")

    # Only now, since they import torch and NumPy.
    from stocklstm.run_store.run import new_run
    from stocklstm.timing.watching.findings import summarise

    summary = summarise(outcome.record)
    summary["trials"] = []
    if not options.output:
        folder = new_run(folder).folder
    write_json(folder / "summary.json", summary)
    console.say(f"\n{watch_text(summary, outcome.record)}")
    if trials and not outcome.status:
        summary["trials"] = _try_changes(trials, program, outcome.record, summary)
        write_json(folder / "summary.json", summary)
    console.path_item("Saved", folder)
    return outcome.status


def _parse(call: Call) -> Namespace:
    parser = PlainParser(call)
    parser.add_argument("--steps", type=int, help="stop after this many optimizer steps")
    parser.add_argument("--seconds", type=float, help="stop this long after the first batch was asked for")
    parser.add_argument(
        "--try",
        dest="tries",
        action="store_true",
        help="rerun the script briefly, several times, to measure other batch sizes, workers and threads",
    )
    parser.add_argument("--python", metavar="PATH", help="run the script with this Python, which needs only torch")
    parser.add_argument("--output", type=Path, help="the folder for summary.json; default: runs/watch-SCRIPT/version_N")
    parser.add_argument("-m", dest="is_module", action="store_true", help="SCRIPT is a module, as for `python -m`")
    parser.add_argument("script", help="a Python file or a notebook that trains with PyTorch")
    parser.add_argument("args", nargs=REMAINDER, help="the script's own arguments")
    return parser.parse_args(call.args)


def _program(options: Namespace, words: list[str]) -> Program:
    program = Program(options.script, _script_arguments(words, options.args), options.is_module)
    path = Path(program.name)
    if program.is_module:
        if not all(part.isidentifier() for part in program.name.split(".")) or path.suffix == ".py":
            raise UserError(f"{program.name}: no module's name. Give one such as package.train, or a file without -m.")
        return program
    if not path.is_file():
        fix = "Give a .py or .ipynb file without `python` before it, or -m and a module."
        raise UserError(f"{program.name}: no such script. {fix}")
    read_bytes(path, 0)  # an unreadable file is reported before anything runs
    if program.is_notebook:
        read_cells(path)
    return program


def _script_arguments(words: list[str], parsed: list[str]) -> list[str]:
    """argparse drops a `--` right after the script, where Python would pass it on."""
    word_before = words[-len(parsed) - 1]
    return ["--", *parsed] if word_before == "--" else parsed


def _output_folder(output: Path | None, program: Program) -> Path:
    name = program.name if program.is_module else Path(program.name).stem
    folder = (output or Path("runs", f"watch-{name}")).expanduser().absolute()  # the script may change the folder
    if (folder / "config.yaml").exists() and (folder / "checkpoints").exists():
        raise UserError(f"{folder}: it holds a run, whose summary.json would be lost. Give another --output.")
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    return folder


def _try_changes(trials: Trials, program: Program, record: Record, summary: dict[str, Any]) -> list[dict[str, Any]]:
    cause = why_not_measurable(record)
    if cause:
        fix = "Let it train for more steps before it saves or ends, or watch it without --try."
        raise UserError(f"{program.name}: nothing was tried, since {cause}. {fix}")
    if "num_workers" not in summary["settings"]:
        console.item("Trials", "The script has no DataLoader, so its batch size and workers cannot be changed.")
    changes = changes_to_try(summary)
    if not changes:
        return []
    console.item("Trials", f"{len(changes)} changes and the script as it is, {ROUNDS} times each.")
    rows = trials.run(record, changes)
    console.say(trials_text(rows))
    if has_rising_cost(record):
        console.item("Note", _RISING_COST)
    return rows
