"""The command `watch`. Nothing here may import torch or NumPy before the script does."""

from argparse import REMAINDER
from pathlib import Path

from stocklstm import console
from stocklstm.cli import Call
from stocklstm.cli.plain_parser import PlainParser
from stocklstm.errors import UserError
from stocklstm.storage import write_json, writing
from stocklstm.timing.watching.script import require_script, run_script
from stocklstm.timing.watching.watcher import watch


def run(call: Call) -> int:
    parser = PlainParser(call)
    parser.add_argument("--steps", type=int, help="stop after this many optimizer steps")
    parser.add_argument("--output", type=Path, help="the folder for summary.json; default: runs/watch-SCRIPT/version_N")
    parser.add_argument("script", help="a Python file that trains with PyTorch")
    parser.add_argument("args", nargs=REMAINDER, help="the script's own arguments")
    options = parser.parse_args(call.args)
    watcher = watch(options.steps, report=False)
    require_script(options.script)
    default_folder = Path("runs", f"watch-{Path(options.script).stem}")
    folder = (options.output or default_folder).expanduser().absolute()  # the script may change the working folder
    if (folder / "config.yaml").exists() and (folder / "checkpoints").exists():
        raise UserError(f"{folder}: it holds a run, whose summary.json would be lost. Give another --output.")
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    status = run_script(options.script, _script_arguments(call.args, options.args), watcher)

    from stocklstm.run_store.run import new_run  # only now, since it imports NumPy

    if not options.output:
        folder = new_run(folder).folder
    write_json(folder / "summary.json", watcher.summary())
    console.say(f"\n{watcher.text()}")
    console.path_item("Saved", folder)
    return status


def _script_arguments(words: list[str], parsed: list[str]) -> list[str]:
    """argparse drops a `--` right after the script, where Python would pass it on."""
    word_before = words[-len(parsed) - 1]
    return ["--", *parsed] if word_before == "--" else parsed
