"""The command `watch`. Nothing here may import torch or NumPy before the script does."""

import sys
from argparse import REMAINDER, Namespace
from pathlib import Path
from typing import Any

from stocklstm.cli.usage import PlainParser
from stocklstm.common import console, inputs
from stocklstm.common.errors import UserError
from stocklstm.common.storage import parse_json, read_bytes, write_json, writing
from stocklstm.watching.inside.child import watch_here
from stocklstm.watching.inside.notebook import read_cells
from stocklstm.watching.inside.recording import Record
from stocklstm.watching.inside.script import Program
from stocklstm.watching.other_process import find_python, watch_in
from stocklstm.watching.projection import has_rising_cost
from stocklstm.watching.try_changes import ROUNDS, Trials, changes_to_try, trials_text, why_not_measurable
from stocklstm.watching.watcher import checked_limit

_ABOUT_TRIALS = (
    "--try runs your script several times, briefly. Each run is stopped before it can save a checkpoint, and "
    "leaves your files as they are. What else the script does, such as logging to a server or running another "
    "program, it does each time."
)
_RISING_COST = (
    "The trials see only the epoch's start, and later items cost more. That understates what workers gain, and counts "
    "against a larger batch, which gets further. Mend the rising cost first."
)


def run(args: list[str]) -> int:
    """Watch the script, save and print its summary, and return its exit status."""
    options = _parse(args)
    limit = checked_limit(options.steps, options.seconds)
    program = _program(options, args)
    python = find_python(options.python) if options.python else None
    folder = _output_folder(options.output, program)

    trials = Trials(python or sys.executable, program, limit) if options.tries else None
    if trials:
        console.item("Trials", _ABOUT_TRIALS)
        status, record = trials.first_run()
    else:
        status, record = (
            watch_in(python, program, limit) if python else watch_here(program, limit, folder / "summary.json")
        )
    if record is None:
        raise UserError(f"{program.name}: its Python ended with status {status}, and left no timings.")

    # Only now, since they import torch and NumPy.
    from stocklstm.runs.run import new_run
    from stocklstm.watching.watch_summary import summarise, watch_text

    summary = summarise(record)
    summary["trials"] = []
    if not options.output or _has_others_summary(folder):  # the script may have written one
        folder = new_run(folder).folder
    write_json(folder / "summary.json", summary)
    console.say(f"\n{watch_text(summary, record)}")
    if trials and not status:
        summary["trials"] = _try_changes(trials, program, record, summary)
        write_json(folder / "summary.json", summary)
    console.path_item("Saved", folder)
    return status


def _parse(args: list[str]) -> Namespace:
    parser = PlainParser("watch")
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
    return parser.parse_args(args)


def _program(options: Namespace, words: list[str]) -> Program:
    """Return the program to watch, and refuse one that cannot be run."""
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
    """Return the script's arguments with a `--` right after its name, which argparse drops and Python passes on."""
    word_before = words[-len(parsed) - 1]
    return ["--", *parsed] if word_before == "--" else parsed


def _output_folder(output: Path | None, program: Program) -> Path:
    name = program.name if program.is_module else Path(program.name).stem
    folder = (output or Path("runs", f"watch-{name}")).expanduser().absolute()  # the script may change the folder
    if (folder / "config.yaml").exists() and (folder / "checkpoints").exists():
        raise UserError(f"{folder}: it holds a run, whose summary.json would be lost. Give another --output.")
    if output and _has_others_summary(folder):
        raise UserError(f"{folder}: its summary.json is not from `watch`, and would be lost. Give another --output.")
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    return folder


@inputs.of_one_command()  # an earlier summary is no input
def _has_others_summary(folder: Path) -> bool:
    if not (folder / "summary.json").exists():
        return False
    try:
        content = parse_json(folder / "summary.json")
    except UserError:
        return True
    return not isinstance(content, dict) or "hot_lines" not in content


def _try_changes(trials: Trials, program: Program, record: Record, summary: dict[str, Any]) -> list[dict[str, Any]]:
    cause = why_not_measurable(record)
    if cause:
        fix = "Let it train for more steps before it saves or ends, or watch it without --try."
        if record["stopped_before"] and not record["timing"]["steps"]:
            fix = "Give the script an output folder that does not exist yet, or leave out that line for the trials."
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
